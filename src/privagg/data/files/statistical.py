"""Stata, SPSS and SAS files. The reader makes user-missing codes null, and value labels replace codes in text."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl
lazy from polars_readstat import ScanReadstat, scan_readstat

from privagg.data.files.cells import format_cell
from privagg.data.files.table import Chunk, OpenFile, Table, is_panic
from privagg.data.files.typed import create_typed_table
from privagg.data.grouping.polars_keys import format_distinct
from privagg.errors import InvalidInput

_DAMAGED = "this file is damaged, truncated or encrypted; save it again"
_STATA_TAGS = b"<stata_dta>", b"</stata_dta>"
_TRANSPORT_RECORD_BYTES = 80
_STATA_EPOCH_YEAR = 1960
_STATA_PERIOD_FORMAT = re.compile(r"%-?t([wmqhy])")
_STATA_PERIODS = {"w": (52, "{}w{}"), "m": (12, "{}-{:02}"), "q": (4, "{}Q{}"), "h": (2, "{}H{}")}
"""For each format, the periods in a year and the text of a year and a period."""


def open_statistical(file: OpenFile, suffix: str) -> Table:
    if not find_spec("polars_readstat"):
        raise InvalidInput(f"reading {file.facts['format']} requires an extra: pip install 'privagg[stats]'")
    _check_complete(file, suffix)
    # The library detects the format from the suffix. A file with another name is passed as bytes.
    path = Path(str(file.stream.name)).absolute()
    is_named = path.suffix.lower().replace(".zsav", ".sav") == suffix
    source: dict[str, Any] = {"path": path} if is_named else {"path": f"data{suffix}", "data": file.stream.read()}
    with _translate_errors():
        reader = ScanReadstat(**source)
        schema, variables = pl.Schema(reader.schema), reader.metadata.get("variables", [])
    labels = {variable["name"]: variable["value_labels"] for variable in variables if variable.get("value_labels")}
    formats = {variable["name"]: _STATA_PERIOD_FORMAT.match(variable.get("format") or "") for variable in variables}
    periods = {name: partial(_format_period, match[1]) for name, match in formats.items() if match}

    def iter_frames(names: list[str], row_count: int) -> Iterator[pl.DataFrame]:
        with _translate_errors():
            # With one thread, the batches are in order and none is read ahead.
            scan = scan_readstat(**source, threads=1).select(pl.nth([schema.names().index(name) for name in names]))
            for frame in scan.collect_batches(chunk_size=row_count):
                counts = (_restore_period_count(frame[name]) for name in periods.keys() & names)
                yield frame.with_columns(format_distinct(cells, periods[cells.name]) for cells in counts)

    table = create_typed_table(pl.Schema({**schema, **dict.fromkeys(periods, pl.String())}), iter_frames)

    def iter_labeled_chunks(numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
        labeled = [column for column in textual if table.names[column] in labels]
        labelers = {c: _create_labeler(labels[table.names[c]], schema[table.names[c]]) for c in labeled}
        for lines, cells, _ in table.iter_chunks(numeric, textual):
            yield Chunk(lines, cells | {column: format_distinct(cells[column], labelers[column]) for column in labeled})

    return replace(table, iter_chunks=iter_labeled_chunks)


def _create_labeler(labels: dict[str, str], dtype: pl.DataType) -> Callable[[Any], str]:
    """Maps a code to its label, or else to its own text."""
    by_code: dict[object, str] = {}
    for code, label in labels.items():
        with suppress(ValueError):  # The label of a missing value, such as Stata's .a.
            by_code[float(code) if dtype.is_numeric() else code] = label
    return lambda code: by_code.get(code) or format_cell(code)


def _restore_period_count(cells: pl.Series) -> pl.Series:
    """The library takes a count of Stata's months, quarters or years for a count of days."""
    return (
        (cells - date(_STATA_EPOCH_YEAR, 1, 1)).dt.total_days().alias(cells.name) if cells.dtype == pl.Date else cells
    )


def _format_period(unit: str, ordinal: float) -> str:
    if unit == "y":
        return format_cell(ordinal)
    period_count, template = _STATA_PERIODS[unit]
    years, index = divmod(int(ordinal), period_count)
    return template.format(_STATA_EPOCH_YEAR + years, index + 1)


def _check_complete(file: OpenFile, suffix: str) -> None:
    """The library would read a truncated Stata file without its labels, and a transport file without its last rows."""
    stream, (opening_tag, closing_tag) = file.stream, _STATA_TAGS
    start, size = stream.read(len(opening_tag)), stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - _TRANSPORT_RECORD_BYTES))
    if (start == opening_tag and closing_tag not in stream.read()) or (
        suffix == ".xpt" and size % _TRANSPORT_RECORD_BYTES
    ):
        raise InvalidInput(_DAMAGED)
    stream.seek(0)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """The library has no error class of its own."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, RuntimeError | ValueError) or is_panic(error):
            raise InvalidInput(_DAMAGED) from None
        raise
