"""Value columns of dates, timestamps and durations, as seconds. Their type is published, so no one row decides it."""

from collections.abc import Callable
from functools import partial

import polars as pl

from privagg.data.files.cells import parse_numeric_markers
from privagg.data.files.options import FileOptions
from privagg.data.files.scan import Scan
from privagg.data.files.table import Chunk
from privagg.data.grouping.keys import DURATION
from privagg.data.missing import MISSING_WORDS
from privagg.data.sources.polars_frame import convert_polars_times, get_polars_value_type
from privagg.data.value_types import NUMBER, ValueType
from privagg.errors import Arg, InvalidInput

_MIN_TEXT_CELLS = 2  # A neighbouring file then shares one of them, and so has the same type or is rejected.
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIMESTAMP = rf"^({_DATE})[t ]([0-9]{{2}}:[0-9]{{2}})(?::([0-9]{{2}}(?:\.[0-9]{{1,9}})?))? ?"


class TimeColumns:
    """Tracks the type of each of `Scan.columns` over all the files of one read."""

    def __init__(self) -> None:
        self._types: dict[int, ValueType] = {}
        self._cell_counts: dict[int, int] = {}  # Of the columns whose type no file declares.
        self._declared: set[int] = set()

    def create_converter(self, scan: Scan) -> Callable[[Chunk], Chunk]:
        """Returns a function that converts the time columns of one of this file's chunks."""
        table, options = scan.table, scan.file.options
        value_columns = scan.columns[: len(scan.names)]
        # A date is rarely meant as a value, and text isn't tried as a time in every column of a wide table.
        is_requested = bool(options.columns) or len(value_columns) == 1
        is_inferred, declared = bool(table.parser) and is_requested, list[int]()
        for index, column in () if is_inferred else enumerate(value_columns):
            value_type = get_polars_value_type(table.types[column]) if table.types else NUMBER
            if value_type.kind in ("date", "timestamp") and not is_requested:
                raise InvalidInput(
                    t"{table.format_column(column)} holds {value_type.kind}s; "
                    t"list it in {Arg('columns')} if they are values, or else leave it out with {Arg('exclude')}"
                )
            self._set_type(index, value_type, table.format_column(column))
            self._declared.add(index)
            declared += [column] * (value_type != NUMBER)

        def locate_cell(chunk: Chunk, column: int, row: int) -> str:
            return table.format_location(chunk.lines[row], column)

        def convert_chunk(chunk: Chunk) -> Chunk:
            cells = dict(chunk.cells)
            for column in cells.keys() & declared:
                cells[column] = _convert_times(cells[column])
            for index, column in enumerate(value_columns) if is_inferred else ():
                locate = partial(locate_cell, chunk, column)
                cells[column] = self._parse_text(index, cells[column], options, locate)
            times = (column for index, column in enumerate(value_columns) if self._types.get(index, NUMBER) != NUMBER)
            return Chunk(chunk.lines, cells, frozenset(times))

        return convert_chunk

    def get_inferred_columns(self) -> list[int]:
        """The indexes of the time columns whose type comes from their cells."""
        return [index for index in self._cell_counts if index not in self._declared]

    def get_value_types(self, names: tuple[str, ...]) -> tuple[ValueType, ...] | None:
        """Call after the last file."""
        for index in self.get_inferred_columns():
            if self._cell_counts[index] < _MIN_TEXT_CELLS:
                raise InvalidInput(f"column {names[index]!r} has one time, which would decide its type; add rows")
        types = tuple(self._types.get(index, NUMBER) for index in range(len(names)))
        return types if set(types) != {NUMBER} else None

    def _set_type(self, index: int, value_type: ValueType, location: str) -> None:
        if (expected := self._types.setdefault(index, value_type)) != value_type:
            raise InvalidInput(
                f"{location} holds {_describe_type(value_type)}, and an earlier row holds {_describe_type(expected)}; "
                "write them all the same way"
            )

    def _parse_text(
        self, index: int, cells: pl.Series, options: FileOptions, locate: Callable[[int], str]
    ) -> pl.Series:
        """The first cell with a value sets the type. A column of numbers is left for `NumberParser`."""
        if self._types.get(index) == NUMBER:
            return cells
        text = cells.cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
        has_value = ~text.is_in([*MISSING_WORDS, "nat", *map(str.lower, options.missing_markers)])
        if markers := parse_numeric_markers(options):
            # A point in text may group thousands, so only numbers without one are matched by value.
            numbers = text.str.extract(r"^([^.]*)$") if cells.dtype == pl.String else cells
            has_value &= ~numbers.cast(pl.Float64, strict=False).is_in(markers).fill_null(False)
        if not has_value.any():
            return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
        first = has_value.arg_true()[0]
        matches = (key for key, parse_times in _PARSERS.items() if parse_times(text[first : first + 1]).count())
        self._set_type(index, value_type := next(matches, NUMBER), locate(first))
        if value_type == NUMBER:
            return cells
        seconds = _PARSERS[value_type](text)
        if (is_invalid := has_value & seconds.is_null()).any():
            raise InvalidInput(
                t"{locate(is_invalid.arg_true()[0])} isn't {_describe_type(value_type)} like the rows above it; "
                t"correct it, or declare it with {Arg('missing')}"
            )
        self._cell_counts[index] = self._cell_counts.get(index, 0) + int(has_value.sum())
        return seconds.set(~has_value, None)


def _describe_type(value_type: ValueType) -> str:
    return f"a {value_type.kind}" + (f" in the zone {value_type.time_zone}" if value_type.time_zone else "")


def _convert_times(times: pl.Series) -> pl.Series:
    return pl.Series(convert_polars_times(times), nan_to_null=True)


def _parse_dates(text: pl.Series) -> pl.Series:
    return _convert_times(text.str.extract(f"^({_DATE})$").str.to_date("%Y-%m-%d", strict=False))


def _parse_timestamps(text: pl.Series, zone_pattern: str) -> pl.Series:
    parts = text.str.extract_groups(f"{_TIMESTAMP}{zone_pattern}$").struct.unnest()
    day, clock, seconds, *zone = parts.get_columns()
    normalized = (
        day + " " + clock + ":" + seconds.fill_null("00") + (zone[0].replace(["z", "utc"], "+00") if zone else "")
    )
    layout = "%Y-%m-%d %H:%M:%S%.f" + "%#z" * len(zone)
    return _convert_times(normalized.str.to_datetime(layout, time_unit="us", strict=False))


def _parse_durations(text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(f"^{DURATION.pattern}$").struct.unnest()
    days, _, hours, minutes, seconds = parts.cast(pl.Float64, strict=False).get_columns()
    total = days.fill_null(0) * 86_400 + hours * 3600 + minutes * 60 + seconds
    return total.zip_with(parts.to_series(1).is_null(), -total)


_PARSERS: dict[ValueType, Callable[[pl.Series], pl.Series]] = {
    ValueType("date"): _parse_dates,
    ValueType("timestamp"): lambda text: _parse_timestamps(text, ""),
    ValueType("timestamp", "UTC"): lambda text: _parse_timestamps(text, "(z|utc|[+-][0-9]{2}(?::?[0-9]{2})?)"),
    ValueType("duration"): _parse_durations,
}
"""Each maps lower-case text to seconds, with null for a cell of another type."""
