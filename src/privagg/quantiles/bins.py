"""Each cell's exact weight in the bins between its edges. Proof: docs/proofs/histogram.md."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import Rows, to_loop_array
from privagg.privacy.filters import Floats
from privagg.quantiles.pivots import Pivots
from privagg.quantiles.sampler import count_through, get_weight_before
from privagg.quantiles.sorting import SortedCells, get_column, sort_if_small

type CellEdges = tuple[NDArray[np.int64], Floats]
"""Cells, and a row of sorted, finite edges for each. Bin i has the values above edge i - 1, through edge i."""


def sum_bins(rows: Rows | SortedCells, groups: Sequence[CellEdges]) -> list[Floats]:
    """For each group, a row of weights for each cell. No cell may be in two groups."""
    if not groups:
        return []
    if isinstance(rows := sort_if_small(rows), Rows):
        return _sum_in_one_pass(rows, groups)
    weights = [np.empty((len(cells), edges.shape[1] + 1)) for cells, edges in groups]
    for (cells, edges), output in zip(groups, weights, strict=True):
        _sum_sorted(rows, to_loop_array(cells, np.int64), to_loop_array(edges, np.float64), output)
    return weights


def _sum_in_one_pass(rows: Rows, groups: Sequence[CellEdges]) -> list[Floats]:
    sizes = np.zeros(rows.key_count * rows.column_count, np.int64)
    for cells, edges in groups:
        sizes[cells] = edges.shape[1] + 1
    starts, pivots = np.append(0, sizes.cumsum()), np.full(sizes.sum(), -np.inf)
    indices = [starts[cells, None] + np.arange(edges.shape[1] + 1) for cells, edges in groups]
    for (_, edges), index in zip(groups, indices, strict=True):
        with np.errstate(all="ignore"):
            pivots[index[:, 1:]] = np.nextafter(edges, np.inf)  # a bin starts at its pivot
    weights = rows.sum_batches(Pivots(0, pivots, starts).sum_slots)[1].reshape(-1, 2).sum(axis=1)
    return [weights[index] for index in indices]


@compile_loop()
def _sum_sorted(sorted_cells: SortedCells, cells: NDArray[np.int64], edges: Floats, weights: Floats) -> None:
    """Each bin starts where the previous one stops, so a row is in exactly one."""
    for row, cell in enumerate(cells):
        column, start = get_column(sorted_cells, cell), 0
        for index in range(weights.shape[1]):
            stop = start + count_through(column.values[start:], edges[row, index] if index < edges.shape[1] else np.inf)
            weights[row, index], start = get_weight_before(column, stop) - get_weight_before(column, start), stop
