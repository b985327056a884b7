"""FastCenter: a private mean of the rows that are close to most others. Proof: docs/proofs/center.md."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.median.ball import Ball
from privagg.median.papers.job import Job
from privagg.median.papers.radius import NEAR_MEDIAN
from privagg.median.papers.ring import Ring
from privagg.median.papers.run import Budget
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise

NO_CENTER_NOTE = "No private centre was found: the rows may be unusable or too few, or most may not lie together."

# A row's weight climbs from 0 to 1 as the share of its partners that are close to it goes from _LOW to _HIGH.
_LOW, _HIGH = 0.6, 0.9
_DIVERGENCE = _LOW * math.log(2 * _LOW) + (1 - _LOW) * math.log(2 - 2 * _LOW)  # of _LOW from a fair coin
_MARGIN = 1 + 2.0**-16  # covers the rounding of a distance, and of the weights
WEIGHT_SENSITIVITY = (1 + 1 / (_HIGH - _LOW)) * _MARGIN
_MIN_WEIGHT = WEIGHT_SENSITIVITY + 1  # with this much weight, every neighbouring table has some too
_PROMISED_WEIGHT = 0.3  # of the rows, when the radius search succeeded
_WEIGHT_SHARE, _SIZE_SHARE, _MEAN_SHARE = 0.4, 0.009, 0.59
_SIZE_FLOOR = 2.0**24  # in diameters: a smaller mean has no rounding error worth measuring


@dataclass(frozen=True)
class CenterSearch:
    """Spends `share` of a Gaussian budget, and a fifth of delta on three failure events."""

    job: Job
    share: float

    def compute_mu(self, epsilon: float) -> float:
        """The Gaussian budget, for this stage and those after it, that the rest of delta allows."""
        return compute_gaussian_mu(epsilon, 0.8 * self.job.delta)

    @property
    def _tail_delta(self) -> float:
        return self.job.delta / 16

    @property
    def _tail_deviations(self) -> float:
        """A release's one-sided error exceeds this many deviations with probability `_tail_delta` at most."""
        return -1.01 * NormalDist().inv_cdf(self._tail_delta)

    @property
    def pair_ring(self) -> Ring:
        partners = (math.log(2 * self.job.count) - math.log(self._tail_delta)) / _DIVERGENCE
        return Ring(self.job.count, math.ceil(partners / 2))

    def compute_weights(self, table: MarkedRows, spread: float, noise: Noise) -> Array:
        """The exact weight of each row. Not private."""
        ring = self.pair_ring
        order = noise.sample_permutation(ring.count)
        close = np.empty(ring.count)
        close[order] = ring.count_close_pairs(table, order, 2 * spread, 1, by_slot=True)[:, 0]
        return np.clip((close / max(1, ring.partner_count) - _LOW) / (_HIGH - _LOW), 0, 1)

    def get_weight_margin(self, mu: float) -> float:
        """What comes off the noisy total weight to make it a lower limit."""
        return self._tail_deviations * self._get_noise_std(WEIGHT_SENSITIVITY, _WEIGHT_SHARE, mu)

    def get_min_row_count(self, mu: float) -> float:
        """With fewer, it would abort at least half of the time even if every row had full weight."""
        return self.get_weight_margin(mu) + _MIN_WEIGHT

    def get_mean_sensitivity(self, spread: float, weight: float, size: float) -> float:
        """For a total weight of at least `weight`, and a mean with no entry beyond `size`."""
        diameter = 4 * spread * _MARGIN
        rounding = 2.0**-50 * ((self.job.count + 4) * diameter + math.sqrt(self.job.width) * size)
        return diameter * WEIGHT_SENSITIVITY / weight + rounding

    def release_center(self, table: MarkedRows, spread: float, budget: Budget) -> Ball | None:
        """A ball that is likely to hold the median, or None where too few rows have weight."""
        weights, mu = self.compute_weights(table, spread, budget.noise), budget.per_key.mu
        noisy_weight = float(budget.release_pooled(math.fsum(weights), WEIGHT_SENSITIVITY, self.share * _WEIGHT_SHARE))
        weight = noisy_weight - self.get_weight_margin(mu)
        if weight < _MIN_WEIGHT:
            return None
        mean = compute_weighted_mean(table.rows, weights)
        sensitivity = self.get_mean_sensitivity(spread, weight, self._release_size(mean, spread, budget))
        center = budget.release_pooled(mean, sensitivity, self.share * _MEAN_SHARE)
        return Ball(center, self._get_ball_radius(spread, sensitivity, mu))

    def _release_size(self, mean: Array, spread: float, budget: Budget) -> float:
        """A private upper limit on the mean's entries, on which its rounding error depends."""
        sensitivity = 2 / _SIZE_FLOOR
        exact = math.log(max(np.abs(mean).max(), 4 * spread * _SIZE_FLOOR))
        noisy = float(budget.release_pooled(exact, sensitivity, self.share * _SIZE_SHARE))
        margin = self._tail_deviations * self._get_noise_std(sensitivity, _SIZE_SHARE, budget.per_key.mu)
        return math.exp(noisy + margin + sensitivity)

    def get_radius_bound(self, count: float, mu: float) -> float:
        """The theorem's radius of the ball, in spreads, for that many rows; inf where it may abort."""
        weight = _PROMISED_WEIGHT * count - self.get_weight_margin(mu) * (1 + 3 / self._tail_deviations)
        if weight < _MIN_WEIGHT:
            return math.inf
        return self._get_ball_radius(1, self.get_mean_sensitivity(1, weight, 0), mu)

    def _get_ball_radius(self, spread: float, sensitivity: float, mu: float) -> float:
        noise_std = self._get_noise_std(sensitivity, _MEAN_SHARE, mu)
        return NEAR_MEDIAN * spread + noise_std * (math.sqrt(self.job.width) + 3)

    def _get_noise_std(self, sensitivity: float, part: float, mu: float) -> float:
        return sensitivity / (mu * math.sqrt(self.share * part))


@compile_loop()
def compute_weighted_mean(rows: Array, weights: NDArray[np.float64]) -> Array:
    """Sums offsets from the heaviest row, so that rounding errors scale with the spread. Zeros if none has weight."""
    anchor, mean, total = weights.argmax(), np.zeros(rows.shape[1]), 0.0
    for row in range(len(rows)):
        if weights[row] > 0:
            total += weights[row]
            for column in range(len(mean)):
                mean[column] += weights[row] * (rows[row, column] - rows[anchor, column])
    if total > 0:
        for column in range(len(mean)):
            mean[column] = rows[anchor, column] + mean[column] / total
    return mean
