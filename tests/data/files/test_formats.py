import datetime
import io
import json
import os
from contextlib import suppress
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from privagg import InvalidInput
from privagg.data.files import FileOptions, Files, describe, read_rows, read_votes, spool
from privagg.data.loading import load_dataset, load_rows
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes
from tests.data.containers import column_sums

NAN = np.nan
FRAME = pd.DataFrame({"who": [7, 8, 7, 9], "x": [1.5, NAN, 2.5, 4], "y": [1, 2, 3, 4]})
WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=True),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def write_frame(save_file):
    def write_file(frame, suffix):
        path = save_file("", suffix)
        np.save(path, np.asarray(frame)) if suffix == ".npy" else WRITERS[suffix](frame, path)
        return path

    return write_file


def create_workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("suffix", [*WRITERS, ".npy"])
@pytest.mark.parametrize("piped", [False, True])
def test_every_format_gives_the_same_rows(write_frame, suffix, piped, monkeypatch):
    path = write_frame(FRAME, suffix)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    rows = load_rows("-" if piped else path)
    assert rows.columns == (None if suffix == ".npy" else ("who", "x", "y"))
    np.testing.assert_array_equal(rows.to_dense(), FRAME)


@pytest.mark.parametrize("suffix", [*WRITERS, ".npy"])
def test_every_format_has_groups_and_votes(write_frame, suffix):
    rows = load_rows(write_frame(FRAME, suffix), groups="1" if suffix == ".npy" else "who")
    assert rows.unit == "group"
    np.testing.assert_array_equal(rows.to_dense(), [[2, 2], [NAN, 2], [4, 4]])
    path = write_frame(pd.DataFrame({"p": [0, 1], "q": [1, NAN], "r": [1, 1]}), suffix)
    assert load_votes(path, ["0", "1"]).count_votes().tolist() == [[1, 2], [0, 2]]
    with pytest.raises(InvalidInput, match=r"(line|row) [12], column ('p'|1) holds a label"):
        load_votes(path, [1, 2])


@pytest.mark.parametrize("suffix", [*WRITERS, ".npy"])
def test_every_format_is_described(write_frame, suffix):
    description = describe(write_frame(FRAME, suffix))
    assert description.rows == 4
    assert [(column.kind, column.missing) for column in description.columns[:3]] == [("numbers", n) for n in (0, 1, 0)]
    assert "NOT PRIVATE" in repr(description)
    assert json.loads(json.dumps(description.to_dict()))["private"] is False


def test_a_description_shows_text_without_quoting_it(save_file):
    text = repr(describe(save_file("a;b\nsecret;1,5\nsecret;secret\n")))
    assert "'a': text" in text
    assert "'b': numbers, and text in 1 row(s)" in text
    assert "secret" not in text


def test_several_files_are_matched_by_name_and_share_their_groups(write_frame, save_file):
    paths = [
        write_frame(FRAME, ".parquet"),
        save_file("Y,who,x\n5,7.0,5\n"),
        save_file("who,x,y\n"),
        save_file("who,x,y\n 8,,1\n"),
    ]
    np.testing.assert_array_equal(read_rows(paths).to_dense(), [*FRAME.to_numpy(), [7, 5, 5], [8, NAN, 1]])
    np.testing.assert_array_equal(read_rows(paths, group_by="who").to_dense(), [[2.5, 3], [NAN, 1.5], [4, 4]])
    assert read_votes([save_file("p,q\na,a\n"), save_file("q,p\nb,a\n")], "ab").count_votes([0]).tolist() == [
        [1, 0],
        [1, 0],
    ]
    with pytest.raises(InvalidInput, match="columns differ"):
        read_rows([paths[0], save_file("who,x,z\n1,2,3\n")])


def test_group_keys_are_normalized(save_file):
    path = save_file("who,x\nZoë,1\n ZOË ,2\nZoe\u0308\u200b,3\n\uff3aoë,2\n007,4\n7,5\n")
    assert read_rows(path, group_by="who").to_dense().tolist() == [[2], [4], [5]]
    with pytest.raises(InvalidInput, match="no group"):
        read_rows(save_file("who,x\na,1\n,2\n"), group_by="who")


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (pl.Series([100_000]), "1e+05"),
        (pl.Series([100_000.0]), "100000"),
        (pl.Series([100_000]), "1.0E5"),
        (pl.Series([100_000]), '"100000,0"'),
        (pl.Series([0]), "-0.0"),
        (pl.Series([Decimal("0.0000000001")]), "1e-10"),
        (pl.Series(["Anna  Strauß"]), "ANNA\tSTRAUSS"),
        (pl.Series([b"\x9f" * 16]), "9F9F9F9F-9f9f-9f9f-9f9f-9f9f9f9f9f9f"),
        (pl.Series([1e17]), "100000000000000000"),
        (pl.Series([0.1], dtype=pl.Float32), "0.10"),
        (pl.Series([Decimal("7.50")]), "7.5"),
        (pl.Series([True]), "TRUE"),
        (pl.Series([b"ab"]), "ab"),
        (pl.Series(["NA"], dtype=pl.Categorical), "NA"),
        (pl.Series([datetime.date(2020, 1, 2)]), "2020-01-02"),
        (pl.Series([datetime.datetime(2020, 1, 2)]), "2020-01-02"),
        (pl.Series([datetime.datetime(2020, 1, 2, 3)]).dt.replace_time_zone("Asia/Kolkata"), "2020-01-01T21:30:00Z"),
    ],
)
def test_typed_key_matches_its_text_across_formats(save_file, typed, text):
    pl.DataFrame({"who": typed, "x": [1]}).write_parquet(parquet := save_file("", ".parquet"))
    rows = read_rows([parquet, save_file(f"who,x\n{text},3\nother,9\n")], group_by="who")
    assert sorted(rows.to_dense().tolist()) == [[2], [9]]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_keys_stay_text(write_frame, suffix):
    path = write_frame(pd.DataFrame({"k": ["007", "7", "NA", None, "?", "7"], "x": range(6)}), suffix)
    rows, [(positions, texts)] = Files(path, FileOptions(missing=["?"])).read_numbers(["k"])
    assert (rows.columns, positions.tolist(), texts) == (("x",), [0, 1, 2, -1, -1, 1], ["007", "7", "NA"])


def test_key_codes_are_stable_across_chunks(save_file, monkeypatch):
    monkeypatch.setattr("privagg.data.files.text.FIRST_CHUNK_CHARACTERS", 200)
    monkeypatch.setattr("privagg.data.files.text.CHUNK_CHARACTERS", 200)
    monkeypatch.setattr("privagg.data.files.delimited._CHUNK_CHARACTERS_PER_COLUMN", 0)
    keys = ["p", "q", "", "?"] * 50 + [" q", "r"] + ["r", "?", "p"] * 50
    path = save_file("k,x\n" + "".join(f"{key},1\n" for key in keys))
    _, [(positions, texts)] = Files(path, FileOptions(missing=["?"])).read_numbers(["k"])
    assert [[*texts, ""][position] for position in positions] == [key.strip(" ?") for key in keys]


@pytest.mark.parametrize("suffix", [*WRITERS, ".npy"])
def test_a_number_can_be_declared_missing(write_frame, suffix):
    path = write_frame(pd.DataFrame({"x": [1, -999]}), suffix)
    np.testing.assert_array_equal(read_rows(path, FileOptions(missing=["-999"])).to_dense(), [[1], [NAN]])


def test_an_accent_is_one_key_however_it_is_stored(save_file):
    assert len(load_dataset(save_file("k,x\nZoë,1\nZoe\u0308,2\n"), per="k").keys) == 1


def test_a_saved_index_is_data_only_on_request(write_frame):
    path = write_frame(
        FRAME.set_index("who").assign(**{"x ": 9, "at": pd.Timestamp("2026-01-01 00:00+05:30")}), ".parquet"
    )
    rows = read_rows(path, FileOptions(exclude=["at"]))
    assert (rows.columns, rows.to_dense()[0].tolist()) == (("x", "y", "x "), [1.5, 1, 9])
    assert read_rows(path, FileOptions(columns=["who", "x "])).to_dense()[0].tolist() == [7, 9]
    assert read_rows(path, FileOptions(columns=["y"]), group_by="who").row_count == 3
    assert "column 5 is a saved index" in describe(path).remarks[0]
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


def test_workbook_columns_are_numbered_from_a(save_file):
    path = save_file(create_workbook([[None, 1, 2], [None, 3, 4]]), ".xlsx")
    assert read_rows(path, FileOptions(header=False, columns=["2"])).to_dense().tolist() == [[1], [3]]
    assert read_rows(path, FileOptions(header=False)).to_dense().tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InvalidInput, match="row 2 spans other columns"):
        read_rows(save_file(create_workbook([[1], [3, 4]]), ".xlsx"), FileOptions(header=False))
    path = save_file(create_workbook([["p", "q"], ["#N/A", "#N/A"], ["b", "b"]]), ".xlsx")
    assert read_votes(path, "ab").count_votes().tolist() == [[0, 0], [0, 2]]


@pytest.mark.parametrize("content", ["a\tb\n56.360\t2\n", "a b\n56.360 2\n", "a\n56.360\n", '{"a": "56.360"}\n'])
def test_point_before_three_digits_is_ambiguous_unless_commas_separate(save_file, content):
    with pytest.raises(InvalidInput, match=r"can be read two ways.*decimal="):
        read_rows(save_file(content))


def test_invalid_paths_are_rejected(save_file, tmp_path):
    path, link = save_file("a\n1\n"), tmp_path / "link.csv"
    link.hardlink_to(path)
    for paths, message in (
        ([path, link], "twice"),
        (tmp_path, "isn't Parquet"),
        (tmp_path / "*.tsv", "no file matches"),
        (tmp_path / "no", "no such"),
        ([], "no file"),
    ):
        with pytest.raises(InvalidInput, match=message):
            read_rows(paths)


@pytest.mark.parametrize("options", [{"decimal": ";"}, {"separator": "ab"}, {"skip": -1}, {"columns": "a"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        FileOptions(**options)


@pytest.mark.parametrize(("suffix", "order"), [(".csv", "C"), (".parquet", "C"), (".npy", "C"), (".npy", "F")])
def test_large_files_stay_on_disk(write_frame, suffix, order, monkeypatch):
    for name, value in {
        "spool.MEMORY_BYTES": 1000,
        "spool.BLOCK_CELLS": 16,
        "typed.CHUNK_CELLS": 200,
        "text.FIRST_CHUNK_CHARACTERS": 300,
    }.items():
        monkeypatch.setattr(f"privagg.data.files.{name}", value)
    monkeypatch.setattr("privagg.data.local.BLOCK_CELLS", 16)
    cells = np.asarray(np.random.default_rng(0).integers(99, size=(333, 5)), order=order)
    path = write_frame(cells if suffix == ".npy" else pd.DataFrame(cells, columns=list("abcde")), suffix)
    rows = read_rows(path)
    if suffix != ".npy":
        path.write_bytes(b"parsed once")
    assert not rows.in_memory
    assert rows.sum_batches(column_sums).tolist() == [*cells.sum(axis=0), 333]
    sample = rows.sample_rows(0.15, Noise(1))
    assert sample.in_memory
    np.testing.assert_array_equal(sample.to_dense(), cells[Noise(1).sample_poisson_subset(333, 0.15)])


@pytest.mark.skipif(os.name != "posix", reason="Windows removes the file when it is closed")
def test_spool_file_is_private_and_unlinked(save_file, monkeypatch):
    seen, mapped = [], spool.MappedFile
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "MappedFile", lambda file: seen.append(os.fstat(file.fileno())) or mapped(file))
    assert read_rows(save_file("a\n1\n")).to_dense().tolist() == [[1]]
    assert [(status.st_nlink, status.st_mode & 0o077) for status in seen] == [(0, 0)]


def test_unwritable_temp_directory_is_reported(save_file, monkeypatch):
    monkeypatch.setattr("privagg.data.files.spool.MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(save_file("not a directory")))
    with pytest.raises(InvalidInput, match="set TMPDIR"):
        read_rows(save_file("a\n1\n"))


def test_workbook_with_title_margin_and_several_sheets(save_file):
    rows = [[], [None, "Report"], [], [None, "a", "b"], [], [None, 1.234, "2,5"], [None, True, "#N/A"]]
    np.testing.assert_array_equal(
        read_rows(save_file(create_workbook(rows), ".xlsx")).to_dense(), [[NAN, NAN], [1.234, 2.5], [1, NAN]]
    )
    path = save_file(create_workbook([["a"], [1]], [["a"], [2]]), ".xlsx")
    assert read_rows(path, FileOptions(sheet="s1")).to_dense().tolist() == [[2]]
    with pytest.raises(InvalidInput, match=r"several sheets.*sheet="):
        read_rows(path)


@pytest.mark.parametrize("dtype", [pl.List(pl.Float32), pl.Array(pl.Float32, 2)])
def test_a_column_of_embeddings(save_file, dtype):
    frame = pl.DataFrame({"id": ["p", "q", "r"], "e": pl.Series([[1, 2], None, [3, None]], dtype=dtype)})
    parquet, lines = save_file("", ".parquet"), save_file(format_json_lines(*frame.to_dicts()), ".jsonl")
    frame.write_parquet(parquet)
    for path in (parquet, lines):
        for options in (FileOptions(columns=["e"]), FileOptions(exclude=["id"])):
            rows = read_rows(path, options)
            assert rows.columns == ("e[0]", "e[1]")
            np.testing.assert_array_equal(rows.to_dense(), [[1, 2], [NAN, NAN], [3, NAN]])


def test_json_keys_must_be_listed_or_in_every_record(save_file):
    path = save_file(format_json_lines({"a": 1}, {"b": 2, "a": 10**400}), ".jsonl")
    np.testing.assert_array_equal(read_rows(path, FileOptions(columns=["a", "b"])).to_dense(), [[1, NAN], [np.inf, 2]])
    assert read_rows(save_file(format_json_lines([1, 2.5], [3, None]), ".txt")).row_count == 2
    for records in ([{"a": 1}, {"a": 1, "x777": 2}], [{"a": 1, "x777": 2}, {"a": 1}], [[1, 2], [3]]):
        with pytest.raises(InvalidInput, match=r"line [12] has other keys"):
            read_rows(save_file(format_json_lines(*records), ".jsonl"))


def test_a_json_list_may_be_null_or_absent_in_the_first_record(save_file):
    path = save_file(format_json_lines({"e": None}, {"id": 1}, {"e": [1, 2]}, {"e": [1, 2]}), ".jsonl")
    np.testing.assert_array_equal(
        read_rows(path, FileOptions(columns=["e"])).to_dense(), [[NAN, NAN]] * 2 + [[1, 2]] * 2
    )


@pytest.mark.parametrize("options", [{}, {"columns": ["a", "b"]}, {"columns": ["A"]}, {"exclude": ["b"]}])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_one_json_record_changes_no_other(save_file, options, index):
    unusual = [
        {"b": 1, "a": 2},
        {"A": 1, "b": 2},
        {"A": 1, "a": 2, "b": 3},
        {"b": 1},
        {"a": [1], "b": None},
        {},
        [1, 2],
    ]
    seen = set()
    for record in [{"a": 1, "b": 2}, *unusual]:
        records = [{"a": 5, "b": 6}] * 2
        records.insert(index, record)
        with suppress(InvalidInput):
            rows = read_rows(save_file(format_json_lines(*records), ".jsonl"), FileOptions(**options))
            seen.add((rows.columns, np.delete(rows.to_dense(), index, axis=0).tobytes()))
    assert len(seen) == 1


def test_later_json_records_may_have_their_keys_in_any_order(save_file):
    path = save_file(format_json_lines({"b": 1, "a": 2}, {"b": 1, "a": 2}, {"a": 2, "b": 1}), ".jsonl")
    assert read_rows(path).to_dense().tolist() == [[1, 2]] * 3


def capture_bytes(write_file):
    content = io.BytesIO()
    write_file(content)
    return content.getvalue()


NPY = capture_bytes(lambda file: np.save(file, np.ones((9, 2))))
PARQUET = capture_bytes(pl.DataFrame({"a": range(1000)}).write_parquet)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NPY[:-8], "truncated"),
        (NPY * 2, "several arrays"),
        (NPY[:20], "header is damaged"),
        (capture_bytes(lambda file: np.save(file, np.array([{}]))), "Python objects"),
        (capture_bytes(lambda file: np.save(file, np.array([["secret"]]))), "holds the type String"),
        (capture_bytes(lambda file: np.save(file, np.ones((2, 2, 2)))), "3 dimensions"),
        (capture_bytes(lambda file: np.savez(file, np.ones(2))), "unpack it"),
        (PARQUET[:-30], "damaged"),
        (PARQUET[:40] + bytes(200) + PARQUET[240:], "damaged"),
        (capture_bytes(pl.DataFrame({"a": ["secret"]}).write_parquet), "column 'a' holds the type String.*exclude="),
        (capture_bytes(pl.DataFrame({"a": [[1], [2, 3]]}).write_parquet), "differ in length"),
        (capture_bytes(pl.DataFrame({"a": [None, [2, 3]]}).write_parquet), "holds the type List"),
        ('{"a": null}\n{"a": [1, 2]}\n', "line 2 has other keys or lengths"),
        (create_workbook([["a", "b"], [datetime.date(2020, 1, 1), 1]]), "row 2, column 'a' holds text or a date"),
        (create_workbook([[1, 2], [3, 4]]), "row 1 looks like data"),
        (create_workbook([]), "no rows"),
        ('{"a": "secret\\ud800"}\n', "isn't readable text"),
        ('{"a": 1}\n{"a": secret}\n', "line 2 isn't one JSON record"),
        ('{"a": 1}\n{"a": {"secret": 1}}\n', "line 2, column 'a' holds text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_unreadable_files(save_file, content, message):
    with pytest.raises(InvalidInput, match=message) as error_info:
        read_rows(save_file(content, ""))
    assert "secret" not in str(error_info.value).rpartition("/")[2]
    assert "secret" not in repr(describe(save_file(content, "")))


def test_rejected_file_is_still_described(save_file):
    description = describe(save_file("777,2\n3,4\n5\n"))
    assert [column.name for column in description.columns] == ["1", "2"]
    assert "line 1 looks like data" in description.remarks[0]
    assert "line 3 has 1 cell" in description.remarks[1]
