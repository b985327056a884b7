"""What each privacy unit contributes: its keys, and its rows' weights. Proof: docs/proofs/rows.md."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.factors import factorize_pairs
from privagg.data.grouping.groups import sample_excess_rows
from privagg.data.rows import WEIGHT_QUANTUM, Codes, Weights, count_rows_by_key, iter_row_chunks, to_loop_array
from privagg.privacy.noise import Noise
lazy from privagg.data.grouping import unit_loops

type Floats = NDArray[np.float64]

WEIGHT_BINS: Floats = np.append(np.outer(2.0 ** np.arange(-64, 64), np.arange(8, 16) / 8), 2.0**64)
"""The lower edges of the histogram of units' total weights: every float with four significant bits in this range."""

_UNIT_QUANTA = round(1 / WEIGHT_QUANTUM)
_BIN_SHIFT = 49  # A float64 has 52 fraction bits, of which a bin keeps three.
_MIN_WEIGHT, _MAX_WEIGHT = 2.0**-512, 2.0**512  # Far outside the bins. Within these, no scale or total overflows.
_FIXED_POINT_BITS = 29  # `MAX_ROWS` such numbers have an exact sum in int64.
_MAX_ROUNDING_LOSS = 2.0**-7  # The fraction of a unit's weight that rounding down may drop.


class _FixedPoint(NamedTuple):
    """Weights as integers, whose sums don't depend on their order."""

    weights: NDArray[np.int32]
    totals: NDArray[np.int64]
    scales: Floats | float
    """For each unit, the power of two that converts its raw weights to `weights`."""


@dataclass(frozen=True, repr=False)
class Units:
    """The metadata of rows that hold each of their privacy units entirely. A row with code -1 has no weight."""

    row_count: int
    codes: Codes
    weights: Weights
    """From `clean_weights`."""
    privacy_ids: NDArray[np.int32] | None
    """None if each row is a unit."""

    def __post_init__(self) -> None:
        # One row can decide whether a source returns a read-only view, for which Numba would compile after the charge.
        for name, dtype in (("codes", np.int32), ("weights", np.float64), ("privacy_ids", np.int32)):
            if self.privacy_ids is not None and (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, to_loop_array(array, dtype))

    def find_active_rows(self) -> NDArray[np.bool_]:
        """Whether each row has a key and a positive weight."""
        return self._active_codes >= 0

    def count_by_weight(self) -> NDArray[np.int64]:
        if self.privacy_ids is None:
            chunks = map(self._get_raw_weights, iter_row_chunks(self.row_count))
            return sum(map(_count_totals, chunks), _count_totals(np.empty(0)))
        return _count_totals(self._fixed_point.totals / self._fixed_point.scales)

    def count_by_key(self, key_count: int) -> Floats:
        row_counts = count_rows_by_key(self.row_count, self._active_codes, key_count)
        if (ids := self.privacy_ids) is None:
            return row_counts.astype(np.float64)
        ends = np.cumsum(row_counts)
        quanta = unit_loops.sum_key_shares(ids, self._active_codes, ends, self._id_count, _UNIT_QUANTA)
        return quanta.astype(np.float64) * WEIGHT_QUANTUM

    def limit_keys(self, max_keys: int, noise: Noise) -> Units:
        if self.privacy_ids is None or self.codes is None:
            return self
        is_active = self.find_active_rows()
        pairs, ids, pair_codes = factorize_pairs(self.privacy_ids[is_active], self.codes[is_active])
        pair_codes[sample_excess_rows(ids, min(max_keys, len(ids)), noise)] = -1
        codes = np.full(self.row_count, -1, np.int32)
        codes[is_active] = pair_codes[pairs]
        return replace(self, codes=codes)

    @np.errstate(over="ignore", under="ignore")
    def cap_weights(self, cap: float, noise: Noise) -> Units:
        quanta = np.empty(self.row_count)
        if (ids := self.privacy_ids) is None:
            for rows in iter_row_chunks(self.row_count):
                np.rint(np.minimum(self._get_raw_weights(rows), cap) / cap / WEIGHT_QUANTUM, out=quanta[rows])
        else:
            weights, totals, scales = self._fixed_point
            divisors = np.maximum(np.maximum(totals, 1), cap * scales) * WEIGHT_QUANTUM
            if self.weights is None:  # All of a unit's active rows get the same quanta.
                kept = totals * (unit_quanta := np.floor(1 / divisors).astype(np.int32))
                for rows in iter_row_chunks(self.row_count):
                    np.multiply(unit_quanta.take(ids[rows]), weights[rows], out=quanta[rows])
            else:
                unit_loops.floor_quotients(ids, weights, divisors, quanta, kept := np.zeros(len(totals), np.int32))
            if (is_lossy := kept < totals / divisors * (1 - _MAX_ROUNDING_LOSS)).any():
                lossy = np.flatnonzero(is_lossy[ids])
                remainders = weights[lossy] / divisors[ids[lossy]] - quanta[lossy]
                raised = lossy[noise.generator.random(len(lossy)) < remainders]
                quanta[np.delete(raised, sample_excess_rows(ids[raised], _UNIT_QUANTA - kept, noise))] += 1
        return replace(self, weights=np.multiply(quanta, WEIGHT_QUANTUM, out=quanta))

    @cached_property
    def _fixed_point(self) -> _FixedPoint:
        ids, codes, totals = self.privacy_ids, self._active_codes, np.zeros(self._id_count, np.int64)
        assert ids is not None
        if self.weights is None:
            weights, scales = (codes >= 0).astype(np.int32), 1.0
        else:
            unit_loops.find_maxima(ids, codes, self.weights, maxima := np.zeros(len(totals)))
            scales = np.ldexp(1.0, _FIXED_POINT_BITS - np.frexp(maxima)[1])
            unit_loops.scale_weights(ids, codes, self.weights, scales, weights := np.empty(len(ids), np.int32))
        unit_loops.sum_weights(ids, weights, totals)
        return _FixedPoint(weights, totals, scales)

    @cached_property
    def _active_codes(self) -> NDArray[np.int32]:
        """-1 for a row without a key or without weight."""
        codes = np.zeros(self.row_count, np.int32) if self.codes is None else self.codes
        return codes if self.weights is None else np.where(self.weights > 0, codes, np.int32(-1))

    @cached_property
    def _id_count(self) -> int:
        return 0 if self.privacy_ids is None else int(self.privacy_ids.max(initial=-1)) + 1

    def _get_raw_weights(self, rows: slice) -> Floats:
        weights = np.ones(rows.stop - rows.start) if self.weights is None else self.weights[rows]
        return weights if self.codes is None else weights * (self.codes[rows] >= 0)


@cache
def compile_unit_loops() -> None:
    """Runs each loop once, so that none is first loaded after a charge."""
    units = Units(1, None, np.ones(1), np.zeros(1, np.int32))
    units.cap_weights(1.0, Noise(0)).count_by_key(1)


@np.errstate(all="ignore")
def clean_weights(weights: Floats) -> Floats:
    """Returns a copy in which a negative, missing or infinite weight is 0."""
    cleaned = np.clip(weights, _MIN_WEIGHT, _MAX_WEIGHT)
    cleaned[~((weights > 0) & (weights < np.inf))] = 0.0
    return cleaned


def _count_totals(totals: Floats) -> NDArray[np.int64]:
    """The bits of positive floats sort as the floats do, so a shift finds a bin much faster than a search."""
    bits = np.clip(totals[totals > 0], WEIGHT_BINS[0], WEIGHT_BINS[-1]).view(np.int64)
    return np.bincount((bits - WEIGHT_BINS[:1].view(np.int64)) >> _BIN_SHIFT, minlength=len(WEIGHT_BINS))
