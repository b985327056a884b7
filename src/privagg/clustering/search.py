"""The stages in order. They see only noisy releases, so a fault here can cost accuracy and can't cost privacy."""

import math
from collections.abc import Iterator

import numpy as np

from privagg.aggregation.estimates import Estimates, Status
from privagg.clustering import tuning
from privagg.clustering.assignment import Partition, PartitionOracle
from privagg.clustering.cells import Cells, Step, step_cells
from privagg.clustering.growth import grow_cells
from privagg.clustering.merging import choose_clusters
from privagg.clustering.roots import find_roots
from privagg.errors import Arg, Message
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask


def search_clusters(oracle: PartitionOracle, k: int, generator: np.random.Generator) -> Estimates:
    """Spend the oracle's budget. Floating-point warnings must be off, since a cell without rows may overflow.

    Args:
        generator: For the directions of splits. It is independent of the noise, so it may be public.
    """
    share, count_noise = np.array([tuning.COUNT_SHARE]), 1 / (oracle.mu * math.sqrt(tuning.COUNT_SHARE))
    total = oracle.select_rows().release_row_counts(share)[0]
    if total + tuning.COUNT_DEVIATIONS * count_noise < oracle.sample_limit:
        oracle = oracle.sample_rows(1.0)  # Reads a small file once.
    usable, unusable = oracle.select_rows().release_usable_counts(np.zeros((1, oracle.column_count)), share)[0]
    row_count = max(usable, count_noise)
    strength = row_count * oracle.mu / math.sqrt(oracle.column_count) / k

    sample, roots = _sample_with_roots(oracle, row_count, strength)
    refinement_share = tuning.REFINEMENT_PART * oracle.remaining_share
    cells = grow_cells(sample, roots, k, oracle.remaining_share - refinement_share - tuning.SIZE_SHARE, generator)
    clusters, cutoff = choose_clusters(cells, k)
    step = _refine_clusters(oracle, clusters, cutoff, strength, refinement_share)

    sizer = oracle.split_rows(_create_partition(step.cells, cutoff), oracle.remaining_share)
    size_noise = 1 / (oracle.mu * math.sqrt(sizer.remaining_share[0]))
    sizes = sizer.release_row_counts(sizer.remaining_share)
    notes = (
        *_describe_omitted_rows(unusable, count_noise, total, "have a missing, infinite or huge entry"),
        *_describe_omitted_rows(sizes[-1], size_noise, total, "are far from every centre, as fill values are"),
    )
    return _build_estimates(step, sizes[:-1], size_noise, k, notes)


def _sample_with_roots(oracle: PartitionOracle, row_count: float, strength: float) -> tuple[PartitionOracle, Cells]:
    """A sample that is large enough to grow the cells on, and the roots with their counts in it."""

    def draw_sample(rate: float) -> tuple[PartitionOracle, float]:
        return (oracle.sample_rows(rate), rate) if rate < tuning.MAX_SAMPLE_RATE else (oracle, 1.0)

    sample, rate = draw_sample(max(tuning.SAMPLE_STRENGTH / strength, tuning.MIN_SAMPLE_ROWS / row_count))
    roots = find_roots(sample, rate * row_count)
    # Beside a majority of duplicates, the clusters are in a small part of the rows.
    widest_fraction = roots.counts[roots.radii.argmax()] / roots.counts.sum()
    if rate < 1 and widest_fraction < 1 / 2 and roots.radii.argmin() == 0:
        sample, larger_rate = draw_sample(rate / widest_fraction)
        roots = roots._replace(counts=roots.counts * larger_rate / rate)
    return sample, roots


def _create_partition(clusters: Cells, cutoff: float) -> Partition:
    cutoffs = np.maximum(cutoff, tuning.REMOTE_EXTENTS * clusters.radii)
    return Partition.from_centers(clusters.centers)._replace(cutoffs=cutoffs)


def _refine_clusters(oracle: PartitionOracle, clusters: Cells, cutoff: float, strength: float, share: float) -> Step:
    parts = tuning.REFINEMENT_GROWTH ** np.arange(1 + np.searchsorted(tuning.REFINEMENT_STRENGTHS, strength))
    softness: Floats | float = tuning.MAX_SOFTNESS
    for part in parts / parts.sum():
        keyed = oracle.split_rows(_create_partition(clusters, cutoff), part * share)
        step = step_cells(keyed, clusters.centers, clusters.radii, softness)
        clusters = step.cells
        noise = step.sum_noise / np.maximum(clusters.counts, step.count_noise)
        softness = np.clip(tuning.SOFTNESS_DEVIATIONS * noise, tuning.MIN_SOFTNESS, tuning.MAX_SOFTNESS)
    return step


def _build_estimates(step: Step, sizes: Floats, size_noise: float, k: int, notes: tuple[str, ...]) -> Estimates:
    """The clusters from largest to smallest, padded to k with NaN."""
    centers, order = step.cells.centers, np.argsort(-sizes)
    column_count = centers.shape[1]
    value, noise = np.full((k, column_count), np.nan), np.full((k, column_count), np.inf)
    rows, is_reliable = np.zeros(k), np.zeros(k, bool)
    filled = slice(len(order))
    value[filled], noise[filled], rows[filled] = centers[order], step.errors[order, None], sizes[order]
    is_reliable[filled] = _find_reliable(step, sizes, size_noise)[order]
    if not is_reliable.all():
        advice = t"lower {Arg('k', bare=True)}, add rows or raise {Arg('epsilon', bare=True)}"
        notes = (Message(t"the rows support {is_reliable.sum()} of {k} clusters at this budget: {advice}"), *notes)
    failures = {Status.TOO_FEW_ROWS: ~is_reliable[None]}
    return Estimates(
        value=value[None], noise=noise[None], rows=rows[None], rows_noise=size_noise, failures=failures, notes=notes
    )


def _find_reliable(step: Step, sizes: Floats, size_noise: float) -> Mask:
    """Whether a lower confidence limit of each cluster's row count is enough for a precise centre."""
    variance = 1 / (size_noise**-2 + step.count_noise**-2)
    counts = variance * (sizes / size_noise**2 + step.cells.counts / step.count_noise**2)
    min_count = step.sum_noise * math.sqrt(step.cells.centers.shape[1] + 2) / tuning.MAX_RELATIVE_ERROR
    return counts - tuning.RELIABLE_DEVIATIONS * math.sqrt(variance) > min_count


def _describe_omitted_rows(count: float, count_noise: float, total: float, reason: str) -> Iterator[str]:
    if count > max(tuning.NOTED_FRACTION * total, tuning.COUNT_DEVIATIONS * count_noise):
        yield f"about {count / max(total, count):.0%} of the rows are in no cluster: they {reason}"
