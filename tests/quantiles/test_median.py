"""The median of one column: its error bar is true, and it costs little accuracy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privagg as pa
from privagg.data.rows import Rows
from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles import windows
from privagg.quantiles.median import estimate_median
from tests.quantiles.helpers import create_keyed_rows, estimate_samples

NO_BALL = -np.inf, np.inf
REPLACE = PureDP(0.5)  # what epsilon 1 leaves for adding or removing a row
RANDOM = np.random.default_rng(0)
WAGES = RANDOM.lognormal(6.25, 0.6, 2000)


def repeat_median(column, runs=1, ball=NO_BALL, per_key=REPLACE, seed=0, counts=None):
    return estimate_median(create_keyed_rows([column] * runs), KeyedFilter(per_key, Noise(seed), runs), counts, *ball)


HARD = {
    "equal clusters": RANDOM.normal(100, 1, 600) + np.repeat([0, 20], 300),
    "nearly equal clusters around zero": RANDOM.normal(0, 0.01, 600) + np.repeat([-10, 10], [299, 301]),
    "ratings, a row from the boundary": np.repeat([1, 3, 4, 5], [120, 179, 181, 120]),
    "just under half zeros": np.r_[np.zeros(298), RANDOM.lognormal(5, 1, 302)],
    "a heap beside the median": np.r_[RANDOM.uniform(0, 2e4, 200), np.full(97, 2e4), RANDOM.uniform(20_500, 9e4, 303)],
    "just enough rows": WAGES[:330],
}


@pytest.mark.parametrize("per_key", [REPLACE, PureDP(1.0), GDP(0.12)], ids=str)
@pytest.mark.parametrize("name", HARD)
def test_gaps_and_heaps_do_not_mislead(name, per_key):
    result = repeat_median(HARD[name], 400, per_key=per_key)
    assert np.isfinite(result.noise).mean() > 0.3
    assert np.mean(np.abs(result.value - np.median(HARD[name])) > 5 * result.noise) <= 0.025


ORDINARY = {
    "wages": WAGES,
    "ratings": np.repeat([1, 2, 3, 4, 5], [200, 300, 400, 700, 400]),
    "ratings in float32": np.repeat(np.float32([1.1, 2.1, 3.1, 4.1, 5.1]), [200, 300, 350, 750, 400]),
    "timestamps": 1.71234e9 + RANDOM.uniform(0, 86_400, 2000),
    "centred": RANDOM.normal(size=2000),
    "tiny": 1e-200 * WAGES,
    "huge": -1e300 * WAGES,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_columns_get_a_useful_bar(name):
    column = ORDINARY[name].astype(float)
    result, spread = repeat_median(column, 300), np.median(np.abs(column - np.median(column)))
    errors, noise = np.abs(result.value - np.median(column)) / spread, result.noise / spread
    assert result.reliable.all()
    assert np.mean(np.maximum(errors, noise) <= 0.2) >= 0.98
    assert np.median(noise) <= 3 * max(np.sqrt(np.mean(errors**2)), 0.01)


def test_a_large_heap_is_exact():
    result = repeat_median(np.r_[np.zeros(1400), WAGES[:600]], 50)
    assert not result.value.any()
    assert not result.noise.any()


@pytest.mark.parametrize("count", [100, 250, 600])
def test_the_error_is_near_that_of_a_plain_quantile(count):
    columns = np.random.default_rng(count).lognormal(6.25, 0.6, (2000, count))
    result = estimate_median(create_keyed_rows(columns), KeyedFilter(REPLACE, Noise(0), 2000), None, *NO_BALL)
    plain = estimate_samples(columns, [0.5], REPLACE.epsilon, confidence=None)
    errors = [np.fmin(np.abs(each.value.ravel() - np.median(columns, axis=1)), 400).mean() for each in (result, plain)]
    assert errors[0] < 1.6 * errors[1]
    assert (np.abs(np.sum(columns < result.value, axis=1) - count / 2) <= result.rank_error).mean() > 0.95


@pytest.mark.slow
def test_the_public_function_bounds_and_forecasts_its_error():
    errors = []
    for seed, column in enumerate(np.random.default_rng(1).normal(7137, 90, (100, 5000))):
        result, exact = pa.geometric_median(column, epsilon=1.0, delta=1e-6, seed=seed), np.median(column)
        optimum = np.abs(column - exact).mean()
        assert np.abs(column - result.value).mean() / optimum - 1 <= result.excess_bound < 0.3
        errors.append((result.value[0] - exact) / optimum)
    forecast = pa.forecast_median(5000, 1, epsilon=1.0, delta=1e-6)
    assert np.std(errors) == pytest.approx(forecast.relative_error, rel=0.4)


def test_too_few_rows_for_a_bar_give_an_infinite_one_and_a_note():
    result = repeat_median(WAGES[:120], counts=NoisyCounts(np.array([120.0]), 10.0))
    assert result.reliable[0]
    assert result.noise[0, 0] == np.inf
    assert "in rank" in result.notes[0]


@pytest.mark.parametrize("count", [0, 5])
def test_a_ball_always_holds_an_answer(count):
    for runs in (1, 100):
        result = repeat_median(WAGES[:count], runs, ball=(100, 900), seed=2)
        assert ((result.value >= 100) & (result.value <= 900)).all()
        assert result.reliable.mean() <= 0.02
        assert (result.noise == np.inf).all()


@pytest.mark.parametrize("column", [WAGES, np.full(2000, 100.0)], ids=["outside", "on the edge"])
def test_a_median_that_is_not_inside_the_ball_is_not_reliable(column):
    result = repeat_median(column, ball=(0, 100))
    assert (result.value[0, 0], result.reliable[0]) == (100, False)
    assert np.median(column) - 100 <= 5 * result.noise[0, 0]
    assert "edge" in result.notes[0]


def test_missing_and_infinite_rows_are_left_out():
    result = repeat_median(np.r_[WAGES, np.full(2000, np.nan), np.full(3000, -np.inf), np.full(1000, np.inf)])
    assert result.reliable[0]
    assert abs(result.value[0, 0] - np.median(WAGES)) < 5 * result.noise[0, 0] < 50
    assert result.rows[0] == pytest.approx(8000, rel=0.05)
    assert result.notes[0].startswith("about 7")
    assert not repeat_median(WAGES).notes


def test_rows_that_do_not_fit_in_memory_give_the_same_distribution(monkeypatch):
    column = np.r_[WAGES.round(), np.full(900, -np.inf), np.full(50, np.inf), np.full(50, np.nan)]
    in_memory = repeat_median(column, 150, per_key=PureDP(2.0))
    monkeypatch.setattr(Rows, "sample_limit", 0)
    monkeypatch.setattr(windows, "MAX_FETCHED", 50_000)
    streamed = repeat_median(column, 150, per_key=PureDP(2.0), seed=1)
    assert np.abs(streamed.value - np.median(WAGES.round())).max() < 6
    assert np.mean(streamed.noise) == pytest.approx(np.mean(in_memory.noise), rel=0.15)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0.0, 1.0, 1.5, 1e-200]) | st.floats(), max_size=30),
    st.sampled_from([NO_BALL, (0.0, 1.0), (3.0, 3.0), (-1.7e308, 1.7e308)]),
    st.sampled_from([1e-9, 1.0, 60.0, 1e9]),
    st.sampled_from([1, 3]),
)
def test_any_values_give_an_answer(values, ball, epsilon, runs):
    with np.errstate(all="raise", under="ignore"):
        result = repeat_median(values, runs, ball, PureDP(epsilon))
    assert (result.noise >= 0).all()
    assert np.isfinite(result.rank_error).all()
    assert np.isfinite(result.value[result.reliable if ball == NO_BALL else slice(None)]).all()
