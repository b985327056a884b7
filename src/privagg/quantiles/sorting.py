"""Each key's columns in sorted order, from rows that fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_inner, compile_loop
from privagg.data.rows import Batch, Rows, count_rows_by_key, to_loop_array
from privagg.data.threads import map_in_threads
from privagg.privacy.filters import Floats
from privagg.quantiles.chunks import Chunk, iter_chunks
from privagg.quantiles.fixed_prior import to_ordinal
from privagg.quantiles.sampler import Column

MAX_COPIED = 1 << 27
"""The maximum number of values that are sorted in memory, which take 1 GB."""

_MAX_ORDINAL, _MAX_MOVES_PER_VALUE = 2**63 - 1, 4
_TASK_VALUES = 1 << 16  # sorted by one task of a thread

type _Integers = NDArray[np.int64]


class SortedCells(NamedTuple):
    """Consecutive cells, where a cell is one column of one key and is numbered key * column_count + column.

    Attributes:
        first: The number of the first cell.
        values: Each cell's sorted values, from its start to its stop. Missing ones are left out.
        ranks: The cell's total weight up to and including each value, or empty if every weight is 1.
    """

    first: int
    starts: _Integers
    stops: _Integers
    values: Floats
    ranks: Floats


class _Task(NamedTuple):
    """Some columns of adjacent keys that each have `key_size` rows, so that they form one array."""

    columns: slice
    rows: slice
    key_size: int


def can_sort(rows: Rows) -> bool:
    """Whether a sorted copy is small enough. Even in memory it may not be, as for a sparse matrix or a memory map."""
    return rows.row_count <= min(rows.sample_limit, MAX_COPIED // rows.column_count)


def sort_if_small(rows: Rows | SortedCells) -> Rows | SortedCells:
    """A caller that makes several releases from the same rows keeps the result, so that they share one sort."""
    return sort_rows(rows) if isinstance(rows, Rows) and can_sort(rows) else rows


def sort_rows(rows: Rows) -> SortedCells:
    """Rows in this process's memory are counted first, so that no converted block has to be kept."""
    if rows.is_distributed or not rows.in_memory:
        return sort_batches(rows.map_batches(Batch._make), rows.key_count, rows.column_count)
    return _sort_by_key(rows.count_rows_by_key(), rows.column_count, rows.has_weights, rows.map_batches)


def sort_batches(batches: Sequence[Batch], key_count: int, column_count: int) -> SortedCells:
    sizes = np.zeros(key_count, np.int64)
    for batch in batches:
        sizes += count_rows_by_key(len(batch.values), batch.codes, key_count)
    has_weights = any(batch.weights is not None for batch in batches)
    return _sort_by_key(sizes, column_count, has_weights, lambda copy_batch: list(map(copy_batch, batches)))


@compile_loop(no_cpython_wrapper=True)
def get_column(cells: SortedCells, index: int) -> Column:
    start, stop = cells.starts[index], cells.stops[index]
    return Column(cells.values[start:stop], cells.ranks[start:stop])


def _sort_by_key(
    sizes: _Integers, column_count: int, has_weights: bool, map_batches: Callable[[Callable[[Batch], None]], object]
) -> SortedCells:
    """Keys are stored in order of size, so that one NumPy call sorts many."""
    order, key_starts = np.argsort(sizes, kind="stable"), np.empty_like(sizes)
    key_starts[order], row_count = sizes[order].cumsum() - sizes[order], int(sizes.sum())
    values, weights = np.empty((column_count, row_count)), np.empty(row_count * has_weights)
    ranks, next_positions, lock = np.empty((column_count, len(weights))), key_starts.copy(), Lock()

    def copy_batch(batch: Batch) -> None:
        if batch.codes is None or not batch.codes.any():  # every row has key 0
            with lock:
                span = slice(next_positions[0], next_positions[0] + len(batch.values))
                next_positions[0] = span.stop
            weights[span] = 1.0 if batch.weights is None else batch.weights
            with np.errstate(invalid="ignore"):  # a signalling NaN
                values[:, span] = batch.values.T
            return
        codes, positions = to_loop_array(batch.codes, np.int32), np.empty(len(batch.codes), np.int64)
        with lock:  # for a whole batch, so that threads seldom write to the same cache line
            _reserve_positions(codes, next_positions, positions)
        for chunk in iter_chunks(batch):
            _scatter_rows(chunk, positions, values, weights)
            positions = positions[len(chunk.codes) :]

    map_batches(copy_batch)
    sort_keys = partial(_sort_weighted, values, weights, ranks) if has_weights else partial(_sort_unweighted, values)
    map_in_threads(sort_keys, list(_iter_tasks(sizes[order], column_count)), 1 + values.size // _TASK_VALUES)
    starts = (key_starts[:, None] + np.arange(column_count) * row_count).ravel()
    stops = starts + sizes.repeat(column_count)
    _drop_missing(values.ravel(), starts, stops)
    return SortedCells(0, starts, stops, values.ravel(), ranks.ravel())


def _iter_tasks(sizes: _Integers, column_count: int) -> Iterator[_Task]:
    """`sizes` has each key's row count, in increasing order."""
    starts = sizes.cumsum() - sizes
    is_first = np.diff(sizes + starts // _TASK_VALUES, prepend=0) > 0  # neither term decreases
    bounds = pairwise([*starts[is_first].tolist(), int(sizes.sum())])
    for (start, stop), key_size in zip(bounds, sizes[is_first].tolist(), strict=True):
        step = max(1, _TASK_VALUES // (stop - start))
        for column in range(0, column_count, step):
            yield _Task(slice(column, column + step), slice(start, stop), key_size)


def _get_cells(table: Floats, task: _Task) -> Floats:
    """A view of shape (columns, keys, key_size)."""
    block = table[task.columns, task.rows]
    return block.reshape(len(block), -1, task.key_size, copy=False)


def _sort_unweighted(values: Floats, task: _Task) -> None:
    _get_cells(values, task).sort()


def _sort_weighted(values: Floats, weights: Floats, ranks: Floats, task: _Task) -> None:
    """Sorting integers that carry an index in their low bits is several times faster than `argsort`."""
    mask, key_weights = (1 << task.key_size.bit_length()) - 1, weights[task.rows].reshape(-1, task.key_size)
    pairs = np.empty((*key_weights.shape, 2))  # each value beside its weight, so that one cache miss fetches both
    for cells, cell_ranks in zip(_get_cells(values, task), _get_cells(ranks, task), strict=True):
        packed = cell_ranks.view(np.int64)  # each entry is read before a rank replaces it
        _pack_indices(cells, key_weights, mask, pairs, packed)
        packed.sort()
        if not _apply_order(packed, mask, pairs, cells, cell_ranks):
            _apply_order(pairs[..., 0].argsort(), mask, pairs, cells, cell_ranks)


@compile_inner
def _reserve_positions(codes: NDArray[np.int32], next_positions: _Integers, positions: _Integers) -> None:
    """A skipped row gets the position -1."""
    for row, key in enumerate(codes):
        positions[row] = -1
        if key >= 0:
            positions[row] = next_positions[key]
            next_positions[key] += 1


@compile_inner
def _scatter_rows(chunk: Chunk, positions: _Integers, values: Floats, weights: Floats) -> None:
    """One column at a time, so that the cache holds one line for each key."""
    for column in range(len(values) + (weights.size > 0)):
        source, target = (chunk.columns[column], values[column]) if column < len(values) else (chunk.weights, weights)
        for row in range(len(source)):
            if positions[row] >= 0:
                target[positions[row]] = source[row]


@compile_inner
def _pack_indices(values: Floats, weights: Floats, mask: int, pairs: Floats, packed: _Integers) -> None:
    """Each value's ordinal, with the bits of `mask` replaced by its index in its key. A NaN sorts last."""
    for key in range(len(values)):
        for index in range(values.shape[1]):
            value = values[key, index]
            pairs[key, index, 0], pairs[key, index, 1] = value, weights[key, index]
            packed[key, index] = (_MAX_ORDINAL if np.isnan(value) else to_ordinal(value)) & ~mask | index


@compile_inner
def _apply_order(order: _Integers, mask: int, pairs: Floats, values: Floats, ranks: Floats) -> bool:
    """Fill `values` and `ranks` by the nearly sorted indices in `order & mask`, or return False if far from sorted."""
    moves = _MAX_MOVES_PER_VALUE * values.size
    for key in range(len(values)):
        total, previous, is_sorted = 0.0, -np.inf, True
        for position in range(values.shape[1]):
            source = np.uint64(order[key, position] & mask)
            value, total = pairs[key, source, 0], total + pairs[key, source, 1]
            values[key, position], ranks[key, position] = value, total
            previous, is_sorted = value, is_sorted & (not previous > value)
        for position in range(0 if is_sorted else values.shape[1]):  # an insertion sort
            index = position
            while index > 0 and values[key, index - 1] > values[key, index]:
                weight = ranks[key, index] - ranks[key, index - 1]
                values[key, index - 1], values[key, index] = values[key, index], values[key, index - 1]
                ranks[key, index - 1] = weight + (ranks[key, index - 2] if index > 1 else 0.0)
                index, moves = index - 1, moves - 1
            if moves < 0:
                return False
    return True


@compile_inner
def _drop_missing(values: Floats, starts: _Integers, stops: _Integers) -> None:
    for cell, start in enumerate(starts):
        while stops[cell] > start and np.isnan(values[stops[cell] - 1]):
            stops[cell] -= 1
