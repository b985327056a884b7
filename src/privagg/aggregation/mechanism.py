"""The steps after the charge: select the keys, cap the weights, and estimate. Proof: docs/proofs/tables.md."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from privagg.aggregation.cap import choose_cap
from privagg.aggregation.counts import convert_to_units, get_key_sizes
from privagg.aggregation.estimates import Estimates
from privagg.aggregation.layout import Cells, GroupingSet, build_layout
from privagg.aggregation.margin import ALL
from privagg.aggregation.options import DataOptions
from privagg.aggregation.statistic import Statistic
from privagg.aggregation.totals import estimate_totals
from privagg.data.dataset import Dataset
from privagg.data.grouping.contributions import Contributions
from privagg.data.grouping.spellings import merge_spellings
from privagg.data.progress import track_progress
from privagg.data.rows import WEIGHT_QUANTUM, Rows
from privagg.privacy.costs import BoundedRange
from privagg.privacy.filters import Floats, KeyedFilter
from privagg.privacy.selection import NoisyCounts, select_keys

_UNIT_COUNT_SHARE = 0.03  # where neither selection nor the estimator gives the counts of privacy units


class Outcome(NamedTuple):
    """Public, or a function of noisy releases. Counts are of privacy units."""

    keys: list[Any]
    estimates: Estimates
    threshold: float | None = None
    max_weight: float | None = None
    has_margins: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Mechanism:
    """One release, validated and ready to run.

    Attributes:
        contributions: Those of `dataset`, limited to `options.max_keys`.
        is_capped: Whether a unit's influence is bounded by a cap on its weight, and not by its number of rows.
        merge_groups: Whether a unit has at most one row in a key.
    """

    statistic: Statistic[Any]
    dataset: Dataset
    contributions: Contributions
    options: DataOptions
    grouping_sets: list[GroupingSet]
    is_capped: bool
    merge_groups: bool
    progress: bool | None

    def run_steps(self, budget: Any) -> Outcome:
        """`budget` is a filter with a key for each of the dataset's, or for `PublicCount` the noise source."""
        cells, units, threshold = self._select_cells(budget)
        if units is not None and not cells.keys:
            if () not in self.grouping_sets:
                return Outcome([], self._build_empty_estimates(units), threshold)
            units = _release_units(self._count_units().sum(keepdims=True), budget.split_pooled(_UNIT_COUNT_SHARE))
        layout, other_units = None, None
        if cells.keys and self.grouping_sets:
            layout = build_layout(self.dataset, cells, self.grouping_sets)
            if self.is_capped and not self.dataset.public:
                others = self._count_units()[layout.parts >= len(cells.keys)].sum(keepdims=True)
                other_units = _release_units(others, budget.split_pooled(_UNIT_COUNT_SHARE))
        rows, cap = self.contributions.rows, None
        if self.is_capped and units is not None:
            rows, budget, cap = self._cap_rows(budget, units)
        with track_progress(rows, self.progress) as tracked_rows:
            if layout and units:
                functions = self.statistic.estimate, self.statistic.estimate_margins, self.statistic.min_row_count
                keys, estimates = (
                    layout.keys,
                    estimate_totals(*functions, tracked_rows, budget, layout, units, other_units),
                )
            else:
                keys, estimates = self._estimate_cells(tracked_rows, budget, cells, units)
        return Outcome(keys, estimates, threshold, cap, layout is not None)

    def _select_cells(self, budget: KeyedFilter[Any]) -> tuple[Cells, NoisyCounts | None, float | None]:
        """Also returns the cells' unit counts, unless only the estimator needs them, and the threshold."""
        dataset = self.dataset
        if dataset.public:
            cells, units = Cells(list(dataset.keys), np.arange(len(dataset.keys))), None
            if self.is_capped or self.grouping_sets:
                units = _release_units(self._count_units(), budget, _UNIT_COUNT_SHARE)
            return cells, units, None
        min_row_count = self.statistic.min_row_count(budget.per_key)
        indices, units, threshold = select_keys(self._count_units(), WEIGHT_QUANTUM, budget, min_row_count)
        keys, indices, counts = merge_spellings(dataset.keys, dataset.key_classes, indices, units.value)
        return Cells(keys, indices), replace(units, value=counts), threshold

    def _count_units(self) -> Floats:
        """Exact, for each key of the filter, which has one even if the dataset has none."""
        if not self.dataset.keys:
            return np.zeros(1)
        if self.is_capped:
            return self.contributions.count_units_by_key()
        return self.contributions.rows.count_rows_by_key().astype(np.float64)

    def _cap_rows(self, budget: KeyedFilter[Any], units: NoisyCounts) -> tuple[Rows, KeyedFilter[Any], float]:
        """The bounded rows, the filter that covers them, and the cap."""
        cap, is_weighted = self.options.max_weight, self.options.weights is not None
        if cap is None:
            histogram = self.contributions.count_units_by_weight()
            sizes, min_row_count = get_key_sizes(units), self.statistic.min_row_count(budget.per_key)
            cap = choose_cap(histogram, budget, sizes, min_row_count, min_cap=0.0 if is_weighted else 1.0)
            if self.merge_groups and not is_weighted and not self.grouping_sets:
                # The cap is then a number of keys. As `max_keys`, it raises Gaussian noise only by its square root.
                max_keys = min(round(cap), len(self.dataset.keys)) if self.dataset.public else round(cap)
                rows = self.contributions.limit_keys(max_keys, budget.noise).rows
                return rows, budget.split_remainder(max_keys), float(max_keys)
        return self.contributions.cap_weights(float(cap), budget.noise), budget.split_remainder(), float(cap)

    def _estimate_cells(
        self, rows: Rows, budget: Any, cells: Cells, units: NoisyCounts | None
    ) -> tuple[list[Any], Estimates]:
        """Without cells, it estimates the grand total alone."""
        keys, column_count = cells.keys, len(self.dataset.names)
        if not keys:
            keys = [(ALL,) * column_count if column_count > 1 else ALL]
            rows = rows.map_keys(np.zeros(rows.key_count, np.int32), 1)
            budget = budget.split_remainder().split_pooled(1.0).split_remainder()
        elif not self.dataset.public:
            rows = rows.select_keys(cells.indices, self.dataset.key_classes)
            budget = budget.split_keys(np.sort(cells.indices))
        estimates = self.statistic.estimate(rows, budget, None if self.is_capped else units)
        if units is None:
            return keys, estimates
        if self.is_capped:
            return keys, convert_to_units(estimates, units)
        return keys, replace(estimates, rows_noise=units.deviation)

    def _build_empty_estimates(self, units: NoisyCounts) -> Estimates:
        values = np.empty((0, *self.statistic.get_shape(self.dataset.column_count)))
        rank_error = np.empty(0) if isinstance(self.statistic.cost, BoundedRange) else None
        return Estimates(
            value=values, noise=values, rows=units.value, rows_noise=units.deviation, rank_error=rank_error
        )


def _release_units(counts: Floats, budget: KeyedFilter[Any], share: float | None = None) -> NoisyCounts:
    """By default, for all that `budget` has left."""
    share = share or float(budget.remaining_share.min())
    return NoisyCounts(budget.release_weights(counts, WEIGHT_QUANTUM, share), budget.per_key.get_noise_std(share))
