"""A file's keys match across their spellings, and no row decides the published one."""

import random
import uuid
from collections import Counter
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pyarrow.parquet
import pytest

import privagg
from privagg import InvalidInput
from privagg.aggregation.columns import format_time
from privagg.cli.keys import parse_table_arguments
from privagg.data.files import read_rows
from privagg.data.grouping.keys import sort_keys
from privagg.data.grouping.spellings import merge_spellings
from privagg.data.loading import load_dataset

BUDGET = {"epsilon": 1.0, "delta": 1e-6, "seed": 0}


def get_codes(path, **options):
    return load_dataset(path, per="k", **options).contributions.rows.codes.tolist()


@pytest.fixture
def save_keys(save_file):
    def save_column(cells, suffix=".csv"):
        frame, path = pd.DataFrame({"k": cells, "x": 1}), save_file("", suffix)
        {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix](path, index=False)
        return path

    return save_column


@pytest.mark.parametrize(
    ("cells", "suffix", "key"),
    [
        (["female", "male"], ".csv", "Female"),
        (["South.", "."], ".csv", "South"),
        (["NEW\u00a0 york", "York"], ".csv", "New York"),
        (["\uff3aoe\u0308\u200b", "Zoe"], ".parquet", "Zoë"),
        ([True, False], ".xlsx", "TRUE"),
        (["1", "0"], ".csv", True),
        (["2024-01-01 00:00:00", "2024-01-01 01:00:00"], ".csv", "2024-01-01"),
        (["2024-01-01T00:00", "2024-01-02"], ".csv", date(2024, 1, 1)),
        ([datetime(2024, 1, 1), datetime(2024, 1, 2)], ".xlsx", "2024-01-01 00:00:00"),
        ([2134, 10001], ".xlsx", "02134"),
        (["02134", "10001"], ".csv", "2134"),
        (["1-2", "3-4"], ".csv", "'1-2"),
        (pd.to_timedelta([20, 30], "min"), ".csv", timedelta(minutes=20)),
        ([None, "a"], ".csv", ""),
        (pd.period_range("2024Q1", periods=2, freq="Q-MAR"), ".parquet", "2024Q1"),
        (pd.IntervalIndex.from_breaks([0, 5.0, 10], closed="left"), ".parquet", pd.Interval(0, 5, "left")),
    ],
)
def test_public_key_matches_its_equivalents(save_keys, cells, suffix, key):
    assert get_codes(save_keys(cells, suffix), keys=[key]) == [0, -1]


def test_exact_spelling_takes_priority(save_keys):
    assert get_codes(save_keys(["a", "A", "007", "7", "07"]), keys=["A", "a", "7", "007"]) == [1, 0, 3, 2, 2]


@pytest.mark.parametrize(
    ("cells", "key", "message"),
    [
        ([1, 2], "female", "lists text, but 'k' holds numbers"),
        (["male", "female"], 1, "lists numbers, but 'k' holds text"),
        (["2024-01-01 00:00-05:00"], "2024-01-01", "lists dates, but 'k' holds times with a zone"),
    ],
)
def test_keys_of_another_kind_are_rejected(save_keys, cells, key, message):
    with pytest.raises(InvalidInput, match=message):
        get_codes(save_keys(cells), keys=[key])


def test_keys_round_trip_through_csv_output(save_keys, tmp_path):
    keys = ["007", "1-2", "true", "=A1", "'s-Gravenhage", "-", 7, None]
    path = save_keys(keys)
    privagg.quantile(path, 0.5, per="k", keys=keys, **BUDGET).write(output := tmp_path / "output.csv")
    assert parse_table_arguments(["k"], [str(output)], 1, [path])["keys"] == keys


def test_selected_key_counts_every_spelling(save_file):
    lines = ["FEMALE,99"] + ["Female,30"] * 1000 + ["female,60"] * 2000 + [f"{'m' + ' ' * n}x,9" for n in range(1, 9)]
    table = privagg.quantile(save_file("\n".join(["k,x", *lines, *["M x,9"] * 1000])), 0.5, per="k", **BUDGET)
    assert (table.keys, np.ravel(table.value).tolist()) == (["female", "M x"], [60, 9])


def test_each_column_publishes_one_spelling():
    candidates = [("North", "f"), ("North", "M"), ("NORTH", "M"), ("north", "F"), ("South", "f")]
    merged = merge_spellings(candidates, np.array([0, 1, 1, 0, 2]), np.array([0, 1, 3]), np.array([50.0, 60, 70]))
    assert merged.keys == [("North", "F"), ("North", "M")]
    assert (merged.indices.tolist(), merged.noisy_counts.tolist()) == ([0, 1], [120, 60])


def test_privacy_id_has_one_spelling_per_class_whatever_the_other_rows(save_file):
    rng = random.Random(0)

    def get_spellings(records):
        dataset = load_dataset(save_file("\n".join(["who,k,x", *records])), per="k", groups="who", merge_groups=False)
        return [dataset.keys[code] for code in dataset.contributions.rows.codes]

    for _ in range(10):
        records = [f"{rng.randrange(4)},{rng.choice(['ab', 'Ab', 'AB', 'c', 'C'])},1" for _ in range(12)]
        spellings = get_spellings(records)
        assert get_spellings([*records, "9,aB,1", "9,AB,1"])[:-2] == spellings
        pairs = {(record[0], spelling) for record, spelling in zip(records, spellings, strict=True)}
        assert set(Counter((who, spelling.lower()) for who, spelling in pairs).values()) == {1}


@pytest.mark.parametrize("raw", [b"0123456789ABCDEF", bytes(15) + b"\1", "é".encode() * 8, b"\x9f" * 16])
@pytest.mark.parametrize("format_uuid", [str, lambda value: value.hex.upper(), "{{{}}}".format])
def test_uuid_is_one_privacy_id_across_formats(save_file, raw, format_uuid):
    table = pyarrow.table({"who": pyarrow.array([raw], pyarrow.uuid()), "x": [1]})
    pyarrow.parquet.write_table(table, parquet := save_file("", ".parquet"))
    text = save_file(f"who,x\n{format_uuid(uuid.UUID(bytes=raw))},3\n{uuid.UUID(int=2)},9\n")
    assert sorted(read_rows([parquet, text], group_by="who").to_dense().tolist()) == [[2], [9]]


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("us"), pl.Datetime("ms", "UTC"), pl.Duration("ms")])
def test_out_of_range_key_is_rejected(save_file, dtype):
    infinity = 2**31 - 1 if dtype == pl.Date else 2**63 - 1
    pl.DataFrame({"k": pl.Series([0, infinity]).cast(dtype), "x": 1}).write_parquet(path := save_file("", ".parquet"))
    with pytest.raises(InvalidInput, match=r"column 'k' holds a (date outside|duration of)"):
        get_codes(path)


@pytest.mark.parametrize(
    "expected",
    [
        ["(-inf, -5]", "(-5, 0]", "(0, 0.25]", "(0.25, 0.5]", "(5, 10]", "(10, inf]"],
        ["<1", 1, "2-4", "5 to 9", "10-14", "65+", "Unknown", None],
        ["Under $5,000", "$5,000-$9,999", "$10k-$20k", "$100,000", "Over $100,000"],
        ["02134", 10001, "10001-1234"],
        ["12/31/2023", "1/2/2024", "1/10/2024", "10/1/2024"],
        ["31.12.2023", "2.1.2024", "1.2.2024"],
        ["Dec 2023", "Jan-24", "February 2024", "3 Mar 2024", "April 1, 2024"],
        ["Q4 2023", "Q1 2024", "2024Q2"],
        ["Jan", "February", "Sept", "Dec", "Monday", "Fri"],
        ["apple", "Banana", "ward 9", "Ward 10"],
    ],
)
def test_keys_sort_in_natural_order(expected):
    keys = [(key,) for key in expected]
    assert sort_keys(keys[::-1]) == keys
    assert sort_keys(keys[::-2]) == keys[::-2][::-1]


@pytest.mark.parametrize("per", ["k", ["k", "j"]])
def test_selected_keys_keep_their_values_in_natural_order(per):
    frame = pl.DataFrame({"k": ["ward 10", "Ward 11", "ward 9"] * 500, "j": 0, "x": [10.0, 11, 9] * 500})
    table = privagg.quantile(frame, 0.5, per=per, columns=["x"], **BUDGET | {"epsilon": 10.0})
    assert table.to_columns()["k"] == ["ward 9", "ward 10", "Ward 11"]
    assert np.ravel(table.value).round().tolist() == [9, 10, 11]


def test_margin_rows_in_a_key_file_are_skipped(save_file):
    path = save_file("k,x,k_is_total\na,1,false\n(all),2,true\n")
    assert parse_table_arguments(["k"], [str(path)], None, [])["keys"] == ["a"]


def test_keys_that_are_equal_in_a_file_are_listed_once(tmp_path):
    keys = ["", None, " a", "a", "7", "7.0"]
    table = privagg.quantile(pl.DataFrame({"k": keys, "x": 1.0}), 0.5, per="k", keys=keys, **BUDGET)
    table.write(path := tmp_path / "table.csv")
    assert parse_table_arguments(["k"], [str(path)], None, [])["keys"] == [None, "a", 7]


def test_negative_duration_is_not_a_column_name(save_file):
    with pytest.raises(InvalidInput, match="header"):
        read_rows(save_file("-1:00:00\n-2:00:00\n-3:00:00\n"))


def test_durations_are_read_as_csv_output_writes_them(save_file):
    durations = [timedelta(hours=-44), timedelta(seconds=-335.5), timedelta(), timedelta(days=50_000)]
    path = save_file("k,x\n" + "".join(f"{text},{text}\n" for text in map(format_time, durations)))
    rows = load_dataset(path, per="k", keys=durations).contributions.rows
    assert rows.to_dense()[:, 0].tolist() == [duration.total_seconds() for duration in durations]
    assert rows.codes.tolist() == [0, 1, 2, 3]
