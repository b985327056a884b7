"""The filter with a budget for each key."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.gaussian import bounded_range_epsilon
from privagg.privacy.noise import Noise

parametrize_budget_type = pytest.mark.parametrize(
    "per_key", [GDP(0.5, 0.01), PureDP(0.5, 0.01)], ids=["gaussian", "pure"]
)


@pytest.mark.parametrize(
    ("per_key", "deviations"), [(GDP(0.5), [10, 2, 2e4]), (PureDP(0.5), math.sqrt(2) * np.array([50, 2, 2e8]))]
)
@pytest.mark.parametrize("sensitivity", [3, 2**20])
def test_noise_std_follows_share_per_key(per_key, deviations, sensitivity):
    budget, shares = KeyedFilter(per_key, Noise(0), 4), np.array([0.04, 1, 1e-8])
    exact = np.full((3, 20_000), 7 * sensitivity)
    errors = (budget.release_statistics(exact, sensitivity, shares, np.array([0, 1, 3])) - exact) / sensitivity
    assert np.sqrt((errors**2).mean(axis=1)) == pytest.approx(deviations, rel=0.03)
    assert [per_key.get_noise_std(share) for share in shares] == pytest.approx(deviations)
    assert budget.remaining_share == pytest.approx([0.96, 0, 1, 1 - 1e-8])


@given(st.lists(st.tuples(st.floats(1e-18, 1), st.sets(st.integers(0, 2), min_size=1), st.integers(0, 2)), max_size=12))
def test_spent_shares_never_exceed_one(steps):
    budget, spent = KeyedFilter(GDP(1.0), Noise(0), 3), np.array([Fraction(0)] * 3)
    for fraction, selected, kind in [*steps, *((1.0, {key}, 0) for key in range(3))]:
        keys = np.arange(3) if kind == 2 else np.array(sorted(selected))
        if share := fraction * budget.remaining_share[keys].min():
            if kind == 0:
                budget.release_statistics(np.zeros(len(keys), int), 1, share, keys)
            elif kind == 1:
                budget.spend_on_draws(share, keys=keys)
            else:
                budget.release_pooled(0, 1, share)
            spent[keys] += Fraction(share)
    assert all(1 - 1e-12 < total <= 1 for total in spent)
    with pytest.raises(RuntimeError, match="share must be"):
        budget.release_pooled(0, 1, 1e-200)


@pytest.mark.parametrize(
    ("share", "keys", "message"),
    [
        (0.0, [0, 1], "share must be"),
        (-0.1, [0, 1], "share must be"),
        (math.nan, [0, 1], "share must be"),
        (np.array([0.1, 1.01]), [0, 1], "share must be"),
        (0.6, [1, 1], "increasing order"),
        (0.6, [-2, 1], "increasing order"),
        (0.1, [0], "one statistic for each"),
    ],
)
def test_invalid_release_spends_nothing(share, keys, message):
    budget = KeyedFilter(GDP(1.0), Noise(0), 3)
    with pytest.raises(RuntimeError, match=message):
        budget.release_statistics(np.zeros(2, int), 1, share, np.array(keys))
    assert (budget.remaining_share == 1).all()


@pytest.mark.parametrize(("per_key", "deviation"), [(GDP(0.5), 2 * 2 / 0.5), (PureDP(0.5), math.sqrt(2) * 2 / 0.25)])
def test_pooled_noise_scales_with_max_keys(per_key, deviation):
    budget = KeyedFilter(per_key, Noise(0), 9, max_keys=4)
    assert budget.release_pooled(np.zeros(20_000, int), 1, 0.25).std() == pytest.approx(deviation, rel=0.03)


def test_split_keys_moves_remaining_shares():
    budget = KeyedFilter(GDP(1.0), Noise(0), 3)
    budget.release_statistics(np.zeros(3, int), 1, np.array([0.1, 0.2, 0.3]))
    assert budget.split_keys(np.array([0, 2])).remaining_share == pytest.approx([0.9, 0.7])
    assert not budget.remaining_share.any()


@parametrize_budget_type
def test_count_of_one_exceeds_threshold_with_probability_key_delta(per_key):
    budget = KeyedFilter(per_key, Noise(0), 200_000)
    passed = budget.release_statistics(np.ones(200_000, int), 1, 0.3) > per_key.get_threshold(0.3)
    assert 0.009 < passed.mean() < 0.0107


@pytest.mark.parametrize("mu", [1e-9, 0.01, 0.5, 3.0, 20.0])
def test_bounded_range_epsilon_is_sound_and_tight(mu):
    """The extreme mechanisms have two outputs, whose log-odds differ by epsilon between the neighbours."""

    def compute_required_mu(log_odds, epsilon):
        probabilities = (1 / (1 + mpmath.exp(-odds)) for odds in (log_odds, log_odds + epsilon))
        low, high = (mpmath.sqrt(2) * mpmath.erfinv(2 * probability - 1) for probability in probabilities)
        return high - low

    with mpmath.workdps(80):
        epsilon = mpmath.mpf(bounded_range_epsilon(mu))
        assert all(compute_required_mu(-epsilon / 2 + shift, epsilon) <= mu for shift in (-9, -1, -0.01, 0, 0.3, 4))
        assert compute_required_mu(-epsilon / 2, epsilon) > mu * (1 - 1e-9)


def test_draws_divide_mu_squared_or_epsilon():
    assert KeyedFilter(GDP(1.0), Noise(0)).spend_on_draws(0.5, 8) == bounded_range_epsilon(0.25)
    assert KeyedFilter(PureDP(1.0), Noise(0)).spend_on_draws(0.5, 8) == pytest.approx(1 / 16)


@pytest.mark.parametrize("mu", [1e-3, 0.3, 2.0, 30.0])
def test_split_weight_costs_at_most_its_fraction_of_a_draw(mu):
    weights = np.geomspace(2.0**-16, 0.999, 50)
    assert all(weight * bounded_range_epsilon(mu) <= bounded_range_epsilon(mu * weight**0.5) for weight in weights)


@pytest.mark.parametrize(("per_key", "expected"), [(GDP(1.0), 0.5 / 4), (PureDP(1.0), 0.5)])
def test_partition_pays_for_a_unit_whose_keys_merge(per_key, expected):
    budget = KeyedFilter(per_key, Noise(0), 9, max_keys=4)
    assert budget.split_partition(0.5, 2).remaining_share == pytest.approx([expected] * 2)
    assert budget.remaining_share == pytest.approx([0.5] * 9)


@parametrize_budget_type
def test_remainder_has_the_minimum_share(per_key):
    budget = KeyedFilter(per_key, Noise(0), 2)
    budget.spend_on_draws(0.4, keys=np.array([1]))
    remainder = budget.split_remainder(3)
    assert remainder.per_key.get_noise_std(1.0) == pytest.approx(per_key.get_noise_std(0.2))
    assert (remainder.max_keys, budget.remaining_share.any()) == (3, False)
