"""What `k_medians` returns. Every field is a public number or a function of noisy releases."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure

from privagg.aggregation.base import Result
from privagg.aggregation.result import TableResult
from privagg.clustering.prediction import find_nearest_centers
lazy from privagg.clustering.chart import plot_clusters


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterResult(Result[NDArray[np.int64], NDArray[np.bool_]]):
    """Private clusters, from the largest to the smallest. All of it is safe to publish, unless a seed was given.

    A centre that isn't reliable stays in `value`, `to_dict()` and `predict`. Printed tables, frames and charts leave
    it out.

    Attributes:
        value: The centres, of shape (k, columns). NaN for the clusters beyond those that the rows support.
        noise: The typical error of each entry of `value`, from the exact geometric median of that cluster's rows.
        rows: A noisy count of each cluster's rows. With `groups=` or `weights=`, the number of privacy units, divided
            among the clusters in proportion to their weight.
        rows_noise: The standard deviation of those counts.
        reliable: For each cluster, whether it has enough rows that its centre's error is below half of its radius.
        status: The `Status` of each entry of `value`.
        guarantee: What the release cost, and which change it protects.
        columns: The names along the last axis of `value`, if the input had any.
        scale: The divisor of each column, if one was given.
        max_weight: The cap on one privacy unit's total weight, in rows or in the units of `weights=`. None without one.
        notes: What the reader should know before relying on the clusters.
    """

    scale: NDArray[np.float64] | None

    def predict(self, data: object) -> NDArray[np.int64]:
        """The index of each row's nearest centre, or -1 for a row with a missing or infinite entry. It spends nothing.

        A row's label is as private as the row.

        Args:
            data: Any input of `k_medians`. The columns of a frame or a file are found by name, if `columns` has names.
        """
        return find_nearest_centers(data, self.value, self.scale, self.columns)

    def to_table(self) -> TableResult:
        shared: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Result) if each.init}
        keys, per = list(range(len(self.value))), ("cluster",)
        return TableResult(
            **shared, keys=keys, per=per, statistic="centre", rank_error=None, quantiles=None, threshold=None
        )

    def plot(self) -> Figure:
        """A map of the reliable centres for two columns, and otherwise a heat map of them. It shows no row."""
        return plot_clusters(self, f"{self.build_summary()[0]}\n{self.guarantee}")

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        title = f"Private k-medians of about {self.rows.sum():,} {self.count_unit}, k = {len(self.value)}"
        return self._complete_summary(title, [("counts", f"noisy, and typically off by {self.rows_noise:,.0f}")])

    def __repr__(self) -> str:
        title, *footer = super().__repr__().split("\n")
        return "\n".join([title, *self.to_table().build_grid().format_lines(), "", *footer])

    def _repr_html_(self) -> str:
        return self.to_table().build_grid().format_html(*self.build_summary())
