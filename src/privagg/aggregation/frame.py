"""Makes a result's columns into a data frame. A column's type depends on the published keys alone."""

import datetime
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np

from privagg.aggregation.columns import Column, get_margin_label, is_temporal
from privagg.aggregation.margin import ALL

BACKENDS = ("pandas", "polars", "pyarrow")

_TYPED_KEYS = (bool, int, float, datetime.date, datetime.datetime, datetime.timedelta)


def make_frame(columns: list[Column], backend: Any) -> Any:
    """It only calls constructors, as any Polars expression would deadlock in a forked process."""
    series = {column.name: _build_series(column, backend) for column in columns}
    library = import_module(backend)
    return library.table(series) if backend == "pyarrow" else library.DataFrame(series)


def _build_series(column: Column, backend: Any) -> Any:
    """A native series, in which NaN has become the backend's missing value."""
    name, cells, library = column.name, column.cells, import_module(backend)
    if isinstance(cells, list):
        return _build_key_series(name, cells, backend)
    if is_temporal(column.value_type):
        return _build_time_series(column, backend)
    if backend == "pyarrow":
        return library.array(cells, mask=np.isnan(cells))
    return library.Series(name, cells, nan_to_null=True) if backend == "polars" else library.Series(cells)


def _build_time_series(column: Column, backend: Any) -> Any:
    kind, times = column.value_type.kind, column.to_list()
    if kind == "date" and backend == "pandas":  # which has no type for dates
        return import_module("pandas").Series(times, dtype=object)
    zone = next((str(time.tzinfo) for time in times if getattr(time, "tzinfo", None)), column.value_type.time_zone)
    zone = zone if zone is None or not zone.startswith(("UTC", "+", "-")) else "UTC"  # Polars has no fixed offsets
    dtype = {"duration": nw.Duration("us"), "date": nw.Date(), "timestamp": nw.Datetime("us", zone)}[kind]
    return nw.new_series(column.name, times, dtype, backend=backend).to_native()


def _build_key_series(name: str, keys: list[Any], backend: Any) -> Any:
    """Keys that no one type holds exactly become text. A margin is its label in text, and missing in other types."""
    present = [key for key in keys if key is not None and key is not ALL]
    types = {datetime.datetime if isinstance(key, datetime.datetime) else type(key) for key in present}
    zones = {getattr(key, "tzinfo", None) for key in present}
    max_magnitude = max((abs(key) for key in present if type(key) is int), default=0)
    cells = [None if key is ALL else key for key in keys]
    if types == {int, float} and max_magnitude <= 2**53:
        cells = [None if key is None else float(key) for key in cells]
    elif len(types) != 1 or not types.issubset(_TYPED_KEYS) or len(zones) > 1 or max_magnitude >= 2**63:
        label = get_margin_label(present)
        cells = [label if key is ALL else None if key is None else str(key) for key in keys]
        return nw.new_series(name, cells, None if any(cells) else nw.String(), backend=backend).to_native()
    elif types == {int} and len(present) < len(keys) and backend == "pandas":  # which would round them to floats
        return import_module("pandas").Series(cells, dtype="Int64")
    return nw.new_series(name, cells, backend=backend).to_native()
