"""The bound holds at any point and for any probes, and not only for the good ones that the search finds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.papers.median_data import compute_excess, exact_median
from privagg.data.loading import load_rows
from privagg.median.certificate import bound_excess
from privagg.median.oracle import Oracle
from privagg.median.stencil import Measurement
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise


def compute_bound(rows, point, probes, smoothing, mu=1e5, seed=0, overstated=1):
    oracle, half = Oracle(load_rows(rows), KeyedFilter(GDP(mu), Noise(seed))), np.array([0.5])
    probe = oracle.create_probe(np.array([probes], float), np.array([smoothing]), half > 0)
    measured = Measurement.from_signs(probe.signs(half)[0], 1.0, 2 * (overstated / mu) ** 2)
    return bound_excess(np.array(point, float), probe, measured, probe.usable(half)[0], 2**0.5 / mu)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 3), st.lists(st.floats(-4, 0.5), min_size=4, max_size=4))
def test_the_bound_holds_near_rows_that_coincide(seed, width, logs):
    rng, (offset, half_width, smoothing, step) = np.random.default_rng(seed), 10 ** np.array(logs)
    rows = rng.normal(size=(6, width))[rng.integers(6, size=41)]
    median = exact_median(rows)
    center, half = median + offset * rng.normal(size=width), half_width * rng.normal(size=width)
    point = center + step * rng.normal(size=width)
    assert compute_bound(rows, point, [center - half, center + half], smoothing) >= compute_excess(rows, point, median)


@pytest.mark.parametrize("missing", [0, 1000])
def test_the_bound_holds_95_times_in_100_where_its_inequality_is_tight(missing):
    rows = np.repeat([-1e-9, 1.0, np.nan], [490, 510, missing])[:, None]
    bounds = np.array([compute_bound(rows, [0], [[0], [0]], 1e-15, mu=0.5, seed=seed) for seed in range(400)])
    assert np.mean(bounds >= 510 / 490 - 1) >= 0.95
    assert np.median(bounds) < 0.1


def test_probes_on_either_side_of_a_valley_are_paid_for():
    rows = np.repeat([-1e-3, 1.0], [600, 400])[:, None]
    assert compute_bound(rows, [0.5], [[-1], [2]], 0.1) >= compute_excess(rows, np.array([0.5]), rows[0]) > 0.2


def test_rows_that_may_be_none_get_no_bound():
    assert compute_bound(np.full((100, 1), np.nan), [0], [[0], [0]], 1.0, mu=1.0) == np.inf


@pytest.mark.parametrize(("width", "overstated"), [(100_000, 1), (2000, 30)])
def test_the_bound_holds_where_the_noise_is_less_than_stated(width, overstated):
    rows, origin = np.zeros((20, width)), np.zeros(width)
    rows[:, 0] = np.repeat([-1e-9, 1.0], [9, 11])
    bounds = [
        compute_bound(rows, origin, [origin, origin], 1e-15, 22 * overstated, seed, overstated) for seed in range(4)
    ]
    assert min(bounds) >= 11 / 9 - 1


def test_nan_point_gets_no_bound():
    assert compute_bound(np.linspace(-1, 1, 100)[:, None], [np.nan], [[0], [0]], 0.01) == np.inf
