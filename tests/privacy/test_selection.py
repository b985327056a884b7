"""A privacy unit's own keys are selected with probability at most key_delta, however it is spread over them."""

import mpmath
import numpy as np
import pytest

from privagg.privacy import selection
from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.privacy.selection import find_selection_share, select_keys

parametrize_budget_type = pytest.mark.parametrize("kind", [GDP, PureDP])


def run_selection(per_key, unit_counts, min_unit_count=0, seed=0):
    budget = KeyedFilter(per_key, Noise(seed), len(unit_counts))
    return select_keys(np.asarray(unit_counts, float), 2.0**-16, budget, min_unit_count)[:2]


@parametrize_budget_type
@pytest.mark.parametrize("strength", [1e-9, 0.03, 1.0, 1e6])
@pytest.mark.parametrize("delta", [1e-300, 1e-9, 0.01, 0.9])
def test_threshold_bounds_exact_tail(kind, strength, delta):
    standardized_threshold = mpmath.mpf(kind(strength, delta).get_threshold(1.0) - 1) * strength
    assert (mpmath.ncdf(-standardized_threshold) if kind is GDP else mpmath.exp(-standardized_threshold) / 2) < delta


@parametrize_budget_type
@pytest.mark.parametrize("fraction", [1, 2.0**-4])
def test_unit_passes_with_at_most_half_of_key_delta(kind, fraction, monkeypatch):
    monkeypatch.setattr(selection, "_MAX_SINGLETON_KEYS", np.inf)
    passed, _ = run_selection(kind(0.1, 0.1), np.full(round(20_000 / fraction), fraction))
    assert 800 < len(passed) < 1080


@parametrize_budget_type
@pytest.mark.parametrize("key_count", [1, 300, 20_000])
def test_expected_singleton_keys_are_limited_at_any_delta(kind, key_count):
    def draw_probability(seed):
        budget = KeyedFilter(kind(0.5, 0.5), Noise(seed))
        return selection._release_pass_probability(np.ones(key_count), 2.0**-16, budget)

    expected_count = key_count * np.mean([draw_probability(seed) for seed in range(100)])
    assert 0.0008 * (key_count == 20_000) < expected_count < 0.001


@parametrize_budget_type
def test_large_delta_publishes_no_singleton_key(kind):
    assert run_selection(kind(0.5, 0.1), np.ones(20_000))[0].size == 0


@parametrize_budget_type
@pytest.mark.parametrize("candidates", [0, 1000])
def test_key_with_zero_count_is_never_selected(kind, candidates):
    passed, counts = run_selection(kind(0.01, 0.4), np.zeros(candidates))
    assert passed.size == counts.value.size == 0


@parametrize_budget_type
def test_noisy_counts_have_reported_std(kind):
    passed, counts = run_selection(kind(0.5, 1e-9), np.tile([1, 500], 20_000))
    assert np.array_equal(passed, np.arange(1, 40_000, 2))
    assert counts.value.mean() == pytest.approx(500, abs=0.3)
    assert counts.value.std() == pytest.approx(counts.deviation, rel=0.03)


@parametrize_budget_type
def test_grid_is_independent_of_candidate_count(kind):
    def get_grid_denominator(singleton_count):
        _, counts = run_selection(kind(0.5, 1e-9), np.repeat([500, 1], [100, singleton_count]))
        return max(count.as_integer_ratio()[1] for count in counts.value.tolist())

    assert get_grid_denominator(0) == get_grid_denominator(100_000)


@parametrize_budget_type
def test_selection_share_is_minimal_for_target_unit_count(kind):
    per_key = kind(0.5, 1e-9)
    share = find_selection_share(per_key, 400)
    passed, _ = run_selection(per_key, np.full(5000, 400), 400)
    assert 0.96 < len(passed) / 5000 < 0.99
    assert find_selection_share(per_key, 4000) < share < find_selection_share(per_key, 4) == 0.25
