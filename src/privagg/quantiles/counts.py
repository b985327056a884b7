"""The noisy counts from which each cell's draws are planned. Proof: docs/proofs/quantiles.md."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import WEIGHT_QUANTUM, Batch, Rows
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles.chunks import Chunk, iter_chunks
from privagg.quantiles.plan import SHARE_STEPS, CellBudget

COUNT_SHARE = 0.04

_MISSING_DEVIATIONS = 3.5  # from which a noisy count of missing values is taken to be above 0
_PRECISE_TYPE_SHARE, _MAX_TYPE_SHARE = 0.01, 0.12
_PRECISE_DEVIATIONS = 1000.0  # from which the test overlooks under 1% of other values. It is worth that first share
_TYPE_DEVIATIONS = 8.0  # that the count of all rows must reach, to tell integers from other values
_MIN_INTEGER_DEVIATIONS, _OTHER_DEVIATIONS = 3.0, (2.5, 5.5)
_MAX_OTHER_RATIO = 0.25  # of other values to integers, within those limits


@dataclass(frozen=True, eq=False)
class Counts:
    """Noisy total weights, which are row counts if there are no weights.

    Attributes:
        rows: For each key.
        values: For each key and column, of the rows with a value. It equals `rows` unless some surely have none.
        is_integer: For each column, whether its values appear to be integers.
    """

    rows: NoisyCounts
    values: NoisyCounts
    is_integer: NDArray[np.bool_]


def release_counts(rows: Rows, budget: KeyedFilter[GDP | PureDP], selected: NoisyCounts | None) -> Counts:
    """`selected` has each key's count of rows, if key selection has released it."""
    key_count, column_count = rows.key_count, rows.column_count
    exact = rows.sum_batches(partial(_sum_weights, key_count))
    totals, missing, types = exact[:key_count, -1:], exact[:key_count, :-1], exact[key_count:, :-1].T

    share = COUNT_SHARE * float(budget.remaining_share.min())
    cells = budget.split_columns(column_count, share)
    cell_share = float(cells.remaining_share[0])
    # A row has a value or doesn't, so the second count is free.
    pairs = np.stack([totals - missing, missing], axis=-1).reshape(-1, 2)
    present, absent = cells.release_weights(pairs, WEIGHT_QUANTUM, cell_share).T.reshape(2, key_count, column_count)
    deviation = budget.per_key.get_noise_std(cell_share)
    has_missing = absent > _MISSING_DEVIATIONS * deviation
    if selected is None and column_count == 1:
        selected = NoisyCounts((present + has_missing * absent)[:, 0], deviation)
    elif selected is None:
        noisy = budget.release_weights(totals[:, 0], WEIGHT_QUANTUM, share)
        selected = NoisyCounts(noisy, budget.per_key.get_noise_std(share))
    values = NoisyCounts(np.where(has_missing, present, selected.value[:, None]), deviation)
    return Counts(selected, values, _detect_integers(types, get_pooled_count(selected), budget))


def get_pooled_count(counts: NoisyCounts) -> float:
    """An estimate of the total. Where its noise is larger, as for many empty keys, the keys that are clearly not."""
    threshold = counts.deviation * math.log(2 * len(counts.value))
    return float(max(counts.value.sum(), counts.value[counts.value > threshold].sum(), 1))


def choose_type_fraction(count: float, budget: CellBudget) -> float:
    """The fraction of a column's pooled budget that tests it for integers, or 0 if the rows are too few."""
    candidates = (step for step in SHARE_STEPS if step <= _MAX_TYPE_SHARE)
    for step in candidates:
        if count >= (_PRECISE_DEVIATIONS if step < _PRECISE_TYPE_SHARE else _TYPE_DEVIATIONS) * budget.get_noise_std(
            step
        ):
            return step
    return 0.0


def get_pooled_budget(budget: KeyedFilter[GDP | PureDP], column_count: int) -> CellBudget:
    """What each column would have if all that remains were pooled."""
    share = float(budget.remaining_share.min()) * budget.pooled_factor / column_count
    return CellBudget(budget.per_key, share, len(budget.remaining_share))


def _detect_integers(types: Floats, count: float, budget: KeyedFilter[GDP | PureDP]) -> NDArray[np.bool_]:
    """A column's dtype can depend on one row, so this is decided privately."""
    if not (fraction := choose_type_fraction(count, get_pooled_budget(budget, len(types)))):
        return np.zeros(len(types), bool)
    pooled = budget.split_pooled(fraction * float(budget.remaining_share.min()))
    columns = pooled.split_columns(len(types), float(pooled.remaining_share[0]))
    share = float(columns.remaining_share[0])
    integers, others = columns.release_weights(types, WEIGHT_QUANTUM, share).T / budget.per_key.get_noise_std(share)
    return np.asarray(
        (integers > _MIN_INTEGER_DEVIATIONS) & (others < np.clip(_MAX_OTHER_RATIO * integers, *_OTHER_DEVIATIONS))
    )


def _sum_weights(key_count: int, batch: Batch) -> Floats:
    sums = np.zeros((key_count + 2, batch.values.shape[1] + 1))
    for chunk in iter_chunks(batch):
        _add_weights(chunk, sums)
    return sums


@compile_loop(fastmath={"reassoc"})  # sums of weights are exact in any order
def _add_weights(chunk: Chunk, sums: Floats) -> None:
    """For each key: each column's missing values, then all rows. Then, over all keys: integers, and other values.

    Zeros and infinities are in neither of the last two, since any kind of column may have many.
    """
    total = 0.0
    for column in range(len(chunk.columns)):
        integers = others = missing = total = 0.0
        for row in range(len(chunk.codes)):  # without a branch, so that it is vectorized
            value, weight = chunk.columns[column, row], chunk.weights[row] * (chunk.codes[row] >= 0)
            integers += weight * ((value == np.floor(value)) & (value != 0) & np.isfinite(value))
            others += weight * (value > np.floor(value))
            missing += weight * np.isnan(value)
            total += weight
        sums[-2, column] += integers
        sums[-1, column] += others
        if missing:
            for row, key in enumerate(chunk.codes):
                sums[key, column] += chunk.weights[row] * ((key >= 0) & np.isnan(chunk.columns[column, row]))
    if len(sums) == 3:  # one key
        sums[0, -1] += total
    else:
        for row, key in enumerate(chunk.codes):
            sums[key, -1] += chunk.weights[row] * (key >= 0)
