"""Each key's columns in sorted order near some ranks, from rows that don't fit in memory.

Passes add pivots until the slots that overlap a window are small enough to fetch. Any other slot is represented by one
value with the slot's weight. Nothing here is random, and all of it is private.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import Batch, Rows, concatenate_batches
from privagg.privacy.filters import Floats
from privagg.quantiles.chunks import iter_chunks
from privagg.quantiles.pivots import Pivots
from privagg.quantiles.sorting import SortedCells, sort_batches

MAX_FETCHED = 1 << 22
"""The maximum number of values that are fetched at a time, unless the windows of a single cell hold more."""

_MAX_PIVOTS = 1 << 17  # that a pass adds
_PIVOTS_PER_WINDOW = 64  # for each multiple of the capacity that the overlapping slots hold
_WINDOW_FRACTION = 0.75  # of the capacity. The rest lets slots extend past their windows
_MIN_PROGRESS = 0.9  # a pass that leaves more than this fraction of the values has reached the windows' own size
_GOLDEN = np.uint32(2**32 * (5**0.5 - 1) / 2)  # its multiples select values evenly, whatever period the rows have


class Windows(NamedTuple):
    """For each window: its cell, the level at its center, and its half-width in weight."""

    cells: NDArray[np.int64]
    levels: Floats
    half_widths: Floats


def sort_windows(rows: Rows, windows: Windows, bounds: tuple[float, float]) -> Iterator[SortedCells]:
    """Batches of cells whose ranks are exact in the windows, and at `bounds`, where all outer rows count as tied."""
    cell_count, ends = rows.key_count * rows.column_count, np.unique([-np.inf, *bounds, np.inf])
    all_totals = rows.sum_batches(_create_pivots(0, np.tile(ends, cell_count)).sum_slots).reshape(2, cell_count, -1)
    counts, weights = all_totals.sum(axis=2)
    widths = np.bincount(windows.cells, 2 * windows.half_widths, cell_count)
    sizes = counts * np.minimum(widths / np.where(weights > 0, weights, 1), 1)
    firsts = np.unique((sizes.cumsum() - sizes) // (_WINDOW_FRACTION * MAX_FETCHED), return_index=True)[1].tolist()
    for first, stop in pairwise([*firsts, cell_count]):
        is_inside = (first <= windows.cells) & (windows.cells < stop)
        pivots, totals = _create_pivots(first, np.tile(ends, stop - first)), all_totals[:, first:stop].reshape(2, -1)
        capacity = max(MAX_FETCHED, sizes[first:stop].sum() / _WINDOW_FRACTION)
        yield _fetch_windows(rows, Windows._make(field[is_inside] for field in windows), pivots, totals, capacity)


def _fetch_windows(rows: Rows, windows: Windows, pivots: Pivots, totals: Floats, capacity: float) -> SortedCells:
    cell_count, previous = pivots.starts.size - 1, np.inf
    while True:
        cells = np.repeat(np.arange(cell_count, dtype=np.int32), np.diff(pivots.starts))
        is_fetched = _find_overlapping(pivots, totals[1], windows)
        fetch_values, size = partial(_fetch_values, pivots, cells, is_fetched), totals[0, is_fetched].sum()
        if size <= capacity or size > _MIN_PROGRESS * previous:
            break
        rate = min(_PIVOTS_PER_WINDOW * len(windows.cells) / capacity, _MAX_PIVOTS / size)
        samples = [Batch(pivots.values[:, None], cells), *rows.map_batches(partial(fetch_values, rate))]
        pivots, previous = _create_pivots(pivots.first, _merge_values(samples)), size
        totals = rows.sum_batches(pivots.sum_slots)

    slots = np.flatnonzero((totals[1] > 0) & ~is_fetched)
    with np.errstate(all="ignore"):
        values = np.where(slots % 2, np.nextafter(pivots.values[slots // 2], np.inf), pivots.values[slots // 2])
    batches = [Batch(values[:, None], cells[slots // 2], totals[1, slots]), *rows.map_batches(partial(fetch_values, 1))]
    return sort_batches(batches, cell_count, 1)._replace(first=pivots.first)


def _create_pivots(first: int, values: Floats) -> Pivots:
    return Pivots(first, values, np.append(np.flatnonzero(values == -np.inf), values.size))


def _merge_values(batches: list[Batch]) -> Floats:
    """Each cell's distinct values in increasing order, one cell after another. A cell must have -inf and inf."""
    values, cells, _ = concatenate_batches(batch._replace(weights=None) for batch in batches)
    assert cells is not None
    ordered = values[np.lexsort((values[:, 0], cells)), 0]
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])], np.float64)


def _fetch_values(
    pivots: Pivots, cells: NDArray[np.int32], is_fetched: NDArray[np.bool_], rate: float, batch: Batch
) -> Batch:
    """A fraction `rate` of the values in the fetched slots, as rows of one column whose keys are the cells."""
    fetched, count = [Batch(np.empty((0, 1)), cells[:0], np.empty(0))], 0
    for slots, values, weights in map(pivots.find_slots, iter_chunks(batch)):
        indices = np.flatnonzero(is_fetched[slots])
        if rate < 1:
            ordinals, count = np.arange(count, count + indices.size).astype(np.uint32), count + indices.size
            indices = indices[ordinals * _GOLDEN < rate * 2**32]
        fetched.append(Batch(values[indices, None], cells[slots[indices] >> 1], weights[indices]))
    return concatenate_batches(fetched)


def _find_overlapping(pivots: Pivots, weights: Floats, windows: Windows) -> NDArray[np.bool_]:
    """The slots between pivots that overlap a window."""
    ranks, cells = np.append(0, weights.cumsum()), windows.cells - pivots.first
    lowest, highest = ranks[2 * pivots.starts[cells]], ranks[2 * pivots.starts[cells + 1]]
    centers = lowest + windows.levels * (highest - lowest)
    half_widths = windows.half_widths + 4 * ranks.size * np.spacing(ranks[-1])  # covers the rounding of the sums
    firsts = np.searchsorted(ranks[1:], np.maximum(centers - half_widths, lowest), "right")
    stops = np.maximum(firsts, np.searchsorted(ranks[:-1], np.minimum(centers + half_widths, highest), "left"))
    depths = (np.bincount(firsts, minlength=ranks.size) - np.bincount(stops, minlength=ranks.size)).cumsum()
    return np.asarray((depths[:-1] > 0) & (np.arange(weights.size) % 2 == 1))
