"""The second stage: rounds of splitting and stepping, toward several times as many cells as clusters."""

import math

import numpy as np

from privagg.clustering import tuning
from privagg.clustering.assignment import Partition, PartitionOracle
from privagg.clustering.cells import Cells, get_norms, step_cells
from privagg.clustering.merging import measure_extent
from privagg.median.kernel import Floats


def grow_cells(oracle: PartitionOracle, cells: Cells, k: int, share: float, generator: np.random.Generator) -> Cells:
    """Spend `share`. The last round only steps, so that every cell that is returned has been measured."""
    root_columns, row_count = math.sqrt(oracle.column_count), cells.counts.sum()
    extra_rounds = tuning.ROUNDS_PER_STRENGTH * row_count * oracle.mu / root_columns / k
    round_count = int(np.clip(1 + math.log2(k) + extra_rounds, tuning.MIN_ROUNDS, tuning.MAX_ROUNDS))
    share /= round_count
    min_rows = max(tuning.SPLIT_STRENGTH * root_columns, tuning.MIN_SPLIT_DEVIATIONS) / (oracle.mu * math.sqrt(share))
    max_cells = int(np.clip(row_count / min_rows, k, tuning.CELLS_PER_CLUSTER * k))
    for remaining_rounds in reversed(range(round_count)):
        if remaining_rounds:
            cells = _split_cells(cells, k, max_cells, min_rows, generator)
        max_new = max(2 * max_cells - cells.size, 0) if remaining_rounds else 0
        cells = _step_with_outer_rows(oracle, cells, share, max_new)
    return cells


def _split_cells(cells: Cells, k: int, max_cells: int, min_rows: float, generator: np.random.Generator) -> Cells:
    """Cut the cells with the most loss along random hyperplanes, by replacing each centre with two close ones."""
    extent, is_remote = measure_extent(cells)
    order = np.argsort(-cells.counts * np.minimum(cells.radii, extent))
    order = order[cells.counts[order] > min_rows * tuning.SPLIT_FACTORS[cells.size >= k]]
    limit = cells.size if cells.size**2 <= k else max(1, int(tuning.SPLIT_FRACTION * cells.size))
    parents = order[: np.clip(max_cells - np.count_nonzero(~is_remote), 0, limit)]
    offsets = _sample_directions(cells.select(~is_remote), len(parents), generator)
    offsets *= (tuning.SPLIT_OFFSET * cells.radii[parents] / get_norms(offsets))[:, None]
    children = cells.concatenate(cells.select(parents))
    children.centers[parents] -= offsets
    children.centers[cells.size :] += offsets
    return children


def _step_with_outer_rows(oracle: PartitionOracle, cells: Cells, share: float, max_new: int) -> Cells:
    """Each centre's outer rows are a cell too, which costs nothing more. The cells that show above the noise remain."""
    cutoffs = tuning.OUTER_CUTOFF * cells.radii
    partition = Partition(cells.centers, cutoffs, np.arange(2 * cells.size, dtype=np.int32).reshape(2, -1).T)
    centers, radii = np.tile(cells.centers, (2, 1)), np.concatenate([cells.radii, 2 * cutoffs])
    step = step_cells(oracle.split_rows(partition, share), centers, radii)
    counts = step.cells.counts
    is_kept = counts > np.repeat([tuning.KEPT_DEVIATIONS, tuning.COUNT_DEVIATIONS], cells.size) * step.count_noise
    is_kept[cells.size + np.argsort(-counts[cells.size :])[max_new:]] = False
    return step.cells.select(is_kept) if is_kept.any() else cells


def _sample_directions(cells: Cells, count: int, generator: np.random.Generator) -> Floats:
    """Rows tend to vary within a cell as the centres do among themselves, so the directions share that covariance."""
    deviations = cells.centers - np.median(cells.centers, axis=0)
    deviations /= np.hypot(get_norms(deviations), cells.radii)[:, None]
    isotropic = generator.normal(0, tuning.ISOTROPY / math.sqrt(deviations.shape[1]), (count, deviations.shape[1]))
    return isotropic + generator.normal(0, 1 / math.sqrt(cells.size), (count, cells.size)) @ deviations
