"""Parquet, with the Hive partition columns in its path."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

import polars as pl

from privagg.data.files.paths import parse_partitions
from privagg.data.files.table import Chunk, OpenFile, Table
from privagg.data.files.typed import create_typed_table, infer_list_length
from privagg.errors import Arg, InvalidInput

SEGMENT_ROWS = 1 << 20
"""The row group size of pandas and Arrow. Polars reads the whole of a column's row group for any slice of it."""
SLAB_CELLS = 1 << 21

_LIST_SAMPLE_ROWS = 1000
# Without these, Polars rejects a file for one column of times with an offset such as +05:30, or of SQL intervals.
_POLARS_SWITCHES = ("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "POLARS_IMPORT_INTERVAL_AS_STRUCT")
_SQL_INTERVAL = pl.Struct({"months": pl.Int32, "days": pl.Int32, "nanoseconds": pl.Duration("ns")})


def open_parquet(file: OpenFile) -> Table:
    file.on_close.callback(pl.Config.reload_env_vars)
    for switch in set(_POLARS_SWITCHES).difference(os.environ):
        os.environ[switch] = "1"
        file.on_close.callback(os.environ.pop, switch, None)
    pl.Config.reload_env_vars()
    scan = pl.scan_parquet(file.stream)
    row_count, stored = scan.select(pl.len()).collect().item(), scan.collect_schema()
    partitions = {name: text for name, text in parse_partitions(file.name).items() if name not in stored}
    schema = pl.Schema({**stored, **dict.fromkeys(partitions, pl.String())})
    lengths = {name: _get_list_length(scan, name, dtype) for name, dtype in schema.items()}
    intervals = {name for name, dtype in stored.items() if dtype == _SQL_INTERVAL}
    positions = {name: position for position, name in enumerate(stored)}

    def read_frame(names: list[str], rows: range) -> pl.DataFrame:
        if unsupported := intervals.intersection(names):
            raise InvalidInput(
                t"column {min(unsupported)!r} holds SQL intervals; save it as seconds, or use {Arg('exclude')}"
            )
        selected = pl.nth([positions[name] for name in names if name in stored])
        columns = scan.select(selected).slice(rows.start, len(rows)).collect().get_columns()
        repeated = (name for name in names if name in partitions)
        columns += [pl.repeat(partitions[n], len(rows), dtype=pl.String, eager=True).alias(n) for n in repeated]
        return pl.DataFrame(columns)

    def split_rows(step: int) -> Iterator[range]:
        return (range(start, min(start + step, row_count)) for start in range(0, row_count, step))

    def iter_frames(names: list[str], step: int) -> Iterator[pl.DataFrame]:
        return (read_frame(names, rows) for rows in split_rows(min(step, SEGMENT_ROWS)))

    def iter_slabs(columns: list[int]) -> Iterator[Chunk]:
        for rows in split_rows(SEGMENT_ROWS):
            for slab in batched(columns, max(1, SLAB_CELLS // len(rows)), strict=False):
                frame = read_frame([table.names[column] for column in slab], rows)
                yield Chunk(range(rows.start + 1, rows.stop + 1), {c: frame[table.names[c]] for c in slab})

    index = {*_get_saved_index(file), *partitions, *(name for name in stored if name.startswith("__index_level_"))}
    table = create_typed_table(schema, iter_frames, lengths, index)
    is_large = row_count * len(schema) > SLAB_CELLS and not any(lengths.values())
    return replace(table, iter_slabs=iter_slabs if is_large else None)


def _get_saved_index(file: OpenFile) -> list[str]:
    try:
        index = json.loads(pl.read_parquet_metadata(file.stream).get("pandas", "{}")).get("index_columns", [])
        return [name for name in index if isinstance(name, str)]  # A range index is a dict, and has no column.
    except ValueError, AttributeError, TypeError:
        raise InvalidInput("its pandas metadata is damaged; save the file again") from None


def _get_list_length(scan: pl.LazyFrame, name: str, dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.List) and dtype.inner.is_numeric():
        return infer_list_length(scan.select(name).head(_LIST_SAMPLE_ROWS).collect().to_series().list.len().to_list())
    return dtype.size if isinstance(dtype, pl.Array) and dtype.inner.is_numeric() else 0
