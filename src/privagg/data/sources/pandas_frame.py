"""pandas frames."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow

from privagg.data.grouping.factors import NESTED_LABELS, Factors, check_time_range, factorize
from privagg.data.local import Part, Selection, create_array_part, get_float_type
from privagg.data.sources.arrays import NUMBER_KINDS, objects_to_floats
from privagg.data.sources.arrow_frame import convert_arrow_times, get_arrow_value_type
from privagg.data.sources.frame import Frame, create_columns_part
from privagg.data.value_types import NUMBER, ValueType, convert_to_seconds, get_value_type
from privagg.errors import InvalidInput


class PandasFrame(Frame):
    @cached_property
    def _column_arrays(self) -> list[Any]:
        return [_get_array(column) for _, column in self.table.items()]

    def get_matrix(self, columns: list[int]) -> NDArray[Any] | None:
        if not self._selects_all(columns) or not _holds_numbers(first := _get_array(self.table.iloc[:, 0])):
            return None
        return self.table.to_numpy() if np.may_share_memory(self.table.iloc[:1].to_numpy(), first) else None

    def create_parts(self, columns: list[int]) -> list[Part]:
        if (cells := self.get_matrix(columns)) is not None:
            return [create_array_part(cells)]
        dtypes = {self._column_arrays[column].dtype for column in columns}
        dtype = get_float_type(*(dtype if isinstance(dtype, np.dtype) else np.float64 for dtype in dtypes))
        return [create_columns_part(self.row_count, [self._get_cells(column) for column in columns], dtype)]

    def get_value_types(self, columns: list[int]) -> tuple[ValueType, ...]:
        dtypes = self.table.dtypes.tolist()
        value_types = {dtype: _get_value_type(dtype) for dtype in {dtypes[column] for column in columns}}
        return tuple(value_types[dtypes[column]] for column in columns)

    def _get_cells(self, column: int) -> Any:
        array = self._column_arrays[column]
        if _holds_numbers(array):
            return array
        if _get_value_type(array.dtype) != NUMBER:
            return _convert_times(array)
        if array.dtype.kind not in NUMBER_KINDS and str(array.dtype).startswith(("object", "null", "decimal")):
            return objects_to_floats(np.asarray(array, object), lambda row: self.format_location(row, column))
        if array.dtype.kind not in NUMBER_KINDS:
            self._reject_column(column, array.dtype)
        return _wrap_extension_array(array)

    def _factorize_column(self, column: int) -> Factors:
        series = self.table.iloc[:, column]
        if series.dtype == object or getattr(series.dtype, "storage", None) == "python":
            return factorize(series.to_numpy(object))  # pandas truncates all-text columns at a NUL.
        try:
            positions, values = series.factorize()
        except TypeError, NotImplementedError:
            raise InvalidInput(NESTED_LABELS) from None
        if (value_type := _get_value_type(values.dtype)) != NUMBER:
            check_time_range(_convert_times(_get_array(values)), value_type)
        return Factors(positions, values.tolist())

    def get_numeric_column(self, column: int) -> NDArray[Any] | None:
        return self._column_arrays[column] if _holds_numbers(self._column_arrays[column]) else None

    def wrap_answers(self, answers: NDArray[Any]) -> Any:
        return pd.Series(answers, index=self.table.index, name="answer")


def _get_array(column: Any) -> Any:
    return column.values if isinstance(column.dtype, np.dtype) else column.array


def _holds_numbers(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in NUMBER_KINDS


def _get_value_type(dtype: Any) -> ValueType:
    if isinstance(dtype, np.dtype):
        return get_value_type(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return get_arrow_value_type(dtype.pyarrow_dtype)
    return ValueType("timestamp", str(dtype.tz)) if isinstance(dtype, pd.DatetimeTZDtype) else NUMBER


def _convert_times(array: Any) -> NDArray[np.float64]:
    if isinstance(array.dtype, pd.ArrowDtype):
        return convert_arrow_times(pyarrow.chunked_array(array.__arrow_array__()))
    return convert_to_seconds(array if isinstance(array, np.ndarray) else array.tz_convert(None).to_numpy())


def _wrap_extension_array(array: Any) -> Any:
    """Defers the conversion to floats only for the types whose conversion no cell can fail."""
    if isinstance(array.dtype, pd.SparseDtype):
        return _create_sparse_reader(array)
    masked_types = pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray
    if isinstance(array, (*masked_types, pd.arrays.ArrowExtensionArray)):
        return lambda rows: array[rows].to_numpy(np.float64, na_value=np.nan)
    return array.to_numpy(np.float64, na_value=np.nan)


def _create_sparse_reader(array: Any) -> Callable[[Selection], NDArray[np.float64]]:
    indices, values = array.sp_index.to_int_index().indices, array.sp_values
    fill_value = np.nan if pd.isna(array.fill_value) else float(array.fill_value)

    def read_cells(rows: Selection) -> NDArray[np.float64]:
        if not isinstance(rows, slice):
            start = int(rows.min(initial=len(array)))
            return read_cells(slice(start, int(rows.max(initial=start)) + 1))[rows - start]
        stored = slice(*np.searchsorted(indices, [rows.start, rows.stop]))
        cells = np.full(rows.stop - rows.start, fill_value)
        cells[indices[stored] - rows.start] = values[stored]
        return cells

    return read_cells
