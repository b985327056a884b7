"""Polars frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from privagg.data.grouping.factors import NESTED_LABELS, Factors, factorize
from privagg.data.grouping.polars_keys import decode_key_column, factorize_series
from privagg.data.local import Part, Selection
from privagg.data.sources.frame import Frame, create_columns_part, get_block_rows, iter_part_slices
from privagg.data.value_types import NUMBER, ValueType, convert_to_seconds
from privagg.errors import InvalidInput

NARROW_TYPES = {"Float32", "Float16", "Int8", "UInt8", "Int16", "UInt16", "Boolean"}
"""Polars' types that float32 holds exactly."""


class PolarsFrame(Frame):
    def create_parts(self, columns: list[int]) -> list[Part]:
        table = self.table if self._selects_all(columns) else self.table[:, columns]
        if times := [name for name, dtype in table.schema.items() if get_polars_value_type(dtype) != NUMBER]:
            table = table.with_columns(pl.Series(name, convert_polars_times(table[name])) for name in times)
        dtypes = set(table.dtypes)
        if unsupported := {dtype for dtype in dtypes if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))}:
            column, dtype = next(pair for pair in zip(columns, table.dtypes, strict=True) if pair[1] in unsupported)
            self._reject_column(column, dtype)
        if any(dtype.is_decimal() for dtype in dtypes):  # a direct cast rounds by the scale, which one row can change
            table = table.with_columns(pl.selectors.decimal().cast(pl.String).cast(pl.Float64))
        is_narrow = set(map(str, dtypes)) <= NARROW_TYPES
        target, block_type = (pl.Float32, np.float32) if is_narrow else (pl.Float64, np.float64)
        step = get_block_rows(len(columns))

        def create_part(chunk: Any) -> Part:
            if dtypes == {target} and max(chunk.n_chunks("all")) == 1 and not any(chunk.null_count().row(0)):
                return create_columns_part(len(chunk), [column.to_numpy() for column in chunk], block_type)

            def read_rows(rows: Selection) -> NDArray[Any]:
                block = chunk.slice(rows.start, rows.stop - rows.start) if isinstance(rows, slice) else chunk[rows]
                return np.asarray((block if dtypes == {target} else block.cast(target)).to_numpy())

            return Part(len(chunk), read_rows, step, block_type)

        return [create_part(table[rows]) for rows in iter_part_slices(table.to_series().chunk_lengths(), len(columns))]

    def get_value_types(self, columns: list[int]) -> tuple[ValueType, ...]:
        dtypes = self.table.dtypes
        return tuple(get_polars_value_type(dtypes[column]) for column in columns)

    def _factorize_column(self, column: int) -> Factors:
        series = decode_key_column(self.table.to_series(column), f"column {self.names[column]!r}")
        if series.dtype.is_nested():
            raise InvalidInput(NESTED_LABELS)
        if series.dtype in (pl.Object, pl.Null):
            return factorize(np.fromiter(series, object, len(series)))
        return factorize_series(series.fill_nan(None) if series.dtype.is_float() else series)

    def get_numeric_column(self, column: int) -> NDArray[Any] | None:
        series = self.table.to_series(column)
        is_integer = series.dtype.is_integer() and "128" not in str(series.dtype) and not series.null_count()
        return series.to_numpy() if is_integer or series.dtype.is_float() else None

    def wrap_answers(self, answers: NDArray[Any]) -> Any:
        return create_answer_series(answers)


def get_polars_value_type(dtype: Any) -> ValueType:
    if isinstance(dtype, pl.Datetime):
        return ValueType("timestamp", dtype.time_zone)
    return ValueType("date") if dtype == pl.Date else ValueType("duration") if dtype == pl.Duration else NUMBER


def convert_polars_times(series: Any) -> NDArray[np.float64]:
    return convert_to_seconds(series.to_numpy())


def create_answer_series(answers: NDArray[Any]) -> Any:
    return pl.Series("answer", answers.tolist() if answers.dtype == object else answers, strict=False)
