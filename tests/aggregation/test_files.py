"""`write`: each format holds the rounded numbers, the guarantee and the notes, and keeps text as text."""

import csv
import datetime
import json
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from privagg import ALL, Guarantee, InvalidInput, PrivaggError
from privagg.data.value_types import ValueType
from tests.aggregation.tables import make_table

SUFFIXES = [".csv", ".xlsx", ".parquet", ".json", ".npy"]


def read_records(path):
    if path.suffix == ".xlsx":
        header, *rows = load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    return (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path).to_dicts()


def read_notes(path):
    match path.suffix:
        case ".xlsx":
            return str(list(load_workbook(path)["Notes"].values))
        case ".parquet":
            return pl.read_parquet_metadata(path)["privagg"]
        case ".json":
            return path.read_text()
    return path.with_name(f"{path.name}.notes.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_numbers_are_rounded_and_intervals_widened(tmp_path, suffix):
    numbers = {"value": 52_345.678, "lower": 51_089.1, "upper": 53_401.2, "noise": 123.4}
    arrays = {name: np.full((3, 1), number) for name, number in numbers.items()}
    make_table(["a", "b", ALL], ("x",), **arrays, confidence=0.95).write(path := tmp_path / f"a{suffix}")
    first, blank, total = read_records(path)
    assert [first[name] for name in ("x", "x_lower", "x_upper", "x_noise")] == [52_300, 51_000, 53_500, 130]
    assert (blank["x"], blank["x_upper"], blank["x_status"]) == (None, None, "too_few_rows")
    assert (total["region"], total["region_is_total"], total["confidence"]) == ("(all)", True, 0.95)


@given(
    st.floats(-1e300, 1e300),
    *[st.floats(0, 1e300) | st.floats(0, 10) | st.just(np.inf)] * 3,
    st.sampled_from(["number", "duration"]),
)
def test_rounding_keeps_the_interval_and_moves_the_value_little(value, below, above, noise, kind):
    numbers = {"value": value, "lower": value - below, "upper": value + above, "noise": noise}
    arrays = {name: np.full((1, 1), number) for name, number in numbers.items()}
    result = make_table("a", ("x",), **arrays, confidence=0.9, value_types=(ValueType(kind),))
    rounded = result.round_numbers()
    assert rounded.lower <= result.lower <= result.upper <= rounded.upper
    assert rounded.lower <= rounded.value <= rounded.upper
    assert rounded.noise >= noise
    assert abs(rounded.value - value) <= (below + above) / 10 + 1e-6 * (kind == "duration") + 1e-15 * abs(value)


def test_exact_value_keeps_its_digits(tmp_path):
    value = np.array([[1234.5678], [0], [35]])
    make_table(columns=("x",), value=value, lower=value, upper=value, confidence=0.9).write(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as file:
        assert [row["x"] for row in csv.DictReader(file)] == ["1234.5678", "", "35"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("is_private", [True, False])
def test_guarantee_notes_and_seed_mark_accompany_each_format(tmp_path, suffix, is_private):
    guarantee = Guarantee(0.75, 1e-6, "replace", private=is_private)
    make_table(guarantee=guarantee, notes=("a remark",)).write(path := tmp_path / f"a{suffix}")
    notes = read_notes(path)
    assert "0.75" in notes
    assert "a remark" in notes
    assert ("NOT PRIVATE" in notes or '"private": false' in notes) != is_private


def test_workbook_keeps_text_as_text(tmp_path):
    keys = ["=1+1", "007", "1/2", "{=A1}", "http://a.test", "<r><t>&</t></r>", "2020", 2020, 10**16 + 1, "\udc80"]
    make_table(keys, per=("=B2",)).write(tmp_path / "a.xlsx")
    cells = load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["=B2", *keys[:-2], str(10**16 + 1), r"\udc80"]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)


def test_times_are_written_in_their_type(tmp_path):
    value_types, value = (ValueType("duration"), ValueType("timestamp")), np.array([[1234.5, 86_400.0 + 1234.5]])
    result = make_table("a", value=value, noise=np.full((1, 2), 900.0), value_types=value_types)
    for suffix in SUFFIXES[:4]:
        result.write(tmp_path / f"a{suffix}")
    expected = [datetime.timedelta(minutes=21), datetime.datetime(1970, 1, 2, 0, 21)]
    for suffix, cells in {".xlsx": expected, ".parquet": expected, ".csv": list(map(str, expected))}.items():
        (record,) = read_records(tmp_path / f"a{suffix}")
        assert [record["x"], record["y"]] == cells
    assert json.loads((tmp_path / "a.json").read_text())["value"] == [[1260, "1970-01-02T00:21:00"]]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_empty_table_is_written(tmp_path, suffix):
    make_table([], quantiles=(0.25, 0.5), confidence=0.9).write(path := tmp_path / f"a{suffix}")
    assert "replac" in read_notes(path)


def test_failed_write_changes_neither_file(tmp_path, monkeypatch):
    def fail_second_sync(descriptor):
        descriptors.append(descriptor)
        if len(descriptors) == 2:
            raise OSError("disk full")

    descriptors = []
    make_table().write(tmp_path / "a.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", fail_second_sync)
    with pytest.raises(OSError, match="disk full"):
        make_table("z", notes=("new",)).write(tmp_path / "a.csv")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_unwritable_content_or_suffix_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"must end in one of \.csv, \.xlsx"):
        make_table().write(tmp_path / "a.xls")
    with pytest.raises(PrivaggError, match="32,767 characters"):
        make_table(["x" * 40_000]).write(tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "known_error", "expected"),
    [
        ([20.0, 21.540788], 1.5, 21.5),
        ([20.0, 21.540788], 0.15, 21.54),
        ([1e6, 0.0123456], 1e5, 0.0123),
        ([1e9, 1e9 + 25.4321], np.inf, 1e9 + 25.4),
        ([7.654321, 7.654321], np.inf, 7.654321),
    ],
)
def test_unbounded_value_is_rounded_like_its_column(values, known_error, expected):
    value, error = np.array(values)[:, None], np.array([[known_error], [np.inf]])
    numbers = {"value": value, "lower": value - error, "upper": value + error, "noise": error / 2}
    result = make_table("ab", ("x",), reliable=np.ones(2, bool), confidence=0.9, **numbers)
    assert result.round_numbers().value[1, 0] == expected


def test_long_negative_and_short_durations_are_read_back(tmp_path):
    seconds = [-158_400.0, -240.0, 0.012, 198_000.0]
    value, types = np.array(seconds)[:, None], (ValueType("duration"),)
    result = make_table("abcd", ("x",), reliable=np.ones(4, bool), value=value, noise=0 * value, value_types=types)
    result.write(tmp_path / "a.csv")
    assert pd.to_timedelta(pd.read_csv(tmp_path / "a.csv")["x"]).dt.total_seconds().tolist() == seconds
    result.write(tmp_path / "a.xlsx")
    _, *cells = load_workbook(tmp_path / "a.xlsx").active["B"]
    assert [cell.value.total_seconds() for cell in cells] == seconds
    assert cells[2].number_format.endswith(".000")


def test_missing_directory_error_names_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.table\.csv"):
        make_table().write(tmp_path / "absent" / "table.csv")


def test_csv_marks_only_bands_that_a_spreadsheet_would_change(tmp_path):
    make_table(["(9, 25]", "<18", "10-12", "(5)"]).write(tmp_path / "a.csv")
    assert [row["region"] for row in read_records(tmp_path / "a.csv")] == ["(9, 25]", "<18", "'10-12", "'(5)"]
