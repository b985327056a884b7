"""Assigns values to the slots between sorted pivots, separately for each cell, in one pass over the rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import Batch
from privagg.privacy.filters import Floats
from privagg.quantiles.chunks import Chunk, iter_chunks

_LANES = 512


@dataclass(frozen=True, eq=False)
class Pivots:
    """Sorted values for consecutive cells from `first`. A cell's pivots start with -inf, or it has none and is skipped.

    Slot 2p holds the values equal to pivot p, and slot 2p + 1 those above it and below the next. Of equal pivots, only
    the last has values in its slots.

    Attributes:
        starts: The index of each cell's first pivot, and then the number of pivots.
    """

    first: int
    values: Floats
    starts: NDArray[np.int64]

    def find_slots(self, chunk: Chunk) -> tuple[NDArray[np.int64], Floats, Floats]:
        """The slot, the value and the weight of each value that is in one of the cells and isn't missing."""
        slots, (values, weights) = np.empty(chunk.columns.size, np.int64), np.empty((2, chunk.columns.size))
        count = _find_slots(chunk, self.first, self.starts, self.values, slots, values, weights)
        return slots[:count], values[:count], weights[:count]

    def sum_slots(self, batch: Batch) -> Floats:
        """Each slot's number of values, and each slot's weight."""
        totals = np.zeros((2, 2 * self.values.size))
        for slots, _, weights in map(self.find_slots, iter_chunks(batch)):
            _accumulate_slots(slots, weights, totals)
        return totals


@compile_loop()
def _accumulate_slots(slots: NDArray[np.int64], weights: Floats, totals: Floats) -> None:
    for index, slot in enumerate(slots):
        totals[0, slot] += 1
        totals[1, slot] += weights[index]


@compile_loop()
def _find_slots(
    chunk: Chunk,
    first: int,
    starts: NDArray[np.int64],
    pivots: Floats,
    slots: NDArray[np.int64],
    values: Floats,
    weights: Floats,
) -> int:
    """Fill the last three arrays, and return the number of entries."""
    count, column_count = 0, len(chunk.columns)
    for row, key in enumerate(chunk.codes):
        offset = int(key) * column_count - first
        for column in range(max(0, -offset), min(column_count, starts.size - 1 - offset)):
            cell = offset + column
            slots[count], values[count], weights[count] = cell, chunk.columns[column, row], chunk.weights[row]
            count += starts[cell] < starts[cell + 1] and not np.isnan(values[count])
    for start in range(0, count, _LANES):
        stop = min(start + _LANES, count)
        _search_pivots(slots[start:stop], values[start:stop], starts, pivots)
    return count


@compile_loop()
def _search_pivots(slots: NDArray[np.int64], values: Floats, starts: NDArray[np.int64], pivots: Floats) -> None:
    """Replace each value's cell by its slot. The binary searches are interleaved, so none waits for another's load."""
    indices, lasts, size = np.empty(values.size, np.uint64), np.empty(values.size, np.uint64), 0
    for lane, cell in enumerate(slots):
        indices[lane], lasts[lane] = starts[cell], starts[cell + 1] - 1
        size = max(size, starts[cell + 1] - starts[cell])
    while size > 1:
        step = np.uint64(size >> 1)
        for lane in range(values.size):
            probe = min(indices[lane] + step, lasts[lane])
            indices[lane] = probe if pivots[probe] <= values[lane] else indices[lane]
        size -= size >> 1
    for lane, index in enumerate(indices):
        slots[lane] = 2 * np.int64(index) + (pivots[index] < values[lane])
