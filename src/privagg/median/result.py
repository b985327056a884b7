"""What a private median returns. Every field is a public number or a function of noisy releases."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
lazy from matplotlib.figure import Figure

from privagg import plots
from privagg.aggregation.base import Result
from privagg.aggregation.columns import Column, format_with_noise
from privagg.aggregation.estimates import Step
from privagg.aggregation.files import Document
from privagg.aggregation.result import TableResult
lazy from privagg.aggregation.charts import plot_chart

_MAX_PRINTED_COLUMNS = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MedianResult(Result[int, bool]):
    """A private geometric median. All of it is safe to publish, unless a seed was given.

    Attributes:
        value: The estimate, an entry for each column. NaN where the rows gave nothing to estimate.
        noise: The typical privacy error of each entry, in its column's units. For a reliable answer, the exact median
            is within five times this in at least 95% of runs. Infinite, or the ball's radius, where it is unknown.
        excess_bound: With 95% confidence, the mean distance from `value` to the usable rows is at most
            1 + excess_bound times the least possible. Infinite where no bound holds.
        guarantee: What the release cost, and which change it protects.
        columns: The entries' names, if the input had any.
        rows: A noisy count of the rows, or of the groups. The published methods give the exact one.
        rows_noise: The standard deviation of that count.
        max_weight: The cap on one privacy unit's total weight, in rows or in the units of `weights=`. None without one.
        notes: What the reader should know before relying on the value.
        trace: The course of the search.
        status: The `Status` of each entry of `value`. They are all equal.
        reliable: Whether that is OK. If not, `notes` says more.
    """

    excess_bound: float
    method: str
    trace: tuple[Step, ...] = field(metadata={"json": False})

    def to_table(self) -> TableResult:
        """A table with one unnamed key."""
        shared = self._get_base_fields()
        names = ("value", "noise", "status", "lower", "upper", "rows")
        shared |= {name: np.asarray(shared[name])[None] for name in names}
        return TableResult(
            **shared,
            keys=[""],
            per=("",),
            statistic="geometric median",
            rank_error=None,
            quantiles=None,
            threshold=None,
        )

    def build_columns(self, *, keep_unreliable: bool = False) -> list[Column]:
        """One row, which is the point."""
        value = self.value if keep_unreliable else self.mask_unreliable(self.value)
        return list(map(Column, self.column_names, value[:, None], self.value_types, strict=True))

    def build_document(self) -> Document:
        return replace(super().build_document(), has_header=self.columns is not None)

    def round_numbers(self) -> Self:
        """The published methods' `noise` may be a loose bound, so their values keep every digit."""
        return super().round_numbers() if self.method == "adaptive" else self

    def plot(self) -> Figure:
        """The private trace of the search, which shows no row. One column needs no search, so its answer is drawn."""
        if len(self.value) == 1 and not self.trace:
            data = replace(self.to_table().build_chart_data(), title=self.build_summary()[0])
            return plot_chart(data, str(self.guarantee), self.notes)
        spent, distance, gradient = np.array(self.trace, dtype=float).reshape(-1, 3).T
        return plots.plot_median_trace(spent, distance, gradient, f"Private geometric median: {self.guarantee}")

    def build_summary(self, limit: int | None = _MAX_PRINTED_COLUMNS) -> tuple[str, list[tuple[str, str]]]:
        names = self.columns or [f"[{index}]" for index in range(len(self.value))]
        rounded = self.round_numbers()
        entries = enumerate(zip(names[:limit], rounded.value, rounded.noise, self.value_types, strict=False))
        lines = [
            (name, self.format_entry((index,)) if math.isnan(value) else format_with_noise(value, noise, value_type))
            for index, (name, value, noise, value_type) in entries
        ]
        if 0 < len(lines) < len(names):
            lines.append(("...", f"{len(names) - len(lines):,} more in .value"))
        accuracy = "no bound on the mean distance"
        if math.isfinite(self.excess_bound):
            accuracy = f"mean distance within {100 * self.excess_bound:.3g}% of the least possible (95% confidence)"
        if len(names) > 1:
            lines.append(("meaning", "one central point, not a list of column medians"))
        about = "about " if self.method == "adaptive" else ""
        title = f"Private geometric median of {about}{self.rows:,} {self.count_unit} ({self.method})"
        return self._complete_summary(title, [*lines, ("accuracy", accuracy)])
