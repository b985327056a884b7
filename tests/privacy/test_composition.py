import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from privagg.privacy.composition import (
    Cost,
    compute_binomial_pmf,
    compute_total_cost,
    compute_total_delta,
    find_step_budget,
    fits_budget,
)


def compute_exact_delta(count, step, epsilon):
    """The hockey-stick divergence of repeated randomized response with a leak, in 60 digits."""
    with mpmath.workdps(60):
        p_truthful = 1 / (1 + mpmath.exp(-step.epsilon))
        pmf = [mpmath.binomial(count, k) * p_truthful**k * (1 - p_truthful) ** (count - k) for k in range(count + 1)]
        pure = sum(max(0, a - mpmath.exp(epsilon) * b) for a, b in zip(pmf, reversed(pmf), strict=True))
        return 1 - (1 - mpmath.mpf(step.delta)) ** count * (1 - pure)


@given(st.integers(1, 150), st.floats(1e-4, 8), st.sampled_from([0, 1e-15, 1e-6, 0.1]), st.floats(0.01, 0.99))
def test_total_delta_is_exact_value_rounded_up(count, epsilon, delta, share):
    step, total = Cost(epsilon, delta), share * count * epsilon
    exact = compute_exact_delta(count, step, total)
    assert exact - 1e-55 <= compute_total_delta(count, step, total) <= exact * (1 + 1e-9) + 1e-55


@given(st.integers(1, 200), st.floats(1e-3, 50), st.sampled_from([1e-15, 1e-6, 0.2]), st.sampled_from([0, 0.5, 1]))
def test_step_budget_is_feasible_and_tight(count, epsilon, delta, share):
    budget = Cost(epsilon, delta)
    step = find_step_budget(count, budget, share)
    assert compute_exact_delta(count, step, epsilon * (1 + 2e-16)) <= delta * (1 + 1e-15)
    assert not fits_budget(count, Cost(step.epsilon * 1.001, step.delta * 1.001), budget)


@pytest.mark.parametrize(
    ("count", "step", "budget"),
    [(1, (0.0852, 1e-4), (0.0852, 1e-4)), (3, (0.1, 0.0), (0.3, 0.0)), (3, (0.0852, 0.0), (3 * 0.0852, 0.0))],
)
def test_exact_fit_is_accepted_despite_rounding(count, step, budget):
    assert fits_budget(count, Cost(*step), Cost(*budget))
    assert compute_total_cost(count, Cost(*step), Cost(*budget)) == budget
    assert not fits_budget(count, Cost(*step), Cost(budget[0] * (1 - 1e-14), budget[1]))


def test_total_cost_is_minimum_epsilon_when_sum_exceeds_budget():
    step = Cost(0.1, 1e-8)
    cost = compute_total_cost(100, step, Cost(8.0, 1e-5))
    assert (
        compute_exact_delta(100, step, cost.epsilon)
        <= cost.delta
        < compute_exact_delta(100, step, cost.epsilon * (1 - 1e-6))
    )


@pytest.mark.parametrize(("count", "p_success"), [(0, 0.3), (7, 1e-200), (7, 1.0), (10**6, 0.52)])
def test_binomial_pmf_matches_scipy(count, p_success):
    offset, pmf = compute_binomial_pmf(count, p_success, 1 - p_success)
    assert pmf == pytest.approx(binom.pmf(offset + np.arange(pmf.size), count, p_success), rel=1e-9, abs=1e-290)
    assert pmf.sum() == pytest.approx(1)
