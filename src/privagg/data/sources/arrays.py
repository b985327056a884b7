"""Lists, NumPy arrays, tensors and sparse matrices, as NumPy arrays and as rows."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from string.templatelib import Template
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from privagg.data.local import BLOCK_CELLS, LocalRows, Part, Selection, create_array_part, get_float_type
from privagg.data.predicates import is_instance, is_missing
from privagg.data.value_types import NUMBER, convert_to_seconds, get_value_type
from privagg.errors import InvalidInput

NUMBER_KINDS = "biuf"
_ROW_TYPES = list, tuple, np.ndarray


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def to_array(data: Any, name: str) -> NDArray[Any]:
    """A plain or masked array. A list's cells keep their own types, so that no cell changes how another is read."""
    if is_instance(data, "torch", "Tensor"):
        tensor = _detach_tensor(data)
        return np.asarray(tensor if _has_numpy_type(tensor) else tensor.float())
    if is_instance(data, "numpy.ma", "MaskedArray"):
        return data  # type: ignore[no-any-return]
    try:
        cells = np.array(_unwrap_rows(data), dtype=object) if isinstance(data, list | tuple) else np.asarray(data)
    except TypeError, ValueError:
        raise InvalidInput(f"the rows of {name} differ in shape; give each row the same number of cells") from None
    if cells.ndim == 0:
        raise InvalidInput(f"{name} must be an array, a list or a data frame, not a {type(data).__name__}")
    if (
        cells.ndim == 1
        and cells.dtype == object
        and any(issubclass(kind, _ROW_TYPES) for kind in set(map(type, cells)))
    ):
        return _stack_rows(cells, name)
    return cells


@contextmanager
def locate_errors(location: str | Template) -> Iterator[None]:
    """Prefixes an `InvalidInput` with `location`."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(t"{location}: {error.message}") from None


def check_shape(shape: tuple[int, ...], name: str = "data") -> None:
    if len(shape) != 2:
        raise InvalidInput(f"{name} has {len(shape)} dimensions; reshape it to rows and columns")
    if 0 in shape:
        raise InvalidInput(f"{name} has no {'columns' if shape[0] else 'rows'}; pass at least one")


def check_numeric(dtype: np.dtype[Any], name: str = "data") -> None:
    if dtype.kind not in NUMBER_KINDS:
        kind = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}.get(dtype.kind, "text")
        raise InvalidInput(f"{name} holds {kind}; convert it to real numbers")


def wrap_array(data: Any) -> LocalRows:
    """A vector is read as rows of one number."""
    if is_sparse(data):
        check_numeric(data.dtype)
        matrix = _as_table(data).tocsr()
        return _create_converting_rows(matrix.shape, lambda rows: matrix[rows].toarray(), get_float_type(matrix.dtype))
    if is_instance(data, "torch", "Tensor") and not _has_numpy_type(data):
        tensor = _as_table(_detach_tensor(data))
        return _create_converting_rows(tensor.shape, lambda rows: tensor[rows].float().numpy(), np.float32)
    cells = _convert_numeric_list(data) if isinstance(data, list | tuple) else None
    cells = _as_table(to_array(data, "data") if cells is None else cells)
    if cells.dtype == object:
        cells = objects_to_floats(cells, lambda row, column: f"row {row}, column {column} of the data")
    if (value_type := get_value_type(cells.dtype)) != NUMBER:
        seconds = np.where(np.ma.getmaskarray(cells), np.nan, convert_to_seconds(np.asarray(cells)))
        return LocalRows([create_array_part(seconds)], cells.shape[1], value_types=(value_type,) * cells.shape[1])
    check_numeric(cells.dtype)
    return LocalRows([create_array_part(cells)], cells.shape[1])


def objects_to_floats(cells: NDArray[Any], format_location: Callable[..., str]) -> NDArray[np.float64]:
    """Python numbers as floats, one by one. `format_location` describes a non-numeric cell's index."""
    floats = np.empty(cells.size)
    for index, cell in enumerate(cells.flat):
        if isinstance(cell, date | timedelta | np.datetime64 | np.timedelta64) and not is_missing(cell):
            location = format_location(*np.unravel_index(index, cells.shape))
            raise InvalidInput(f"{location} is a time among objects; give its column a datetime or timedelta type")
        if isinstance(cell, float | int | Real | Decimal | np.bool_):
            try:
                floats[index] = float(cell)
            except OverflowError, ValueError:  # a huge integer, or a signalling NaN
                floats[index] = math.nan
        elif is_missing(cell):
            floats[index] = math.nan
        else:
            location = format_location(*np.unravel_index(index, cells.shape))
            raise InvalidInput(f"{location} isn't a number; convert it, or use None or NaN where a value is missing")
    return floats.reshape(cells.shape)


def _convert_numeric_list(data: Any) -> NDArray[np.float64] | None:
    """The fast path for a list that holds only numbers."""
    try:
        cells = np.asarray(_unwrap_rows(data))
    except ValueError:
        return None
    with np.errstate(all="ignore"):
        return cells.astype(np.float64, copy=False) if cells.dtype.kind in NUMBER_KINDS else None


def _unwrap_rows(rows: Sequence[Any]) -> Sequence[Any]:
    """NumPy would drop the mask of a row in a list, and can't take every tensor."""
    if set(map(type, rows)) <= {list, tuple, np.ndarray, float, int, str}:
        return rows
    return [
        row.tolist() if is_instance(row, "numpy.ma", "MaskedArray") or is_instance(row, "torch", "Tensor") else row
        for row in rows
    ]


def _stack_rows(rows: NDArray[Any], name: str) -> NDArray[Any]:
    """A scalar among the rows is refused wherever it is, or one row would decide the number of columns."""
    first = next(index for index, row in enumerate(rows) if isinstance(row, _ROW_TYPES))
    for index, row in enumerate(rows):
        if not isinstance(row, _ROW_TYPES) or len(row) != len(rows[first]):
            raise InvalidInput(f"row {index} of {name} differs in length from row {first}; fill gaps with None or NaN")
    return np.array(rows.tolist(), dtype=object)


def _detach_tensor(tensor: Any) -> Any:
    if tensor.device.type != "cpu" or tensor.layout != sys.modules["torch"].strided:
        raise InvalidInput("the tensor must be dense and on the CPU; pass tensor.cpu(), or a SciPy sparse matrix")
    return tensor.detach().resolve_conj().resolve_neg()


def _has_numpy_type(tensor: Any) -> bool:
    return not str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))


def _as_table(cells: Any) -> Any:
    cells = cells.reshape(cells.shape[0], 1) if cells.ndim == 1 else cells
    check_shape((1, *cells.shape[1:]))
    return cells


def _create_converting_rows(shape: tuple[int, int], read: Callable[[Selection], Any], dtype: DTypeLike) -> LocalRows:
    """Rows that become a NumPy array only a block at a time."""
    row_count, column_count = shape
    return LocalRows([Part(row_count, read, max(1, 4 * BLOCK_CELLS // column_count), dtype)], column_count)
