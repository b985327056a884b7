import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import privagg as pa
from examples.papers.median_data import compute_distances, exact_median, gaussian_cluster, heavy_tailed
from privagg.median.papers.job import create_job
from privagg.median.papers.radius import RadiusSearch, above_threshold
from privagg.median.papers.table import MarkedRows
from privagg.privacy.noise import Noise
from tests.median.papers.neighbours import draw_neighbours

every_method = pytest.mark.parametrize("method", ["fast", "all-pairs"])


def score_change(rows, other, method):
    """As a part of the declared sensitivity."""
    search = RadiusSearch(create_job("test", *rows.shape, 1.0, 0.0, 8.0, 0.25), method == "all-pairs")
    one, two = (
        search.compute_scores(MarkedRows.from_rows(np.zeros(rows.shape[1]), table), Noise(0)) for table in (rows, other)
    )
    return np.abs(one - two).max() / search.score_sensitivity


@every_method
@given(pair=draw_neighbours() | draw_neighbours(1100, 1200))
def test_scores_respect_their_sensitivity(method, pair):
    assert score_change(*pair, method) <= 1


@pytest.mark.parametrize("count", [50, 5000])
def test_fast_radius_sensitivity_is_attained(count):
    rows, other = np.zeros((2, count, 1))
    other[0] = 1e6
    assert score_change(rows, other, "fast") == 1


def test_above_threshold_matches_proved_distribution():
    def get_distribution(scores):
        """The probability of each outcome, ending with None, at a Laplace scale of 3 * sensitivity / epsilon."""
        laplace, threshold = stats.laplace(scale=3 * 10 / 0.7), np.linspace(-900, 900, 20_001)
        quiet = np.cumprod([np.ones_like(threshold), *(laplace.cdf(threshold - score) for score in scores)], axis=0)
        return integrate.trapezoid(-np.diff(quiet, axis=0, append=0) * laplace.pdf(threshold), threshold)

    scores, noise = np.array([-40, -30, -50]), Noise(0)
    seen = Counter(above_threshold(scores, 10, 0.7, noise) for _ in range(4000))
    assert (
        stats.chisquare(
            [seen[level] for level in (0, 1, 2, None)], 4000 * get_distribution(scores) / get_distribution(scores).sum()
        ).pvalue
        > 1e-3
    )
    for change in ([10, 10, -10], [10, 10, 10], [-10, 10, -10]):
        assert np.abs(np.log(get_distribution(scores) / get_distribution(scores + change))).max() <= 0.7


@every_method
@pytest.mark.parametrize("make", [gaussian_cluster, heavy_tailed])
def test_the_radius_lies_between_the_theorems_limits(method, make):
    rows = make(2000, 5, np.random.default_rng(1))
    low, high = np.quantile(compute_distances(rows, exact_median(rows)), [0.75, 0.9], method="inverted_cdf")
    for seed in range(5):
        result = pa.private_radius(rows, epsilon=2.5, radius=1e4, min_radius=1e-3, method=method, seed=seed)
        assert result.found
        assert low / 2.1 <= result.value <= 4 * high


@every_method
def test_failed_search_returns_diameter_with_note(method):
    rows = 1e6 * np.arange(500.0)
    result = pa.private_radius(rows, epsilon=50, radius=3, min_radius=0.1, method=method, seed=0)
    assert (result.value, result.found) == (6, False)
    assert "No radius" in repr(result)


@every_method
@pytest.mark.parametrize("usable", [0, 10, 80])
def test_noise_does_not_pass_for_a_radius_where_few_rows_are_usable(method, usable):
    rows = np.where(np.arange(500) < usable, 0.0, np.nan)
    options = {"epsilon": 3, "radius": 1e4, "min_radius": 0.01, "method": method}
    assert not any(pa.private_radius(rows, seed=seed, **options).found for seed in range(10))


@every_method
def test_unusable_rows_do_not_change_radius(method):
    rows = gaussian_cluster(1500, 5, np.random.default_rng(2))
    options = {"epsilon": 20, "radius": 1e4, "min_radius": 0.01, "method": method, "seed": 0}
    padded = np.vstack([rows, np.full((600, 5), np.nan)])
    assert pa.private_radius(padded, **options).value == pa.private_radius(rows, **options).value


@given(st.integers(1, 10**8), st.floats(1e-5, 100))
def test_the_two_parts_of_the_budget_never_exceed_it(count, epsilon):
    parts = RadiusSearch(create_job("test", count, 1, epsilon, 0.0, 1e4, 0.01), False).split_budget(count)
    assert min(parts) > 0
    assert math.fsum([*parts, -epsilon]) <= 0
