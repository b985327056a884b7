"""Estimates a table's cells and margins from one filter. Proof: docs/proofs/totals.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.counts import convert_to_units, denoise_parts, estimate_unit_ratio, round_parts
from privagg.aggregation.estimates import Estimates, Estimator, concatenate_estimates
from privagg.aggregation.layout import Layout
from privagg.data.rows import WEIGHT_QUANTUM, Rows
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.privacy.selection import NoisyCounts

_MIN_SET_FRACTION = 0.04  # of the number of cells, so that a grand total isn't as noisy as the cells of a large table
_MIN_SET_SIZE = 2.0
MIN_CELL_SHARE = 0.65
_REMAINDER_SHARE = 0.99  # leaves unpublished keys the 2**-8 that pays for the rounding of the cells' quantile draws
_ROW_SURPLUS = 2.0  # a funded margin has this many times the rows that its share requires
_MIN_FUNDING = 0.01  # of its proportional share, since every set needs a positive one
_MIN_STDS = 4.0  # a smaller count is too noisy for a ratio


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MarginTask:
    """What a statistic needs for the margins. It spends `budget` through one call of one of the methods.

    A part is a published cell or a remainder. The counts are of capped weight.

    Attributes:
        rows, budget: With all the dataset's keys.
        cells, cell_budget: The cells' estimates, and what each had to spend.
        set_shares: The fraction of `budget` for each grouping set.
        weights, weight_std: The noisy weight of each part, and the deviation of a cell's.
    """

    rows: Rows
    budget: KeyedFilter[Any]
    layout: Layout
    set_shares: Floats
    cells: Estimates
    cell_budget: GDP | PureDP
    weights: Floats
    weight_std: float

    @property
    def is_part(self) -> NDArray[np.bool_]:
        """True for every cell, and for each remainder that has a significant weight."""
        return (self.weights > 0) | (np.arange(len(self.weights)) < len(self.cells.value))

    def estimate_sets(self, estimate: Estimator) -> list[Estimates]:
        """Runs `estimate` on the margins of each grouping set, with that set's share."""
        estimates = []
        for margins, share in zip(self.layout.all_margins, self.set_shares.tolist(), strict=True):
            count = len(margins.keys)
            budget = self.budget.split_partition(min(share, self.budget.remaining_share.min()), count).split_remainder()
            deviation = self.weight_std * math.sqrt(len(self.cells.value) / count)
            weights = NoisyCounts(margins.sum_parts(self.weights), deviation)
            estimates.append(estimate(self.rows.map_keys(margins.of_candidates, count), budget, weights))
        return estimates

    def split_parts(self) -> tuple[Rows, KeyedFilter[Any]]:
        """The rows and the entire budget, with a key for each part where `is_part`."""
        count = int(self.is_part.sum())
        codes = np.where(self.is_part, self.is_part.cumsum() - 1, -1).astype(np.int32)[self.layout.parts]
        return self.rows.map_keys(codes, count), self.budget.split_partition(1.0, count).split_remainder()


def compute_set_shares(cell_count: int, margin_counts: list[int]) -> Floats:
    """The share of each grouping set, from its number of margins. The cells get the rest.

    With shares in proportion to their keys, all sets have the same error as a fraction of a key's rows.
    """
    sizes = np.maximum(margin_counts, max(_MIN_SET_FRACTION * cell_count, _MIN_SET_SIZE))
    return np.asarray(sizes * min(1 / (cell_count + sizes.sum()), (1 - MIN_CELL_SHARE) / sizes.sum()))


def estimate_totals(
    estimate: Estimator,
    estimate_margins: Callable[[MarginTask], list[Estimates]] | None,
    min_row_count: Callable[[Any], float],
    rows: Rows,
    budget: KeyedFilter[Any],
    layout: Layout,
    cell_units: NoisyCounts,
    other_units: NoisyCounts | None,
) -> Estimates:
    """For each of `layout.keys`, with counts in privacy units. `rows` and `budget` have all the dataset's keys.

    Args:
        other_units: The count in all unpublished keys together, if the rows are weighted.
    """
    cell_count = len(layout.cells.keys)
    shares = compute_set_shares(cell_count, [len(margins.keys) for margins in layout.all_margins])
    budget = budget.split_remainder()
    margin_budget = budget.split_columns(1, float(shares.sum())).split_remainder()
    remainders = _release_remainders(rows, budget, layout)
    cell_budget = budget.split_keys(np.sort(layout.cells.indices)).split_remainder()
    cell_rows = rows.map_keys(np.where(layout.parts < cell_count, layout.parts, -1), cell_count)
    cells = estimate(cell_rows, cell_budget, None if rows.has_weights else cell_units)

    cell_weights = NoisyCounts(cells.rows, cells.rows_noise) if rows.has_weights else cell_units
    # A unit weighs at most 1, which is the better guess where a cell's weight is mostly noise.
    limits = np.where(cell_weights.value > _MIN_STDS * cell_weights.deviation, np.inf, cell_units.value)
    weights = denoise_parts(
        replace(cell_weights, value=np.minimum(cell_weights.value, limits)), remainders, layout.is_gap
    )
    row_counts = float(weights.sum()) / np.array([len(margins.keys) for margins in layout.all_margins])
    task = MarginTask(
        rows=rows,
        budget=margin_budget,
        layout=layout,
        set_shares=_prioritize_sets(shares / shares.sum(), row_counts, margin_budget, min_row_count),
        cells=cells,
        cell_budget=cell_budget.per_key,
        weights=weights,
        weight_std=cell_weights.deviation,
    )
    margins = estimate_margins(task) if estimate_margins else task.estimate_sets(estimate)
    estimates = concatenate_estimates([cells, *margins])

    ratio, other_weight = estimate_unit_ratio(cell_units, cell_weights), float(weights[cell_count:].sum())
    if other_units and other_weight:
        min_count = _MIN_STDS * other_units.deviation
        is_known = other_units.value[0] > min_count
        ratio = other_units.value[0] / other_weight if is_known else min(ratio, min_count / other_weight)
    remainders = NoisyCounts(ratio * remainders.value, ratio * remainders.deviation)
    part_units = round_parts(denoise_parts(cell_units, remainders, layout.is_gap))
    units = NoisyCounts(layout.append_margins(part_units), cell_units.deviation)
    if rows.has_weights:
        estimates = convert_to_units(estimates, units)
    counts = (
        None if cells.counts is None else layout.append_margins(_count_values(cells.rows, cells.counts, part_units))
    )
    return replace(estimates, rows=units.value, rows_noise=units.deviation, counts=counts)


def _prioritize_sets(
    shares: Floats, row_counts: Floats, budget: KeyedFilter[Any], min_row_count: Callable[[Any], float]
) -> Floats:
    """If `shares` would leave the margins blank, fund the sets with the largest margins first, as far as it goes."""
    per_key = budget.per_key.scale_budget(budget.pooled_factor)
    std_per_row = per_key.get_noise_std(1.0) / max(_ROW_SURPLUS * min_row_count(per_key), 1e-100)
    required = np.array(
        [min(per_key.get_noise_share(min(std_per_row * count, 1e50)), 1.0) for count in row_counts.tolist()]
    )
    if np.all(required <= shares):
        return shares
    order, funded = np.argsort(required, kind="stable"), np.empty(len(shares))
    funded[order] = np.diff(np.minimum(required[order].cumsum(), 1), prepend=0)
    funded += _MIN_FUNDING * shares
    return np.asarray(funded / funded.sum())


def _release_remainders(rows: Rows, budget: KeyedFilter[Any], layout: Layout) -> NoisyCounts:
    """The weight in each remainder. The unpublished keys pay with the share that the published ones spend on cells."""
    indices, count = np.maximum(layout.parts - len(layout.cells.keys), -1), len(layout.is_gap)
    if not count:
        return NoisyCounts(np.empty(0), 0.0)
    parts = budget.split_partition(
        _REMAINDER_SHARE * float(budget.remaining_share.min()), count, np.flatnonzero(indices >= 0)
    )
    share = float(parts.remaining_share[0])
    noisy = parts.release_weights(rows.map_keys(indices, count).sum_weights_by_key(), WEIGHT_QUANTUM, share)
    return NoisyCounts(noisy, parts.per_key.get_noise_std(share))


def _count_values(rows: Floats, counts: Floats, units: Floats) -> Floats:
    """For each part and column, its `units` with a value. A remainder has the same fraction as all the cells."""
    totals = np.maximum(rows, 1)[:, None]
    missing = np.clip(rows[:, None] - counts, 0, totals)
    fractions = np.tile(missing.sum(axis=0) / totals.sum(), (len(units), 1))
    fractions[: len(totals)] = missing / totals
    return np.asarray(np.rint(units[:, None] * (1 - fractions)))
