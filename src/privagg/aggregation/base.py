"""The fields and methods that the results of all statistics share."""

import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.columns import Column, convert_times, format_interval, format_with_noise, is_temporal
from privagg.aggregation.estimates import Status
from privagg.aggregation.files import Document, write_document
from privagg.aggregation.margin import ALL
from privagg.aggregation.precision import (
    fill_unknown_errors,
    get_clock_step,
    get_decimal_step,
    get_half_width,
    round_to_step,
)
from privagg.data.value_types import NUMBER, ValueType
from privagg.display import Report, to_json_number
from privagg.privacy.guarantee import Guarantee
from privagg.privacy.parameters import validate_choice
lazy from privagg.aggregation.frame import BACKENDS, make_frame

_OMITTED: Any = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result[Count, Flag](Report):
    """`rows` and `reliable` are scalars, or in a table arrays over the keys. Each subclass documents the fields."""

    value: NDArray[np.float64]
    noise: NDArray[np.float64]
    status: NDArray[np.object_]
    reliable: Flag = field(init=False)
    rows: Count
    rows_noise: float
    columns: tuple[str, ...] | None
    guarantee: Guarantee
    notes: tuple[str, ...]
    lower: NDArray[np.float64] = _OMITTED
    upper: NDArray[np.float64] = _OMITTED
    confidence: float | None = None
    counts: NDArray[np.int64] | None = None
    count_unit: str = _OMITTED
    max_weight: float | None = None
    value_types: tuple[ValueType, ...] = field(default=_OMITTED, metadata={"json": False})
    backend: str = field(default="polars", metadata={"json": False})

    def __post_init__(self) -> None:
        for name, bound in (("lower", -np.inf), ("upper", np.inf)):
            if getattr(self, name) is _OMITTED:
                object.__setattr__(self, name, np.where(np.isnan(self.value), np.nan, bound))
        if self.count_unit is _OMITTED:
            object.__setattr__(self, "count_unit", f"{self.guarantee.unit}s")
        if self.value_types is _OMITTED:
            object.__setattr__(self, "value_types", (NUMBER,) * self.value.shape[-1])
        key_axis_count = np.asarray(self.rows).ndim
        reliable = np.all(self.status == Status.OK, axis=tuple(range(key_axis_count, self.status.ndim)))
        object.__setattr__(self, "reliable", reliable if key_axis_count else bool(reliable))

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values for JSON.

        A number that isn't finite is None, a date or a timestamp is ISO text, and `ALL` is `{"all": True}`. A value
        that is a duration is in seconds, as is every `noise` of a time.
        """
        record = {each.name: getattr(self, each.name) for each in fields(self) if each.metadata.get("json", True)}
        for name in ("value", "lower", "upper"):
            record[name] = self._convert_timestamps(record[name])
        return {name: _to_json(value) for name, value in record.items()}

    def to_frame(self, backend: str | None = None, *, keep_unreliable: bool = False) -> Any:
        """The result as a data frame, in which a value that isn't reliable is missing. Guide: docs/publishing.md.

        Args:
            backend: "pandas", "polars" or "pyarrow". By default the input's own, and Polars for arrays and files.
            keep_unreliable: Keep the values that aren't reliable.
        """
        backend = self.backend if backend is None else validate_choice("backend", backend, BACKENDS)
        return make_frame(self.build_columns(keep_unreliable=keep_unreliable), backend)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a .csv, .xlsx, .parquet, .json or .npy file, atomically. Guide: docs/publishing.md.

        Numbers are rounded to the precision that they have, and intervals outward. The guarantee and the notes are in
        the file, or for .csv and .npy in a second file, whose name adds `.notes.txt`.
        """
        write_document(self.build_document(), path)

    def to_table(self) -> Result[Any, Any]:
        """The same answers as a `TableResult`."""
        raise NotImplementedError

    def build_columns(self, *, keep_unreliable: bool = False) -> list[Column]:
        """The columns of `to_frame`."""
        return self.to_table().build_columns(keep_unreliable=keep_unreliable)

    def build_document(self) -> Document:
        """What `write` writes."""
        rounded = self.round_numbers()
        return Document(self, rounded.build_columns, rounded.to_dict, lambda: rounded.mask_unreliable(rounded.value))

    def mask_unreliable(self, array: NDArray[np.float64]) -> NDArray[np.float64]:
        """A copy of an array with the shape of `value`, with NaN for the entries that aren't reliable."""
        return np.where(self.status == Status.OK, array, np.nan)

    def round_numbers(self) -> Self:
        """A copy whose reliable values end at the second digit of their error, and whose intervals are no narrower."""
        is_time = np.array(list(map(is_temporal, self.value_types)))
        has_zone = np.array([value_type.time_zone is not None for value_type in self.value_types])
        half_width = self.mask_unreliable(get_half_width(self.value, self.lower, self.upper, self.noise))
        errors = fill_unknown_errors(self.mask_unreliable(self.value), half_width), self.mask_unreliable(self.noise)
        step, noise_step = (np.where(is_time, get_clock_step(x, has_zone), get_decimal_step(x)) for x in errors)
        return replace(
            self,
            value=round_to_step(self.value, step),
            lower=round_to_step(self.lower, step, -1),
            upper=round_to_step(self.upper, step, 1),
            noise=round_to_step(self.noise, noise_step, 1),
        )

    def format_entry(self, index: tuple[int, ...]) -> str:
        """An entry of `value` with its interval or its noise, or else why it is blank. Round the result first."""
        value, value_type = float(self.value[index]), self.value_types[index[-1]]
        if self.status[index] != Status.OK:
            return f"({describe_status(self.status[index])})"
        if self.confidence is None:
            return format_with_noise(value, float(self.noise[index]), value_type)
        return format_interval(value, float(self.lower[index]), float(self.upper[index]), value_type)

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or names by position where the input had none."""
        count = self.value.shape[-1]
        return self.columns or (("value",) if count == 1 else tuple(f"value_{index}" for index in range(count)))

    def _get_base_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Result) if each.init}

    def _describe_method(self) -> Iterator[tuple[str, str]]:
        if self.confidence is not None:
            level = f"{100 * self.confidence:.12g}% confidence"
            yield "intervals", f"{level}, for privacy noise and sampling; strata and clusters aren't modelled"
            if np.isinf(self.mask_unreliable(self.lower)).any() or np.isinf(self.mask_unreliable(self.upper)).any():
                yield "unbounded", "an end that is inf, or empty in a file, had too few rows for this budget"
        if self.max_weight is not None:
            yield "cap", f"each {self.guarantee.unit} counts for a weight of at most {self.max_weight:,.6g}"

    def _complete_summary(self, title: str, lines: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        """For a result without keys: append the guarantee and the notes, and flag the title if no value is reliable."""
        lines = [
            *lines,
            ("guarantee", str(self.guarantee)),
            *self._describe_method(),
            *(("note", note) for note in self.notes),
        ]
        return title if np.any(self.status == Status.OK) else f"{title}: NOT RELIABLE, see the note", lines

    def _convert_timestamps(self, array: NDArray[np.float64]) -> NDArray[Any]:
        converted: NDArray[Any] = array.astype(object)
        for index, value_type in enumerate(self.value_types):
            if value_type.kind in ("timestamp", "date"):
                times = convert_times(array[..., index].ravel(), value_type)
                converted[..., index] = np.array(times, object).reshape(array.shape[:-1])
        return converted


def describe_status(status: Status) -> str:
    return status.replace("_", " ")


def _to_json(value: object) -> Any:
    match value:
        case float():
            return to_json_number(value)
        case None | int():
            return value
        case np.ndarray():
            return _to_json(value.tolist())
        case list() | tuple():
            return list(map(_to_json, value))
        case Guarantee():
            return value.to_dict()
        case datetime.date() | datetime.time():
            return value.isoformat()
    return {"all": True} if value is ALL else str(value)
