"""Histograms put each row in one bin, add up, and give quantiles with true intervals."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from privagg.privacy.filters import KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.quantiles import histogram
from privagg.quantiles.histogram import HistogramGroup, Histograms, build_edges, release_histograms
from tests.quantiles.helpers import create_keyed_rows

NOT_INTEGER = np.zeros(1, bool)


def test_each_value_adds_its_weight_to_one_bin():
    column = [-np.inf, 1, 1.5, 2, 2, np.nextafter(2, 3), np.inf, np.nan]
    rows = create_keyed_rows([column] * 3, weights=0.5 ** np.arange(8))
    groups = [
        HistogramGroup(np.array([0]), np.array([[1, np.nextafter(2, 0), 2, 2, 3]]), 0.5),
        HistogramGroup(np.array([2]), np.array([[np.finfo(float).max]]), 1.0),
    ]
    budget = KeyedFilter(PureDP(1e9), Noise(0), 3)
    first, second = release_histograms(rows, budget, groups)
    assert first.weights[0] * 64 == pytest.approx([96, 16, 12, 0, 2, 1], abs=1e-3)
    assert second.weights[0] * 64 == pytest.approx([126, 1], abs=1e-3)
    assert (first.variances[0] > 0).tolist() == [True, True, True, False, True, True]
    assert budget.remaining_share == pytest.approx([0.5, 1, 0])


def test_noise_has_the_reported_variance():
    group = HistogramGroup(np.arange(400), np.tile(np.arange(9.0), (400, 1)), 0.5)
    (result,) = release_histograms(create_keyed_rows([[]] * 400), KeyedFilter(PureDP(1.0), Noise(0), 400), [group])
    assert result.weights.var() == pytest.approx(8, rel=0.1)
    assert result.variances == pytest.approx(8)


def test_tied_knots_are_exact_and_other_levels_are_interpolated():
    edges = build_edges(
        np.array([[1 / 3, 1 / 3, 5.0]]), np.array([0.25, 0.5, 0.75]), np.arange(1, 40) / 40, NOT_INTEGER
    )
    column = np.r_[np.full(6000, 1 / 3), np.linspace(1, 9, 4000)]
    weights = np.bincount(np.searchsorted(edges[0], column), minlength=edges.size + 1)[None].astype(float)
    exact, levels = Histograms(edges, weights, np.full(weights.shape, 1e-6)), np.array([0.1, 0.55, 0.7, 0.9])
    (values,), (is_supported,), *_ = exact.estimate_quantiles(levels, NOT_INTEGER)
    (lower,), (upper,) = exact.compute_intervals(levels, 0.95)
    assert is_supported.all()
    assert values[:2].tolist() == lower[:2].tolist() == upper[:2].tolist() == [1 / 3] * 2
    assert values[2:] == pytest.approx([3, 7], abs=0.05)
    assert (lower[2:] < [3, 7]).all()
    assert (upper[2:] > [3, 7]).all()


@pytest.mark.parametrize("level", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("total", [40, 3000])
def test_intervals_cover_a_quantile_that_lies_just_past_an_edge(level, total):
    """The worst case: the edge has exactly the level's share of the population below it."""
    random, edges = np.random.default_rng(0), np.tile([0.0, 1.0, 2.0], (20_000, 1))
    weights = random.multinomial(total, [level / 2, level / 2, (1 - level) / 2, (1 - level) / 2], len(edges))
    noisy = Histograms(edges, weights + random.laplace(0, 3, weights.shape), np.full(weights.shape, 18.0))
    lower, upper = noisy.compute_intervals(np.array([level]), 0.95)
    assert max(np.mean(lower > 1), np.mean(upper <= 1)) < 0.028
    assert total < 100 or min(np.mean(lower > 1), np.mean(upper <= 1)) > 0.01


@pytest.mark.parametrize("failure", [0.25, 0.025, 0.01, 1e-3, 1e-5, 1e-8])
def test_noise_deviations_bound_the_convex_majorant_of_the_tail(failure):
    """The integral of docs/proofs/histogram.md."""
    deviations = histogram._get_noise_deviations(failure)
    inflection = deviations**2 / 3
    slope = norm.pdf(3**0.5) * 3**0.5 / (2 * inflection)
    convex = quad(lambda variance: norm.sf(deviations / variance**0.5) * np.exp(-variance), 0, inflection, epsabs=0)[0]
    assert convex + (norm.sf(3**0.5) + slope) * np.exp(-inflection) <= failure


@pytest.mark.parametrize(
    "knots", [[np.nan] * 3, [np.nan, 0, np.nan], [1, 2, np.nan], [4, 4, 4], [-1.7e308, 0, 1.7e308], [0, 5e-324, 1e-323]]
)
def test_any_knots_give_sorted_finite_edges(knots):
    with np.errstate(all="raise"):
        edges = build_edges(np.array([knots], float), np.array([0.25, 0.5, 0.75]), np.arange(1, 99) / 99, NOT_INTEGER)
    assert np.isfinite(edges).all()
    assert (edges[0, 1:] >= edges[0, :-1]).all()
