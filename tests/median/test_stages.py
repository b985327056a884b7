"""Each stage of the search does its own job, given a nearly exact oracle or a realistic one."""

from itertools import product

import numpy as np
import pytest

from examples.papers.median_data import exact_median
from privagg.data.local import create_rows
from privagg.median.adaptive import descent, tuning
from privagg.median.adaptive.arrays import select_fields, take_maximum, take_minimum
from privagg.median.adaptive.cauchy import Fit, fit_cauchy
from privagg.median.adaptive.counting import count_rows
from privagg.median.adaptive.error_bar import compute_error_bar, widen_checks
from privagg.median.adaptive.narrow import fit_columns, pin_narrow_columns
from privagg.median.adaptive.scale import find_scale
from privagg.median.adaptive.source import Source
from privagg.median.adaptive.state import State
from privagg.median.ball import EVERYWHERE
from privagg.median.oracle import Oracle
from privagg.median.stencil import Measurement, Stencil
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise

CLOUD = np.random.default_rng(0).normal(size=(3000, 3))
ORIGIN, ALL_KEYS = np.zeros(3), np.True_


@pytest.fixture(autouse=True)
def ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def create_source(rows, mu=0.12):
    return Source(Oracle(create_rows(rows), KeyedFilter(GDP(mu), Noise(0))), len(rows))


def state_at(point, scale=1.5):
    return State.from_fit(Fit.from_center(np.array(point, float), np.float64(scale)), ORIGIN)


@pytest.mark.parametrize(("count", "usable"), [(3000, 3000), (3000, 900), (300_000, 300_000), (300_000, 3000)])
def test_counting_finds_the_usable_rows_and_samples_enough_of_them(count, usable):
    rows = np.where(np.arange(count)[:, None] < usable, np.ones(3), np.nan)
    counts, everything, sample = count_rows(create_source(rows).oracle, ORIGIN, None)
    assert counts.total == pytest.approx(count, rel=0.1)
    assert everything.count == pytest.approx(usable, rel=0.4)
    assert counts.has_rows
    assert (sample.oracle is not everything.oracle) == (usable > 10_000)
    assert everything.oracle.remaining_share > 0.9


@pytest.mark.parametrize("distance", [1e-100, 1e-3, 1.0, 1e9, 1e120])
def test_scale_search_covers_float_range_and_ignores_outliers(distance):
    rows = distance * np.where(np.arange(3000)[:, None] < 900, 1e20, CLOUD)
    assert 0.05 < find_scale(create_source(rows), ORIGIN, np.inf, 0.3) / distance < 50


@pytest.mark.parametrize("minority", [0, 1200])
def test_cauchy_fit_converges_to_majority_on_small_share(minority):
    rows = create_source(np.where(np.arange(3000)[:, None] < minority, -1e9, 1e6 + CLOUD))
    fit = fit_cauchy(rows, ORIGIN, np.float64(3e6), EVERYWHERE, 0.3, [])
    assert fit.center == pytest.approx([1e6] * 3, abs=1.5)
    assert 1 < fit.scale < 20
    assert rows.oracle.remaining_share > 0.75


def test_exploration_converges_from_almost_orthogonal_axis():
    line = np.array([2.0, -1, -0.7]) / np.linalg.norm([2, -1, -0.7])
    state = descent.explore_axis(create_source(CLOUD + 30 * CLOUD[::-1, :1] * line), state_at([0.01] * 3, scale=15))
    assert abs(state.curvature.axis @ line) > 0.95
    assert state.is_explored


def test_descent_converges_and_spends_all_but_reserved_share():
    rows, trace = np.exp(CLOUD) * [1, 3, 10], []
    exact = create_source(rows, mu=100)
    state = descent.run_descent(exact, state_at([0, 0, 0], scale=8), EVERYWHERE, trace)
    state, *_ = descent.finish_descent(exact, state, EVERYWHERE, 0.01, trace)
    assert state.position.point == pytest.approx(exact_median(rows), abs=1e-3)
    assert exact.oracle.remaining_share == pytest.approx([0.01])
    assert [step.spent for step in trace] == sorted(step.spent for step in trace)


@pytest.mark.parametrize(("start", "is_enclosed"), [(0.0, True), (0.2, True), (0.8, False), (-3.0, False)])
def test_the_check_passes_only_between_probes_that_enclose_the_median(start, is_enclosed):
    rows, state = create_source(CLOUD), state_at([start, 0, 0])
    state = state._replace(
        curvature=state.curvature._replace(axis=np.eye(3)[0]), stencil=Stencil(*np.array([0.5, 0.1]))
    )
    bracket = state.check_bracket(
        rows.measure_gradient(descent.probe_stencil(rows, state, ALL_KEYS), np.float64(0.5))
    ).bracket
    assert bracket == (0.5 if is_enclosed else np.inf)


def test_a_line_across_a_flat_valley_does_not_pass_the_check():
    rows, state = create_source(np.repeat([[-10.0, 0, 0], [10, 0, 0]], 1500, axis=0)), state_at([0, 0, 0], scale=10)
    slanted = state.curvature._replace(axis=np.array([0.95, 0.31, 0]) / np.hypot(0.95, 0.31))
    state = state._replace(curvature=slanted, stencil=Stencil(*np.array([3.0, 0.5])))
    probe = descent.probe_stencil(rows, state, ALL_KEYS)
    measured = rows.measure_gradient(probe, np.float64(0.9))
    assert measured.difference @ slanted.axis > 5 * measured.variance**0.5  # the line itself rises clearly
    assert state.check_bracket(measured).bracket == np.inf


def test_there_is_no_error_bar_without_evidence_and_a_wider_check_can_supply_it():
    state = state_at([1.0, 0, 0])
    state = state._replace(
        position=state.position._replace(axial_variance=np.float64(0.01), transverse_variance=np.float64(1e-4))
    )
    assert np.isinf(compute_error_bar(state)).all()
    assert 0.2 < compute_error_bar(widen_checks(create_source(CLOUD), state, 0.0))[0] < 1


def test_only_columns_that_are_narrower_than_their_error_are_fitted():
    centers, scales, _ = fit_columns(create_source(7 + CLOUD * [1e6, 1, 1e-3]), np.full(3, 300.0), np.full(3, 500.0))
    assert scales[0] == np.inf
    assert np.all(np.abs(centers[1:] - 7) < [0.3, 3e-4])


@pytest.mark.parametrize(("others", "is_pinned"), [(0.0, True), (0.3, False)])
def test_column_is_pinned_to_its_mode_only_without_gradient(others, is_pinned):
    rows = np.c_[CLOUD[:, 0], 5.0 * (np.arange(3000) < others * 3000), CLOUD[:, 2]]
    state, _ = pin_narrow_columns(create_source(rows), state_at([0.1, 0.01, 0], scale=0.3), EVERYWHERE)
    assert (state.position.freedom[1] < 0.5) == is_pinned


@pytest.mark.slow
def test_stated_variance_matches_the_noise_of_millions_of_columns():
    source = Source(Oracle(create_rows(np.empty((0, 4_000_000))), KeyedFilter(GDP(1.0), Noise(0))), 100)
    probe = source.create_probe([np.zeros(source.width)] * 2, np.float64(1), ALL_KEYS)
    measured = source.measure_gradient(probe, np.float64(1))
    assert measured.gradient.var() == pytest.approx(measured.variance, rel=0.01)
    assert measured.variance > 1.5 / 100**2


def test_merged_measurements_are_weighted_by_precision():
    first, second, none = (
        Measurement(*np.full((2, 2), value), value, np.float64(variance))
        for value, variance in ((1.0, 1.0), (5.0, 3.0), (9.0, np.inf))
    )
    merged = first.merge_with(second).merge_with(none)
    assert (merged.weight, merged.variance, merged.gradient.tolist()) == (2, 0.75, [2, 2])


def test_unqueried_keys_keep_their_state():
    old = State.from_fit(Fit.from_center(np.ones((3, 2)), np.ones(2)), np.zeros((3, 2)))
    new = State.from_fit(Fit.from_center(np.full((3, 2), 4.0), np.ones(2)), np.zeros((3, 2)))
    assert select_fields(np.array([False, True]), new, old).position.point[0].tolist() == [1, 4]


@pytest.mark.parametrize("function", [take_maximum, take_minimum])
def test_scalar_extremes_match_numpy_and_never_give_python_floats(function):
    for first, second in product([0, 1.5, np.nan, -np.inf, np.float64(2)], repeat=2):
        assert type(function(first, second)) is np.float64
        assert np.array_equal([function(first, second)], function(np.array([first]), second), equal_nan=True)


@pytest.mark.parametrize("has_wide_column", [False, True])
def test_slow_pass_reads_all_columns_only_if_most_are_narrow(has_wide_column, monkeypatch):
    monkeypatch.setattr(tuning, "SLOW_CELLS", 1000)
    source = create_source(np.tile(CLOUD, 40), mu=0.5)
    _, scales, _ = fit_columns(source, np.zeros(120), np.full(120, 100 if has_wide_column else 0.01))
    assert np.isfinite(scales).mean() == pytest.approx(float(has_wide_column), abs=0.1)
    assert (source.remaining_share > 0.999) != has_wide_column
