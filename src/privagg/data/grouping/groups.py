"""Makes a person the unit of privacy: a group becomes one row that depends on no other group.

That row holds the median of each column's finite cells, which a minority of outliers can't move far, and which is the
same to the last bit for any order of the rows. Proof: docs/proofs/rows.md.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from privagg.data.grouping.factors import Indices
from privagg.data.local import LocalRows
from privagg.privacy.noise import Noise

_BATCH_CELLS = 1 << 20
_MAX_BATCHES = 32  # each may touch all of a file, so their number must not grow with it


def compute_group_medians(rows: LocalRows, groups: Indices, group_count: int) -> NDArray[np.float64]:
    """A row for each of `group_count` groups, none of them empty. Rows of group -1 are skipped."""
    sizes = np.bincount(groups + 1, minlength=group_count + 1)[1:]
    by_size = _argsort_stable(sizes)  # groups of one size make an array, which is sorted in one call
    ranks = np.full(group_count + 1, group_count, np.int32)
    ranks[by_size] = np.arange(group_count)
    order, sizes = _argsort_stable(ranks[groups]), sizes[by_size]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    batch_rows = max(_BATCH_CELLS // rows.column_count, rows.row_count // _MAX_BATCHES, 1)

    medians = np.empty((group_count, rows.column_count))
    for first, last in _find_runs(starts[:-1] // batch_rows):
        indices = order[starts[first] : starts[last]]
        increasing = _argsort_stable(indices)
        cells = np.empty((len(indices), rows.column_count))
        with np.errstate(all="ignore"):
            cells[increasing] = rows.take_batch(indices[increasing]).values
        for low, high in _find_runs(sizes[first:last]):
            run = cells[starts[first + low] - starts[first] : starts[first + high] - starts[first]]
            run = run.reshape(high - low, -1, rows.column_count)
            medians[by_size[first + low : first + high]] = _compute_medians(run)
    return medians


def compute_sparse_group_medians(matrix: Any, groups: Indices, group_count: int) -> Any:
    """`compute_group_medians` of a sparse matrix, which stays sparse."""
    matrix = csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    entries, column_count = matrix.tocoo(), matrix.shape[1]
    is_included = groups[entries.row] >= 0
    lanes = (
        groups[entries.row[is_included]].astype(np.int64) * column_count + entries.col[is_included]
    )  # one for each group and column
    with np.errstate(all="ignore"):
        values = _mask_infinities(entries.data[is_included].astype(np.float64))
    order = np.lexsort((values, lanes))
    lanes, starts, stored = np.unique(lanes[order], return_index=True, return_counts=True)
    values = np.append(values[order], np.nan)
    zeros = np.bincount(groups + 1)[lanes // column_count + 1] - stored
    negative, finite = (np.add.reduceat(flags, starts, dtype=np.int64) for flags in (values < 0, values == values))
    finite += zeros

    def take_rank(rank: Indices) -> NDArray[np.float64]:
        """The zeros that aren't stored lie between a lane's negative values and its others."""
        stored_values = values.take(starts + np.where(rank < negative, rank, rank - zeros), mode="clip")
        return np.where((negative <= rank) & (rank < negative + zeros), 0.0, stored_values)

    medians = np.where(finite > 0, _compute_midpoint(take_rank((finite - 1) // 2), take_rank(finite // 2)), np.nan)
    return csr_array((medians, divmod(lanes, column_count)), shape=(group_count, column_count))


def sample_excess_rows(privacy_ids: Indices, limits: int | Indices, noise: Noise) -> NDArray[np.int64]:
    """The rows to skip so that no id keeps more than its limit, drawn uniformly and independently per privacy id."""
    sizes = np.bincount(privacy_ids, minlength=np.size(limits))
    limits = np.broadcast_to(limits, sizes.shape)
    over_limit = np.flatnonzero((sizes > limits)[privacy_ids])
    shuffled = over_limit[noise.sample_permutation(len(over_limit))]
    shuffled = shuffled[_argsort_stable(privacy_ids[shuffled])]
    sizes[sizes <= limits] = 0
    first_excess = np.cumsum(sizes) - sizes + limits
    return np.compress(np.arange(len(shuffled)) >= first_excess[privacy_ids[shuffled]], shuffled)


def _compute_medians(groups: NDArray[np.float64]) -> NDArray[np.float64]:
    lanes = _mask_infinities(np.ascontiguousarray(groups.swapaxes(1, 2)))
    if lanes.shape[2] == 1:  # the usual size with many keys
        return lanes[..., 0] + 0.0
    lanes.sort()
    finite = np.count_nonzero(lanes == lanes, axis=2, keepdims=True)
    return _compute_midpoint(*(np.take_along_axis(lanes, rank, 2)[..., 0] for rank in ((finite - 1) // 2, finite // 2)))


def _mask_infinities(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turns infinities into NaN, which sorts last."""
    values[~np.isfinite(values)] = np.nan
    return values


@np.errstate(all="ignore")
def _compute_midpoint(low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(low == high, low, low / 2 + high / 2) + 0.0  # Zeros of both signs sort in any order.


def _argsort_stable(numbers: Indices) -> NDArray[np.int64]:
    """A stable `argsort` of small integers, by sorting packed values, which is several times faster."""
    base = max(1, len(numbers))
    packed = np.multiply(numbers, base, dtype=np.int64)
    packed += np.arange(len(numbers))
    packed.sort()
    return np.remainder(packed, base, out=packed)


def _find_runs(values: Indices) -> list[tuple[int, int]]:
    """Where each run of equal values starts and stops, among values that aren't negative."""
    return list(pairwise([*np.flatnonzero(np.diff(values, prepend=-1)).tolist(), len(values)]))
