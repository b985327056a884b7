"""One file of a scan: selects its columns, matches them to the first file's by name, and validates their cells."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from privagg.data.files.cells import are_empty, encode_cells
from privagg.data.files.header import check_names
from privagg.data.files.opening import open_table
from privagg.data.files.spool import iter_numbered_blocks
from privagg.data.files.table import BAD_ENCODING, UNDECODED, Chunk, OpenFile
from privagg.data.grouping.polars_keys import decode_key_column
from privagg.errors import Arg, InvalidInput


class Scan:
    """One file's table and selected columns. The `previous` file's scan fixes their names and order.

    A column of weights is the last of `columns`, where it may occur for the second time. It isn't in `names`.
    """

    def __init__(
        self, file: OpenFile, key_names: Sequence[str], weight_name: str | None, previous: Scan | None
    ) -> None:
        self.file, self.table = file, open_table(file)
        self.columns = self._select_columns(key_names, [] if weight_name is None else [weight_name])
        names = tuple(self.table.names[column] or str(column + 1) for column in self.columns)
        self.names: tuple[str, ...] = previous.names if previous else names
        self.has_names: bool = previous.has_names if previous else self.table.has_names
        # The indexes into `columns` that have had no value in any file; None until there is a row.
        self.empty: list[int] | None = previous.empty if previous else None
        if names != self.names:
            by_name = {name.strip().casefold(): column for name, column in zip(names, self.columns, strict=True)}
            expected = [name.strip().casefold() for name in self.names]
            if sorted(by_name) != sorted(expected) or len(by_name) < len(names):
                raise InvalidInput(t"its columns differ from the first file's; list shared ones in {Arg('columns')}")
            self.columns = [by_name[name] for name in expected]
        self.columns += self._weight_columns

    def _select_columns(self, key_names: Sequence[str], weight_names: list[str]) -> list[int]:
        table, options, all_columns = self.table, self.file.options, range(len(self.table.names))
        try:
            self.key_columns = table.find_columns(key_names)
            self._weight_columns = table.find_columns(weight_names)
            listed = table.find_columns(options.columns or ())
            unlisted_weights = set(self._weight_columns).difference(listed)
            excluded = {*self.key_columns, *unlisted_weights, *table.find_columns(options.exclude)}
        except InvalidInput:  # A missing header is the likelier cause, so it is reported first.
            check_names(table, all_columns, self.file)
            raise
        candidates = [column for column in listed or all_columns if column not in excluded]
        columns = candidates if listed else [c for c in candidates if table.names[c] and c not in table.index]
        self._unnamed = [] if listed else [column for column in candidates if not table.names[column]]
        if not columns:
            raise InvalidInput("no column of data is left; choose at least one")
        if len(set(columns)) < len(columns):
            raise InvalidInput(t"{Arg('columns')} names a column twice; name each once")
        if len(self.key_columns + self._weight_columns) > len(key_names) + len(weight_names):
            raise InvalidInput("a column of keys or weights holds lists; choose one with a single value in each row")
        check_names(table, columns, self.file)
        if self.file.has_undecoded and any(UNDECODED in table.names[column] for column in columns):
            raise InvalidInput(t"the header {BAD_ENCODING}")
        return columns

    def iter_chunks(self, numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
        """The validated chunks of `Table.iter_chunks`."""
        table, unnamed = self.table, list(self._unnamed)
        for lines, cells, _ in table.iter_chunks(numeric, [*{*textual, *unnamed}]) if numeric or textual else ():
            for column in [column for column in unnamed if not are_empty(cells[column]).all()]:
                if column not in table.index:
                    cell = table.format_location(lines[are_empty(cells[column]).not_().arg_true()[0]], column)
                    raise InvalidInput(t"{cell} has a value but no name; name it or set {Arg('exclude', [column + 1])}")
                self.file.add_warning("column 1", "left out, as it has no name and so is taken for row names")
                unnamed.remove(column)
            cells |= {column: decode_key_column(cells[column], table.format_column(column)) for column in textual}
            for column in textual if self.file.has_undecoded else ():
                if (invalid := cells[column].str.contains(UNDECODED, literal=True)).any():
                    raise InvalidInput(t"{table.format_location(lines[invalid.arg_true()[0]], column)} {BAD_ENCODING}")
            self.update_empty(cells)
            yield Chunk(lines, cells)

    def update_empty(self, cells: dict[int, pl.Series]) -> None:
        """Removes from `empty` the columns that have a value in `cells`."""

        def may_be_empty(index: int) -> bool:
            if (series := cells.get(self.columns[index])) is None:
                return not self.table.map_columns
            if series.dtype != pl.String:
                return series.null_count() == len(series)
            return not (series[0] or "").strip() and are_empty(series).all()  # The first cell usually settles it.

        self.empty = list(filter(may_be_empty, range(len(self.columns)) if self.empty is None else self.empty))

    def iter_codes(
        self, encode_text: Callable[[str], int], encode_array: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike
    ) -> Iterator[tuple[Sequence[int], NDArray[Any]]]:
        """The selected columns as blocks of integer codes, with their line numbers."""
        if self.table.map_columns:
            for numbers, block in iter_numbered_blocks(self.table.map_columns(self.columns)):
                yield numbers, encode_array(block)
            return
        for lines, cells, _ in self.iter_chunks([], self.columns):
            series = [cells[column] for column in self.columns]
            runs = [pl.concat(series)] if len({x.dtype for x in series}) == 1 else series
            yield lines, np.concatenate([encode_cells(x, encode_text, dtype) for x in runs]).reshape(len(series), -1).T
