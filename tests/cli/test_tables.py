"""--per, --keys and --max-keys, and the files that hold a table."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from privagg import Ledger

TABLE = "quantile pay.csv --per region --epsilon 1 --seed 0"


def write_pay(keys, rows=400):
    with Path("pay.csv").open("w", newline="", encoding="utf-8") as file:
        lines = [(key, 100 * (index + 1) + row / rows) for index, key in enumerate(keys) for row in range(rows)]
        csv.writer(file).writerows([("region", "pay"), *lines])


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_format_holds_the_same_table_without_unreliable_values(privagg):
    write_pay(["north", "south"])
    command = f"{TABLE} --keys south,nowhere,north"
    record = privagg(f"{command} --json --out a.csv --plot a.png").json
    assert (record["keys"], record["reliable"]) == (["south", "nowhere", "north"], [True, False, True])
    assert np.ravel(record["value"])[::2].tolist() == pytest.approx([200.5, 100.5], abs=0.2)
    privagg(f"{command} --out a.json")
    south, _, north = np.ravel(json.loads(Path("a.json").read_text())["value"]).tolist()
    written = [(row["region"], row["pay"], row["reliable"]) for row in read_csv("a.csv")]
    assert written == [("south", f"{south:g}", "true"), ("nowhere", "", "false"), ("north", f"{north:g}", "true")]
    privagg(f"{command} --out a.npy")
    np.testing.assert_array_equal(np.load("a.npy").ravel(), [south, np.nan, north])
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_every_key_is_printed_unless_a_file_holds_them(privagg):
    write_pay(range(70), rows=300)
    assert "more keys" not in privagg(f"{TABLE} --delta 1e-3").out
    assert "10 more keys in the file" in privagg(f"{TABLE} --delta 1e-3 --out a.csv").out


def test_keys_stay_text_in_a_spreadsheet(privagg):
    marked = ["=1+1", "@x", "+44", "007", "1-2", "2020-01", "3E5", "MARCH1", "Sep 2", "1.10", "5%", "TRUE", "1" * 16]
    plain = ["2020", "-3", "2.5", "NA", "E1", "12A", "May", "Route 66", "a;b", "São Paulo"]
    write_pay(marked + plain, rows=1)
    Path("keys.txt").write_text("\n".join(marked + plain), "utf-8")
    assert privagg(f"{TABLE} --keys keys.txt --out a.csv").status == 0
    assert [row["region"] for row in read_csv("a.csv")] == [f"'{key}" for key in marked] + plain


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keys.txt", "Korea, South\n\n007\n"),
        ("keys.txt", "\ufeffregion\r\nKorea, South \r\n007"),
        ("keys.csv", '"Korea, South"\n007\n'),
        ("KEYS.CSV", "name;Region\nx;Korea, South\ny;007\n;\n"),
        ("keys.tsv", "region\tsize\nKorea, South\t1\n007\t2\n"),
    ],
)
def test_key_file_variants_are_parsed(privagg, name, text):
    write_pay(["007", "Korea, South"])
    Path(name).write_text(text, "utf-8", newline="")
    record = privagg(f"{TABLE} --keys {name} --json").json
    assert (record["keys"], record["reliable"]) == (["Korea, South", "007"], [True, True])


def test_a_list_for_each_key_column_gives_every_combination(privagg):
    Path("pay.csv").write_text("region,year,pay\n" + "north,2021,5\n" * 500)
    record = privagg(f"{TABLE} --per year --keys north,south --keys 2020,2021 --json").json
    assert record["keys"] == [["north", 2020], ["north", 2021], ["south", 2020], ["south", 2021]]
    assert record["reliable"] == [False, True, False, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "privately with a delta above 0, such as --delta 1e-6"),
        ("--keys regoins.csv", "can't read --keys regoins.csv"),
        ("--keys pay.csv", "names the data itself"),
        ("--keys book.xlsx", "save it as a .csv"),
        ("--keys ragged.csv", "header that names region"),
        ("--keys ragged.csv --keys a", "one file"),
        ("--keys wide.txt", "UTF-8"),
        ("--keys empty.txt", "empty"),
        ("--keys keys.csv --out keys.csv", "would overwrite"),
        ("--keys a --per pay", "once for each"),
        ("--keys a --max-keys 2", "--group-by"),
    ],
)
def test_invalid_keys_are_reported_and_charge_nothing(privagg, options, cause):
    write_pay(["north"])
    files = {"ragged.csv": b"a\nb,c", "wide.txt": "north".encode("utf-16"), "empty.txt": b"\n", "keys.csv": b"north"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    status, _, err = privagg(f"{TABLE} {options} --ledger budget.db")
    assert status == 2
    assert cause in err
    assert Ledger("budget.db").remaining.epsilon == 3


def test_geometric_median_table_notes_difference_from_column_medians(privagg):
    lines = Path("rows.csv").read_text().splitlines()
    Path("keyed.csv").write_text("\n".join([f"site,{lines[0]}", *(f"007,{line}" for line in lines[1:]), "rare,1,2,3"]))
    status, out, _ = privagg("median keyed.csv --per site --epsilon 2 --delta 1e-6 --seed 0 --out a.csv")
    (row,) = read_csv("a.csv")
    assert (status, row["site"]) == (0, "'007")
    assert [float(row[name]) for name in "xyz"] == pytest.approx([10, -20, 30], abs=0.3)
    assert "not a list of column medians" in out


def test_cluster_writes_a_row_for_each_center(privagg):
    Path("two.csv").write_text("x,y\n" + "0,0\n100,100\n" * 2000)
    status, out, _ = privagg("cluster two.csv --k 2 --epsilon 2 --delta 1e-6 --seed 0 --out a.csv")
    assert (status, "k-medians" in out) == (0, True)
    assert sorted(float(row["x"]) for row in read_csv("a.csv")) == pytest.approx([0, 100], abs=2)


@pytest.mark.parametrize(
    ("flags", "margins"),
    [
        ("--totals", [("north", "(all)"), ("(all)", "2021"), ("(all)", "(all)")]),
        ("--totals-by year --totals-by=", [("(all)", "2021"), ("(all)", "(all)")]),
    ],
)
def test_totals_add_labelled_margins(privagg, flags, margins):
    Path("pay.csv").write_text("region,year,pay\n" + "north,2021,5\n" * 2000)
    assert privagg(f"{TABLE} --per year --keys north --keys 2021 {flags} --out a.csv").status == 0
    rows = read_csv("a.csv")
    assert [(row["region"], row["year"]) for row in rows] == [("north", "2021"), *margins]
    assert {row["pay"] for row in rows} == {"5"}
