"""The exact cost of repeating an (epsilon, delta)-DP step. Proof: docs/proofs/majority.md, section 1."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.gaussian import bisect_maximum

MAX_STEPS = 10**9
"""Past this many steps, costs are simply added."""

HEADROOM = 1 - 2.0**-30
"""Calibration stops this far short of a budget, so that a check on another machine, with other rounding, agrees."""


class Cost(NamedTuple):
    epsilon: float
    delta: float


def compute_binomial_pmf(count: int, p_success: float, p_failure: float) -> tuple[int, NDArray[np.float64]]:
    """The first success count and the pmf from there on, omitting a mass below 1e-300.

    `p_failure` is 1 - `p_success`, passed separately because the subtraction would lose precision near 0.
    """
    if p_success == 0 or p_failure == 0:
        return (count if p_success else 0), np.ones(1)
    mode = min(count, int((count + 1) * p_success))
    half_width = math.isqrt(400 * count) + 2  # Hoeffding's bound on each tail is exp(-800)
    above = np.arange(mode, min(count, mode + half_width), dtype=np.float64)
    below = np.arange(mode, max(0, mode - half_width), -1, dtype=np.float64)
    with np.errstate(under="ignore"):
        falling = np.cumprod(below / (count - below + 1) * p_failure / p_success)
        pmf = np.concatenate([falling[::-1], [1.0], np.cumprod((count - above) / (above + 1) * p_success / p_failure)])
        nonzero = np.flatnonzero(pmf)
        return mode - below.size + int(nonzero[0]), pmf[nonzero[0] : nonzero[-1] + 1] / pmf.sum()


def compute_total_delta(count: int, step: Cost, epsilon: float) -> float:
    """The minimum delta at `epsilon` of `count` steps together (Kairouz, Oh and Viswanath, 2015), rounded up."""
    if _is_sum_within(count, step.epsilon, epsilon):
        return _compose_deltas(count, step.delta)
    if count > MAX_STEPS:
        return 1.0
    odds = math.exp(-step.epsilon)
    offset, pmf = compute_binomial_pmf(count, 1 / (1 + odds), odds / (1 + odds))
    with np.errstate(over="ignore", under="ignore"):
        losses = (2.0 * (offset + np.arange(pmf.size)) - count) * step.epsilon * (1 + 2.0**-50)
        pure = float(np.sum(pmf * -np.expm1(np.minimum(epsilon - losses, 0))))
    failure = _compose_deltas(count, step.delta)
    return (failure + (1 - failure) * pure) * (1 + 2.0**-48 * (pmf.size + 16)) + 1e-290


def fits_budget(count: int, step: Cost, budget: Cost) -> bool:
    return compute_total_delta(count, step, budget.epsilon) <= budget.delta


def compute_total_cost(count: int, step: Cost, budget: Cost) -> Cost:
    """The actual cost of steps that fit in the budget: their sum if that fits, and else the minimum epsilon."""
    if _is_sum_within(count, step.epsilon, budget.epsilon):
        return Cost(min(_multiply_decimal(count, step.epsilon), budget.epsilon), _compose_deltas(count, step.delta))
    saving = bisect_maximum(
        lambda factor: fits_budget(count, step, Cost(budget.epsilon / factor, budget.delta)), 1.0, 1e9
    )
    return budget if saving < 1.0001 else Cost(budget.epsilon / saving / HEADROOM, budget.delta)


def compose_basic(count: int, step: Cost) -> Cost:
    return Cost(_multiply_decimal(count, step.epsilon), _compose_deltas(count, step.delta))


def find_step_budget(count: int, budget: Cost, delta_share: float) -> Cost:
    """The maximum cost of each of `count` steps, if their deltas use `delta_share` of the total delta."""
    if count == 1 and delta_share == 1:
        return budget
    delta = -math.expm1(math.log1p(-budget.delta * delta_share) / count) * HEADROOM
    even = budget.epsilon / count
    if not _is_sum_within(count, even, budget.epsilon):
        even *= HEADROOM
    if budget.delta == 0 or delta_share == 1:
        return Cost(even, delta)
    ceiling = budget.epsilon + 40  # a single such step already has a delta of nearly 1
    maximum = bisect_maximum(lambda epsilon: fits_budget(count, Cost(epsilon, delta), budget), even, ceiling)
    return Cost(max(even, maximum * HEADROOM), delta)


def _multiply_decimal(count: int, amount: float) -> float:
    """The product with the decimal that a float prints as, so that three times 0.1 is 0.3."""
    return float(count * Fraction(repr(amount))) if count * amount < 1e300 else count * amount


def _is_sum_within(count: int, amount: float, total: float) -> bool:
    return min(_multiply_decimal(count, amount), count * amount) <= total


def _compose_deltas(count: int, delta: float) -> float:
    """1 - (1 - delta)**count, rounded up."""
    union_bound = min(_multiply_decimal(count, delta), count * delta)
    return min(union_bound, -math.expm1(count * math.log1p(-delta)) * (1 + 2.0**-49)) + 0.0
