"""Converts a chunk's cells to numbers or to text, identically in every format."""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import batched
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from privagg.data.files.options import FileOptions
from privagg.data.files.table import Chunk, Table
from privagg.data.grouping.privacy_ids import format_bytes
from privagg.data.local import BLOCK_CELLS
from privagg.data.sources.polars_frame import NARROW_TYPES, PolarsFrame
from privagg.errors import Arg, InvalidInput

_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
"""Matches every number that Polars parses directly, and so without comparing its text to the missing markers."""


def format_cell(cell: object) -> str:
    """The canonical text of a typed value, so that a key is identical in every format."""
    match cell:
        case str():
            return cell.strip()
        case bool():
            return str(cell).lower()
        case float() | Decimal() if math.isfinite(cell) and cell == int(cell):
            return str(int(cell))
        case float():
            return "" if math.isnan(cell) else repr(cell)
        case Decimal():
            return f"{cell:f}".rstrip("0")
        case datetime.datetime():
            return str(cell).removesuffix(" 00:00:00")
        case bytes():
            return format_bytes(cell)
    return "" if cell is None else str(cell)


def is_number_type(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def are_empty(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars() == "" if cells.dtype == pl.String else cells.is_null()


def get_block_type(dtypes: Iterable[pl.DataType]) -> DTypeLike:
    return np.float32 if set(map(str, set(dtypes))) <= NARROW_TYPES else np.float64


def parse_numbers(
    table: Table, chunk: Chunk, columns: list[int], options: FileOptions, order: Literal["c", "fortran"] = "c"
) -> NDArray[Any]:
    """`columns` as an array, with NaN for a missing cell."""
    cells, count = {column: chunk.cells[column] for column in columns}, len(chunk.lines)
    for column in () if table.parser else table.index.intersection(columns):
        if cells[column].dtype == pl.String:  # A partition's value has no declared type.
            with suppress(pl.exceptions.InvalidOperationError):
                cells[column] = cells[column].cast(pl.Float64)
    if texts := {column: series for column, series in cells.items() if not is_number_type(series.dtype)}:
        if table.parser is None:
            column, series = next(iter(texts.items()))
            raise InvalidInput(
                t"{table.format_column(column)} holds the type {format_type(series.dtype)}, not numbers; "
                t"leave it out with {Arg('exclude')}, or choose with {Arg('columns')}"
            )
        parsed = table.parser.parse_columns(texts, lambda column, row: table.format_location(chunk.lines[row], column))
        cells.update(zip(texts, map(pl.Series, parsed.reshape(-1, count)), strict=True))
    frame = pl.DataFrame([cells[column].alias(str(index)) for index, column in enumerate(columns)])
    if (dtypes := set(frame.dtypes)) != {pl.Float64()}:
        frame = frame.cast(pl.Float32 if get_block_type(dtypes) is np.float32 else pl.Float64)
    return mask_missing(frame.to_numpy(order=order), options, [column not in chunk.time_columns for column in columns])


def format_type(dtype: pl.DataType) -> str:
    """Without its parameters, which may list values."""
    return dtype.ext_name() if isinstance(dtype, pl.BaseExtension) else str(dtype.base_type())


def parse_numeric_markers(options: FileOptions) -> list[float]:
    return [float(text.replace(",", ".")) for text in options.missing_markers if _NUMBER.fullmatch(text)]


def mask_missing(block: NDArray[Any], options: FileOptions, is_number_column: ArrayLike = True) -> NDArray[Any]:
    """Replaces declared markers such as -999 with NaN. They match a number by value, but not a time's seconds."""
    markers = parse_numeric_markers(options)
    with np.errstate(over="ignore"):
        values = np.array(markers, block.dtype if block.dtype.kind == "f" else float)
    return np.where(np.isin(block, values) & np.asarray(is_number_column), np.nan, block) if markers else block


def encode_cells(cells: pl.Series, encode: Callable[[str], int], dtype: DTypeLike) -> NDArray[Any]:
    """Applies `encode` to each cell's text, which is empty for a missing cell."""
    if cells.dtype == pl.Float32:  # Represents its shortest decimal form.
        cells = cells.cast(pl.String).cast(pl.Float64)
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        cells = cells.dt.convert_time_zone("UTC")
    positions, values = PolarsFrame(cells.to_frame(), [""], "polars").factorize_column(0)
    texts = map(str.strip if cells.dtype == pl.String else format_cell, values)
    return np.array([*map(encode, texts), encode("")], dtype).take(positions)


def chunk_rows(rows: Iterable[tuple[int, Sequence[object]]], numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
    """Groups numbered rows of Python values into chunks."""
    for group in batched(rows, max(1, 4 * BLOCK_CELLS // len(numeric + textual)), strict=False):
        lines, records = zip(*group, strict=True)
        cells = {column: pl.Series([format_cell(row[column]) for row in records]) for column in textual}
        for column in numeric:
            values = [row[column] for row in records]
            typed = set(map(type, values)) <= {float, type(None)}
            cells[column] = pl.Series(values, dtype=pl.Float64) if typed else pl.Series([*map(_format_value, values)])
        yield Chunk(lines, cells)


def _format_value(cell: object) -> str:
    """A float is formatted exactly and with no decimal mark, so that it parses the same under either mark."""
    if isinstance(cell, datetime.date):  # A workbook has one type for dates and timestamps.
        return f"{cell}" if isinstance(cell, datetime.datetime) else f"{cell} 00:00"
    if not isinstance(cell, float) or not math.isfinite(cell):
        return format_cell(cell)
    digits, exponent = f"{cell:.16e}".split("e")
    return f"{digits.replace('.', '')}e{int(exponent) - 16}"
