"""The first stage: one cell amid most of the rows, and one for each large group that is remote from those before it."""

import math

import numpy as np

from privagg.clustering import tuning
from privagg.clustering.assignment import Partition, PartitionOracle
from privagg.clustering.cells import Cells, create_cells
from privagg.median.adaptive.cauchy import fit_cauchy
from privagg.median.adaptive.scale import find_scale
from privagg.median.adaptive.source import Source
from privagg.median.ball import EVERYWHERE
from privagg.median.kernel import Floats
from privagg.median.oracle import Oracle


def find_roots(oracle: PartitionOracle, row_count: float) -> Cells:
    """The median's search for a scale crosses any distance in a few queries, which the growth's steps can't."""
    roots = _fit_root(oracle.select_rows(), np.zeros(oracle.column_count), row_count, tuning.ROOT_SHARE)
    count_noise = 1 / (oracle.mu * math.sqrt(tuning.COUNT_SHARE))
    min_count = max(tuning.MIN_REMOTE_FRACTION * row_count, tuning.COUNT_DEVIATIONS * count_noise)
    while roots.size < tuning.MAX_ROOTS:
        keys = np.tile(np.array([-1, 0], np.int32), (roots.size, 1))
        remote = oracle.select_rows(Partition(roots.centers, tuning.REMOTE_EXTENTS * roots.radii, keys))
        remote_count = remote.release_row_counts(np.array([tuning.COUNT_SHARE]))[0]
        if remote_count < min_count:
            break
        roots.counts[-1] = max(roots.counts[-1] - remote_count, count_noise)
        roots = roots.concatenate(_fit_root(remote, roots.centers[0], remote_count, tuning.REMOTE_ROOT_SHARE))
    return roots


def _fit_root(oracle: Oracle, start: Floats, row_count: float, max_share: float) -> Cells:
    source, reserved = Source(oracle, row_count), oracle.remaining_share[0] - max_share
    source = source.sample_to_strength(tuning.ROOT_STRENGTH * math.sqrt(len(start)))
    scale = find_scale(source, start, math.inf, reserved, tuning.ROOT_DISCOUNT)
    fit = fit_cauchy(source, start, scale, EVERYWHERE, reserved, [], tuning.ROOT_DISCOUNT)
    return create_cells(fit.center[None], np.array([fit.scale]), np.array([row_count]))
