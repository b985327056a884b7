import io
import math
import pickle
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from privagg import PrivaggError, geometric_median, plots

HOSTILE = ["$\\nonsense{$", "costs $5 or $6", "<b>&amp;", "bell\x07\x1b[31m"]


def extract_texts(figure):
    drawing = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawing, format="svg")
    return [node.text for node in ElementTree.fromstring(drawing.getvalue()).findall(".//{*}text")]


def test_user_text_is_escaped():
    drawn = extract_texts(plots.plot_answer_counts(dict.fromkeys(HOSTILE, 1), "title $\\nonsense{$"))
    assert {*HOSTILE[:3], "bell  [31m", "title $\\nonsense{$"} <= set(drawn)


def test_excess_labels_are_merged_into_one_bar():
    bars = plots.plot_answer_counts({str(label): label for label in range(500)}, "").axes[0].patches
    assert len(bars) == 30
    assert sum(bar.get_width() for bar in bars) == sum(range(500))


def test_curves_are_plotted_unchanged_and_picklable():
    figure = pickle.loads(pickle.dumps(plots.plot_curves({"a": [0, 0.25, 1], "b": [0.5, 0.5, 0.5]}, "")))
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0, 0.25, 1], [0.5, 0.5, 0.5]]


@pytest.mark.parametrize("distance", [[], [math.nan], [0.0, math.inf], [1e-240, 1e240, 1e308]])
def test_any_trace_draws_without_a_warning(distance):
    figure = plots.plot_median_trace([0.5] * len(distance), distance, [math.nan] * len(distance), "")
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_missing_measurement_gets_no_panel():
    figure = plots.plot_median_trace([1.0], [50.0], [math.nan], "")
    assert [axes.get_ylabel() for axes in figure.axes] == ["distance to the rows", "share of budget spent"]
    assert all(tick.is_integer() for tick in figure.axes[-1].get_xticks())


def test_the_median_of_one_column_is_drawn_with_its_error_bar():
    wages = pd.DataFrame({"$5 or $6": np.random.default_rng(0).lognormal(6, 0.6, 3000)})
    result = geometric_median(wages, epsilon=1, delta=1e-6, seed=0)
    (value,), (noise,), figure = result.value, result.noise, result.plot()
    assert list(figure.axes[0].lines[0].get_xdata()) == [value]
    assert figure.axes[0].collections[0].get_segments()[0][:, 0].tolist() == [value - noise, value + noise]
    assert "$5 or $6" in extract_texts(figure)


def test_the_median_of_durations_is_drawn_in_their_unit():
    waits = pd.DataFrame({"wait": pd.to_timedelta(np.random.default_rng(0).normal(9, 1, 3000), "h")})
    (axes,) = geometric_median(waits, epsilon=1, delta=1e-6, seed=0).plot().axes
    assert axes.get_xlabel() == "wait (hours)"
    assert axes.lines[0].get_xdata() == pytest.approx(9, abs=0.2)


def test_missing_matplotlib_error_has_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    plots.import_figure_class.cache_clear()
    with pytest.raises(PrivaggError, match="pip install matplotlib"):
        plots.plot_curves({}, "")
