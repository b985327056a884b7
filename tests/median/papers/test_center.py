import re

import numpy as np
import pytest
from hypothesis import assume, given
from scipy import stats
from scipy.spatial.distance import pdist

import privagg as pa
from examples.papers.median_data import exact_median, gaussian_cluster, heavy_tailed
from privagg.median.papers.center import WEIGHT_SENSITIVITY, CenterSearch, compute_weighted_mean
from privagg.median.papers.job import create_job
from privagg.median.papers.table import MarkedRows
from privagg.privacy.noise import Noise
from tests.median.papers.neighbours import draw_neighbours


def search_for(count, width=1, delta=1e-6):
    return CenterSearch(create_job("test", count, width, 1.0, delta, 1e4, 0.01), share=1.0)


def weights_of(rows, spread):
    return search_for(*rows.shape).compute_weights(
        MarkedRows.from_rows(np.zeros(rows.shape[1]), rows), spread, Noise(0)
    )


@given(draw_neighbours() | draw_neighbours(1300, 1400))
def test_weight_and_mean_respect_their_sensitivities(pair):
    weights = [weights_of(rows, 0.5) for rows in pair]
    assert np.abs(weights[0] - weights[1]).sum() <= WEIGHT_SENSITIVITY
    totals = [weight.sum() for weight in weights]
    assume(min(totals) > 0)
    one, two = map(compute_weighted_mean, pair, weights, strict=True)
    sensitivity = search_for(*pair[0].shape).get_mean_sensitivity(0.5, max(totals), np.abs([one, two]).max())
    assert np.linalg.norm(one - two) <= sensitivity


def test_weight_sensitivity_is_tight():
    rows = np.where(np.arange(400) < 356, 0.0, 100.0 * np.arange(400))[:, None]
    other = rows.copy()
    other[0] = -1e6
    assert weights_of(rows, 1).sum() - weights_of(other, 1).sum() > 0.9 * WEIGHT_SENSITIVITY


def test_rounding_of_a_far_mean_is_in_its_sensitivity():
    """Floats near 2**52 are 1 apart, so one row can move the computed mean by far more than 1 / count."""
    rows = 2.0**52 + (np.arange(1001) % 2)[:, None]
    other = rows.copy()
    other[2] += 1
    change = (compute_weighted_mean(other, np.ones(1001)) - compute_weighted_mean(rows, np.ones(1001))).item()
    assert (
        search_for(1001).get_mean_sensitivity(0.5, 1001, 0)
        < change
        <= search_for(1001).get_mean_sensitivity(0.5, 1001, 2**52)
    )


@pytest.mark.parametrize(("count", "delta"), [(3000, 1e-2), (10**5, 1e-6), (10**7, 1e-15)])
def test_a_row_close_to_only_half_of_the_rows_is_unlikely_to_get_weight(count, delta):
    partners = search_for(count, delta=delta).pair_ring.partner_count
    assert partners < count - 1
    assert 2 * count * stats.hypergeom.sf(int(0.6 * partners), count - 1, (count - 1) // 2, partners) <= delta / 16


@pytest.mark.parametrize("delta", [0.5, 1e-6, 1e-15])
def test_the_lower_limit_of_the_weight_rarely_fails(delta):
    deviation = 1.001 * WEIGHT_SENSITIVITY / (0.3 * 0.4**0.5)
    assert stats.norm.sf(search_for(1000, delta=delta).get_weight_margin(0.3) / deviation) <= delta / 16


def test_two_equal_clusters_get_no_weight():
    assert not weights_of(1e6 * (np.arange(4001) % 2)[:, None], 1).any()


@pytest.mark.parametrize("width", [1, 3, 300])
@pytest.mark.parametrize("make", [gaussian_cluster, heavy_tailed])
def test_minimum_search_radius_gives_sufficient_weight(make, width):
    rows = make(1500, width, np.random.default_rng(0))
    assert weights_of(rows, np.quantile(pdist(rows), 0.75)).sum() >= 0.3 * len(rows)


@pytest.mark.parametrize("make", [gaussian_cluster, heavy_tailed])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_ball_is_small_and_holds_the_median(make, offset):
    rows = make(3000, 10, np.random.default_rng(3))
    median = exact_median(rows)
    result = pa.private_center(rows + offset, epsilon=2, delta=1e-6, radius=1e40, min_radius=1e-40, seed=0)
    spread = np.quantile(np.linalg.norm(rows - median, axis=1), 0.9, method="inverted_cdf")
    assert np.linalg.norm(result.value - offset - median) <= min(spread, result.radius)
    assert result.radius <= 20 * spread


@pytest.mark.parametrize("epsilon", [1.0, 1e4])
def test_row_count_in_error_is_sufficient(epsilon):
    options = {"epsilon": epsilon, "delta": 1e-6, "radius": 10, "min_radius": 1, "seed": 0}
    with pytest.raises(pa.NotEnoughData, match="would fail") as refusal:
        pa.private_center(np.zeros(4), **options)
    assert pa.private_center(np.zeros(int(re.search(r"about (\d+) rows", str(refusal.value))[1])), **options).found


def test_aborted_search_returns_nan_with_note():
    rows = np.where(np.arange(2000) % 2, 1.0, np.nan)
    result = pa.private_center(rows, epsilon=5, delta=1e-6, radius=10, min_radius=0.1, seed=0)
    assert not result.found
    assert np.isnan(result.value).all()
    assert result.to_dict()["value"] is None
    assert "No private centre" in repr(result)
