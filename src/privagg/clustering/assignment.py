"""Gives each row a key from its nearest public centre. Proof: docs/proofs/clustering.md.

A row's key comes from the same IEEE operations in the same order, whatever the type, layout and size of its block.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import Batch, BatchSummarizer, Block, ProgressCallback, Rows, RowsWrapper, to_loop_array
from privagg.median.arithmetic import add_square
from privagg.median.kernel import Floats
from privagg.median.oracle import Oracle
from privagg.privacy.filters import GDP, KeyedFilter

type Keys = NDArray[np.int32]

_TILE_CELLS = 1 << 15  # Fits a core's second-level cache.
_MIN_TILE_ROWS, _MAX_TILE_ROWS = 32, 128
_UNROLLED_COLUMNS = 4

_compile_exact = compile_loop(error_model="numpy", fastmath=False, _nrt=False)


class Partition(NamedTuple):
    """A public rule that gives each row one key, or -1 to skip it.

    Attributes:
        cutoffs: For each centre, the distance that separates its inner rows from its outer ones.
        keys: Of shape (centres, 2): the key of each centre's inner rows, and that of its outer rows.
    """

    centers: Floats
    cutoffs: Floats
    keys: Keys

    @classmethod
    def from_centers(cls, centers: Floats, cutoff: float = np.inf) -> Self:
        """Each centre's index is the key of its inner rows, and the outer rows of all centres share the next key."""
        keys = np.column_stack([np.arange(len(centers)), np.full(len(centers), len(centers))])
        return cls(centers, np.full(len(centers), cutoff), keys)

    @property
    def key_count(self) -> int:
        return int(self.keys.max()) + 1

    def assign_rows(self, values: Block) -> Keys:
        """A tie goes to the first centre. A row that has no finite squared distance to any centre is skipped."""
        row_count, column_count = values.shape
        count = len(self.cutoffs)
        if not count or self.centers.shape != (count, column_count) or self.keys.shape != (count, 2):
            raise RuntimeError("centers or keys has the wrong shape, and the loops check no index")
        strides = (column_count, 1) if values.flags.c_contiguous else (1, row_count)
        cells = values.ravel("C" if values.flags.c_contiguous else "F").view()
        cells.flags.writeable = False  # One compiled signature then serves every block of this type.
        centers = np.zeros((count, column_count + -column_count % _UNROLLED_COLUMNS))
        centers[:, :column_count] = self.centers
        tile_rows = _TILE_CELLS // column_count // _MIN_TILE_ROWS * _MIN_TILE_ROWS
        tile = np.zeros((centers.shape[1] + 2, min(max(tile_rows, _MIN_TILE_ROWS), _MAX_TILE_ROWS)))
        cutoffs, center_keys = to_loop_array(self.cutoffs, np.float64), to_loop_array(self.keys, np.int32)
        nearest, keys = np.zeros(tile.shape[1], np.int64), np.empty(row_count, np.int32)
        _assign_keys(cells, strides, column_count, centers, cutoffs, center_keys, tile, nearest, keys)
        return keys


class PartitionOracle:
    """Creates the median's oracles for partitions of the rows. The search holds this, and no rows."""

    def __init__(self, rows: Rows, budget: KeyedFilter[GDP]) -> None:
        self._rows, self._budget = rows, budget
        self.column_count, self.sample_limit, self.mu = rows.column_count, rows.sample_limit, budget.per_key.mu

    @property
    def remaining_share(self) -> float:
        return float(self._budget.remaining_share[0])

    def sample_rows(self, rate: float) -> PartitionOracle:
        """The same on a Poisson sample in memory, with the same budget. No amplification is claimed."""
        if rate >= 1 and self._rows.in_memory:
            return self
        return PartitionOracle(self._rows.sample_rows(min(rate, 1.0), self._budget.noise), self._budget)

    def select_rows(self, partition: Partition | None = None) -> Oracle:
        """An oracle on all rows, or on those with key 0 in a one-key partition. It pays for each query."""
        return Oracle(self._rows if partition is None else _AssignedRows(self._rows, partition), self._budget)

    def split_rows(self, partition: Partition, share: float) -> Oracle:
        """Pay `share` once, for an oracle in which each of the partition's keys may spend that share."""
        budget = self._budget.split_partition(min(share, self.remaining_share), partition.key_count)
        return Oracle(_AssignedRows(self._rows, partition), budget)


def load_loops() -> None:
    """Compile the loops, or load them from the cache, so that no pass after the charge has to."""
    for dtype in (np.float32, np.float64):
        Partition.from_centers(np.zeros((1, 1))).assign_rows(np.zeros((1, 1), dtype))


@dataclass(eq=False, repr=False)
class _AssignedRows(RowsWrapper):
    partition: Partition

    def __post_init__(self) -> None:
        super().__post_init__()
        self.key_count = self.partition.key_count

    count_rows_by_key = Rows.count_rows_by_key  # The wrapped rows have other keys.

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> Floats:
        return self.rows.sum_batches(partial(_apply_assigned, summarise, self.partition), advance)

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return self.rows.map_batches(partial(_apply_assigned, extract, self.partition), advance)


def _apply_assigned[T](function: Callable[[Batch], T], partition: Partition, batch: Batch) -> T:
    keys = partition.assign_rows(batch.values)
    if batch.codes is not None:
        keys[batch.codes < 0] = -1
    return function(batch._replace(codes=keys))


@_compile_exact
def _assign_keys(
    cells: Block,
    strides: tuple[int, int],
    column_count: int,
    centers: Floats,
    cutoffs: Floats,
    center_keys: Keys,
    tile: Floats,
    nearest: NDArray[np.int64],
    keys: Keys,
) -> None:
    """`centers` and `tile` are padded with columns of zeros. The tile's last two lines are scratch space."""
    minima = tile[len(tile) - 1]
    for first in range(0, len(keys), len(nearest)):
        size = np.uint64(min(len(nearest), len(keys) - first))
        for j in range(column_count):
            column = cells[first * strides[0] + j * strides[1] :]
            for i in range(size):
                tile[j, i] = column[i * np.uint64(strides[0])]
        _find_nearest(tile, size, centers, tile[len(tile) - 2], minima, nearest)
        tile_keys = keys[first:]
        for i in range(size):
            index = np.uint64(nearest[i])
            key = center_keys[index, np.uint64(math.sqrt(minima[i]) > cutoffs[index])]
            tile_keys[i] = key if minima[i] < np.inf else -1


@_compile_exact
def _find_nearest(
    tile: Floats, size: np.uint64, centers: Floats, squares: Floats, minima: Floats, nearest: NDArray[np.int64]
) -> None:
    """SIMD runs across the rows of a transposed tile, so each row's squares are added from first column to last."""
    last = centers.shape[1] - _UNROLLED_COLUMNS
    for i in range(size):
        minima[i] = np.inf
    for index in range(len(centers)):
        for j in range(0, last + 1, _UNROLLED_COLUMNS):
            a, b, c, d = centers[index, j], centers[index, j + 1], centers[index, j + 2], centers[index, j + 3]
            for i in range(size):
                total = add_square(add_square(squares[i] if j else 0.0, tile[j, i] - a), tile[j + 1, i] - b)
                total = add_square(add_square(total, tile[j + 2, i] - c), tile[j + 3, i] - d)
                if j < last:
                    squares[i] = total
                else:
                    is_nearer = total < minima[i]  # False for NaN.
                    nearest[i], minima[i] = index if is_nearer else nearest[i], total if is_nearer else minima[i]
