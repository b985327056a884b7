"""Neighbouring files in which one record, or one person's records, could change how the others are read."""

import json
from datetime import timedelta

import numpy as np
import openpyxl
import pytest

from privagg import InvalidInput
from privagg.data.files import FileOptions, Files, read_rows


def save_sheet(path, rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    book.save(path)
    return path


def read_values(path, **options):
    return read_rows(path, FileOptions(**options), notify=len).to_dense().ravel()


def read_with_ids(path):
    return Files(path, notify=len).read_numbers(id_name="id")[0]


@pytest.mark.parametrize("added_rows", [[], [[3]]])
def test_merged_range_gives_its_rows_with_or_without_a_later_record(tmp_path, added_rows):
    path = save_sheet(tmp_path / "a.xlsx", [["x"], [1], [7], [None], [None], *added_rows], ["A3:A5"])
    assert read_values(path).tolist() == [1, 7, 7, 7, *np.ravel(added_rows)]


def test_empty_merged_range_adds_no_rows(tmp_path):
    assert read_values(save_sheet(tmp_path / "a.xlsx", [["x", "y"], [1, 2], [3]], ["B3:B9"])).size == 4


def test_merged_range_over_the_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("privagg.data.files.workbook.MAX_CELLS", 50)
    monkeypatch.setattr("privagg.data.files.workbook.count_spanned_cells", lambda _: 0)
    with pytest.raises(InvalidInput, match="merged cells extend the sheet"):
        read_values(save_sheet(tmp_path / "a.xlsx", [["x"], [1]], ["A2:A99"]))


@pytest.mark.parametrize("blank_rows", [None, "keep"])
def test_last_record_cannot_add_the_blank_rows_above_it(tmp_path, blank_rows):
    rows = [["x"], [1], [None], [None], [2]]
    path = save_sheet(tmp_path / "a.xlsx", rows)
    with pytest.raises(InvalidInput, match="row 4 is blank, and only the last row"):
        read_values(path, blank_rows=blank_rows)
    assert read_values(path, blank_rows="skip").tolist() == [1, 2]
    np.testing.assert_equal(
        read_values(save_sheet(path, [*rows, [3]]), blank_rows=blank_rows), [1, np.nan, np.nan, 2, 3]
    )


@pytest.mark.usefixtures("_chunk_mode")
@pytest.mark.parametrize("marker", ["$-", "$0", "-9 999", "-9,999.00", ".5", "FALSE", "Infinity"])
@pytest.mark.parametrize(("cell", "expected"), [("1.5", 1.5), ("0:00:02", 2)])
def test_any_declared_marker_is_missing_in_any_chunk(save_file, marker, cell, expected):
    path = save_file(f'x\n"{marker}"\n{cell}\n"{marker}"\n{cell}\n')
    np.testing.assert_equal(read_values(path, missing=[marker]), [np.nan, expected] * 2)


@pytest.mark.usefixtures("_chunk_mode")
def test_numeric_marker_does_not_match_a_time(save_file):
    path = save_file("x,y\n0:01:39,99\n99,99.0\n0:01:40,1\n")
    np.testing.assert_equal(read_values(path, missing=["99"], columns=["x", "y"]), [99, np.nan, np.nan, np.nan, 100, 1])


def test_numeric_marker_in_a_workbook_time_column_is_missing(tmp_path):
    path = save_sheet(tmp_path / "a.xlsx", [["x"], [-999], [timedelta(seconds=5)], [timedelta(seconds=6)]])
    np.testing.assert_equal(read_values(path, missing=["-999"]), [np.nan, 5, 6])


def test_one_person_cannot_decide_a_value_type(save_file):
    text = "id,x\np,2024-01-01\nP,2024-01-02\nq,NaT\n"
    with pytest.raises(InvalidInput, match="'x' has values in at most one group"):
        read_with_ids(save_file(text))
    assert read_with_ids(save_file(f"{text}r,2024-01-03\n")).value_types[0].kind == "date"


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_one_person_cannot_decide_a_list_length(save_file):
    records = [{"id": "p", "x": [1, 2]}, {"id": "p", "x": [3, 4]}, {"id": "q", "x": None}]
    with pytest.raises(InvalidInput, match="has values in at most one group"):
        read_with_ids(save_file(format_json_lines(records)))
    assert read_with_ids(save_file(format_json_lines([*records, {"id": "r", "x": [5, 6]}]))).column_count == 2


def test_one_person_cannot_decide_the_column_order(save_file):
    path = save_file(format_json_lines([{"id": "p", "y": 1, "x": 2}] * 2 + [{"id": "q", "x": 3, "y": 4}]))
    with pytest.raises(InvalidInput, match=r"line 3 has .* another order"):
        read_with_ids(path)
    assert Files(path).read_numbers(["id"])[0].columns == ("y", "x")


def test_one_person_cannot_turn_the_header_into_a_title(save_file):
    others = "q,1,\nr,2,\n"
    assert read_with_ids(save_file(f"id,x,\n{others}")).columns == ("x",)
    with pytest.raises(InvalidInput, match="has a value but no name"):
        read_with_ids(save_file(f"id,x,\nid,secret,z\nid,3,4\n{others}"))
    assert read_with_ids(save_file(f"Sales by id,,\nid,x,y\nid,3,4\n{others}")).columns == ("x", "y")
