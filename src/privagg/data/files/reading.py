"""One or more files as numeric rows and key columns."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.data.files.cells import get_block_type, parse_numbers
from privagg.data.files.forks import run_outside_fork
from privagg.data.files.keys import KeyColumn
from privagg.data.files.opening import open_file
from privagg.data.files.options import DEFAULT_OPTIONS, FileOptions
from privagg.data.files.paths import get_file_sizes
from privagg.data.files.scan import Scan
from privagg.data.files.spool import Spool
from privagg.data.files.table import Chunk, Notify, Paths, prefetch_items
from privagg.data.files.times import TimeColumns
from privagg.data.files.totals import reject_totals
from privagg.data.files.typed import is_first_element
from privagg.data.forks import is_forked
from privagg.data.grouping.factors import Factors
from privagg.data.grouping.privacy_ids import normalize_text_ids, normalize_typed_ids
from privagg.data.local import LocalRows, create_array_part
from privagg.errors import Arg, InvalidInput

LOGGER = logging.getLogger("privagg")


@dataclass(frozen=True)
class Files:
    """Unread files, accepted wherever an array is.

    Attributes:
        paths: Files with the same columns, glob patterns, or directories of Parquet. "-" is standard input.
        notify: Receives warnings for the data holder, such as that a title was skipped. They aren't private.
    """

    paths: Paths
    options: FileOptions = DEFAULT_OPTIONS
    notify: Notify = LOGGER.warning

    def read_numbers(
        self, key_names: Sequence[str] = (), weight_name: str | None = None, id_name: str | None = None
    ) -> tuple[LocalRows, list[Factors]]:
        """Reads the columns in `key_names` as text, and the others as numbers.

        `weight_name` adds a last column of numbers. `id_name` adds a last column of keys: the normalized privacy ids.
        """
        if not is_forked():
            return _read_numbers(self, key_names, weight_name, id_name)
        cells, metadata, keys = run_outside_fork(_read_dense, self, key_names, weight_name, id_name)
        return LocalRows([create_array_part(cells)], cells.shape[1], in_memory=False, **metadata), keys

    def scan_each(
        self,
        read_file: Callable[[Scan], None],
        key_names: Sequence[str] = (),
        weight_name: str | None = None,
        **rules: Any,
    ) -> Scan:
        """Calls `read_file` on each file while it is open, and returns the last scan. `OpenFile` has the `rules`."""
        previous = None
        for path in get_file_sizes(self.paths):
            with open_file(path, self.options, self.notify, has_keys=bool(key_names), **rules) as file:
                scan = previous = Scan(file, key_names, weight_name, previous)
                read_file(scan)
        # A column with no value, such as one for notes, would count as a teacher, or make every row unusable.
        if scan.empty and not (file.is_label and self.options.columns):
            column = f"{file.name}: {scan.table.format_column(scan.columns[scan.empty[0]])}"
            raise InvalidInput(t"{column} holds only empty cells; use {Arg('exclude')} or {Arg('columns')}")
        return scan


def _read_numbers(
    files: Files, key_names: Sequence[str], weight_name: str | None, id_name: str | None
) -> tuple[LocalRows, list[Factors]]:
    key_names = key_names if id_name is None else [*key_names, id_name]
    spool, times = Spool(sum(get_file_sizes(files.paths).values())), TimeColumns()
    keys = [KeyColumn(files.options.missing_markers) for _ in key_names]

    def read_file(scan: Scan) -> None:
        for chunk in prefetch_items(_spool_numbers(scan, times.create_converter(scan), spool)):
            for column, key in zip(scan.key_columns, keys, strict=True):
                key.add_cells(chunk.cells[column])
        for column, key in zip(scan.key_columns, keys, strict=True):
            if key.has_missing_word():
                warning = t"NA and the like are keys here, unless given as {Arg('missing')}"
                scan.file.add_warning(scan.table.format_column(column), warning)

    scan = files.scan_each(read_file, key_names, weight_name, id_name=id_name)
    names = scan.names if weight_name is None else (*scan.names, weight_name)
    rows = LocalRows(spool.parts, len(names), names if scan.has_names else None, in_memory=False)
    rows.value_types = times.get_value_types(names)
    factors = [key.to_factors() for key in keys]
    if id_name is not None:
        factors[-1] = normalize_typed_ids(normalize_text_ids(factors[-1]))
        first_elements = [index for index, name in enumerate(scan.names) if is_first_element(name)]
        for index in {*times.get_inferred_columns(), *first_elements}:
            _check_several_groups(rows.select_columns([index]), factors[-1], names[index])
    return rows, factors


def _check_several_groups(column: LocalRows, ids: Factors, name: str) -> None:
    """A type or a list length that is inferred from the cells is published, so no one person's cells may decide it."""
    owners = ids.indices[~np.isnan(column.to_dense()[:, 0])]
    if len(ids.values) > 1 and (owners == owners[:1]).all():
        raise InvalidInput(
            t"column {name!r} has values in at most one group, which would decide its type; "
            t"use {Arg('exclude')} or {Arg('columns')}"
        )


def _spool_numbers(scan: Scan, convert_times: Callable[[Chunk], Chunk], spool: Spool) -> Iterator[Chunk]:
    """Appends one file's numbers to `spool`, and yields its chunks for their keys."""
    table, start = scan.table, len(spool.parts)
    numeric = list(dict.fromkeys(scan.columns))
    if table.map_columns:
        spool.parts.append(table.map_columns(scan.columns))
        numeric = []
    elif table.iter_slabs and numeric == scan.columns:
        _spool_slabs(scan, map(convert_times, table.iter_slabs(scan.columns)), spool)
        numeric = []
    for chunk in scan.iter_chunks(numeric, scan.key_columns):
        if numeric:
            spool.add_block(parse_numbers(table, convert_times(chunk), scan.columns, scan.file.options))
        yield chunk
    if table.parser:
        table.parser.validate_decimal_mark()
        reject_totals(spool.parts[start:])


def _spool_slabs(scan: Scan, slabs: Iterator[Chunk], spool: Spool) -> None:
    def parse_slab(slab: Chunk) -> NDArray[Any]:
        scan.update_empty(slab.cells)
        return parse_numbers(scan.table, slab, list(slab.cells), scan.file.options, order="fortran")

    dtype = get_block_type(scan.table.types[column] for column in scan.columns)
    for lines, segment in groupby(prefetch_items(slabs), lambda slab: slab.lines):
        spool.add_slabs(map(parse_slab, segment), (len(lines), len(scan.columns)), dtype)


def _read_dense(
    files: Files, key_names: Sequence[str], weight_name: str | None, id_name: str | None
) -> tuple[NDArray[Any], dict[str, Any], list[Factors]]:
    rows, keys = _read_numbers(files, key_names, weight_name, id_name)
    return rows.to_dense(), {"columns": rows.columns, "value_types": rows.value_types}, keys
