"""One draw of the exponential mechanism, by rejection sampling. Proof: docs/proofs/quantiles.md.

A draw is a point: a value, and a split from 0 to 1, which is the fraction of the weight tied there that lies below it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from privagg.compiling import compile_inner, compile_loop, compile_private
from privagg.privacy.filters import Floats
from privagg.quantiles.fixed_prior import INFINITY, find_short_decimal, from_ordinal, to_ordinal
from privagg.quantiles.prior import Prior, get_cumulative_mass, get_mass_between

MAX_PENALTY = 96.0
"""No score is below minus this, so no probability underflows, and only the rows near the target must be known."""

_BITS = 2.0**53  # `Generator.random` gives multiples of its inverse
_TIGHT_RANGE = 2.5  # a region whose score varies by less is never divided
_LOOSE_FRACTION = 0.25  # sampling starts when the other regions hold less of the envelope than this
_MAX_REGIONS = 1024
_MIN_CUT = 1 / 16  # of a region's rows, so that uneven weights can't stall the division


class Column(NamedTuple):
    """Sorted values. `ranks` has the total weight up to and including each, or is empty if every weight is 1."""

    values: Floats
    ranks: Floats


class Range(NamedTuple):
    """The values that a draw may take, ends included, and the ranks of the two points that enclose it."""

    low: float
    high: float
    low_rank: float
    high_rank: float


class Target(NamedTuple):
    """A point's score is minus `rate` times its distance from `rank`.

    Attributes:
        tie_bonus: The maximum score of a value that has tied rows on both sides of `rank`.
    """

    rank: float
    rate: float
    tie_bonus: float


class _Edge(NamedTuple):
    """The boundary just below a value, with the prior mass, the number of values and the weight that precede it."""

    ordinal: int
    mass: float
    position: int
    rank: float


class _Region(NamedTuple):
    """The points between two edges whose splits run from `start` for `width`. Only one value can lack some."""

    low: _Edge
    high: _Edge
    start: float
    width: float
    max_score: float
    envelope: float
    is_loose: bool


@compile_loop(no_cpython_wrapper=True)
def sample_point(column: Column, span: Range, target: Target, prior: Prior, random: Generator) -> tuple[float, float]:
    """A value and its split, with probability proportional to the prior times exp(score)."""
    regions = _build_envelope(column, span, target, prior)
    envelopes = np.empty(len(regions))
    for index, region in enumerate(regions):
        envelopes[index] = region.envelope
    while True:
        region = regions[sample_index(envelopes, random)]
        # All values between the two edges have the same ranks, so one is drawn only after the point is accepted.
        low, high = _sample_ranks(column, span, prior, region.low, region.high, random)
        split = region.start + math.floor(random.random() * region.width * _BITS) / _BITS
        rank = low.rank + split * (high.rank - low.rank)
        if sample_bernoulli(math.exp(get_score(target, low.rank, high.rank, rank, rank) - region.max_score), random):
            return from_ordinal(_sample_prior(low, high, prior, random)), split


@compile_inner
def get_ranks(column: Column, span: Range, value: float) -> tuple[float, float]:
    """The ranks of the first and the last point with this value. Rows outside the range count as tied at its end."""
    below, through = span.low_rank, span.high_rank
    if value != span.low:
        below = _get_clipped_rank(column, span, count_below(column.values, value))
    if value != span.high:
        through = _get_clipped_rank(column, span, count_through(column.values, value))
    return below, through


@compile_private
def get_weight_before(column: Column, position: int) -> float:
    return column.ranks[position - 1] if position > 0 and column.ranks.size else float(position)


@compile_inner
def get_score(target: Target, below: float, through: float, first: float, last: float) -> float:
    """The maximum for points with ranks from `first` to `last`, whose values have ranks from `below` to `through`."""
    value_score = target.rate * min(target.rank - below, through - target.rank)
    split_score = target.rate * min(target.rank - first, last - target.rank, 0.0) + target.tie_bonus
    return max(min(value_score, split_score), -MAX_PENALTY)


@compile_private
def count_below(values: Floats, value: float) -> int:
    start, size = 0, values.size
    while size > 1:  # without a branch, which the processor would mispredict
        start += (size >> 1) * (values[start + (size >> 1) - 1] < value)
        size -= size >> 1
    return start + (size > 0 and values[start] < value)


@compile_private
def count_through(values: Floats, value: float) -> int:
    return values.size if value == math.inf else count_below(values, from_ordinal(to_ordinal(value) + 1))


@compile_private
def choose_first(first: float, second: float, random: Generator) -> bool:
    """Choose by weight. The trial is for the smaller one, so that both probabilities have a small relative error."""
    return sample_bernoulli(min(first, second) / (first + second), random) == (first < second)


@compile_inner
def sample_index(masses: Floats, random: Generator) -> int:
    """Choose by mass, by bisection. Each half is summed on its own, so that its mass has a small relative error."""
    start, stop = 0, len(masses)
    while stop - start > 1:
        middle, lower, upper = (start + stop) >> 1, 0.0, 0.0
        for mass in masses[start:middle]:
            lower += mass
        for mass in masses[middle:stop]:
            upper += mass
        start, stop = (start, middle) if choose_first(lower, upper, random) else (middle, stop)
    return start


@compile_inner
def sample_bernoulli(probability: float, random: Generator) -> bool:
    """Exact for any float, however small: its bits are compared with random ones until they differ."""
    while probability > 0:
        probability = probability * _BITS - random.random() * _BITS
        if probability >= 1:
            return True
    return False


@compile_loop(no_cpython_wrapper=True)
def _build_envelope(column: Column, span: Range, target: Target, prior: Prior) -> list[_Region]:
    """Regions that partition the range, most of whose points score nearly their region's maximum."""
    low, high = to_ordinal(span.low), to_ordinal(span.high)
    first = _Edge(low, get_cumulative_mass(low, prior), 0, span.low_rank)
    last = _Edge(high + 1, get_cumulative_mass(high + 1, prior), column.values.size, span.high_rank)
    odds = prior.infinite_mass
    if low == high:
        regions = [_create_region(first, last, 0.0, 1.0, target, odds)]
    else:
        second = _create_edge(column, span, prior, low + 1, count_through(column.values, span.low))
        third = _create_edge(column, span, prior, high, count_below(column.values, span.high))
        pairs = (first, second), (second, third), (third, last)
        regions = [_create_region(left, right, 0.0, 1.0, target, odds) for left, right in pairs]

    while len(regions) < _MAX_REGIONS:
        total = loose = largest = 0.0
        selected = 0
        for index, region in enumerate(regions):
            total += region.envelope
            if region.is_loose:
                loose += region.envelope
                if region.envelope > largest:
                    selected, largest = index, region.envelope
        if loose <= _LOOSE_FRACTION * total:
            break
        region = regions[selected]
        if region.low.ordinal + 1 == region.high.ordinal:
            half = region.width / 2
            regions[selected] = _create_region(region.low, region.high, region.start, half, target, odds)
            regions.append(_create_region(region.low, region.high, region.start + half, half, target, odds))
        else:
            fraction = _choose_cut(region.low.rank, region.high.rank, target)
            middle = _find_row_edge(column, span, prior, region.low, region.high, fraction)
            regions[selected] = _create_region(region.low, middle, 0.0, 1.0, target, odds)
            regions.append(_create_region(middle, region.high, 0.0, 1.0, target, odds))
    return regions


@compile_private
def _create_region(low: _Edge, high: _Edge, start: float, width: float, target: Target, odds: float) -> _Region:
    weight = high.rank - low.rank
    first, last = low.rank + start * weight, low.rank + (start + width) * weight
    max_score = get_score(target, low.rank, high.rank, first, last)
    farthest = first if target.rank - first > last - target.rank else last
    mass = _get_mass(low, high)
    if low.ordinal + 1 == high.ordinal:
        min_score = get_score(target, low.rank, high.rank, farthest, farthest)
        mass = odds if abs(low.ordinal) == INFINITY else mass
    else:
        min_score = get_score(target, farthest, farthest, farthest, farthest)
    envelope = mass * width * math.exp(max_score)
    return _Region(low, high, start, width, max_score, envelope, max_score - min_score > _TIGHT_RANGE)


@compile_private
def _choose_cut(low_rank: float, high_rank: float, target: Target) -> float:
    """The fraction of a loose region's weight at which to divide it: at the target, or twice as far from it."""
    distance = max(low_rank - target.rank, target.rank - high_rank)
    step = min(max(distance, 0.6 * _TIGHT_RANGE / target.rate), (high_rank - low_rank) / 2)
    if distance < -step:
        rank = target.rank
    else:
        rank = low_rank + step if 2 * target.rank < low_rank + high_rank else high_rank - step
    return min(max((rank - low_rank) / (high_rank - low_rank), _MIN_CUT), 1 - _MIN_CUT)


@compile_private
def _find_row_edge(column: Column, span: Range, prior: Prior, low: _Edge, high: _Edge, fraction: float) -> _Edge:
    """The edge below the row that is `fraction` of the way between two edges, or above it if that would be `low`."""
    values = column.values[low.position : high.position]
    ordinal = max(to_ordinal(values[int(fraction * values.size)]), low.ordinal + 1)
    return _create_edge(column, span, prior, ordinal, low.position + count_below(values, from_ordinal(ordinal)))


@compile_private
def _create_edge(column: Column, span: Range, prior: Prior, ordinal: int, position: int) -> _Edge:
    return _Edge(ordinal, get_cumulative_mass(ordinal, prior), position, _get_clipped_rank(column, span, position))


@compile_private
def _get_clipped_rank(column: Column, span: Range, position: int) -> float:
    return min(max(get_weight_before(column, position), span.low_rank), span.high_rank)


@compile_private
def _sample_ranks(
    column: Column, span: Range, prior: Prior, low: _Edge, high: _Edge, random: Generator
) -> tuple[_Edge, _Edge]:
    """The edges of one row's value or of the values between two rows, chosen by the prior."""
    while low.position < high.position and low.ordinal + 1 < high.ordinal:
        middle = _find_row_edge(column, span, prior, low, high, 0.5)
        if choose_first(_get_mass(low, middle), _get_mass(middle, high), random):
            high = middle
        else:
            low = middle
    return low, high


@compile_private
def _sample_prior(low: _Edge, high: _Edge, prior: Prior, random: Generator) -> int:
    """An ordinal between two edges, by bisection. Short decimals have most of the mass, so it isolates those first."""
    is_at_decimal = False
    while low.ordinal + 1 < high.ordinal:
        first, last = low.ordinal, high.ordinal
        ordinal = first + 1 if is_at_decimal else find_short_decimal(first, last)
        is_decimal = ordinal > first and not is_at_decimal
        if ordinal == first:
            ordinal = (first >> 1) + (last >> 1) + (first & last & 1)
        middle = _Edge(ordinal, get_cumulative_mass(ordinal, prior), low.position, low.rank)
        if choose_first(_get_mass(low, middle), _get_mass(middle, high), random):
            high, is_at_decimal = middle, False
        else:
            low, is_at_decimal = middle, is_decimal
    return low.ordinal


@compile_private
def _get_mass(low: _Edge, high: _Edge) -> float:
    return get_mass_between(low.ordinal, high.ordinal, low.mass, high.mass)
