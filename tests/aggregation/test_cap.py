"""The cap bounds each person, keeps the weighted statistic, and costs little."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privagg as pa
from privagg.aggregation import cap
from privagg.data.grouping.units import WEIGHT_BINS
from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise
from tests.aggregation.toy import release_signs

BUDGET = {"epsilon": 1.0, "delta": 1e-6, "seed": 0}
rng = np.random.default_rng(0)


def draw_caps(totals, per_key=None, key_count=1, run_count=40):
    histogram = np.bincount(np.searchsorted(WEIGHT_BINS, totals, "right") - 1, minlength=len(WEIGHT_BINS))
    sizes, noise = np.full(key_count, len(totals) / key_count), Noise(0)
    budgets = [KeyedFilter(per_key or PureDP(0.5), noise) for _ in range(run_count)]
    return np.array([cap.choose_cap(histogram, budget, sizes, 80) for budget in budgets]), budgets[0].remaining_share[0]


@given(st.integers(0, len(WEIGHT_BINS) - 1), st.floats(0, 0.3), st.floats(0, 0.3))
def test_one_unit_adds_a_penalty_from_0_to_1(index, step, slope):
    before = np.arange(len(WEIGHT_BINS)) % 97 // 96 * 10**8
    after = before + (np.arange(len(WEIGHT_BINS)) == index)
    change = (cap.sum_penalties(after, step, slope) - cap.sum_penalties(before, step, slope)) * cap._PENALTY_QUANTUM
    assert change[index] == 0 == change.min()
    assert change.max() <= 1


@pytest.mark.parametrize("per_key", [PureDP(0.5), GDP(0.12)])
@pytest.mark.parametrize("total", [1e-9, 1, 21, 3e7])
def test_equal_totals_keep_their_full_weight(total, per_key):
    caps, _ = draw_caps(np.full(2000, total), per_key)
    assert np.mean((total / 1.125 < caps) & (caps <= total)) >= 0.95


def test_cap_keeps_a_heavy_minority():
    caps, _ = draw_caps(np.repeat([1.0, 8.0], [8000, 3000]), key_count=8)
    assert caps.min() >= 7.5
    assert np.median(caps) == 8


def test_cap_ignores_a_few_outliers():
    caps, _ = draw_caps(np.repeat([3.0, 1e6], [5000, 5]))
    assert np.median(caps) == 3


def test_more_keys_lower_the_cap_and_its_share():
    totals = rng.lognormal(6, 0.9, 30_000)
    (one_key, one_key_left), (many_keys, many_keys_left) = (draw_caps(totals, key_count=count) for count in (1, 40))
    assert np.median(many_keys) < 0.7 * np.median(one_key)
    assert np.minimum(totals, np.median(one_key)).sum() > 0.97 * totals.sum()
    assert one_key_left == pytest.approx(0.9)
    assert many_keys_left > 0.98


def make_survey(scale=1.0):
    keys = np.arange(12_000) % 2
    return pl.DataFrame({"key": keys, "weight": scale * rng.lognormal(keys, 0.3), "x": 1.0})


@pytest.mark.parametrize("keys", [None, [0, 1]])
@pytest.mark.parametrize("scale", [1e-6, 500])
def test_rows_counts_rows_at_any_scale_of_weights(scale, keys):
    table = release_signs(make_survey(scale), weights="weight", keys=keys, **BUDGET)
    assert table.rows == pytest.approx([6000, 6000], abs=4 * table.rows_noise)
    assert table.value[1, 0] / table.value[0, 0] == pytest.approx(math.e, rel=0.1)
    assert 3 < table.max_weight / scale < 10


def test_rows_splits_a_unit_among_its_keys():
    visits = pl.DataFrame({"person": np.arange(40_000) // 20, "key": np.arange(40_000) % 4, "x": 1.0})
    table = release_signs(visits, groups="person", merge_groups=False, **BUDGET)
    assert table.rows == pytest.approx([500] * 4, abs=4 * table.rows_noise)
    assert (table.max_weight, table.count_unit) == (20, "groups")


def test_explicit_max_weight_skips_the_draw():
    data = pl.DataFrame({"key": np.arange(3000), "weight": 7.0, "x": 1.0})
    table = release_signs(data, weights="weight", max_weight=28, keys=range(3000), neighbors="add-remove", **BUDGET)
    assert table.max_weight == 28
    assert table.noise[0, 0] == pytest.approx(1 / compute_gaussian_mu(1.0, 1e-6) / math.sqrt(0.97))
    assert table.value.mean() == pytest.approx(0.25, abs=0.2)


def test_cap_of_merged_rows_raises_gaussian_noise_by_its_square_root():
    visits = pl.DataFrame({"person": np.arange(18_000) // 9, "key": np.arange(18_000) % 9, "x": 1.0})
    table = release_signs(visits, groups="person", keys=range(9), neighbors="add-remove", **BUDGET)
    assert table.max_weight == 9
    assert table.value[:, 0] == pytest.approx([2000] * 9, abs=60)
    assert 3 < table.noise[0, 0] * compute_gaussian_mu(1.0, 1e-6) < 3 / math.sqrt(0.86)


def test_max_keys_applies_before_the_cap():
    visits = pl.DataFrame({"person": np.arange(12_000) // 12, "key": np.arange(12_000) % 4, "x": 1.0})
    assert release_signs(visits, groups="person", max_keys=2, merge_groups=False, **BUDGET).max_weight == 6


@pytest.mark.parametrize("release", [lambda data, **options: pa.quantile(data, 0.5, **options), pa.geometric_median])
def test_statistics_follow_the_weights(release):
    is_heavy = np.arange(8000) % 4 == 0
    data = pl.DataFrame({"x": rng.normal(100 * is_heavy), "y": rng.normal(size=8000), "w": 1 + 8 * is_heavy, "z": "a"})
    result = release(data, columns=["x", "y"], weights="w", **BUDGET)
    assert result.value[0] == pytest.approx(99.5, abs=0.6)
    assert result.rows == pytest.approx(8000, abs=4 * result.rows_noise)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_weight": 2}, "max_weight=.*requires weights= or groups="),
        ({"max_weight": 0, "weights": np.ones(500)}, "max_weight must be"),
        ({"weights": np.ones(500), "method": "dpgd", "radius": 5}, "require the default method="),
    ],
)
def test_invalid_weight_options_are_rejected(options, cause):
    with pytest.raises(pa.InvalidInput, match=cause):
        pa.geometric_median(np.ones((500, 2)), **options, **BUDGET)


def test_blank_value_under_a_cap_names_max_weight():
    people = np.arange(4000) // 10
    options = {"per": np.zeros(4000, int), "keys": [0], "groups": people, **BUDGET}
    blank, answered = (pa.quantile(np.arange(4000.0), level, **options) for level in (0.999, 0.5))
    assert any("max_weight=" in note for note in blank.notes)
    assert not any("max_weight=" in note for note in answered.notes)
