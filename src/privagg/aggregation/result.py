"""A published table. Every field is public, or a function of noisy releases."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure

from privagg.aggregation.base import Result, describe_status
from privagg.aggregation.columns import (
    Column,
    format_keys,
    format_level,
    get_difference_type,
    get_margin_label,
    is_temporal,
)
from privagg.aggregation.comparison import (
    Interval,
    KeyComparison,
    divide_intervals,
    propagate_noise,
    subtract_intervals,
)
from privagg.aggregation.estimates import Status
from privagg.aggregation.grid import Grid
from privagg.aggregation.margin import ALL
from privagg.errors import Arg, InvalidInput
lazy from privagg.aggregation.charts import ChartData, plot_chart

_MAX_PRINTED_KEYS = 60
_MAX_PRINTED_VALUES = 9  # for each key, so that deciles are not truncated


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableResult(Result[NDArray[np.int64], NDArray[np.bool_]]):
    """A private statistic for each key. All of it is safe to publish, unless a seed was given.

    An entry that isn't reliable stays in `value` and `to_dict()`, beside its status. Printed tables, frames and charts
    leave that entry blank, and say why.

    Attributes:
        keys: Plain Python values, or tuples of them for several key columns. Public keys are in the order given, and
            selected keys are sorted. Margins follow, with `ALL` for each column that they total. Each array below has
            an entry for each key along its first axis.
        value: Of shape (keys, columns), or (keys, quantiles, columns) for a list of quantiles. Durations are in
            seconds, and timestamps in seconds since 1970 UTC; frames, files and charts give them their own type.
        lower: With `upper`, a confidence interval for each entry of `value`. Infinite on a side that has no bound.
        upper: See `lower`.
        confidence: The intervals' level. None if there are no intervals.
        noise: The typical error of each entry of `value`, in its column's units, as in `QuantileResult` or
            `MedianResult`.
        rows: A noisy count for each key.
        rows_noise: The standard deviation of those counts.
        counts: For quantiles, of shape (keys, columns): a noisy count of the rows that have a value.
        count_unit: What `rows`, `counts` and `rank_error` count: "rows", or with `groups=`, "groups".
        max_weight: The cap on one privacy unit's total weight, in rows or in the units of `weights=`. None without one.
        status: The `Status` of each entry of `value`.
        reliable: Whether all the key's entries are OK. If not, the most common cause is too few rows.
        rank_error: For quantiles, the most rows by which an answer misses its rank, with 95% confidence.
        guarantee: For the whole table, its keys included.
        statistic: What the values are, such as "geometric median".
        per: The names of the key columns.
        columns: The names along the last axis of `value`, if the input had any.
        quantiles: The levels that were requested along its middle axis, if it has one.
        levels: The levels that were estimated, which label the values. Only 0 and 1 may differ from those requested.
        threshold: The noisy count that a key had to exceed to be published. None where the keys were public.
        notes: What the reader should know before relying on the table.
        backend: The library whose frame `to_frame` makes.
    """

    keys: list[Any]
    rank_error: NDArray[np.float64] | None
    statistic: str
    per: tuple[str, ...]
    quantiles: tuple[float, ...] | None
    threshold: float | None
    levels: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "levels", self.levels or self.quantiles)

    def to_table(self) -> Self:
        return self

    def to_columns(self, *, keep_unreliable: bool = False) -> dict[str, Any]:
        """The columns of `to_frame`, by name: lists of keys and statuses, and arrays with NaN or NaT for blanks."""
        return {
            column.name: column.value_type.convert(np.asarray(column.cells))
            if is_temporal(column.value_type)
            else column.cells
            for column in self.build_columns(keep_unreliable=keep_unreliable)
        }

    def build_columns(self, *, keep_unreliable: bool = False) -> list[Column]:
        arrays = (self.value, self.noise, self.lower, self.upper)
        value, noise, lower, upper = (array if keep_unreliable else self.mask_unreliable(array) for array in arrays)
        key_columns, key_count = self._split_keys(), len(self.keys)
        values, details = [], []
        for name, index in self._list_entries():
            cells: Any = (slice(None), *index)
            value_type = self.value_types[index[-1]]
            values.append(Column(name, value[cells], value_type))
            values.append(Column(f"{name}_noise", noise[cells], get_difference_type(value_type)))
            if self.confidence is not None:
                details.append(Column(f"{name}_lower", lower[cells], value_type))
                details.append(Column(f"{name}_upper", upper[cells], value_type))
            details.append(Column(f"{name}_status", list(map(str, self.status[cells]))))
        totals = [] if self.rank_error is None else [Column("rank_error", self.rank_error)]
        totals += [Column("rows", self.rows), Column("reliable", self.reliable)]
        if self.counts is not None:
            details += map(Column, (f"{name}_rows" for name in self.column_names), self.counts.T, strict=True)
        if self.levels is not None and self.quantiles is None:
            details.append(Column("quantile", np.full(key_count, self.levels[0])))
        if self.confidence is not None:
            details.append(Column("confidence", np.full(key_count, self.confidence)))
        for name, keys in key_columns.items():
            if (is_total := np.array([key is ALL for key in keys])).any():
                details.append(Column(f"{name}_is_total", is_total))
        columns = [*map(Column, key_columns, key_columns.values(), strict=True), *values, *totals, *details]
        # The keys and the values claim their names first, as those come from the input.
        value_indices = range(len(self.per), len(self.per) + len(values), 2)
        order = list(dict.fromkeys([*range(len(self.per)), *value_indices, *range(len(columns))]))
        names = dict(zip(order, _deduplicate_names(columns[index].name for index in order), strict=True))
        return [replace(column, name=names[index]) for index, column in enumerate(columns)]

    def round_numbers(self) -> Self:
        return replace(
            super().round_numbers(), rank_error=None if self.rank_error is None else np.ceil(self.rank_error)
        )

    def compare(self, first: object, second: object) -> KeyComparison:
        """The difference and the ratio of two keys' values, with intervals. It spends nothing.

        Args:
            first: An entry of `keys`, which may be a margin.
            second: The key that it is compared with: the one subtracted, and the divisor.
        """
        indices = self._find_key("first", first), self._find_key("second", second)
        arrays = list(map(self.mask_unreliable, (self.value, self.lower, self.upper)))
        left, right = (Interval._make(array[index] for array in arrays) for index in indices)
        noise = self.mask_unreliable(np.where(np.isfinite(self.noise), self.noise, np.nan))
        has_zero = np.array([value_type.kind in ("number", "duration") for value_type in self.value_types])
        key_labels = list(map(format_keys, self._split_keys().values()))
        first_label, second_label = (", ".join(column[index] for column in key_labels) for index in indices)
        return KeyComparison(
            difference=subtract_intervals(left, right),
            ratio=Interval._make(np.where(has_zero, array, np.nan) for array in divide_intervals(left, right)),
            confidence=self.confidence,
            guarantee=self.guarantee,
            noise=propagate_noise(left.value, right.value, noise[indices[0]], noise[indices[1]]),
            labels=(first_label, second_label),
            entries=list(self._list_entries()),
            value_types=self.value_types,
        )

    def plot(self) -> Figure:
        """The reliable values with their intervals, or else ± `noise`. Guide: docs/publishing.md."""
        return plot_chart(self.build_chart_data(), str(self.guarantee), self.notes)

    def build_chart_data(self) -> ChartData:
        shape = len(self.keys), len(self.quantiles or [None]), len(self.column_names)
        lower, upper = self.lower, self.upper
        if self.confidence is None:
            with np.errstate(over="ignore"):
                noise = np.where(np.isfinite(self.noise), self.noise, np.nan)
                lower, upper = self.value - noise, self.value + noise
        value, lower, upper = (self.mask_unreliable(array).reshape(shape) for array in (self.value, lower, upper))
        reasons = [("" if status == Status.OK else describe_status(status)) for status in self.status.flat]
        return ChartData(
            title=self.build_summary()[0],
            keys=self._split_keys(),
            names=self.column_names,
            value_types=self.value_types,
            levels=self.quantiles and self.levels,
            value=value,
            lower=lower,
            upper=upper,
            reasons=np.array(reasons, object).reshape(shape),
            confidence=self.confidence,
            has_public_keys=self.threshold is None,
        )

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [("guarantee", str(self.guarantee)), *self._describe_method()]
        if self.threshold is not None:
            has_cells = self.keys and all(keys[0] is not ALL for keys in self._split_keys().values())
            subject = "those with" if has_cells else "none has"
            lines.append(("keys", f"{subject} a noisy count of {self.guarantee.unit}s above {self.threshold:,.0f}"))
        lines += [("totals", text) for text in self._describe_margins()]
        if self.keys and math.isfinite(self.rows_noise):
            lines.append(("counts", f"noisy, and typically off by {self.rows_noise:,.0f}"))
        is_reliable = self.status == Status.OK
        if self.confidence is None and self.rank_error is not None and not np.isfinite(self.noise[is_reliable]).all():
            bound = self.rank_error[is_reliable.reshape(len(self.keys), -1).any(axis=1)].max()
            distance = f"{bound:,.0f} {self.count_unit}"
            lines.append(("± ?", f"not estimated; with 95% confidence, an answer is at most {distance} from its rank"))
        if failures := Counter(self.status[~is_reliable]):
            causes = ", ".join(f"{describe_status(status)}: {count:,}" for status, count in failures.items())
            lines.append(("blank", f"{failures.total():,} of {self.status.size:,} values ({causes})"))
        lines += [("note", note) for note in self.notes]
        *others, last = self.per
        return f"Private {self.statistic} for each {', '.join(others)}{' and ' * bool(others)}{last}", lines

    def build_grid(self, overflow_location: str | None = "to_frame()") -> Grid:
        """The table for display. A long or wide one is truncated, if `overflow_location` names where the rest is."""
        key_limit, value_limit = (None, None) if overflow_location is None else (_MAX_PRINTED_KEYS, _MAX_PRINTED_VALUES)
        entries, rounded = list(islice(self._list_entries(), value_limit)), self.round_numbers()
        counts = {f"noisy {self.count_unit}": self.rows}
        if self.counts is not None and (self.counts == self.counts[:, :1]).all():
            counts = dict.fromkeys(counts, self.counts[:, 0])
        elif self.counts is not None:
            counts = {f"{self.column_names[i]} {self.count_unit}": self.counts[:, i] for _, (*_, i) in entries}
        labels = list(map(format_keys, self._split_keys().values()))
        cells = [
            [
                *(column[row] for column in labels),
                *(rounded.format_entry((row, *index)) for _, index in entries),
                *(f"{column[row]:,}" for column in counts.values()),
            ]
            for row in self._choose_printed_rows(key_limit)
        ]
        omitted = {"key": len(self.keys) - len(cells), "column": math.prod(self.value.shape[1:]) - len(entries)}
        footer = " and ".join(f"{count:,} more {noun}{'s' * (count > 1)}" for noun, count in omitted.items() if count)
        header = [*self.per, *(name for name, _ in entries), *counts]
        return Grid(header, cells, len(self.per), footer and f"... {footer} in {overflow_location}")

    def __repr__(self) -> str:
        title, *footer = super().__repr__().split("\n")
        return "\n".join([title, *self.build_grid().format_lines(), "", *footer])

    def _repr_html_(self) -> str:
        return self.build_grid().format_html(*self.build_summary())

    def _split_keys(self) -> dict[str, list[Any]]:
        """The keys, as a list for each key column."""
        if len(self.per) == 1:
            return {self.per[0]: list(self.keys)}
        return {name: [key[index] for key in self.keys] for index, name in enumerate(self.per)}

    def _find_key(self, name: str, key: object) -> int:
        with suppress(ValueError):
            return self.keys.index(tuple(key) if isinstance(key, list) else key)
        example = f", such as {self.keys[0]!r}" if self.keys else ", and it has none"
        hint = "; write a margin as pa.ALL" if self._describe_margins() else ""
        raise InvalidInput(t"{Arg(name, bare=True)} is {key!r}, but must be one of the table's keys{example}{hint}")

    def _list_entries(self) -> Iterable[tuple[str, tuple[int, ...]]]:
        """The name of each of a key's values, and its index in the later axes of `value`."""
        if self.quantiles is None or self.levels is None:
            return ((name, (column,)) for column, name in enumerate(self.column_names))
        pairs = product(enumerate(self.column_names), enumerate(self.levels))
        return ((f"{name}_{format_level(level)}", (index, column)) for (column, name), (index, level) in pairs)

    def _choose_printed_rows(self, limit: int | None) -> list[int]:
        """The first keys. If the last key is a margin it is kept, as it is the grand total."""
        rows = list(range(len(self.keys))[:limit])
        if rows and any(keys[-1] is ALL for keys in self._split_keys().values()):
            rows[-1] = len(self.keys) - 1
        return rows

    def _describe_margins(self) -> list[str]:
        labels = {get_margin_label(keys) for keys in self._split_keys().values() if any(key is ALL for key in keys)}
        return [f"{' or '.join(sorted(labels))} marks a total over its column"] * bool(labels)


def _deduplicate_names(names: Iterable[str]) -> list[str]:
    """The names in order, each lengthened until it differs from the earlier ones."""
    unique: dict[str, None] = {}
    for name in names:
        while name in unique:
            name += "_"
        unique[name] = None
    return list(unique)
