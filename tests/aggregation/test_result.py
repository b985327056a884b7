"""Each form of a table holds the same numbers, keeps keys as text, and never passes off an unreliable value."""

import datetime
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import pytest

from privagg import ALL, InvalidInput, geometric_median, quantile
from privagg.aggregation.estimates import Estimates, Status
from privagg.data.value_types import ValueType
from tests.aggregation.tables import OUTLIER, blank_entry, make_table
from tests.test_plots import HOSTILE, extract_texts


def test_status_is_per_entry_and_first_failure_applies():
    value, by_entry = np.zeros((3, 2)), np.array([[False, False], [True, False], [True, False]])
    failures = {Status.TOO_FEW_ROWS: by_entry, Status.AT_BOUNDARY: np.array([False, False, True])}
    result = make_table(status=Estimates(value=value, noise=value, rows=value[:, 0], failures=failures).status)
    assert result.status[2, 1] is Status.AT_BOUNDARY
    assert result.to_dict()["status"] == [["ok", "ok"], ["too_few_rows", "ok"], ["too_few_rows", "at_boundary"]]
    assert result.reliable.tolist() == [True, False, False]


def test_repr_formats_aligned_columns():
    assert repr(make_table(keys=["north", "漢字", None])).splitlines() == [
        "Private median for each region",
        "  region                  x               y  noisy rows",
        "  north             0 ± 0.5         1 ± 0.5       1,200",
        "  漢字       (too few rows)  (too few rows)       1,200",
        "  (missing)         4 ± 0.5         5 ± 0.5       1,200",
        "",
        "  guarantee  (1, 1e-06)-DP for replacing one row",
        "  counts     noisy, and typically off by 7",
        "  blank      2 of 6 values (too few rows: 2)",
    ]


def test_unknown_noise_is_marked():
    result = make_table(noise=np.full((3, 2), np.nan), rank_error=np.array([30.0, 900.0, 40.0]))
    assert "4 ± ?" in repr(result)
    assert "at most 40 rows from its rank" in repr(result)
    assert any("Hollow: the error is unknown" in text for text in extract_texts(result.plot()))


def test_large_table_is_truncated_with_footer():
    large = make_table(range(500), tuple("abcdefghijkl"))
    assert "440 more keys and 3 more columns" in repr(large)
    assert len(large.build_grid(None).format_lines()) == 501


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_a_frame_has_each_quantile_in_its_named_column(backend):
    result = make_table(quantiles=(0.025, 0.5), backend=backend)
    assert type(result.to_frame()).__module__.startswith(backend)
    frame = nw.from_native(result.to_frame())
    assert frame.columns[:4] == ["region", "x_p2.5", "x_p2.5_noise", "x_p50"]
    assert frame["y_p2.5"][2] == result.value[2, 0, 1]
    assert frame["x_p50"][2] == result.value[2, 1, 0]
    assert frame["x_p50"].is_null().to_list() == [False, True, False]
    assert nw.from_native(result.to_frame(keep_unreliable=True))["x_p50"][1] == OUTLIER


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    ("keys", "cells"),
    [
        ([2020, "007", None], ["2020", "007"]),
        ([1, 2.5], [1.0, 2.5]),
        ([2**60 + 1, None], [2**60 + 1]),
        ([10**30, 1], [str(10**30), "1"]),
        ([datetime.date(2020, 1, 2), "later"], ["2020-01-02", "later"]),
        ([pd.Timestamp(2020, 1, 2, tz="UTC")], [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]),
        ([None], []),
        ([], []),
    ],
)
def test_any_keys_fit_a_frame_unchanged(backend, keys, cells):
    assert nw.from_native(make_table(keys).to_frame(backend))["region"].drop_nulls().to_list() == cells


def test_an_unknown_backend_is_refused():
    with pytest.raises(InvalidInput, match="pandas, polars, pyarrow"):
        make_table().to_frame("excel")


def test_input_names_take_precedence_on_collision():
    frame = make_table([("a", 1)], ("reliable", "reliable_noise"), per=("rows", "rows_")).to_frame()
    assert frame.to_dicts() == [
        {"rows": "a", "rows_": 1, "reliable": 0.0, "reliable_noise_": 0.5, "reliable_noise": 1.0}
        | {"reliable_noise_noise": 0.5, "rows__": 1200, "reliable_": True}
        | {"reliable_status": "ok", "reliable_noise_status": "ok"}
    ]


def test_a_dict_is_strict_json_and_a_table_pickles():
    keys = [(datetime.date(2020, 1, 2), None), (datetime.timedelta(days=1), 1.5)]
    result = pickle.loads(pickle.dumps(make_table(keys, per=("day", "dose"), noise=np.full((2, 2), np.inf))))
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert record["keys"] == [["2020-01-02", None], ["1 day, 0:00:00", 1.5]]
    assert (record["value"][1], record["reliable"], record["noise"][0]) == ([OUTLIER] * 2, [True, False], [None] * 2)


def test_user_text_is_escaped():
    result = make_table(HOSTILE, ("<i>", "$x$"), per=("<u>\x1b[2J",))
    assert "\x1b" not in repr(result)
    assert not any(tag in result._repr_html_() for tag in ("<b>", "<i>", "<u>"))
    assert {*HOSTILE[:3], "$x$"} <= set(extract_texts(result.plot()))


def test_blank_entry_blanks_only_itself_and_gives_its_reason():
    value = np.array([[1.0, OUTLIER], [3.0, 4.0]])
    status, counts = blank_entry((2, 2), (0, 1), Status.UNUSABLE_ROWS), np.array([[1200, 3], [1200, 900]])
    result = make_table("ab", value=value, status=status, counts=counts, confidence=0.9)
    assert repr(result).splitlines()[1:4] == [
        "  region         x                y  x rows  y rows",
        "  a       1 [0, 3]  (unusable rows)   1,200       3",
        "  b       3 [2, 5]         4 [3, 6]   1,200     900",
    ]
    assert "987" not in result._repr_html_()
    assert result.to_frame().row(0, named=True) == {
        **{"region": "a", "x": 1, "x_noise": 0.5, "y": None, "y_noise": None, "rows": 1200, "reliable": False},
        **{"x_lower": 0, "x_upper": 3, "x_status": "ok", "y_lower": None, "y_upper": None, "y_status": "unusable_rows"},
        **{"x_rows": 1200, "y_rows": 3, "confidence": 0.9},
    }


def test_interval_columns_follow_the_others():
    columns = make_table(columns=("x",), rank_error=np.ones(3), confidence=0.9).to_frame().columns
    assert columns[:8] == ["region", "x", "x_noise", "rank_error", "rows", "reliable", "x_lower", "x_upper"]


def test_result_without_intervals_is_unbounded():
    result = make_table(columns=("x",), value=np.array([[1.0], [np.nan], [2.0]]))
    np.testing.assert_array_equal(
        np.c_[result.lower, result.upper], [[-np.inf, np.inf], [np.nan] * 2, [-np.inf, np.inf]]
    )
    assert "x_lower" not in result.to_columns()


def test_moved_level_labels_its_values():
    result = make_table(columns=("x",), quantiles=(0.5, 1.0), levels=(0.5, 0.98))
    for text in (repr(result), str(result.to_frame().columns), str(extract_texts(result.plot()))):
        assert "p98" in text
        assert "p100" not in text
    assert make_table(levels=(0.98,)).to_frame()["quantile"].to_list() == [0.98] * 3


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_margin_differs_from_a_key_with_its_label(backend):
    keys = [("(all)", 2020), ("a", None), ("a", ALL), (ALL, ALL)]
    result = pickle.loads(pickle.dumps(make_table(keys, per=("name", "year"))))
    assert result.keys == keys
    assert [row[:2] for row in result.build_grid().cells] == [
        ["(all)", "2020"],
        ["a", "(missing)"],
        ["a", "(all)"],
        ["((all))", "(all)"],
    ]
    assert result.to_dict()["keys"][2:] == [["a", {"all": True}], [{"all": True}] * 2]
    frame = nw.from_native(result.to_frame(backend))
    assert frame["name"].to_list() == ["(all)", "a", "a", "((all))"]
    assert frame["year"].drop_nulls().to_list() == [2020]
    assert frame["year_is_total"].to_list() == [False, False, True, True]


def test_truncated_table_keeps_its_grand_total():
    assert make_table([*range(100), ALL]).build_grid().cells[-1][0] == "(all)"


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    ("value_type", "expected", "text"),
    [
        (ValueType("duration"), datetime.timedelta(days=2), "2d 0:00:00 [1d 23:59:59, inf]"),
        (ValueType("date"), datetime.date(1970, 1, 3), "1970-01-03 [1970-01-03, inf]"),
        (ValueType("timestamp"), datetime.datetime(1970, 1, 3), "1970-01-03 00:00:00 [1970-01-02 23:59:59, inf]"),
        (ValueType("timestamp", "Asia/Tokyo"), datetime.datetime(1970, 1, 3, tzinfo=datetime.UTC), "09:00:00+09:00 ["),
        (ValueType("timestamp", "-02:30"), datetime.datetime(1970, 1, 3, tzinfo=datetime.UTC), "21:30:00-02:30 ["),
    ],
)
def test_times_keep_their_type(backend, value_type, expected, text):
    numbers = {"value": np.full((2, 1), 2 * 86_400.0), "upper": np.full((2, 1), np.inf)}
    result = make_table("ab", ("x",), **numbers, confidence=0.9, value_types=(value_type,))
    frame = nw.from_native(result.to_frame(backend))
    assert frame["x"].drop_nulls().to_list() == [expected]
    assert frame["x_noise"][0] == datetime.timedelta(seconds=0.5)
    assert frame["x_upper"].is_null().all()
    assert text in repr(result)


def test_integers_print_without_decimals():
    value = np.array([[12_345_678.0], [0], [35]])
    assert "12300000 ± ?" in repr(make_table(columns=("x",), value=value, noise=value * np.nan))
    assert "35 [34, 37]" in repr(make_table(columns=("x",), value=value, confidence=0.9))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_frame_and_files_are_made_in_a_forked_worker(tmp_path):
    program = f"""
import multiprocessing, polars
from tests.aggregation.tables import make_table
polars.DataFrame({{"x": range(10**5)}}).sort("x")
def count_rows(suffix):
    make_table().write({str(tmp_path / "a")!r} + suffix)
    return len(make_table().to_frame())
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(count_rows, [".csv", ".parquet"]).get(60) == [3, 3]
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.slow
def test_the_example_prints_a_table_and_writes_its_chart(tmp_path):
    command = [sys.executable, "examples/table.py", tmp_path / "chart.png"]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, encoding="utf-8", check=True)
    assert "Exec-managerial" in process.stdout
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_summary_lists_key_columns_and_ignores_margins_as_selected_keys():
    title, lines = make_table([(ALL,) * 3], per=("a", "b", "c"), threshold=50.0).build_summary()
    assert title == "Private median for each a, b and c"
    assert dict(lines)["keys"].startswith("none has")


def test_blank_quantiles_print_no_accuracy():
    result = quantile(np.arange(5.0), 0.5, epsilon=0.1, neighbors="add-remove", seed=0)
    assert "NOT RELIABLE" in repr(result)
    assert "nan" not in repr(result)


def test_blank_geometric_median_prints_its_reason():
    rows = np.arange(20.0).reshape(10, 2)
    assert "[0]        (too few rows)" in repr(
        geometric_median(rows, epsilon=1, delta=1e-6, neighbors="add-remove", seed=0)
    )
