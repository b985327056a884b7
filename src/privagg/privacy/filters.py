"""A privacy filter with a budget for each key. Proof: docs/proofs/release.md."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Final, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privagg.privacy.gaussian import bounded_range_epsilon
from privagg.privacy.noise import FLOAT_MARGIN, Noise, tail_bound

Floats = NDArray[np.float64]
Indexes = NDArray[np.integer]

_MIN_STRENGTH = 1e-100  # keeps a square from underflowing


@dataclass(frozen=True)
class GDP:
    """One key's budget: mu-Gaussian DP for adding or removing a row. A share is a part of mu squared.

    Attributes:
        key_delta: The maximum probability of publishing a key that has one privacy unit.
    """

    mu: float
    key_delta: float = 0.0

    def get_noise_std(self, share: float) -> float:
        """The standard deviation of the noise at a sensitivity of 1."""
        return 1 / (self.mu * math.sqrt(share))

    def get_noise_share(self, std: float) -> float:
        """The inverse of `get_noise_std`."""
        return 1 / max(self.mu * std, _MIN_STRENGTH) ** 2

    def scale_budget(self, share: float) -> Self:
        """The budget that `share` of this one amounts to, rounded down."""
        return replace(self, mu=self.mu * math.sqrt(share) / FLOAT_MARGIN)

    def get_draw_epsilon(self, share: float, draws: int = 1) -> float:
        """The range of privacy loss that each of `draws` draws may have, if together they spend the share."""
        return bounded_range_epsilon(self.mu * math.sqrt(share / draws))

    def get_threshold(self, share: float) -> float:
        """The value that a noisy count of 1 exceeds with probability at most `key_delta`."""
        return 1 + tail_bound(self.get_noise_std(share), -NormalDist().inv_cdf(self.key_delta))

    def get_group_factor(self, rows: int) -> float:
        """The privacy loss of a unit with one row in each of `rows` keys, as a multiple of one key's budget."""
        return math.sqrt(rows)

    def add_noise(self, statistics: ArrayLike, sensitivity: float, share: float | Floats, noise: Noise) -> Floats:
        return noise.add_gaussian(statistics, sensitivity, self.mu * share**0.5)


@dataclass(frozen=True)
class ZCDP(GDP):
    """One key's budget: zero-concentrated DP with rho = mu**2 / 2. Gaussian noise is as under `GDP`."""

    def get_draw_epsilon(self, share: float, draws: int = 1) -> float:
        return 2 * self.mu * math.sqrt(share / draws) / FLOAT_MARGIN


@dataclass(frozen=True)
class PureDP:
    """One key's budget: epsilon-DP for adding or removing a row. A share is a part of epsilon. See `GDP`."""

    epsilon: float
    key_delta: float = 0.0

    def get_noise_std(self, share: float) -> float:
        return math.sqrt(2) / (self.epsilon * share)

    def get_noise_share(self, std: float) -> float:
        return math.sqrt(2) / max(self.epsilon * std, _MIN_STRENGTH)

    def scale_budget(self, share: float) -> Self:
        return replace(self, epsilon=self.epsilon * share / FLOAT_MARGIN)

    def get_draw_epsilon(self, share: float, draws: int = 1) -> float:
        return self.epsilon * share / draws / FLOAT_MARGIN

    def get_threshold(self, share: float) -> float:
        return 1 + tail_bound(1 / (self.epsilon * share), -math.log(2 * self.key_delta))

    def get_group_factor(self, rows: int) -> float:
        return rows

    def add_noise(self, statistics: ArrayLike, sensitivity: float, share: float | Floats, noise: Noise) -> Floats:
        return noise.add_laplace(np.asarray(statistics).astype(np.int64), sensitivity, self.epsilon * share)


class KeyedFilter[PerKey: GDP | PureDP]:
    """Makes releases, selected adaptively, and stops before any key's exceed `per_key` together.

    The guarantee is for the neighbour relation of the sensitivities. `Release` takes that to be adding or removing
    a weight of 1, and a smaller weight must have a proportionally smaller effect. The published median methods create
    their own one-key filter, with sensitivities for replacing a row, and so have `per_key` for that relation.
    Sensitivities are in the L2 norm under GDP, and in the L1 norm, of integers, under pure DP.
    Where a method takes `keys`, they are indexes in increasing order, or None for all.

    Attributes:
        remaining_share: The unspent fraction of each key's budget.
        replaces_in_one_key: The guarantee is for replacing a unit, and there is one public key. A release may then
            have twice its privacy loss for adding or removing, as long as that also bounds its loss for replacing.
    """

    def __init__(self, per_key: PerKey, noise: Noise, key_count: int = 1, max_keys: int = 1) -> None:
        self.per_key: Final = per_key  # Final makes the class covariant
        self.noise, self.max_keys = noise, max_keys
        self.remaining_share = np.ones(key_count)
        self.replaces_in_one_key = False

    def release_statistics(
        self, statistics: ArrayLike, sensitivity: float, share: float | Floats, keys: Indexes | None = None
    ) -> Floats:
        """Add noise to a statistic for each key, along the first axis, which only that key's rows may affect."""
        statistics = np.asarray(statistics)
        if len(statistics) != len(self.remaining_share if keys is None else keys):
            raise RuntimeError("a release needs one statistic for each of its keys")
        if isinstance(share, np.ndarray) and share.size == 1:
            share = share.item()  # arithmetic on floats is several times faster
        self._spend_share(share, keys)
        if not statistics.size:
            return np.zeros(statistics.shape)
        return self.per_key.add_noise(statistics, sensitivity, share, self.noise)

    def release_weights(
        self, weights: Floats, quantum: float, share: float | Floats, keys: Indexes | None = None
    ) -> Floats:
        """Add noise to sums of multiples of `quantum`. A row adds its weight to at most one of its key's sums."""
        return quantum * self.release_statistics(np.rint(weights / quantum).astype(np.int64), 1 / quantum, share, keys)

    def release_pooled(self, statistic: ArrayLike, sensitivity: float, share: float) -> Floats:
        """Add noise to one statistic of the rows of all the filter's keys. It costs every key the share."""
        self._spend_share(share, None)
        # A privacy unit changes it by max_keys times the sensitivity, and has that many keys' shares to pay with.
        sensitivity *= self.max_keys / self.per_key.get_group_factor(self.max_keys)
        return self.per_key.add_noise(statistic, sensitivity, share, self.noise)

    def spend_on_draws(self, share: float, draws: int = 1, keys: Indexes | None = None) -> float:
        """Pay for `draws` draws on each key's rows, and return the range of privacy loss that each may have."""
        self._spend_share(share, keys)
        return self.per_key.get_draw_epsilon(share, draws)

    def split_keys(self, keys: Indexes) -> KeyedFilter[PerKey]:
        """Move the remaining shares of `keys` to a new filter, which indexes them from 0."""
        _validate_keys(keys)
        selected = KeyedFilter(self.per_key, self.noise, len(keys), self.max_keys)
        selected.remaining_share, self.remaining_share = self.remaining_share[keys], np.zeros_like(self.remaining_share)
        return selected

    def split_columns(self, column_count: int, share: float) -> KeyedFilter[PerKey]:
        """Divide `share` of each key's budget among its columns, as new keys numbered key * column_count + column."""
        self._spend_share(share, None)
        cells = KeyedFilter(self.per_key, self.noise, len(self.remaining_share) * column_count, self.max_keys)
        cells.remaining_share *= np.nextafter(share / column_count, 0)
        cells.replaces_in_one_key = self.replaces_in_one_key
        return cells

    @property
    def pooled_factor(self) -> float:
        """A privacy unit has a pooled weight of up to `max_keys`, and that many keys' shares to pay with."""
        return (self.per_key.get_group_factor(self.max_keys) / self.max_keys) ** 2

    def split_pooled(self, share: float) -> KeyedFilter[PerKey]:
        """Move `share` of every key's budget to a new filter, whose one key has the rows of all keys."""
        return self.split_partition(share, 1)

    def split_partition(self, share: float, part_count: int, keys: Indexes | None = None) -> KeyedFilter[PerKey]:
        """Move `share` of the budget of `keys` to a new filter, whose keys are any public partition of their rows."""
        self._spend_share(share, keys)
        parts = KeyedFilter(self.per_key, self.noise, part_count)
        parts.remaining_share *= np.nextafter(share * self.pooled_factor, 0)
        return parts

    def split_remainder(self, key_factor: int = 1) -> KeyedFilter[PerKey]:
        """Move the minimum remaining share to a new filter as its entire `per_key`, so that its shares start at 1.

        Args:
            key_factor: Divides that budget, and multiplies `max_keys`.
        """
        per_key: Any = self.per_key.scale_budget(float(self.remaining_share.min()) / key_factor)
        remainder = KeyedFilter(per_key, self.noise, len(self.remaining_share), self.max_keys * key_factor)
        remainder.replaces_in_one_key = self.replaces_in_one_key and key_factor == 1
        self.remaining_share = np.zeros_like(self.remaining_share)
        return remainder

    def _spend_share(self, share: float | Floats, keys: Indexes | None) -> None:
        if keys is None and len(self.remaining_share) == 1 and isinstance(share, float):  # several times faster
            left = self.remaining_share.item()
            if 0 < share <= left:
                self.remaining_share = np.array([math.nextafter(left - share, 0)])
                return
        index = slice(None) if keys is None else _validate_keys(keys)
        remaining = self.remaining_share[index]
        if np.count_nonzero((remaining >= share) & (share > 0)) < len(remaining):
            raise RuntimeError("share must be above 0 and at most remaining_share")
        self.remaining_share = self.remaining_share.copy()  # callers may hold the previous array
        self.remaining_share[index] = np.nextafter(remaining - share, 0)


def _validate_keys(keys: Indexes) -> Indexes:
    """A key that was listed twice would be charged once."""
    if keys.dtype.kind not in "iu" or (keys.size and keys[0] < 0) or (keys.size > 1 and (keys[1:] <= keys[:-1]).any()):
        raise RuntimeError("keys must be indexes in increasing order")
    return keys
