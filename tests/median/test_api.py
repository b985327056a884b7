"""`geometric_median` as a caller sees it."""

import gc
import json
import math
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import EllipsisType

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import privagg as pa
from privagg.data.value_types import ValueType
from privagg.errors import Arg
from privagg.median.api import METHODS
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise

ROWS = np.random.default_rng(0).normal([10, 20, 30], 1, size=(2000, 3))
BUDGET = {"epsilon": 1.0, "delta": 1e-6}


def get_options(method):
    return {**BUDGET, "method": method} | ({} if method == "adaptive" else {"radius": 100.0, "min_radius": 0.1})


@pytest.mark.parametrize(("epsilon", "delta"), [(0.3, 1e-9), (7.0, 1e-3)])
@pytest.mark.parametrize(("count", "neighbors", "steps"), [(2000, "replace", 2), (90_000, "add-remove", 1)])
def test_releases_sum_to_budget(monkeypatch, epsilon, delta, count, neighbors, steps):
    spent, release = [], Noise.add_gaussian
    monkeypatch.setattr(Noise, "add_gaussian", lambda *args: spent.append(args[-1] ** 2) or release(*args))
    rows = np.random.default_rng(1).normal(5, [1e6, 1, 1], size=(count, 3))
    result = pa.geometric_median(rows, epsilon=epsilon, delta=delta, neighbors=neighbors, seed=1)
    assert 0.97 < math.fsum(spent) / (compute_gaussian_mu(epsilon, delta) / steps) ** 2 <= 1
    assert (result.guarantee.epsilon, result.guarantee.delta, result.guarantee.neighbors) == (epsilon, delta, neighbors)


@pytest.mark.parametrize("other", [np.full((2000, 3), np.nan), -1e9 * ROWS[:700], np.tile(ROWS, (50, 1))])
def test_the_result_depends_on_the_rows_only_through_the_releases(monkeypatch, other):
    transcript, release = [], Noise.add_gaussian
    monkeypatch.setattr(Noise, "add_gaussian", lambda *args: transcript.append(release(*args)) or transcript[-1])
    real = pa.geometric_median(ROWS * [1e6, 1, 1], **BUDGET, seed=2)
    replay = iter(transcript)
    monkeypatch.setattr(Noise, "add_gaussian", lambda *args: next(replay))
    assert pickle.dumps(pa.geometric_median(other, **BUDGET, seed=2)) == pickle.dumps(real)


@pytest.mark.parametrize("method", METHODS)
def test_result_references_no_data_or_code(method):
    result = pa.geometric_median(ROWS, **get_options(method), seed=3)
    pending = [result]
    while pending:
        referent = pending.pop()
        if isinstance(referent, np.ndarray):
            assert referent.shape == (3,)
            assert referent.base is None or referent.base.size == 3
        elif not isinstance(referent, type):
            assert isinstance(
                referent,
                pa.MedianResult
                | pa.Guarantee
                | ValueType
                | dict
                | tuple
                | Arg
                | EllipsisType
                | str
                | int
                | float
                | None,
            )
            pending += gc.get_referents(referent)


cells = st.sampled_from([np.nan, np.inf, -1e308, 1e308, 1e150, 1e-170, 5e-324, 0.0, 1.0]) | st.floats()


@settings(max_examples=150, phases=[Phase.generate])
@given(
    st.lists(st.tuples(cells, cells, st.integers(1, 700)), max_size=3),
    st.sampled_from([1e-130, 1.0, 1e130]),
    st.sampled_from([(1e-4, 1e-15), (1.0, 1e-6), (50.0, 1e-15), (1e9, 0.5)]),
    st.sampled_from([None, 1e-200, 1.0, 1e100]),
    st.integers(0, 10**6),
)
def test_no_value_causes_an_error_or_a_warning(overwritten, size, budget, radius, seed):
    rows = ROWS[:700, :2] * size
    for first, second, count in overwritten:
        rows[:count] = first, second
    radius = 5.0 if radius is None and budget[0] < 1 else radius
    with np.errstate(all="raise"):
        result = pa.geometric_median(rows, epsilon=budget[0], delta=budget[1], radius=radius, seed=seed)
    assert np.isfinite(result.value).all() or not result.reliable
    assert radius is None or math.hypot(*result.value) <= radius
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert "guarantee" in str(result)


@pytest.mark.parametrize("hostile", [np.nan, np.inf, -np.inf, 1e308, 1e-170])
def test_extreme_rows_have_bounded_influence(hostile):
    rows = ROWS.copy()
    rows[:10], rows[10:20, 1] = hostile, hostile
    assert pa.geometric_median(rows, **BUDGET, seed=4).value == pytest.approx([10, 20, 30], abs=0.15)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda rows, dtype=dtype: rows.astype(dtype) for dtype in ("f2", "f4", "u1", ">f8", ">i4")),
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: np.broadcast_to(rows, rows.shape),
    ],
)
def test_every_type_and_layout_gives_the_same_answer(convert):
    rows = np.rint(ROWS * 5)
    expected = pa.geometric_median(rows, **BUDGET, seed=5).value
    assert np.array_equal(pa.geometric_median(convert(rows), **BUDGET, seed=5).value, expected)
    assert np.array_equal(rows, np.rint(ROWS * 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"epsilon": invalid}, "epsilon") for invalid in (0, -1, np.nan, np.inf, "1", None)),
        *(({"delta": invalid}, "delta") for invalid in (0, -1e-9, 1, np.nan)),
        ({"method": "fast"}, "adaptive, nearly-linear"),
        ({"method": "dpgd"}, "radius"),
        ({"center": [1, 2]}, "3 columns"),
        ({"center": [1, 2, np.nan]}, "center"),
        ({"radius": 0}, "radius"),
        ({"scale": [1, 0, 1]}, "scale"),
        ({"alpha": 0.1}, "alpha"),
        ({"seed": -1}, "seed"),
        ({"groups": [1, 2]}, "group"),
    ],
)
def test_invalid_parameter_is_named_and_not_charged(tmp_path, options, message):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=9, delta=1e-3)
    with pytest.raises(pa.InvalidInput, match=message):
        pa.geometric_median(ROWS, **BUDGET | options, ledger=ledger)
    assert ledger.spent.epsilon == 0


def test_too_few_rows_error_names_sufficient_settings(tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=9, delta=1e-3)
    with pytest.raises(pa.NotEnoughData, match="center= and radius=") as refusal:
        pa.geometric_median(ROWS[:100], **BUDGET, ledger=ledger)
    assert ledger.spent.epsilon == 0
    words = str(refusal.value).replace(",", "").split()
    count, epsilon = int(words[words.index("provide") + 1]), float(words[words.index("to") + 1])
    for rows, call_epsilon in ((ROWS[:count], 1.0), (ROWS[:100], epsilon)):
        assert (
            sum(pa.geometric_median(rows, epsilon=call_epsilon, delta=1e-6, seed=seed).reliable for seed in range(20))
            > 12
        )
    assert not pa.forecast_median(count - 1, 3, **BUDGET).enough


@pytest.mark.parametrize("method", METHODS)
def test_the_ledger_is_charged_before_any_noise(tmp_path, monkeypatch, method):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=1.5, delta=1e-3)
    pa.geometric_median(ROWS, **get_options(method), ledger=ledger)
    assert (ledger.spent.epsilon, ledger.spent.delta) == (1.0, 1e-6)
    monkeypatch.delattr(Noise, "add_gaussian")
    monkeypatch.delattr(Noise, "add_laplace")
    with pytest.raises(pa.BudgetExceeded, match="ledger"):
        pa.geometric_median(ROWS, **get_options(method), ledger=ledger)


def test_scale_changes_the_metric_and_keeps_the_units():
    plain = pa.geometric_median(ROWS, **BUDGET, center=[9, 19, 29], radius=8, seed=6)
    scale = 2.0 ** np.array([40, 0, -20])
    scaled = pa.geometric_median(ROWS * scale, **BUDGET, center=[9, 19, 29] * scale, radius=8, scale=scale, seed=6)
    assert np.array_equal(scaled.value, plain.value * scale)
    assert np.array_equal(scaled.noise, plain.noise * scale)


def test_no_bound_is_claimed_where_scaling_back_moves_the_point():
    rows = 1.7e16 + 2.0 * (np.arange(18_000) % 3).reshape(-1, 2)
    assert pa.geometric_median(rows, **BUDGET, scale=3, seed=0).excess_bound == np.inf


def test_a_person_with_many_rows_counts_once():
    frame = pd.DataFrame(np.r_[ROWS, np.full((5000, 3), 900.0)], columns=["a", "b", "c"])
    frame["person"] = np.minimum(np.arange(7000), 2000)
    result = pa.geometric_median(frame, **BUDGET, groups="person", seed=7)
    assert result.value == pytest.approx([10, 20, 30], abs=0.15)
    assert (result.guarantee.unit, result.columns) == ("group", ("a", "b", "c"))
    assert result.rows == pytest.approx(2001, abs=250)


@pytest.mark.parametrize("column_count", [1, 3])
def test_status_names_failure_cause(column_count):
    def get_statuses(rows, **options):
        return set(pa.geometric_median(rows[:, :column_count], **BUDGET, **options, seed=0).status)

    assert get_statuses(ROWS) == {"ok"}
    assert get_statuses(ROWS, radius=5) == {"at_boundary"}
    assert get_statuses(ROWS[:0], neighbors="add-remove") == {"too_few_rows"}


def test_a_seed_repeats_and_is_marked():
    first, second = (pa.geometric_median(ROWS, **BUDGET, seed=8) for _ in range(2))
    assert np.array_equal(first.value, second.value)
    assert "NOT PRIVATE" in str(first)
    assert pa.geometric_median(ROWS, **BUDGET).guarantee.private


def test_result_display_escapes_column_names():
    result = pa.geometric_median(pd.DataFrame(ROWS, columns=["<b>x</b>", "y", "z"]), **BUDGET, seed=9)
    assert "&lt;b&gt;x" in result._repr_html_()
    assert "(1, 1e-06)-DP for replacing one row" in str(result)
    distances = 10 ** result.plot().axes[0].lines[0].get_ydata()
    assert distances == pytest.approx([step.distance for step in result.trace])


def test_progress_writes_to_stderr_only_if_enabled(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    pa.geometric_median(ROWS, **BUDGET)
    assert capsys.readouterr() == ("", "")
    pa.geometric_median(ROWS, **BUDGET, progress=True)
    out, err = capsys.readouterr()
    assert (out, "Pass 1" in err) == ("", True)


def compute_large_median(_=None):
    return tuple(pa.geometric_median(np.tile(ROWS, (100, 1)), **BUDGET).value)


def test_threads_draw_independent_noise():
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(compute_large_median, range(8)))
    assert len(set(values)) == 8
    assert np.allclose(values, [10, 20, 30], atol=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_get_fresh_noise_after_the_parent_has_run(start):
    values = [compute_large_median()]
    with multiprocessing.get_context(start).Pool(2) as pool:
        values += pool.map_async(compute_large_median, range(4), chunksize=1).get(120)
    assert len({*values, compute_large_median()}) == 6


@pytest.mark.slow
def test_a_median_imports_no_library_that_the_caller_did_not():
    script = (
        "import sys, privagg; assert 'numpy' not in sys.modules;"
        "privagg.geometric_median([[1.0, 2.0]] * 500, epsilon=1, delta=1e-6);"
        "print({'pandas', 'polars', 'torch', 'dask', 'matplotlib', 'sklearn', 'highspy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("release", [pa.geometric_median, pa.private_center])
def test_path_is_rejected_as_ledger(release):
    bounds = {"radius": 100, "min_radius": 0.1} if release is pa.private_center else {}
    with pytest.raises(pa.InvalidInput, match="must be a Ledger"):
        release(np.tile(ROWS, (5, 1)), **BUDGET, **bounds, ledger="budget.db")


def test_seeded_plot_is_marked_not_private():
    assert "NOT PRIVATE" in pa.geometric_median(ROWS, **BUDGET, seed=0).plot().get_suptitle()
