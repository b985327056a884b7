"""A chart draws the table's reliable numbers, in the layout that suits its keys and levels."""

import datetime
from itertools import product

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.dates import date2num

from privagg import ALL, quantile
from privagg.data.value_types import ValueType
from tests.aggregation.tables import blank_entry, make_table

QUARTILES = (0.25, 0.5, 0.75)
MONTHS = [datetime.date(2020, month, 1) for month in range(1, 13)]


def list_segments(axes):
    lines = (each for each in axes.collections if isinstance(each, LineCollection))
    return [segment for each in lines for segment in each.get_segments() if len(segment)]


def get_key_labels(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


@pytest.mark.parametrize(
    "keys",
    [list("abcde"), [f"key {index}" for index in range(300)], range(1990, 2020), MONTHS],
    ids=["few", "many", "years", "dates"],
)
@pytest.mark.parametrize(("fields", "length"), [({}, 1), ({"confidence": 0.9}, 3)])
def test_points_and_bars_are_the_reliable_entries(keys, fields, length):
    result, axis = make_table(keys, quantiles=(0.25, 0.75), **fields), int(not isinstance(keys[0], str))
    for column, axes in enumerate(result.plot().axes):
        expected = result.mask_unreliable(result.value)[..., column].T
        np.testing.assert_array_equal([line.get_data()[axis] for line in axes.lines[:2]], expected)
        assert [np.ptp(segment[:, axis]) for segment in list_segments(axes)] == [length] * (2 * len(keys) - 2)


def test_quartiles_are_boxes_and_a_blank_quartile_hides_no_other():
    value = np.array([[30.0, 10, 20], [60, 40, 50], [90, 70, 80]])[..., None]
    status = blank_entry(value.shape, (1, 0))
    result = make_table([1, 2, ALL], ("x",), (0.75, 0.25, 0.5), value=value, status=status, confidence=0.9)
    (axes,) = result.plot().axes
    assert [(box.get_x(), box.get_width()) for box in axes.patches] == [(10, 20), (70, 20)]
    assert {start[0] for start, end in list_segments(axes) if start[0] == end[0]} == set(value.flat) - {60}
    assert [text.get_text() for text in axes.texts] == ["p75: too few rows"]
    assert get_key_labels(axes.figure) == ["1", "2", "(all)"]


def test_quartiles_without_keys_are_one_box():
    result = quantile(np.arange(3000.0), [0.75, 0.5, 0.25], epsilon=1.0, seed=0)
    (box,) = result.plot().axes[0].patches
    assert (box.get_x(), box.get_width()) == pytest.approx((result.value[2, 0], np.ptp(result.value)))


@pytest.mark.parametrize("times", [range(1, 13), MONTHS, [f"{month:%Y-%m}" for month in MONTHS]])
def test_second_key_gives_a_line_and_a_band_that_break_at_absent_keys(times):
    keys = [key for key in product(["EWR", "_JFK"], times) if key != ("EWR", times[5])]
    result = make_table(keys, ("x",), per=("origin", "month"), confidence=0.9)
    figure = result.plot()
    (axes,) = figure.axes
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["EWR", "_JFK"]
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [0, np.nan, 2, 3, 4, np.nan, *range(5, 11)])
    assert [len(band.get_paths()) for band in axes.collections if isinstance(band, PolyCollection)] == [3, 1]


def test_margin_and_missing_key_get_a_side_panel():
    main, side = make_table([2020, 2021, None, ALL], ("x",)).plot().axes
    assert [text.get_text() for text in side.get_xticklabels()] == ["(all)", "(missing)"]
    assert [point for point in side.lines[0].get_xydata().tolist() if point[0] >= 0] == [[1, 2], [0, 3]]
    assert main.get_xlabel() == "region"


def test_unbounded_interval_ends_in_an_arrowhead_at_the_edge():
    (axes,) = make_table(columns=("x",), upper=np.full((3, 1), np.inf), confidence=0.9).plot().axes
    (arrows,) = (line for line in axes.lines if line.get_marker() == ">")
    assert arrows.get_xdata().tolist() == [axes.get_xlim()[1]] * 2


@pytest.mark.parametrize(
    ("keys", "threshold", "labels"),
    [
        (["a", "b", "c"], None, ["a", "b", "c"]),
        (["a", "b", "c", ALL], 50, ["c", "a", "b", "(all)"]),
        (["(0, 5]", "(5, 10]", "(10, 30]"], 50, ["(0, 5]", "(5, 10]", "(10, 30]"]),
        (["2020-01", "2020-13", "2021-01"], 50, ["2020-01", "2020-13", "2021-01"]),
    ],
)
def test_only_selected_text_keys_are_sorted_by_value(keys, threshold, labels):
    assert get_key_labels(make_table(keys, threshold=threshold).plot()) == labels


@pytest.mark.parametrize("keys", [["2020-01", "2020-02", "2021-07"], ["2020Q1", "2020Q2", "2021Q3"]])
def test_period_strings_use_date_axis(keys):
    assert make_table(keys).plot().axes[0].lines[0].get_xdata()[2] == date2num(datetime.date(2021, 7, 1))


def test_long_keys_stay_distinct():
    assert len(set(get_key_labels(make_table([f"{'long ' * 20}{index}" for index in range(3)]).plot()))) == 3


def test_caption_reports_characters_that_the_font_lacks():
    assert "U+6F22" in make_table(["漢", "é"]).plot().get_supxlabel()
    assert "font" not in make_table(["я", "é"]).plot().get_supxlabel()


def test_durations_are_drawn_in_a_readable_unit():
    result = make_table(columns=("x",), value=np.full((3, 1), 18_000.0), value_types=(ValueType("duration"),))
    (axes,) = result.plot().axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[0]) == ("x (hours)", 5)


@pytest.mark.parametrize(
    "result",
    [
        make_table([], quantiles=QUARTILES),
        make_table([1, 2], reliable=np.zeros(2, bool)),
        make_table([1, 2], reliable=np.ones(2, bool), quantiles=tuple(np.arange(1, 40) / 40), notes=("long " * 200,)),
        make_table(value=np.full((3, 2), 1.7e308), noise=np.full((3, 2), np.inf)),
        make_table([datetime.date.min, datetime.date.max], tuple("abcdefgh")),
        make_table(value=np.array([[0, 1e15]] * 3), value_types=(ValueType("timestamp"),) * 2),
    ],
    ids=["empty", "none reliable", "all reliable, with a long note", "huge", "wide, with far dates", "far timestamps"],
)
def test_any_table_draws_without_a_warning(result):
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


def test_band_breaks_at_an_unbounded_interval():
    result = make_table(list(product("a", MONTHS)), ("x",), reliable=np.ones(12, bool), per=("k", "t"), confidence=0.9)
    assert "Hollow" not in result.plot().get_supxlabel()
    result.lower[6], result.upper[6] = -np.inf, np.inf
    figure = result.plot()
    assert [len(band.get_paths()) for band in figure.axes[0].collections if isinstance(band, PolyCollection)] == [2]
    assert "Hollow: the interval spans" in figure.get_supxlabel()


def test_key_label_has_one_line():
    assert get_key_labels(make_table(["two\nlines"]).plot()) == ["two lines"]
