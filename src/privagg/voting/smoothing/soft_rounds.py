"""Releases clipped means of the teachers' class probabilities in rounds. Proof: docs/proofs/smoothing.md.

Teachers' probabilities lie much closer together than their votes do, so clipping each teacher to a ball around the
current estimate lowers the sensitivity, most of all for a rare class.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.filters import GDP, KeyedFilter
from privagg.voting.darrm.cases import Floats
from privagg.voting.inputs.votes import TeacherProbabilities
from privagg.voting.smoothing.basis import Basis
from privagg.voting.smoothing.regression import (
    Estimate,
    Model,
    Observations,
    build_estimate,
    estimate_shares,
    refit_scaled_model,
)
from privagg.voting.smoothing.simplex import project_to_simplex
from privagg.voting.teachers import Teachers

# Each round's share of mu squared, and the fraction of rows that it queries: those nearest to a tie.
_ROUNDS = ((0.08, 1.0), (0.12, 1.0), (0.2, 1.0), (0.2, 1.0), (0.2, 0.3), (0.2, 0.3))
_SPREAD_SHARE = 0.15  # of each round after the first, spent on the teachers' mean distance from the estimate
_RADIUS_RATIO = 0.8  # of that distance
_MAX_RADIUS = math.sqrt(0.5)  # here the sensitivity equals that of a vote
_MIN_SPREAD_RATIO, _MAX_SPREAD_RATIO = 1 / 3, 1.5  # bounds on the distance, as multiples of the previous round's
_SPREAD_PRIOR_STD = 0.5  # in the same unit
_ROUNDING_MARGIN = 1 + 2.0**-16  # covers float64 error in the norms, and in a sum over MAX_TEACHERS


@dataclass(frozen=True)
class _Deviations:
    """Each teacher's probabilities on `rows`, less the public `center`. They are computed one teacher at a time."""

    probabilities: TeacherProbabilities
    rows: NDArray[np.intp]
    center: Floats

    def __iter__(self) -> Iterator[tuple[Floats, float]]:
        """Yields each deviation, and its root mean square over the rows. A missing probability deviates by 0."""
        for teacher in self.probabilities:
            deviation = teacher.take(self.rows, axis=0) - self.center
            deviation[~np.isfinite(deviation)] = 0
            yield deviation, math.sqrt(np.vdot(deviation, deviation) / len(self.rows))


def estimate_from_probabilities(
    probabilities: TeacherProbabilities, basis: Basis, teachers: Teachers, budget: KeyedFilter[GDP]
) -> Estimate:
    """Each row's class probabilities, from the estimated mean of the teachers'."""
    row_count, class_count = probabilities[0].shape
    sums, precisions = np.zeros((row_count, class_count)), np.zeros(row_count)
    center, spread = np.full(sums.shape, 1 / class_count), math.sqrt(1 - 1 / class_count)
    scaled_model, order = Model.from_prior(basis, class_count), np.arange(row_count)
    for index, (share, row_fraction) in enumerate(_ROUNDS):
        rows = order[: math.ceil(row_fraction * row_count)]
        deviations = _Deviations(probabilities, rows, center[rows])
        if index:
            spread = _release_spread(deviations, spread, teachers, budget, share * _SPREAD_SHARE)
            share *= 1 - _SPREAD_SHARE
        radius, share = min(_RADIUS_RATIO * spread, _MAX_RADIUS), min(share, float(budget.remaining_share[0]))
        noisy, variance = _release_mean(deviations, radius, teachers, budget, share)
        sums[rows] += (noisy - noisy.mean(axis=1, keepdims=True)) / variance
        precisions[rows] += 1 / variance
        observed = Observations(sums / precisions[:, None], 1 / precisions)
        scaled_model, model = refit_scaled_model(scaled_model, basis, observed, spread)
        shares = estimate_shares(model, observed)[0]
        center, order = project_to_simplex(shares), np.argsort(_compute_leads(shares), kind="stable")
    return build_estimate(model, basis, observed)


def _release_spread(
    deviations: _Deviations, previous: float, teachers: Teachers, budget: KeyedFilter[GDP], share: float
) -> float:
    """The teachers' mean distance from the center. The noisier its release, the closer it stays to `previous`."""
    max_spread = min(_MAX_SPREAD_RATIO * previous, 1.0)
    sensitivity = teachers.overlap * max_spread * _ROUNDING_MARGIN
    total = sum(min(distance, max_spread) for _, distance in deviations)
    noisy = float(budget.release_pooled([total], sensitivity, share)[0]) / teachers.count
    noise_std = sensitivity * budget.per_key.get_noise_std(share) / teachers.count
    gain = 1 / (1 + (noise_std / (_SPREAD_PRIOR_STD * previous)) ** 2)
    return min(max(previous + gain * (noisy - previous), _MIN_SPREAD_RATIO * previous), max_spread)


def _release_mean(
    deviations: _Deviations, radius: float, teachers: Teachers, budget: KeyedFilter[GDP], share: float
) -> tuple[Floats, float]:
    """The mean of the probabilities, each clipped to `radius` around the center, and the variance of its noise."""
    total = np.zeros(deviations.center.shape)
    for deviation, distance in deviations:
        total += deviation * (radius / max(distance, radius))
    sensitivity = 2 * radius * teachers.overlap * math.sqrt(len(total)) * _ROUNDING_MARGIN
    noisy = budget.release_pooled(total, sensitivity, share) / teachers.count
    return deviations.center + noisy, (sensitivity * budget.per_key.get_noise_std(share) / teachers.count) ** 2


def _compute_leads(shares: Floats) -> Floats:
    """Each row's top share less its second."""
    return np.asarray(np.ptp(np.partition(shares, -2, axis=1)[:, -2:], axis=1))
