"""The columns of a frame or a file, and the text of their cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.margin import ALL
from privagg.data.value_types import NUMBER, ValueType
from privagg.display import format_measurement, format_number

DURATION = ValueType("duration")


@dataclass(frozen=True)
class Column:
    """`cells` is a list of keys or labels, or else an array, whose floats have `value_type` and are NaN if missing."""

    name: str
    cells: list[Any] | NDArray[Any]
    value_type: ValueType = NUMBER

    def to_list(self) -> list[Any]:
        """Python values. A margin's key is its label, and a number that isn't finite is None."""
        if isinstance(self.cells, list):
            label = get_margin_label(self.cells)
            return [label if key is ALL else key for key in self.cells]
        if is_temporal(self.value_type):
            return convert_times(self.cells, self.value_type)
        cells = np.where(np.isfinite(self.cells), self.cells, None) if self.cells.dtype.kind == "f" else self.cells  # type: ignore[call-overload]
        return list(cells.tolist())


def is_temporal(value_type: ValueType) -> bool:
    return value_type.kind != "number"


def get_difference_type(value_type: ValueType) -> ValueType:
    """The type of an error, or of a difference of two values."""
    return DURATION if is_temporal(value_type) else NUMBER


def convert_times(seconds: NDArray[np.float64], value_type: ValueType) -> list[Any]:
    """Python's dates, datetimes or timedeltas, with None for what they can't hold."""
    times = [None if isinstance(time, int) else time for time in value_type.convert(seconds).tolist()]
    if value_type.time_zone is None:
        return times
    zone = load_time_zone(value_type.time_zone)
    return [time.replace(tzinfo=UTC).astimezone(zone) if time and 1 < time.year < 9999 else None for time in times]


def load_time_zone(name: str) -> Any:
    """Arrow names a fixed offset as "+02:00"."""
    try:
        return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except ValueError, KeyError:
        return UTC


def get_margin_label(keys: Iterable[object]) -> str:
    """The text for `ALL` among these keys."""
    return _make_distinct("(all)", keys)


def format_keys(keys: list[Any]) -> list[str]:
    """The labels of one column's keys. Those of a margin and of a missing key differ from every other."""
    margin, missing = get_margin_label(keys), _make_distinct("(missing)", keys)
    return [margin if key is ALL else missing if key is None else str(key) for key in keys]


def _make_distinct(label: str, keys: Iterable[object]) -> str:
    taken = {key.strip().casefold() for key in keys if isinstance(key, str) and "(" in key}
    while label in taken:
        label = f"({label})"
    return label


def format_level(level: float) -> str:
    return f"p{100 * level:.12g}"


def format_value(number: float, value_type: ValueType) -> str:
    """A value in its own type."""
    (time,) = convert_times(np.array([number]), value_type) if is_temporal(value_type) else [None]
    if time is not None:
        return format_time(time, with_days=True)
    return format_number(math.copysign(math.inf, number) if is_temporal(value_type) else number)


def format_time(time: object, *, with_days: bool = False) -> str:
    """As `str` gives it, but a duration is a sign and a length, such as -44:00:00, or -1d 20:00:00 `with_days`.

    Python's "-1 day, 20:00:00" means -4 hours, so that form can't follow a sign.
    """
    if not isinstance(time, timedelta):
        return str(time)
    length = abs(time)
    hours, seconds = divmod(length.seconds, 3600)
    prefix = f"{length.days}d {hours}" if with_days and length.days else 24 * length.days + hours
    fraction = f".{length.microseconds:06}".rstrip(".0")
    return f"{'-' * (time < timedelta())}{prefix}:{seconds // 60:02}:{seconds % 60:02}{fraction}"


def format_interval(value: float, lower: float, upper: float, value_type: ValueType) -> str:
    return "{} [{}, {}]".format(*(format_value(number, value_type) for number in (value, lower, upper)))


def format_with_noise(value: float, noise: float, value_type: ValueType) -> str:
    """A value with no ± would be read as exact, so an unknown error is marked."""
    if not is_temporal(value_type):
        return format_measurement(value, noise) + ("" if math.isfinite(noise) else " ± ?")
    return f"{format_value(value, value_type)} ± {format_value(noise, DURATION) if math.isfinite(noise) else '?'}"
