"""FastRadius and RadiusFinder: a private distance within which most rows lie of each other.

Both score the radii min_radius * 2**t and release the first whose score passes. Proof: docs/proofs/radius.md.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.errors import Arg, Message
from privagg.median.ball import Ball
from privagg.median.papers.job import Job
from privagg.median.papers.ring import Ring
from privagg.median.papers.table import MarkedRows
from privagg.privacy.noise import Noise

MEAN_DISTANCE = 1 / 40
"""The mean distance to the median is at least this many times the radius found."""

NEAR_MEDIAN = 4.1
"""A point within 3 radii of the row with the most neighbours is within this many radii of the median."""

NO_RADIUS_NOTE = Message(
    t"No radius held most rows: they may be unusable, too few, or spread wider than {Arg('radius')}."
)

# A pair scores _CLOSE if it is within the radius, less _USABLE if it is usable, less 1. So a score of 0 means that
# 78% of pairs are close, and an unusable pair has almost no effect.
_CLOSE, _USABLE = 200, 155
_SAMPLED_PAIRS = 2**19
_MAX_EPSILON = 1e3  # more would gain nothing, and would put the noise on too fine a grid to add exactly


class Spread(NamedTuple):
    radius: float
    is_valid: bool

    def get_row_distance(self, ball: Ball) -> float:
        """Roughly how far the rows are from the median, in a search of that ball. For estimates of the error."""
        return min(self.radius / 2, ball.radius)


@dataclass(frozen=True)
class RadiusSearch:
    """FastRadius averages a sample of pairs. RadiusFinder takes all pairs, and the 3/4 of rows that score best."""

    job: Job
    all_pairs: bool

    @property
    def pair_ring(self) -> Ring:
        count = self.job.count
        return Ring(count, count if self.all_pairs else math.ceil(_SAMPLED_PAIRS / count))

    @property
    def level_count(self) -> int:
        """Enough radii for the last to cover the ball's diameter."""
        return math.ceil(math.log2(self.job.radius / self.job.min_radius)) + 2

    @property
    def score_sensitivity(self) -> int:
        """One row is in `partner_count` pairs, and each pair also counts for the row at its other end."""
        partners = max(1, self.pair_ring.partner_count)
        return _CLOSE * (partners + (self._best_count - 1 if self.all_pairs else partners))

    @property
    def _best_count(self) -> int:
        return math.ceil(3 * self.job.count / 4)

    def is_reliable(self, count: float) -> bool:
        """Whether a third of the budget is enough for the theorem on that many rows."""
        return count >= 100 and self._needed_epsilon(count) <= self.job.epsilon / 3

    def split_budget(self, count: float) -> tuple[float, float]:
        """The epsilon for this search as a first stage, and what that leaves for the others."""
        epsilon = min(self._needed_epsilon(count), self.job.epsilon / 3)
        return epsilon, math.nextafter(self.job.epsilon - epsilon, 0)

    def _needed_epsilon(self, count: float) -> float:
        return 600 * math.log((self.level_count + 1) / 0.03) / count

    def compute_scores(self, table: MarkedRows, noise: Noise) -> NDArray[np.int64]:
        """A score for aborting, above 0 if under a quarter of the rows are usable, then each radius's. Not private."""
        ring = self.pair_ring
        order = np.arange(ring.count) if self.all_pairs else noise.sample_permutation(ring.count)
        tally = ring.count_close_pairs(table, order, self.job.min_radius, self.level_count, by_slot=self.all_pairs)
        par = _USABLE * tally[:, -1] + (ring.partner_count if self.all_pairs else 2 * ring.pair_count)
        radii = [np.sort(_CLOSE * close - par)[-self._best_count :].sum() for close in tally.T[:-1]]
        # With so few usable rows every radius scores nearly 0, and noise alone would choose among them.
        return np.array([self.score_sensitivity * (ring.count // 4 - table.usable.sum()), *radii])

    def release_radius(self, table: MarkedRows, epsilon: float, noise: Noise) -> Spread:
        """Epsilon-DP. If no radius passes, the answer is the ball's diameter."""
        scores = self.compute_scores(table, noise)
        first = above_threshold(scores, self.score_sensitivity, min(epsilon, _MAX_EPSILON), noise)
        if first is None or first == 0:
            return Spread(2 * self.job.radius, is_valid=False)
        return Spread(min(math.ldexp(self.job.min_radius, first - 1), 2 * self.job.radius), is_valid=True)


def above_threshold(scores: NDArray[np.int64], sensitivity: int, epsilon: float, noise: Noise) -> int | None:
    """The first score that seems to be at least 0, under epsilon-DP. The noisy scores themselves must stay secret."""
    threshold = noise.add_laplace(np.int64(0), sensitivity, epsilon / 3)
    passed = noise.add_laplace(scores, 2 * sensitivity, 2 * epsilon / 3) >= threshold
    return int(passed.argmax()) if passed.any() else None
