"""Private selection: publish the keys in the data whose noisy counts of privacy units exceed a threshold.

Proof: docs/proofs/selection.md.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.privacy.gaussian import bisect_maximum
from privagg.privacy.noise import COIN_BITS

_MAX_SHARE = 0.25  # raises the noise of what follows by a third under pure DP, and by 15% under GDP
_MIN_SHARE = 1e-4  # minimum budget fraction for key selection
_MARGIN_STDS = 2  # standard deviations above the threshold, where a key is published with probability 0.97

_MAX_SINGLETON_KEYS = 0.0009  # the expected number published, before the noise in their count adds up to 1/16
_CANDIDATE_COUNT_STD = 500.0  # adds about 1,000 to the count, which hardly moves the threshold at delta = 1e-6
_MAX_CANDIDATE_COUNT_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class NoisyCounts:
    """Counts of privacy units that are already paid for, and the standard deviation of the noise in each."""

    value: Floats
    deviation: float


class Selection(NamedTuple):
    """The keys that passed `threshold`.

    Attributes:
        indices: In increasing order. They are secret, as they reveal the other keys: publish only the keys that they
            point to. The order of any two keys must depend on those two alone, as it does when they are sorted.
    """

    indices: NDArray[np.intp]
    counts: NoisyCounts
    threshold: float


def select_keys(
    unit_counts: Floats, quantum: float, budget: KeyedFilter[GDP | PureDP], min_unit_count: float
) -> Selection:
    """Spends the minimum share that publishes a key of `min_unit_count` units with high probability.

    Args:
        unit_counts: Multiples of `quantum`. A unit adds at most 1 to each, and `budget.max_keys` in total.
    """
    probabilities = np.minimum(unit_counts, 1.0)
    per_key = replace(budget.per_key, key_delta=_release_pass_probability(probabilities, quantum, budget))
    share = find_selection_share(per_key, min_unit_count)
    # A unit that is spread over many keys makes each a candidate with a probability of its fraction there, so it adds
    # at most one candidate in expectation. Without that, it would have a trial at the threshold in every key.
    is_candidate = budget.noise.sample_bernoulli(np.ldexp(probabilities, COIN_BITS).astype(np.int64))
    candidates = np.flatnonzero(is_candidate)
    budget.spend_on_draws(share, keys=np.flatnonzero(~is_candidate))  # so that no remaining share reveals a candidate
    # With a share for each candidate, the grid of the noise is independent of their secret number.
    noisy = budget.release_weights(unit_counts[candidates], quantum, np.full(len(candidates), share), candidates)
    threshold = compute_threshold(per_key, share)
    passed = noisy > threshold
    return Selection(candidates[passed], NoisyCounts(noisy[passed], per_key.get_noise_std(share)), threshold)


def compute_threshold(per_key: GDP | PureDP, share: float) -> float:
    """A key that one unit makes a candidate has a count below 1 without that unit, and so below 2 with it."""
    return 1 + per_key.get_threshold(share)


def find_selection_share(per_key: GDP | PureDP, unit_count: float) -> float:
    """The minimum share, up to `_MAX_SHARE`, that publishes a key of `unit_count` units with high probability."""

    def is_sufficient(share: float) -> bool:
        return compute_threshold(per_key, share) + _MARGIN_STDS * per_key.get_noise_std(share) <= unit_count

    return 1 / bisect_maximum(lambda parts: is_sufficient(1 / parts), 1 / _MAX_SHARE, 1 / _MIN_SHARE)


def _release_pass_probability(probabilities: Floats, quantum: float, budget: KeyedFilter[GDP | PureDP]) -> float:
    """The limit on the probability that a candidate with a count below 2 passes.

    Delta limits it for one unit. A noisy count of the units, at most one in each key, limits it for all together.
    """
    share = min(budget.per_key.get_noise_share(_CANDIDATE_COUNT_STD), _MAX_CANDIDATE_COUNT_SHARE)
    pooled = budget.split_pooled(share)
    share = float(pooled.remaining_share[0])
    noisy_count = float(pooled.release_weights(probabilities.sum(keepdims=True), quantum, share)[0])
    count_bound = max(noisy_count, 0.0) + 2 * pooled.per_key.get_noise_std(share)
    return min(budget.per_key.key_delta / 2, _MAX_SINGLETON_KEYS / count_bound)  # either neighbour may add a candidate
