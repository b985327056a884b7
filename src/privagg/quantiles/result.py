"""What `quantile` returns. Every field is public, or a function of noisy releases."""

from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Self

import numpy as np
lazy from matplotlib.figure import Figure

from privagg.aggregation.base import Result
from privagg.aggregation.columns import format_level
from privagg.aggregation.result import TableResult
lazy from privagg.aggregation.charts import plot_levels

_MAX_PRINTED_VALUES = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileResult(Result[int, bool]):
    """Private quantiles of each column. All of it is safe to publish, unless a seed was given.

    Attributes:
        value: Of shape (columns,) for one `q`, and (quantiles, columns) for a list. NaN where rows were too few.
            Durations are in seconds, and timestamps in seconds since 1970 UTC; `to_frame` gives them their own type.
        lower: With `upper`, a confidence interval for each entry of `value`. Infinite on a side that has no bound.
        upper: See `lower`.
        confidence: The intervals' level. None if there are no intervals.
        noise: The standard error that each entry's interval implies, for privacy noise and sampling, in its column's
            units. Infinite where an end is unbounded, and NaN with `confidence=None`.
        rank_noise: The typical privacy error in rows, for the least accurate of the quantiles.
        rank_error: Whatever the data, a value misses its rank by at most this many rows, with 95% confidence.
        quantiles: The levels that were requested.
        levels: Those that were estimated. They label the values, and differ only for a requested 0 or 1.
        guarantee: What the release cost, and which change it protects.
        columns: The names along the last axis of `value`, if the input had any.
        rows: A noisy count of the rows, or with `groups=` of the people.
        rows_noise: The standard deviation of that count.
        counts: For each column, a noisy count of the rows that have a value.
        count_unit: What the counts and the rank errors count: "rows", or with `groups=`, "groups".
        max_weight: The cap on one privacy unit's total weight, in rows or in the units of `weights=`. None without one.
        status: The `Status` of each entry of `value`.
        reliable: Whether all entries are OK. If not, the rows were too few for some value; `notes` says more.
        notes: What the reader should know before relying on the values.
        backend: The library whose frame `to_frame` makes.
    """

    rank_noise: float
    rank_error: float
    quantiles: tuple[float, ...]
    levels: tuple[float, ...]

    def to_table(self) -> TableResult:
        """The same answers as a table whose keys are the levels."""
        count = len(self.levels)
        shared = self._get_base_fields()
        shared |= {name: shared[name].reshape(count, -1) for name in ("value", "noise", "lower", "upper", "status")}
        shared["rows"] = np.full(count, self.rows)
        shared["counts"] = None if self.counts is None else np.tile(self.counts, (count, 1))
        return TableResult(
            **shared,
            keys=list(self.levels),
            rank_error=np.full(count, self.rank_error),
            statistic="value",
            per=("quantile",),
            quantiles=None,
            threshold=None,
        )

    def round_numbers(self) -> Self:
        return replace(super().round_numbers(), rank_error=float(np.ceil(self.rank_error)))

    def plot(self) -> Figure:
        """The values and their intervals, in a panel for each column. Quartiles are a box plot."""
        data = replace(self.to_table().build_chart_data(), title=f"Private {get_statistic_name(self.levels)}")
        return plot_levels(data, str(self.guarantee), self.notes)

    def build_summary(self, limit: int | None = _MAX_PRINTED_VALUES) -> tuple[str, list[tuple[str, str]]]:
        rounded, entries = self.round_numbers(), product(enumerate(self.column_names), enumerate(self.levels))
        lines = [
            (name, rounded.format_entry((column,)))
            if self.value.ndim == 1
            else (f"{name} {format_level(level)}", rounded.format_entry((row, column)))
            for (column, name), (row, level) in islice(entries, limit)
        ]
        if 0 < len(lines) < self.value.size:
            lines.append(("...", f"{self.value.size - len(lines):,} more in .value"))
        if self.counts is not None and (self.counts != self.rows).any():
            counts = islice(zip(self.column_names, self.counts, strict=True), _MAX_PRINTED_VALUES)
            lines.append(("with a value", "; ".join(f"{name} {count:,}" for name, count in counts)))
        typical = f"{float(f'{self.rank_noise:.2g}'):,.12g} {self.count_unit}"
        accuracy = f"typically {typical} from the exact rank, and at most {self.rank_error:,.0f} (95% confidence)"
        if np.isfinite(self.rank_error):
            lines.append(("accuracy", accuracy))
        title = f"Private {get_statistic_name(self.levels)} of {self.rows:,} ± {self.rows_noise:,.0f} {self.count_unit}"
        return self._complete_summary(title, lines)


def get_statistic_name(quantiles: tuple[float, ...]) -> str:
    if len(quantiles) > 1:
        return "quantiles"
    return "median" if quantiles[0] == 0.5 else f"quantile {quantiles[0]:.12g}"
