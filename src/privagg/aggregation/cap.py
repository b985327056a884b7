"""Chooses the cap on a privacy unit's total weight, with one draw. Proof: docs/proofs/cap.md.

Noise grows in proportion to the cap, and bias grows with the weight that it clips. So each unit penalises a candidate:
steeply if the candidate is below its total, and slightly if it is above.
"""

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.units import WEIGHT_BINS
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.privacy.gaussian import bisect_maximum

_BALANCE_PER_MIN_ROW = 0.5  # for each key. Clipping more would add about as much bias as it removes noise
_MAX_BALANCE_FRACTION = 0.05  # of the units, so that a table of small keys still estimates the weighted statistic
_MIN_DECAY = 6.0  # above all totals, a candidate's probability falls at least as this power of it
_MAX_SHARE, _MIN_SHARE = 0.1, 1e-4
_SHARED_TOTAL_NATS = 8.0  # in favour of a total that all units share, at which the cap has no bias and no excess noise
_CLIPPING_SLOPE = 0.5  # a unit's penalty is at its maximum once its total is e**2 times the candidate
_MAX_SLOPE = 0.3  # keeps the penalty for excess noise below that for clipping, however few the units are
_PRIOR_SCALE = 8.0  # of a Cauchy prior on the logarithm of the cap
_PENALTY_QUANTUM = 2.0**-28  # keeps the sum over 10**10 units exact in an int64

_LOG_BINS = np.log(WEIGHT_BINS)


def choose_cap(
    histogram: NDArray[np.int64],
    budget: KeyedFilter[GDP | PureDP],
    key_sizes: Floats,
    min_row_count: float,
    min_cap: float = 0.0,
) -> float:
    """One of `WEIGHT_BINS`. It costs every key of `budget` the same share.

    Args:
        histogram: The exact number of units whose total weight is in each bin.
        key_sizes: The noisy, positive unit counts of the keys that will get an answer.
        min_row_count: What one key requires for a useful value, which measures the statistic's noise.
        min_cap: A public lower bound on the totals.
    """
    unit_count, per_key = float(key_sizes.sum()), budget.per_key
    # The total penalty for a cap that is e times too high, in units of the maximum penalty for clipping one unit.
    balance = min(_BALANCE_PER_MIN_ROW * min_row_count * len(key_sizes), _MAX_BALANCE_FRACTION * unit_count)
    share = 1 / bisect_maximum(
        lambda parts: per_key.get_draw_epsilon(1 / parts) * balance >= _MIN_DECAY, 1 / _MAX_SHARE, 1 / _MIN_SHARE
    )
    pooled = budget.split_pooled(share)
    epsilon = pooled.spend_on_draws(float(pooled.remaining_share[0]))
    decay = max(_MIN_DECAY, epsilon * balance)
    step, slope = (min(nats / (epsilon * unit_count), _MAX_SLOPE) for nats in (_SHARED_TOTAL_NATS, decay))
    is_allowed = min_cap <= WEIGHT_BINS
    penalties = sum_penalties(histogram, step, slope)[is_allowed]
    log_weights = -epsilon * _PENALTY_QUANTUM * (penalties - penalties.min())
    log_prior = -np.log1p((_LOG_BINS[is_allowed] / _PRIOR_SCALE) ** 2)
    return float(WEIGHT_BINS[is_allowed][budget.noise.sample_softmax(log_weights + log_prior)])


def sum_penalties(histogram: NDArray[np.int64], step: float, slope: float) -> NDArray[np.int64]:
    """For each candidate, the sum over the units of a penalty from 0 to 1, in multiples of `_PENALTY_QUANTUM`."""
    occupied = np.flatnonzero(histogram)
    log_ratios = _LOG_BINS[:, None] - _LOG_BINS[occupied]
    penalties = step * (log_ratios != 0) + np.maximum(slope * log_ratios, -_CLIPPING_SLOPE * log_ratios)
    return np.asarray((np.minimum(penalties, 1) / _PENALTY_QUANTUM).astype(np.int64) @ histogram[occupied])
