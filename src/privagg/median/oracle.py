"""The privacy boundary between the rows and the search: every answer is a Gaussian release through one filter.

Proof: docs/proofs/adaptive-median.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import Batch, Rows
from privagg.median import kernel
from privagg.median.kernel import UNIT, Floats, Positions
from privagg.median.key_cache import KeyCache
from privagg.privacy.filters import GDP, KeyedFilter

Mask = NDArray[np.bool_]

NORM_SLACK = 1 + 2.0**-20
"""How far floating point can lift a row's vector above norm 1."""

_MIN_SENSITIVITY_OVER_ROUNDING = 350  # so that the least weight pays for one rounding of a total; see the proof


@dataclass(frozen=True)
class Sensitivity:
    """What one row adds to a statistic: some vectors of norm at most 1, rounded to integer multiples of 1 / unit.

    Adding or removing rows of total weight w moves the exact sum by at most w * `row_norm`. Replacing them moves it by
    at most twice that, which the filter's budget allows for.
    """

    vectors: int
    entries: int  # of all the vectors together
    unit: float

    @property
    def row_norm(self) -> float:
        return self.unit * NORM_SLACK * math.sqrt(self.vectors) + math.sqrt(self.entries) / 2

    @cached_property
    def l2_norm(self) -> float:
        """What a release declares. It also covers rounding the exact sum to float64."""
        rounding = math.sqrt(self.entries)
        return max(self.row_norm + rounding, _MIN_SENSITIVITY_OVER_ROUNDING * rounding)


COUNTS = Sensitivity(vectors=1, entries=0, unit=1.0)
"""A row adds its weight to at most one of the counts, so nothing is rounded."""


class Probe(NamedTuple):
    """One pass at one or two points for each key. Each call is a new release of the same sums, at its own share."""

    points: Floats
    smoothing: Floats
    signs: Callable[[Floats], Floats]  # (keys, points, columns + 1): the sums of (v, s) / √L
    usable: Callable[[Floats], Floats]  # (keys,): the rows that are usable from the first point


class Oracle:
    """Answers queries about each key's rows with noisy sums.

    Arrays have a leading axis for the key. A query's `share` is the part of each key's budget that it spends. A key
    with a share of 0 isn't queried, and its answer is 0. Each row counts with its weight, in every sum and count.
    """

    def __init__(self, rows: Rows, budget: KeyedFilter[GDP], rate: float = 1.0, is_pooled: bool = False) -> None:
        self._rows, self._budget, self._is_pooled = rows, budget, is_pooled
        self.rate = rate
        """The probability that each row is among this oracle's."""
        self.key_count = 1 if is_pooled else rows.key_count
        self.width, self.sample_limit, self.mu = rows.column_count, rows.sample_limit, budget.per_key.mu

    @property
    def noise_factor(self) -> float:
        """What rounding multiplies the noise of a sum of vectors by. It is below 1.01 up to two million columns."""
        return _get_sensitivity(1, self.width).l2_norm / UNIT

    @property
    def remaining_share(self) -> Floats:
        return self._budget.remaining_share.min(keepdims=True) if self._is_pooled else self._budget.remaining_share

    def sample_rows(self, rate: float) -> Oracle:
        """An oracle on a Poisson sample, with the same budget. It is faster; no amplification is claimed."""
        if rate >= 1:
            return self
        return Oracle(self._rows.sample_rows(rate, self._budget.noise), self._budget, self.rate * rate, self._is_pooled)

    def load_into_memory(self, count: float) -> Oracle:
        """The same oracle on a copy in memory, if the rows are out of core and `count` of them fit."""
        if self._rows.in_memory or count > self.sample_limit:
            return self
        return Oracle(self._rows.sample_rows(1.0, self._budget.noise), self._budget, self.rate, self._is_pooled)

    def pool_keys(self) -> Oracle:
        """An oracle on all keys' rows as one key. Each of its queries costs every key the share."""
        return Oracle(self._rows, self._budget, self.rate, is_pooled=True)

    def release_row_counts(self, share: Floats) -> Floats:
        """The total weight of the rows."""
        is_queried, totals = share > 0, self._rows.sum_weights_by_key()
        totals = totals.sum(keepdims=True) if self._is_pooled else totals
        return self._release_sums(totals[is_queried], COUNTS, is_queried, share)

    def release_usable_counts(self, centers: Floats, share: Floats) -> Floats:
        """The numbers of usable and of unusable rows, of shape (keys, 2)."""
        is_queried = share > 0
        rows, slots = self._select_keys(is_queried)
        count = partial(_count_usable, slots=slots, points=centers[is_queried, None])
        return self._release_sums(rows.sum_batches(count), COUNTS, is_queried, share)

    def release_cauchy_scores(self, centers: Floats, scales: Floats, share: Floats) -> Floats:
        """The sums of (2sv, s² - |v|²) / L. The centres have shape (keys, 1, columns), and the sums one more entry."""
        is_queried = share > 0
        sums = self._sum_rows(centers, _clamp_scales(scales[:, 0]), is_queried, cauchy=True)
        return self._release_sums(sums[..., :-1], _get_sensitivity(*centers.shape[1:]), is_queried, share)

    def release_column_scores(
        self, columns: NDArray[np.intp], centers: Floats, scales: Floats, share: Floats
    ) -> Floats:
        """`release_cauchy_scores` for some columns, each on its own, of shape (keys, columns, 2)."""
        is_queried = share > 0
        rows, slots = self._select_keys(is_queried)
        centers, scales = centers[is_queried, :, 0], _clamp_scales(scales[is_queried])
        sum_batch = partial(kernel.column_sums, slots=slots, columns=columns, centers=centers, scales=scales)
        sums = kernel.join_parts(rows.sum_batches(sum_batch), 2)
        return self._release_sums(sums, _get_sensitivity(len(columns), 1), is_queried, share)

    def create_probe(self, points: Floats, smoothing: Floats, is_queried: Mask) -> Probe:
        """One pass at points of shape (keys, 1 or 2, columns)."""
        smoothing = _clamp_scales(smoothing)
        sums, is_queried = self._sum_rows(points, smoothing, is_queried, cauchy=False), is_queried.copy()
        return Probe(
            points=points,
            smoothing=smoothing,
            signs=partial(self._release_sums, sums[..., :-1], _get_sensitivity(*points.shape[1:]), is_queried),
            usable=partial(self._release_sums, sums[:, 0, -1], COUNTS, is_queried),
        )

    def _sum_rows(self, points: Floats, scales: Floats, is_queried: Mask, cauchy: bool) -> Floats:
        """The scales must be clamped."""
        rows, slots = self._select_keys(is_queried)
        if slots is not self._all_slots:
            points, scales = points[is_queried], scales[is_queried]
        sum_batch = partial(kernel.row_sums, slots=slots, points=points, scales=scales, cauchy=cauchy)
        return kernel.join_parts(rows.sum_batches(sum_batch), self.width + 2)

    def _select_keys(self, is_queried: Mask) -> tuple[Rows, Positions]:
        """Rows that include the queried keys', and each key's position among those keys."""
        if np.count_nonzero(is_queried) == self.key_count:
            return self._rows, self._all_slots
        slots = np.full(self._rows.key_count + 1, -1, np.int32)
        slots[:-1] = np.add.accumulate(is_queried, dtype=np.int32) * is_queried - 1  # a pooled key broadcasts to all
        return self._cache.select_rows(slots[:-1] >= 0), slots

    @cached_property
    def _all_slots(self) -> Positions:
        slots = np.arange(self._rows.key_count + 1, dtype=np.int32) * (not self._is_pooled)
        slots[-1] = -1
        return slots

    @cached_property
    def _cache(self) -> KeyCache:
        return KeyCache(self._rows)

    def _release_sums(self, sums: Floats, sensitivity: Sensitivity, is_queried: Mask, share: Floats) -> Floats:
        """`sums` has an entry for each key that was queried, and those of them with a share are released."""
        if self.key_count == 1 == len(sums) and (amount := min(share.item(), self.remaining_share.item())) > 0:
            release = self._budget.release_pooled if self._is_pooled else self._budget.release_statistics
            return release(sums, sensitivity.l2_norm, amount) / sensitivity.unit  # floats are faster than arrays
        share = np.minimum(share, self.remaining_share)  # what the search's own rounding adds mustn't become an error
        is_released, l2_norm = is_queried & (share > 0.0), sensitivity.l2_norm
        if np.count_nonzero(is_released) == self.key_count:
            return self._budget.release_statistics(sums, l2_norm, share) / sensitivity.unit
        noisy, keys = np.zeros((self.key_count, *sums.shape[1:])), is_released.nonzero()[0]
        if len(keys):
            noisy[keys] = self._budget.release_statistics(sums[is_released[is_queried]], l2_norm, share[keys], keys)
        return noisy / sensitivity.unit


@cache
def _get_sensitivity(vectors: int, width: int) -> Sensitivity:
    return Sensitivity(vectors, vectors * (width + 1), UNIT)


def _clamp_scales(scales: Floats) -> Floats:
    if scales.size == 1 and kernel.MIN_SCALE <= scales.item() <= kernel.MAX_SCALE:  # several times faster
        return scales.astype(float)
    return np.fmin(np.fmax(scales, kernel.MIN_SCALE, dtype=float), kernel.MAX_SCALE)  # NaN becomes MIN_SCALE


def _count_usable(batch: Batch, slots: Positions, points: Floats) -> Floats:
    usable, counts = kernel.count_usable(batch, slots, points), np.empty((len(points), 2))
    counts[:, 0], counts[:, 1] = usable, _sum_weights(batch, slots, len(points)) - usable
    return counts


def _sum_weights(batch: Batch, slots: Positions, query_count: int) -> Floats:
    if batch.codes is None:  # every row has key 0
        total = len(batch.values) if batch.weights is None else batch.weights.sum()
        return np.where(np.arange(query_count) == slots[0], total, 0.0)
    return np.bincount(slots[batch.codes] + 1, batch.weights, query_count + 1)[1:].astype(np.float64)
