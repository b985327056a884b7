"""How far a drawn value can be from its quantile. Proof: docs/proofs/intervals.md.

The exponential mechanism selects a radius around the value from a public grid. Each radius has more prior mass than the
previous one, by a fixed factor. So all radii that are too small have little mass together, compared with the first that
is large enough, whatever gaps and ties the column has.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from privagg.compiling import compile_inner
from privagg.privacy.filters import Floats
from privagg.quantiles.sampler import MAX_PENALTY, Column, count_below, count_through, get_weight_before

BELOW, SYMMETRIC, ABOVE = -1, 0, 1
"""The side of the value on which a radius must contain the quantile."""

MAX_RADII = 384

# Of the prior. With less the margin widens, and with more the rows of a small cell can't outweigh it.
_SLOW_GROWTH, _FAST_GROWTH, _FAST_GROWTH_NATS = 1.2, 1.5, 70.0
_MAX_RATE_RATIO = 2.0

# The grid, in octaves. Each step raises the prior above it, so steps are fine only where a radius is likely.
_FINE_STEP, _MEDIUM_STEP = 0.25, 0.5
_SLOW_WIDENING, _WIDENING = 0.2, 0.5  # of a step, per octave outside the likely range
_MAX_BELOW, _MAX_ABOVE, _BELOW_DIGIT = 48.0, 32.0, 3.0
_USUAL_OCTAVES = 12.0  # on each side of 1
_MAX_DIGITS = 6
_EXTRA_STEPS = 16  # that the rows must outweigh beyond those of the likely range, for fine steps there
_MAX_EXTENSION, _EXTENSION_PER_STEP = 16.0, 0.025  # of the likely range where rows are many; double above it


class RadiusTarget(NamedTuple):
    """A radius's surplus is the weight by which it passes the quantile. It aims for a surplus of `margin`.

    Attributes:
        shortfall_rate, excess_rate: The score that each unit of weight costs, below and above the margin.
        growth: The factor by which each radius has more prior mass than the previous one.
    """

    margin: float
    shortfall_rate: float
    excess_rate: float
    growth: float


def plan_radius(
    epsilon: float,
    sensitivity: float,
    failure: float,
    sampling_std: float,
    tail_weight: float,
    is_two_sided: bool = False,
) -> RadiusTarget:
    """The target whose privacy loss has a range of `epsilon`, and whose radius is too small with probability `failure`.

    Args:
        sensitivity: The level or its complement, whichever is larger.
        sampling_std: The deviation of the population quantile's rank, or 0 to cover only the exact quantile.
        tail_weight: About how much weight lies beyond the quantile, on its shorter side.
        is_two_sided: The target is for the side `SYMMETRIC`.
    """
    # A row can lower a one-sided surplus by more than it can raise it, or the reverse, which allows unequal rates.
    ratio = 1.0 if is_two_sided else sensitivity / max(1 - sensitivity, sensitivity / _MAX_RATE_RATIO)
    excess_rate = epsilon / (sensitivity * (1 + ratio))
    scale, normal_deviations = 1 / (ratio * excess_rate), -NormalDist().inv_cdf(failure)
    # An upper bound on the quantile of an exponential shortfall plus a normal sampling error.
    shortfall = max(-math.log(failure) - 1, normal_deviations) * scale
    growth = _FAST_GROWTH if excess_rate * tail_weight >= _FAST_GROWTH_NATS and not is_two_sided else _SLOW_GROWTH
    margin = scale * (1 - math.log(growth - 1)) + math.hypot(shortfall, normal_deviations * sampling_std)
    return RadiusTarget(margin, ratio * excess_rate, excess_rate, growth)


@np.errstate(all="ignore")
def find_last_digits(values: Floats) -> Floats:
    """The octave of each value's last nonzero decimal digit, as a float32 holds it. Minus infinity if it has many."""
    powers = np.floor(np.log10(np.abs(values)))[:, None] - np.arange(_MAX_DIGITS)
    multiples = values[:, None] / 10**powers
    is_exact = np.abs(multiples - np.rint(multiples)) <= 2.0**-23 * np.abs(multiples)
    return np.asarray(np.where(is_exact, powers, -np.inf).max(axis=1) * math.log2(10))


@compile_inner
def build_radii(low: float, high: float, digit: float, steps: float, is_integer: bool, radii: Floats) -> int:
    """Write an increasing grid from 0 to infinity into `radii`, and return its size.

    Args:
        low, high: The range of likely radii, in octaves.
        digit: The octave of the value's last decimal digit. A much smaller radius is unlikely, unless ties make it 0.
        steps: The number of radii over which the prior's growth equals the penalty of a radius that contains all rows.
    """
    fine_steps = (high - low) / _FINE_STEP
    step = _FINE_STEP if steps > fine_steps + _EXTRA_STEPS else _MEDIUM_STEP
    extension = min(max(steps - 3 * fine_steps, 0.0) * _EXTENSION_PER_STEP, _MAX_EXTENSION)
    low, high = max(low - extension, min(digit - _BELOW_DIGIT, high)), high + 2 * extension
    widening = _SLOW_WIDENING if low > digit - _BELOW_DIGIT else _WIDENING
    radii[0], size, octave = 0.0, 1, low - _MAX_BELOW
    # A value near 0 says nothing of the column's scale, so the usual magnitudes are covered too, if affordable.
    usual = _USUAL_OCTAVES if extension > 0 else -math.inf
    while octave < max(high + _MAX_ABOVE, usual) and size < len(radii) - 1:
        radii[size] = np.ceil(np.exp2(octave)) if is_integer else np.exp2(octave)
        size += radii[size - 1] < radii[size] < math.inf
        following = octave + max(step, widening * (low - octave), step + _WIDENING * (octave - high))
        octave = min(following, max(octave + 1, -usual)) if high < octave < usual else following
    radii[size] = math.inf
    return size + 1


@compile_inner
def compute_masses(
    column: Column, value: float, rank: float, side: int, target: RadiusTarget, radii: Floats, masses: Floats
) -> None:
    """Each radius's prior, times the exponential of its score. The first to reach the margin scores 0."""
    start, stop = count_below(column.values, value), count_through(column.values, value)
    prior, excess, previous, factor = 1.0, -math.inf, 0.0, 1.0
    for index, radius in enumerate(radii):
        surplus = math.inf
        if side != ABOVE and radius < math.inf:
            if start > 0 and column.values[start - 1] >= value - radius:
                start = count_below(column.values[:start], value - radius)
            surplus = rank - get_weight_before(column, start)
        if side != BELOW and radius < math.inf:
            if stop < column.values.size and column.values[stop] <= value + radius:
                stop += count_through(column.values[stop:], value + radius)
            surplus = min(surplus, get_weight_before(column, stop) - rank)
        shortfall = target.margin - surplus
        penalty = min(max(target.shortfall_rate * shortfall, target.excess_rate * excess, 0.0), MAX_PENALTY)
        if penalty != previous:
            previous, factor = penalty, math.exp(-penalty)
        masses[index], prior, excess = prior * factor, prior * target.growth, -shortfall
