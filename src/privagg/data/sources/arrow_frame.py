"""Arrow tables. They are read without Polars, which lacks some of their types and deadlocks after a fork."""

from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import types

from privagg.data.grouping.factors import NESTED_LABELS, Factors, FactorsBuilder, check_time_range, factorize
from privagg.data.local import Part, get_float_type
from privagg.data.sources.frame import Frame, create_columns_part, iter_part_slices
from privagg.data.sources.polars_frame import create_answer_series
from privagg.data.value_types import NUMBER, ValueType, convert_to_seconds
from privagg.errors import InvalidInput

_INTERVAL_FIELDS = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_DAYS_PER_MONTH = 30  # As PostgreSQL and DuckDB compare intervals.


class ArrowFrame(Frame):
    def __init__(self, table: Any, library: str = "pyarrow") -> None:
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        super().__init__(table, table.schema.names, library, index)

    def create_parts(self, columns: list[int]) -> list[Part]:
        arrays = list(map(self._get_numbers, columns))
        dtype = get_float_type(*{array.type.to_pandas_dtype() for array in arrays})
        return [
            create_columns_part(rows.stop - rows.start, [_wrap_numbers(array[rows]) for array in arrays], dtype)
            for rows in iter_part_slices(map(len, arrays[0].chunks), len(columns))
        ]

    def get_value_types(self, columns: list[int]) -> tuple[ValueType, ...]:
        arrow_types = self.table.schema.types
        return tuple(get_arrow_value_type(arrow_types[column]) for column in columns)

    def _get_numbers(self, column: int) -> Any:
        """Returns the column as integers, floats or booleans."""
        array = self.table.column(column)
        if get_arrow_value_type(array.type) != NUMBER:
            return pyarrow.chunked_array([convert_arrow_times(array)])
        if _is_opaque(array.type, "numeric"):  # It has no fixed scale, so PostgreSQL's driver sends its digits.
            return _get_storage(array).cast("float64")
        if types.is_decimal(array.type):  # A direct cast rounds by the scale, which one row can change.
            return array.cast("string").cast("float64")
        if types.is_null(array.type):
            return array.cast("float64")
        if not (types.is_integer(array.type) or types.is_floating(array.type) or types.is_boolean(array.type)):
            self._reject_column(column, array.type)
        return array

    def _factorize_column(self, column: int) -> Factors:
        array = _resolve_pandas_type(self.table.select([column]))
        if types.is_dictionary(array.type):
            builder = FactorsBuilder()
            for chunk in array.chunks:
                builder.add_chunk(_factorize_encoded([chunk], array.type.value_type))
            return builder.build_factors()
        if types.is_floating(array.type) or types.is_null(array.type):
            return factorize(array.cast("float64").to_numpy())
        if not types.is_nested((storage := _get_storage(array)).type):
            return _factorize_encoded(storage.dictionary_encode().chunks, array.type)
        if not _is_pandas_type(array.type):
            raise InvalidInput(NESTED_LABELS)
        return factorize(np.fromiter(_to_python_values(array, array.type), object, len(array)))

    def get_numeric_column(self, column: int) -> NDArray[Any] | None:
        array = self.table.column(column)
        is_exact = types.is_floating(array.type) or (types.is_integer(array.type) and not array.null_count)
        return array.to_numpy() if is_exact else None

    def wrap_answers(self, answers: NDArray[Any]) -> Any:
        if self.library == "polars":
            return create_answer_series(answers)
        return pyarrow.array(answers.tolist() if answers.dtype == object else answers)


def get_arrow_value_type(arrow_type: Any) -> ValueType:
    if types.is_timestamp(arrow_type):
        return ValueType("timestamp", arrow_type.tz)
    if types.is_duration(arrow_type) or types.is_interval(arrow_type):
        return ValueType("duration")
    return ValueType("date") if types.is_date(arrow_type) else NUMBER


def convert_arrow_times(array: Any) -> NDArray[np.float64]:
    if not types.is_interval(array.type):
        return convert_to_seconds(array.to_numpy())
    array = array.combine_chunks()
    fields = np.frombuffer(array.buffers()[1] or b"", _INTERVAL_FIELDS, len(array), 16 * array.offset)
    days = fields["months"] * float(_DAYS_PER_MONTH) + fields["days"]
    return np.where(array.is_null(), np.nan, days * 86_400 + fields["nanoseconds"] / 1e9)


def _wrap_numbers(array: Any) -> NDArray[Any] | Callable[[Any], NDArray[Any]]:
    if array.num_chunks == 1 and not array.null_count and not types.is_boolean(array.type):
        return np.asarray(array.chunk(0).to_numpy())  # A view.

    def read_cells(rows: Any) -> NDArray[Any]:
        cells = array[rows] if isinstance(rows, slice) else array.take(rows)
        return np.asarray(cells.cast("float64", safe=False).to_numpy())

    return read_cells


def _is_opaque(arrow_type: Any, sql_name: str) -> bool:
    """Whether this is a database's type that its driver doesn't convert."""
    return isinstance(arrow_type, pyarrow.OpaqueType) and arrow_type.type_name == sql_name


def _is_pandas_type(arrow_type: Any) -> bool:
    return str(getattr(arrow_type, "extension_name", "")).startswith("pandas.")


def _get_storage(array: Any) -> Any:
    if not isinstance(array.type, pyarrow.BaseExtensionType):
        return array
    return pyarrow.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)


def _resolve_pandas_type(table: Any) -> Any:
    """Returns the only column. Periods and intervals are bare ordinals and records until pandas registers them."""
    if not (table.field(0).metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas."):
        return table.column(0)
    import_module("pandas.core.arrays.arrow.extension_types")
    return pyarrow.RecordBatchReader.from_stream(table).read_all().column(0)


def _factorize_encoded(chunks: list[Any], value_type: Any) -> Factors:
    """Reads chunks that share a dictionary, which may have unused and missing entries."""
    if not chunks:
        return Factors(np.empty(0, np.int32), [])
    indices = np.concatenate([chunk.indices.cast("int32").fill_null(-1).to_numpy() for chunk in chunks])
    used = np.flatnonzero(np.bincount(indices + 1)[1:])
    dictionary = chunks[-1].dictionary
    values = _to_python_values(dictionary if len(used) == len(dictionary) else dictionary.take(used), value_type)
    codes, factors = np.full(len(dictionary) + 1, -1, np.int32), factorize(np.fromiter(values, object, len(values)))
    codes[used] = factors.indices
    return Factors(codes[indices], factors.values)


def _to_python_values(array: Any, value_type: Any) -> list[Any]:
    if array.type != value_type:
        array = value_type.wrap_array(array)
    if _is_pandas_type(value_type):
        return list(value_type.to_pandas_dtype().__from_arrow__(array))
    if _is_opaque(value_type, "uuid"):
        return [UUID(bytes=cell) for cell in array.to_pylist()]
    if _is_opaque(value_type, "numeric"):
        return list(map(Decimal, array.to_pylist()))
    if (time_type := get_arrow_value_type(value_type)) != NUMBER:
        check_time_range(seconds := convert_arrow_times(pyarrow.chunked_array([array])), time_type)
        if types.is_interval(value_type):
            return list(time_type.convert(seconds).tolist())
    return list(array.to_pylist())
