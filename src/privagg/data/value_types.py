"""The public type of a value column. Estimators see a time as seconds, counted from 1970-01-01 UTC if it is a point."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_SECONDS = 9e12  # Microseconds fit in int64 up to here, which is about 285,000 years.
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class ValueType:
    """It never distinguishes integers from floats, since one row's missing value would switch that."""

    kind: Literal["number", "duration", "timestamp", "date"] = "number"
    time_zone: str | None = None
    """The zone in which a timestamp is shown. None for a naive one."""

    def convert(self, values: ArrayLike) -> NDArray[Any]:
        """Converts estimates to this type, in UTC. A time that is NaN or out of range becomes NaT."""
        values = np.asarray(values, np.float64)
        if self.kind == "number":
            return values
        is_valid = np.abs(values) < _MAX_SECONDS
        seconds = np.where(is_valid, values, 0.0)
        if self.kind == "date":
            ticks, dtype = np.rint(seconds / SECONDS_PER_DAY).astype(np.int64), "M8[D]"
        else:
            floored, dtype = np.floor(seconds), "m8[us]" if self.kind == "duration" else "M8[us]"
            ticks = floored.astype(np.int64) * 10**6 + np.rint((seconds - floored) * 1e6).astype(np.int64)
        return np.where(is_valid, ticks, np.iinfo(np.int64).min).view(dtype)


NUMBER = ValueType()


def get_value_type(dtype: np.dtype[Any]) -> ValueType:
    if dtype.kind == "M":
        return ValueType("date" if np.datetime_data(dtype)[0] in ("Y", "M", "W", "D") else "timestamp")
    return ValueType("duration") if dtype.kind == "m" else NUMBER


def convert_to_seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    """Converts datetime64 or timedelta64. A time gives the same float in any unit, since one row can change that."""
    floored = times.astype(f"{times.dtype.kind}8[s]")  # Rounds down.
    nanoseconds = (times - floored).astype("m8[ns]").view(np.int64)
    return np.where(np.isnat(floored), np.nan, floored.view(np.int64) + nanoseconds / 1e9)
