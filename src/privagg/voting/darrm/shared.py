"""The worst case of a curve when teachers may share noise. Proof: docs/proofs/majority-curves.md, section 3.

Only the mean count on each data set is then constrained, so the worst PMFs lie on the curve's convex hull. The search
is in exact fractions.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from privagg.voting.darrm.cases import Bernoulli, Case, Floats, Scan
from privagg.voting.teachers import Teachers

_GRID = 1 << 1074  # every float is an integer multiple of 1 / _GRID


def mean_corners(teachers: Teachers) -> list[tuple[Fraction, Fraction]]:
    """The corners of the region of a teacher's probabilities on two neighbours, with its epsilon rounded up."""
    odds = Fraction(math.exp(-teachers.cost.epsilon) * (1 - 2.0**-50) if teachers.cost.epsilon < 700 else 0)
    leak, zero, one = Fraction(teachers.delta), Fraction(0), Fraction(1)
    lean = (1 + leak * odds) / (1 + odds)
    below = [(leak, zero), (lean, 1 - lean), (one, 1 - leak)]
    return [(zero, zero), *below, (one, one), *((there, here) for here, there in reversed(below))]


def scan_cases(curve: Floats, teachers: Teachers, growth: float, floor: float, limit: int) -> Scan:
    """Find the one worst case, whatever `floor` and `limit` are."""
    size = teachers.count
    heights = [int(Fraction(prob) * _GRID) for prob in curve.tolist()]
    top, bottom = _Hull(heights, 1), _Hull(heights, -1)
    corners = [(size * here, size * there) for here, there in mean_corners(teachers)]
    means = corners.copy()
    means += [(Fraction(here), _clamp_mean(bottom.extremum, here, corners)) for here in top.counts]
    means += [(_clamp_mean(top.extremum, there, corners), Fraction(there)) for there in bottom.counts]
    exact_growth = Fraction(growth)
    excess, here, there = max((top.get_height(a) - exact_growth * bottom.get_height(b), a, b) for a, b in means)
    voter, neighbour = (Bernoulli(float(mean / size), float(1 - mean / size)) for mean in (here, there))
    case = Case(((size, voter, neighbour),), top.get_pmf(here), bottom.get_pmf(there))
    return Scan(float(excess / _GRID), [case])


def _clamp_mean(target: int, other: int, corners: Sequence[tuple[Fraction, Fraction]]) -> Fraction:
    """The mean nearest to the target that the region, which is symmetric, allows beside the other side's mean."""
    edge = corners[:5] if target < other else [corners[0], *corners[:3:-1]]
    limits = [
        low + (high - low) * (other - left) / (right - left)
        for (left, low), (right, high) in pairwise(edge)
        if left <= other <= right and left < right
    ]
    return max(Fraction(target), limits[0]) if target < other else min(Fraction(target), limits[0])


class _Hull:
    """The least concave function above the heights (side 1), or the greatest convex one below them (side -1)."""

    def __init__(self, heights: list[int], side: int) -> None:
        self._heights = heights
        self.counts: list[int] = []
        for count, height in enumerate(heights):
            while len(self.counts) > 1:
                first, last = self.counts[-2:]
                bulge = (heights[last] - heights[first]) * (count - first) - (height - heights[first]) * (last - first)
                if side * bulge > 0:
                    break
                self.counts.pop()
            self.counts.append(count)
        self.extremum = max(self.counts, key=lambda count: side * heights[count])

    def _get_mixture(self, mean: Fraction) -> tuple[tuple[int, Fraction], tuple[int, Fraction]]:
        after = min(bisect_right(self.counts, mean), len(self.counts) - 1)
        low, high = self.counts[after - 1], self.counts[after]
        share = (mean - low) / (high - low)
        return (low, 1 - share), (high, share)

    def get_height(self, mean: Fraction) -> Fraction:
        return sum((share * self._heights[count] for count, share in self._get_mixture(mean)), Fraction(0))

    def get_pmf(self, mean: Fraction) -> Floats:
        get_pmf = np.zeros(len(self._heights))
        for count, share in self._get_mixture(mean):
            get_pmf[count] = float(share)
        return get_pmf
