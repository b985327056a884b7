"""Files as spreadsheets, data warehouses and statistical packages write them."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from compression import zstd
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from privagg import InvalidInput
from privagg.data.files import FileOptions, Files, describe, read_rows
from privagg.data.files.workbook_size import count_spanned_cells
from privagg.data.value_types import ValueType

NAN = np.nan


def read_records(path, *key_names, **options):
    rows, keys = Files(path, FileOptions(**options)).read_numbers(key_names)
    texts = [[[*values, None][index] for index in indices] for indices, values in keys]
    numbers = [[None if np.isnan(value) else value for value in row] for row in rows.to_dense().tolist()]
    return [(*key, *row) for *key, row in zip(*texts, numbers, strict=True)]


@pytest.mark.parametrize("module", [gzip, zstd, bz2, lzma])
def test_compressed_files(save_file, module):
    pl.DataFrame({"a": [1]}).write_parquet(parquet := io.BytesIO())
    for content in (b"a\n1\n", b'{"a": 1}', parquet.getvalue()):
        assert read_records(save_file(module.compress(content))) == [(1,)]
    with pytest.raises(InvalidInput, match="truncated"):
        read_rows(save_file(module.compress(b"a\n1\n")[:-3]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$20,000.00", "$1,234", "-$5", "$-5.5", "($7.25)", " $ -   ", "12"], [20_000, 1234, -5, -5.5, -7.25, 0, 12]),
        (["1.234,50 €", "-3\u00a0€", "€ 2,5"], [1234.5, -3, 2.5]),
        (["CHF 1'234.50", "2 chf"], [1234.5, 2]),
    ],
)
def test_currency_cells(save_file, cells, expected):
    assert read_records(save_file("a;b\n" + "".join(f"{cell};1\n" for cell in cells))) == [(x, 1) for x in expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n$1\n£2\n", "line 3, column 'a' has another currency"),
        ("a;b\n€1,234;1\n", "can be read two ways"),
        ("$777\n$2\n", "line 1 looks like data"),
        ("1977-07-07\n2024-01-01\n2024-01-02\n", "line 1 looks like data"),
        ('a,note\n1:00:00,"p\n2:00:00,q"\n3:00:00,r\n', "line 2 opens a quote"),
        ("a\n12.5%\n", "line 2, column 'a' holds a percentage.*remove the % signs"),
        ("a\n2024-01-01\n2024-02-30\n", "line 3, column 'a' isn't a date"),
        ("a\n2024-01-01 08:00\n2024-01-01 08:00Z\n", "line 3, column 'a' isn't a timestamp"),
        ("a\n2024-01-01\nNA\n", "has one time"),
        ("a,b\n1,2024-01-01\n2,2024-01-02\n", "column 'b' .* if columns= lists"),
    ],
)
def test_ambiguous_values_are_rejected(save_file, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_rows(save_file(content), FileOptions(columns=["a"] if "note" in content else None))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize(
    ("cells", "value_type", "seconds"),
    [
        ([timedelta(minutes=20), None, timedelta(1, 0.5)], ValueType("duration"), [1200, NAN, 86_400.5]),
        ([datetime(1970, 1, 2), None, datetime(1970, 1, 3, 1)], ValueType("timestamp"), [86_400, NAN, 176_400]),
    ],
)
def test_times_are_values(save_file, suffix, cells, value_type, seconds):
    frame, path = pd.DataFrame({"t": cells, "x": 1}), save_file("", suffix)
    if suffix == ".xlsx":
        save_workbook(path, [["t", "x"], *([cell, 1] for cell in cells)])
    else:
        {".csv": frame.to_csv, ".parquet": frame.to_parquet}[suffix](path, index=False)
    rows = read_rows(path, FileOptions(columns=["t", "x"]))
    assert rows.value_types == (value_type, ValueType())
    np.testing.assert_array_equal(rows.to_dense()[:, 0], seconds)


def test_dates_may_name_several_columns(save_file):
    assert read_rows(save_file("2024-01-01,2024-02-01\n1,2\n")).columns == ("2024-01-01", "2024-02-01")


def test_files_must_agree_on_a_value_type(save_file):
    pl.DataFrame({"t": [datetime(1970, 1, 1, tzinfo=UTC)]}).write_parquet(parquet := save_file("", ".parquet"))
    assert read_records([parquet, save_file("t\n1970-01-01T02:00:00+01:00\n")]) == [(0,), (3600,)]
    with pytest.raises(InvalidInput, match="holds a number, and an earlier row holds a timestamp"):
        read_rows([parquet, save_file("t\n7\n")])


def save_workbook(path, rows, number_format=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if number_format:
        book.active["B2"].number_format = number_format
    book.save(path)
    return path


def test_merged_cells_fill_their_rows(save_file):
    frame = pd.DataFrame({"k": list("aaabb"), "year": [1, 1, 2, 2, 2], "n": range(5), "x": [1, None, 3, 4, 5]})
    frame.set_index(["k", "year", "n"]).to_excel(path := save_file("", ".xlsx"), startrow=1, startcol=1)
    expected = [("a", 1, 1), ("a", 1, None), ("a", 2, 3), ("b", 2, 4), ("b", 2, 5)]
    assert read_records(path, "k", columns=["year", "x"]) == expected


@pytest.mark.parametrize(("serial", "number_format"), [(-1e300, "yyyy-mm-dd"), (1e12, "[h]:mm:ss")])
def test_out_of_range_workbook_time_is_rejected(save_file, serial, number_format):
    with pytest.raises(InvalidInput, match="row 2 has a date or duration that is out of range"):
        read_rows(save_workbook(save_file("", ".xlsx"), [["a", "b"], [1, serial]], number_format))


@pytest.mark.parametrize(
    "rows",
    [
        '<row><c r="C900"><v>1</v></c><c r="ZZ999" s="1"/></row><row><c r="A2"><v>1</v></c></row>',
        '<row><c t="n" r="C900"><v>1</v></c><c s="1" r="ZZ999"/></row>',
        "<row><x:c\n r = 'c900'><x:v>1</x:v></x:c></row>",
        '<row r="899"/><row><c/><c/><c><v>1</v></c></row>',
    ],
)
def test_workbook_size_counts_cells_in_any_notation(rows, monkeypatch):
    monkeypatch.setattr("privagg.data.files.workbook_size._CHUNK_BYTES", 30)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")
    assert count_spanned_cells(content) == 2700


def test_partitioned_parquet(tmp_path):
    frame = pd.DataFrame({"k": ["a/b", "a/b", None], "year": [2020, 2021, 2021], "x": [1, 2, 3]})
    frame.to_parquet(root := tmp_path / "table", partition_cols=["k", "year"])
    (root / "_SUCCESS").touch()
    expected = {("a/b", "2020", 1), ("a/b", "2021", 2), (None, "2021", 3)}
    for path in (root, root / "**" / "*.parquet", root / "**", root / "k=*"):
        assert set(read_records(path, "k", "year")) == expected
    assert set(read_records(root)) == {(1,), (2,), (3,)}
    assert set(read_records(root, columns=["year"])) == {(2020,), (2021,)}
    assert (describe(root).rows, describe(root).facts["files"]) == (3, "3")
    (root / "_delta_log").mkdir()
    for path in (root, root / "**" / "*.parquet"):
        with pytest.raises(InvalidInput, match="old versions of its rows"):
            read_rows(path)


def test_database_types_in_parquet(save_file):
    path = save_file("", ".parquet")
    duckdb.sql("select 1 as x, interval 3 day as span, 'infinity'::date as ending").write_parquet(str(path))
    assert read_records(path, columns=["x"]) == [(1,)]
    assert read_records(path, columns=["ending"])[0][0] > 1e14
    with pytest.raises(InvalidInput, match="column 'span' holds SQL intervals"):
        read_rows(path, FileOptions(columns=["span"]))


@pytest.mark.parametrize("memory_bytes", [0, 10**6])
def test_large_parquet_is_read_in_slabs(save_file, monkeypatch, memory_bytes):
    sizes = {"parquet.SEGMENT_ROWS": 40, "parquet.SLAB_CELLS": 80, "spool.BLOCK_CELLS": 16}
    for name, value in (sizes | {"spool.MEMORY_BYTES": memory_bytes}).items():
        monkeypatch.setattr(f"privagg.data.files.{name}", value)
    cells = np.arange(450).reshape(90, 5)
    frame = pl.DataFrame(cells, schema=list("abcde")).cast({"a": pl.Float32, "b": pl.Int16, "d": pl.Duration("ms")})
    frame.with_columns(k=pl.col("e"), empty=None).write_parquet(path := save_file("", ".parquet"))
    expected = [(str(e), a, b, c, pytest.approx(d / 1000), e) for a, b, c, d, e in cells.tolist()]
    assert read_records(path, "k", exclude=["empty"]) == expected
    with pytest.raises(InvalidInput, match="'empty' holds only empty cells"):
        read_records(path, "k")


@pytest.mark.parametrize("suffix", [".sav", ".zsav", ""])
def test_spss_labels_and_missing_codes(save_file, suffix):
    frame, path = pd.DataFrame({"sex": [1, 2, 9, 3], "pay": [1.5, -99, 98, 4]}), save_file("", suffix)
    labels = {"sex": {1: "Male", 2: "Female", 9: "Refused"}, "pay": {4: "Four"}}
    missing = {"sex": [9], "pay": [-99, {"lo": 90, "hi": 99}]}
    pyreadstat.write_sav(frame, path, compress=suffix == ".zsav", variable_value_labels=labels, missing_ranges=missing)
    assert read_records(path, "sex") == [("Male", 1.5), ("Female", None), (None, None), ("3", 4)]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_labels_and_periods(save_file, version):
    months = pd.to_datetime(["2020-01-01", "1959-12-01"])
    frame = pd.DataFrame(
        {"k": pd.Categorical(["é", "b"]), "m": months, "q": months, "y": months, "d": months, "x": [1, NAN]}
    )
    formats = {"m": "tm", "q": "tq", "y": "ty", "d": "td"}
    frame.to_stata(path := save_file("", ".dta"), write_index=False, version=version, convert_dates=formats)
    expected = [
        ("é", "2020-01", "2020Q1", "2020", "2020-01-01", 1),
        ("b", "1959-12", "1959Q4", "1959", "1959-12-01", None),
    ]
    assert read_records(path, "k", "m", "q", "y", "d") == expected


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".xpt"])
def test_truncated_statistical_file_is_rejected(save_file, suffix):
    write_file = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav, ".xpt": pyreadstat.write_xport}[suffix]
    write_file(pd.DataFrame({"k": [date(2020, 1, 1)] * 30, "x": 1.5}), path := save_file("", suffix))
    assert read_records(path, "k") == [("2020-01-01", 1.5)] * 30
    with pytest.raises(InvalidInput, match="truncated"):
        read_records(save_file(path.read_bytes()[:-50], suffix), "k")


def test_missing_extra_is_named(save_file, monkeypatch):
    monkeypatch.setattr("privagg.data.files.statistical.find_spec", lambda name: None)
    with pytest.raises(InvalidInput, match=re.escape("privagg[stats]")):
        read_rows(save_file("<stata_dta>"))
