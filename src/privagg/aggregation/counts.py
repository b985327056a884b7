"""Post-processes noisy counts: from capped weight to privacy units, and into parts that add up."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.estimates import Estimates
from privagg.privacy.filters import Floats
from privagg.privacy.selection import NoisyCounts

_MIN_COUNT_STDS = 2.0  # a smaller count is mostly noise
_FALSE_POSITIVE_RATE = 1e-3  # that any of a set of empty parts gets a count
_MAX_COUNT = 2.0**33  # keeps the sum of a million parts exact, however large the noise


def get_key_sizes(counts: NoisyCounts) -> Floats:
    """The counts that are clearly above 0, or else one of the minimum such size."""
    min_count = _MIN_COUNT_STDS * counts.deviation
    sizes = counts.value[counts.value > min_count]
    return sizes if sizes.size else np.array([min_count])


def estimate_unit_ratio(units: NoisyCounts, weights: NoisyCounts) -> float:
    """The number of privacy units for each unit of capped weight, over all keys."""
    return float(get_key_sizes(units).sum() / get_key_sizes(weights).sum())


def convert_to_units(estimates: Estimates, units: NoisyCounts) -> Estimates:
    """Rescale each key's counts and rank errors, so that they are the same fractions of its `units`."""
    weights = np.maximum(estimates.rows.reshape(len(units.value), -1).sum(axis=1), 0)
    pooled_ratio = estimate_unit_ratio(units, NoisyCounts(weights, estimates.rows_noise))
    # A small key's own ratio is mostly noise, so it is shrunk towards that of all keys.
    prior_weight = np.maximum(_MIN_COUNT_STDS * estimates.rows_noise - weights, 0)
    ratios = (np.maximum(units.value, 0) + prior_weight * pooled_ratio) / (weights + prior_weight)

    def rescale_array(array: Floats) -> Floats:
        return np.asarray((array.T * ratios).T)

    if estimates.rows.ndim > 1:  # the parts of one key, such as clusters
        return replace(estimates, rows=rescale_array(estimates.rows), rows_noise=estimates.rows_noise * pooled_ratio)
    missing = None if estimates.counts is None else np.maximum(estimates.rows[:, None] - estimates.counts, 0)
    return replace(
        estimates,
        rows=units.value,
        rows_noise=units.deviation,
        counts=None if missing is None else units.value[:, None] - rescale_array(missing),
        counts_noise=estimates.counts_noise * pooled_ratio,
        rank_error=None if estimates.rank_error is None else np.ceil(rescale_array(estimates.rank_error)),
        rank_noise=None if estimates.rank_noise is None else rescale_array(estimates.rank_noise),
    )


def denoise_parts(cells: NoisyCounts, remainders: NoisyCounts, is_gap: NDArray[np.bool_]) -> Floats:
    """Non-negative counts of the cells and then the remainders, whose sums aren't biased by clipping the noise.

    A remainder is 0 unless it is clearly above that, so that a complete table's cells add up to its margins. Small
    remainders where `is_gap` count if their sum is clearly above 0.
    """
    cell_counts, is_small = cells.value.copy(), ~_is_significant(cells.value, cells.deviation)
    cell_counts[is_small] = _project_counts(cell_counts[is_small])
    is_significant = _is_significant(remainders.value, remainders.deviation)
    remainder_counts, gaps = is_significant * remainders.value, remainders.value[is_gap & ~is_significant]
    if _is_significant(gaps.sum(keepdims=True), remainders.deviation * math.sqrt(len(gaps))).all():
        remainder_counts[is_gap & ~is_significant] = _project_counts(gaps)
    return np.append(cell_counts, remainder_counts)


def round_parts(counts: Floats) -> Floats:
    """Integers within 1 of each non-negative count, with the same sum within rounding."""
    return np.diff(np.rint(np.minimum(counts, _MAX_COUNT).cumsum()), prepend=0)


def _is_significant(counts: Floats, deviation: float) -> NDArray[np.bool_]:
    """By the tail of Laplace noise, which is heavier than the Gaussian one."""
    return counts > deviation * math.log(max(len(counts), 1) / (2 * _FALSE_POSITIVE_RATE)) / math.sqrt(2)


def _project_counts(counts: Floats) -> Floats:
    """The nearest non-negative counts with the same sum, or zeros if that is negative."""
    descending = np.sort(counts)[::-1]
    shifts = (descending.cumsum() - max(counts.sum(), 0)) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - shifts.max(initial=0), 0)
