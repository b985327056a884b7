"""The third stage: from many cells to at most k. It is post-processing, and spends nothing."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from privagg.clustering import tuning
from privagg.clustering.cells import Cells, compute_distances, get_norms
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask


def measure_extent(cells: Cells) -> tuple[float, Mask]:
    """The distance from the middle within which most cells lie, and which cells are remote on that scale."""
    # Duplicates fill one cell however many they are, and must not set the scale.
    weights = np.minimum(cells.counts, np.sort(cells.counts)[-2:][0])
    middle = np.quantile(cells.centers, 0.5, axis=0, weights=weights, method="inverted_cdf")
    distances = np.hypot(get_norms(cells.centers - middle), cells.radii)
    extent = float(np.quantile(distances, tuning.EXTENT_QUANTILE, weights=weights, method="inverted_cdf"))
    return extent, distances > tuning.REMOTE_EXTENTS * extent


def choose_clusters(cells: Cells, k: int) -> tuple[Cells, float]:
    """At most k clusters, and the distance from the nearest one beyond which a row is omitted.

    The loss alone would give every fill value a centre, at any cost to the other rows.
    """
    extent, is_remote = measure_extent(cells)
    near = cells.select(~is_remote)
    clusters, remote_clusters = merge_cells(near, k), list[Cells]()
    for gain, group in _rank_remote_groups(cells, is_remote, k)[: k - 1]:
        fraction, fewer = gain / cells.counts.sum(), merge_cells(near, k - len(remote_clusters) - 1)
        is_cheap = _compute_loss(near, fewer) < _compute_loss(near, clusters) * (1 + tuning.REMOTE_COST * fraction)
        if fraction < tuning.MIN_REMOTE_FRACTION or not (is_cheap or fraction * k > tuning.LARGE_REMOTE_SIZE):
            break
        clusters, remote_clusters = fewer, [*remote_clusters, group]
    return reduce(Cells.concatenate, remote_clusters, clusters), tuning.REMOTE_EXTENTS * extent


def merge_cells(cells: Cells, k: int) -> Cells:
    """Weighted k-medians of the cells, where a cell's distance to a point includes its radius."""
    if cells.size <= k:
        return cells
    labels = _link_cells(cells, k)
    centers = cells.centers[np.unique(labels, return_index=True)[1]]
    weights = cells.counts
    for _ in range(tuning.MERGE_STEPS):
        membership = (labels == np.arange(k)[:, None]) * weights
        membership /= np.maximum(membership.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        centers = centers + membership @ (cells.centers - centers[labels])
        distances = compute_distances(cells.centers, centers)
        labels, costs = distances.argmin(axis=1), np.hypot(distances.min(axis=1), cells.radii)
        weights = cells.counts / costs
    counts = np.bincount(labels, cells.counts, k)
    return Cells(centers, counts / np.bincount(labels, weights, k), counts).select(counts > 0)


def _rank_remote_groups(cells: Cells, is_remote: Mask, k: int) -> list[tuple[float, Cells]]:
    """Each remote group as one cell, by decreasing gain: its rows, times the part of their loss a centre saves."""
    if not is_remote.any():
        return []
    labels, ranked = _link_cells(cells, k), []
    for label in np.unique(labels[is_remote]):
        group = merge_cells(cells.select(is_remote & (labels == label)), 1)
        distance = np.hypot(compute_distances(cells.centers[~is_remote], group.centers).min(), group.radii[0])
        ranked.append((float(group.counts[0] * (1 - group.radii[0] / distance)), group))
    return sorted(ranked, key=lambda pair: -pair[0])


def _compute_loss(cells: Cells, clusters: Cells) -> float:
    distances = compute_distances(cells.centers, clusters.centers).min(axis=1)
    return float(cells.counts @ np.hypot(distances, cells.radii))


def _link_cells(cells: Cells, k: int) -> NDArray[np.intp]:
    """Each cell's group, after repeatedly merging the pair that adds the least loss until k groups remain."""
    centers, radii, counts = (field.copy() for field in cells)
    labels, is_merged = np.arange(cells.size), np.zeros(cells.size, bool)

    def compute_costs(index: int) -> Floats:
        distances, parts = get_norms(centers - centers[index]), counts / (counts + counts[index])
        costs = counts[index] * (np.hypot(radii[index], parts * distances) - radii[index])
        costs += counts * (np.hypot(radii, (1 - parts) * distances) - radii)
        costs[is_merged], costs[index] = np.inf, np.inf
        return np.asarray(costs)

    costs = np.array([compute_costs(index) for index in range(cells.size)])
    for _ in range(cells.size - k):
        first, second = divmod(int(costs.argmin()), cells.size)
        count = counts[first] + counts[second]
        radii[first] = (costs[first, second] + counts[first] * radii[first] + counts[second] * radii[second]) / count
        centers[first] += counts[second] / count * (centers[second] - centers[first])
        counts[first], is_merged[second], labels[labels == second] = count, True, first
        costs[second] = costs[:, second] = np.inf
        costs[first] = costs[:, first] = compute_costs(first)
    return np.unique(labels, return_inverse=True)[1]
