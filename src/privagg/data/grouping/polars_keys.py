"""A Polars column as keys: decodes the cells that wouldn't convert to the Python values they mean, and numbers them."""

import json
from collections.abc import Callable
from datetime import date, datetime, timedelta
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import polars as pl

from privagg.data.grouping.factors import Factors
from privagg.data.grouping.keys import format_interval
from privagg.data.rows import iter_row_chunks
from privagg.errors import InvalidInput

_SAMPLE_ROWS, _MAX_SAMPLE_TEXTS = 1024, 256  # A column whose sample has no more distinct texts probably has few.
_EPOCH = datetime(1970, 1, 1)
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def decode_key_column(cells: pl.Series, column: str) -> pl.Series:
    """Converts pandas' periods and intervals to text, and rejects times that Python can't hold.

    Args:
        column: The column's description in an error, such as "column 'day'".
    """
    if not isinstance(dtype := cells.dtype, pl.BaseExtension):
        _check_time_range(cells, column)
        return cells
    storage = cells.ext.storage()
    if dtype.ext_name() == "pandas.period":
        if not find_spec("pandas"):
            raise InvalidInput(f"{column} holds pandas periods; install pandas, or convert them to text")
        frequency = json.loads(dtype.ext_metadata() or "")["freq"]
        return format_distinct(storage, lambda ordinal: _format_period(ordinal, frequency, column))
    if dtype.ext_name() == "pandas.interval":
        closed = json.loads(dtype.ext_metadata() or "")["closed"]
        for ends in storage.struct.unnest():
            _check_time_range(ends, column)
        return format_distinct(storage, lambda ends: format_interval(ends["left"], ends["right"], closed))
    return decode_key_column(storage, column)


def factorize_series(cells: pl.Series) -> Factors:
    """The values are in order of first occurrence. Polars' `Enum` is faster for few texts, and far slower for many."""
    if cells.dtype == pl.String and cells.gather_every(1 + len(cells) // _SAMPLE_ROWS).n_unique() <= _MAX_SAMPLE_TEXTS:
        texts = cells.drop_nulls().unique(maintain_order=True)
        codes = cells.cast(pl.Enum(texts)).to_physical().cast(pl.Int32)
        return Factors(codes.fill_null(-1).to_numpy(), texts.to_list())
    first_rows = _find_first_rows((cells := cells.rechunk()).to_physical())
    rows = np.flatnonzero(first_rows == np.arange(len(cells), dtype=np.uint32))
    values, positions = cells.gather(rows), np.empty(len(cells), np.int32)
    is_present = values.is_not_null().to_numpy()
    positions[rows] = np.where(is_present, is_present.cumsum() - 1, -1)
    return Factors(positions[first_rows], values.drop_nulls().to_list())


def _find_first_rows(cells: pl.Series, seed: int = 0) -> NDArray[np.uint32]:
    """For each row, the first row with an equal cell.

    Each slot of a hash table keeps its first row. The rows that differ from it are hashed again, with another seed.
    """
    first_rows, is_different = np.empty(len(cells), np.uint32), np.empty(len(cells), bool)
    table = np.full(1 << (len(cells) // 2).bit_length(), len(cells), np.uint32)
    for rows in iter_row_chunks(len(cells)):
        slots = (chunk := cells[rows]).hash(seed).to_numpy().view(np.int64) & (len(table) - 1)
        np.minimum.at(table, slots, np.arange(rows.start, rows.stop, dtype=np.uint32))
        first_rows[rows] = table.take(slots)
        is_different[rows] = cells.gather(first_rows[rows]).ne_missing(chunk).to_numpy()
    if (collided := np.flatnonzero(is_different)).size:
        first_rows[collided] = collided[_find_first_rows(cells.gather(collided), seed + 1)]
    return first_rows


def format_distinct(cells: pl.Series, format_value: Callable[[Any], str | None]) -> pl.Series:
    """Applies `format_value` once to each distinct value other than null."""
    distinct = cells.drop_nulls().unique().to_frame("value")
    texts = distinct.with_columns(text=pl.Series(list(map(format_value, distinct["value"])), dtype=pl.String))
    return cells.to_frame("value").join(texts, "value", "left", maintain_order="left")["text"].alias(cells.name)


def _format_period(ordinal: int, frequency: str, column: str) -> str | None:
    try:
        return None if (period := pd.Period(ordinal=ordinal, freq=frequency)) is pd.NaT else str(period)
    except ValueError, OverflowError:
        raise InvalidInput(f"{column} holds a period that pandas can't represent; convert it to text") from None


def _check_time_range(cells: pl.Series, column: str) -> None:
    """Polars panics on converting these. A database writes them for an infinite date."""
    if isinstance(dtype := cells.dtype, pl.Duration):
        low, high, kind = timedelta.min.days, timedelta.max.days, "a duration of a billion days or more"
    elif isinstance(dtype, pl.Date | pl.Datetime):
        low, high = (date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days
        kind = "a date outside the years 1 to 9999"
    else:
        return
    ticks: Any = cells.to_physical()
    per_day = _TICKS_PER_DAY.get(getattr(dtype, "time_unit", ""), 1)
    if ticks.count() and not low <= ticks.min() // per_day <= ticks.max() // per_day <= high:
        raise InvalidInput(f"{column} holds {kind}; make it a missing value, or convert the column to text")
