"""The prior of a draw: the fixed prior, reweighted between public breakpoints. Proof: docs/proofs/quantiles.md."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_inner, compile_private
from privagg.privacy.filters import Floats
from privagg.quantiles.fixed_prior import INFINITY, from_ordinal, get_fixed_mass, to_ordinal

MIN_MASS = 2.0**-76
"""Added to every value's mass, so that enough tied rows can select any value."""

_NON_INTEGER_WEIGHT = 2.0**-20  # in an integer column, so that a wrong classification costs only about 14 nats
_MIN_SEGMENT_MASS = 1e-200  # of the fixed prior. Dividing by less could overflow

type Cdf = tuple[Floats, Floats]
"""Increasing finite values, and the mass below each. The first mass is 0."""


class Prior(NamedTuple):
    """One cell's prior. Its finite values have a total mass of at most 1.

    Attributes:
        segments: A row for each breakpoint: its value, the fixed prior's mass below it, the factor on that prior up to
            the next breakpoint, and this table's mass below both breakpoints. It may have no rows.
        fixed_weight: The factor on the fixed prior over all values.
        infinite_mass: The mass of each infinity, which stands for NaN.
        is_integer: Nearly all mass moves to the nearest integer.
    """

    segments: Floats
    fixed_weight: float
    infinite_mass: float
    is_integer: bool


class TablePrior(NamedTuple):
    """The priors of all cells: `fixed_weights` has an entry for each cell, and the other arrays for each column.

    Attributes:
        low, high: Public bounds on the draws, or infinities. Rows outside a bound count as tied at it.
        centers, scales: A typical value and the distance between typical values, or NaN.
    """

    segments: Floats
    fixed_weights: Floats
    infinite_mass: float
    is_integer: NDArray[np.bool_]
    low: float
    high: float
    centers: Floats
    scales: Floats


def build_segments(mixtures: Sequence[Sequence[Cdf]]) -> Floats:
    """For each column, the `Prior.segments` of a sum of distributions, padded to one length."""
    breakpoints = [np.unique(np.concatenate([[], *(values for values, _ in mixture)])) for mixture in mixtures]
    segments = np.empty((len(mixtures), max(map(len, breakpoints)), 5))
    for table, mixture, values in zip(segments, mixtures, breakpoints, strict=True):
        table[:, 0] = np.pad(values, (0, len(table) - len(values)), constant_values=np.inf)
        with np.errstate(all="ignore"):
            masses = np.nan_to_num(sum((np.interp(table[:, 0], *cdf) for cdf in mixture), np.zeros(len(table))))
        table[:, 3] = np.maximum.accumulate(np.minimum(masses, sum(cdf[1][-1] for cdf in mixture)))
        _complete_segments(table)
    return segments


@compile_inner
def _complete_segments(segments: Floats) -> None:
    for index in range(len(segments) - 1, -1, -1):
        segment, following = segments[index], segments[min(index + 1, len(segments) - 1)]
        segment[1], segment[4] = get_fixed_mass(to_ordinal(segment[0])), following[3]
        fixed_mass = following[1] - segment[1]
        segment[2] = (segment[4] - segment[3]) / fixed_mass if fixed_mass > _MIN_SEGMENT_MASS else 0.0


@compile_inner
def get_cumulative_mass(ordinal: int, prior: Prior) -> float:
    """The mass below a value, minus a constant. Privacy requires that it never decreases, rounding included."""
    mass = _get_mixture_mass(ordinal, prior)
    if not prior.is_integer:
        return mass
    midpoint = np.ceil(from_ordinal(min(ordinal, INFINITY))) - 0.5
    return _NON_INTEGER_WEIGHT * mass + (1 - _NON_INTEGER_WEIGHT) * _get_mixture_mass(to_ordinal(midpoint), prior)


@compile_inner
def get_mass_between(low: int, high: int, cumulative_low: float, cumulative_high: float) -> float:
    """The mass of the ordinals from `low` up to but excluding `high`, with a small relative error."""
    count = float(high) - float(low) if low < 0 < high else float(high - low)  # the difference could overflow
    return (cumulative_high - cumulative_low) + count * MIN_MASS


@compile_private
def _get_mixture_mass(ordinal: int, prior: Prior) -> float:
    fixed_mass, value, segments = get_fixed_mass(ordinal), from_ordinal(min(ordinal, INFINITY)), prior.segments
    index, size, mass = 0, len(segments), 0.0
    if size and value >= segments[0, 0]:
        while size > 1:
            index += (size >> 1) * (segments[index + (size >> 1), 0] <= value)
            size -= size >> 1
        mass = min(segments[index, 3] + segments[index, 2] * (fixed_mass - segments[index, 1]), segments[index, 4])
    return prior.fixed_weight * fixed_mass + mass
