"""Reads a lazy frame or a SQL result once, a batch at a time, into the spool that files use."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray
lazy import polars as pl
lazy import pyarrow

from privagg.data.files.spool import Spool
from privagg.data.grouping.factors import Factors, FactorsBuilder
from privagg.data.local import BLOCK_CELLS, LocalRows, Part
from privagg.data.sources.arrays import check_shape
from privagg.data.sources.arrow_frame import ArrowFrame
from privagg.data.sources.base import Roles
from privagg.data.sources.frame import Frame
from privagg.data.sources.frames import is_arrow_stream, open_arrow_stream
from privagg.data.sources.memory import find_column, find_value_columns, read_records, resolve_role_names
from privagg.data.sources.polars_frame import PolarsFrame
from privagg.data.sources.records import Records
from privagg.data.value_types import ValueType

type _BatchReader = Callable[[list[int], int], Iterator[Frame]]
"""Given the indexes of some columns and a row count, yields frames of those columns and of about that many rows."""

_BATCH_CELLS = 4 * BLOCK_CELLS


def read_stream_records(data: Any, roles: Roles, columns: list[str] | None) -> Records:
    header, read_batches = _open_arrow_batches(data) if is_arrow_stream(data) else _open_polars_batches(data)
    names = resolve_role_names(header, roles)
    indices = {role: [find_column(header, name, role) for name in names.get(role, ())] for role in Roles._fields}
    check_shape((1, len(values := find_value_columns(header, names, columns))))
    frame = _SpooledFrame(header, [values, indices["weights"]], indices["per"] + indices["groups"])
    frame.spool_batches(read_batches)
    records = read_records(data, frame, roles, columns)
    records.rows.in_memory = False
    return records


class _SpooledFrame(Frame):
    """Holds only the sets of `numeric` columns and the `labels` that it is given."""

    def __init__(self, header: Frame, numeric: list[list[int]], labels: list[int]) -> None:
        super().__init__(header.table, header.names, header.library)
        self.data_columns, self._header = header.data_columns, header
        self._spools = {tuple(columns): Spool(0) for columns in numeric if columns}
        self._labels = {column: FactorsBuilder() for column in labels}

    def spool_batches(self, read_batches: _BatchReader) -> None:
        selected = sorted(set(self._labels).union(*self._spools))
        positions = {column: position for position, column in enumerate(selected)}
        for batch in read_batches(selected, max(1, _BATCH_CELLS // len(selected))):
            self.row_count += batch.row_count
            for columns, spool in self._spools.items():
                rows = LocalRows(batch.create_parts([positions[column] for column in columns]), len(columns))
                spool.add_block(rows.to_dense())
            for column, builder in self._labels.items():
                builder.add_chunk(batch.factorize_column(positions[column]))

    def create_parts(self, columns: list[int]) -> list[Part]:
        return self._spools[tuple(columns)].parts

    def get_value_types(self, columns: list[int]) -> tuple[ValueType, ...]:
        return self._header.get_value_types(columns)

    def _factorize_column(self, column: int) -> Factors:
        return self._labels.pop(column).build_factors()

    def get_numeric_column(self, column: int) -> None:
        return None

    def wrap_answers(self, answers: NDArray[Any]) -> Any:
        return self._header.wrap_answers(answers)


def _open_arrow_batches(data: Any) -> tuple[Frame, _BatchReader]:
    reader = open_arrow_stream(data)

    def read_batches(columns: list[int], row_count: int) -> Iterator[Frame]:
        pending, pending_rows = [], 0
        for batch in reader:
            for start in range(0, len(batch), row_count):
                pending.append(batch.select(columns).slice(start, row_count))
                if (pending_rows := pending_rows + len(pending[-1])) >= row_count:
                    yield ArrowFrame(pyarrow.Table.from_batches(pending))
                    pending, pending_rows = [], 0
        if pending:
            yield ArrowFrame(pyarrow.Table.from_batches(pending))

    return ArrowFrame(pyarrow.Table.from_batches([], reader.schema)), read_batches


def _open_polars_batches(data: Any) -> tuple[Frame, _BatchReader]:
    def read_batches(columns: list[int], row_count: int) -> Iterator[Frame]:
        for batch in data.select(pl.nth(columns)).collect_batches(chunk_size=row_count):
            if batch.height:
                yield PolarsFrame(batch, batch.columns, "polars")

    schema = data.collect_schema()
    return PolarsFrame(pl.DataFrame(schema=schema), schema.names(), "polars"), read_batches
