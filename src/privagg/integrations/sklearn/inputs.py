"""Rows of whatever scikit-learn takes as X: arrays, lists, sparse matrices, and pandas or Polars frames."""

import math
from collections.abc import Sized
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import column_or_1d

from privagg.data.predicates import is_instance, is_missing
from privagg.data.sources.arrays import NUMBER_KINDS, to_array
from privagg.errors import Arg, InvalidInput
from privagg.privacy.noise import Noise
from privagg.voting.inputs.labels import Classes

type Indices = NDArray[np.int64]

_Y = Arg("y", bare=True)


def to_table(data: Any) -> Any:
    """The same rows, in a form that can be counted and indexed."""
    if sparse.issparse(data):
        return data.tocsr()
    # scikit-learn takes a list's width from its first record and publishes it, so it must be every record's.
    if isinstance(data, list | tuple) and len(set(map(_get_record_length, data))) > 1:
        raise InvalidInput(t"the rows of {Arg('X', bare=True)} differ in length: pad them, or pass a pandas Series")
    if isinstance(data, list | tuple) or hasattr(data, "iloc") or is_instance(data, "polars", "DataFrame", "Series"):
        return data
    return to_array(data, "X")


def count_rows(table: Any) -> int:
    return int(table.shape[0]) if hasattr(table, "shape") else len(table)


def take_rows(table: Any, indices: Indices) -> Any:
    """A copy of some rows, without the pandas index, which depends on the other rows."""
    rows = _safe_indexing(table, indices)
    return rows.reset_index(drop=True) if hasattr(rows, "iloc") else rows


def read_labels(y: Any, classes: Classes, rows: int) -> NDArray[np.int64]:
    if y is None:
        raise InvalidInput(t"fit requires {_Y} to be passed, but the target y is None")
    y = to_array(y, "y")
    if y.shape not in ((rows,), (rows, 1)):
        raise InvalidInput(t"{_Y} must hold one label for each of the {rows} rows of X, but its shape is {y.shape}")
    codes = classes.encode_votes(column_or_1d(y, warn=True)).astype(np.int64)
    if (codes < 0).any():
        raise InvalidInput(
            t"position {np.argmax(codes < 0)} of {_Y} isn't among the classes: declare its label, or drop the row; "
            t"a continuous target must be cut into classes first"
        )
    return codes


def get_discrete_columns(table: Any) -> dict[int, list[Any]]:
    """The cells of each column that may hold categories, by index. Lists and other containers count as missing."""
    if sparse.issparse(table) or (isinstance(table, np.ndarray) and table.dtype.kind in NUMBER_KINDS):
        return {}
    return {
        index: [cell if isinstance(cell, str | Number | np.bool_) else None for cell in column.tolist()]
        for index, column in enumerate(split_columns(table))
        if column.dtype.kind != "f"
    }


def find_complete_rows(table: Any) -> Indices:
    """The indices of the rows that have no missing or infinite value."""
    if sparse.issparse(table):
        return np.flatnonzero(np.isfinite(table @ np.zeros(table.shape[1])))
    complete = np.ones(count_rows(table), bool)
    for column in split_columns(table):
        if column.dtype.kind == "f":
            complete &= np.isfinite(column)
        elif column.dtype == object:
            complete &= np.fromiter(map(_is_usable, column), bool, len(column))
    return np.flatnonzero(complete)


def holds_text(table: Any) -> bool:
    return not sparse.issparse(table) and any(map(_is_text, split_columns(table)))


def may_hold_text(table: Any) -> bool:
    """Whether the columns' types allow text. No cell is read, since what one record holds isn't public."""
    if sparse.issparse(table) or isinstance(table, list | tuple):
        return not sparse.issparse(table)
    return any(column.dtype.kind not in NUMBER_KINDS for column in split_columns(take_rows(table, np.arange(0))))


def create_synthetic_rows(table: Any, count: int) -> Any:
    """Rows that share only the table's schema: its shape, column names, and which columns hold text."""
    if sparse.issparse(table):
        return type(table)(Noise(seed=0).sample_integers(10, (count, table.shape[1])))
    text = np.array([_is_text(column) for column in split_columns(table)])
    rows: NDArray[Any] = Noise(seed=0).sample_integers(10, (count, len(text)))
    if text.any():
        rows = np.where(text, np.char.add("word", rows.astype(str)), rows.astype(object))
    if hasattr(table, "columns"):
        return type(table)({name: column.tolist() for name, column in zip(table.columns, rows.T, strict=True)})
    return rows.reshape(count, *_to_cell_array(table).shape[1:])


def _get_record_length(record: object) -> int | None:
    """None for a scalar record, such as a string."""
    return len(record) if isinstance(record, Sized) and not isinstance(record, str | bytes | dict) else None


def split_columns(table: Any) -> list[NDArray[Any]]:
    """Each in its own type, so that one text column doesn't turn a frame's numbers into Python objects."""
    if is_instance(table, "polars", "DataFrame"):
        return list(map(np.asarray, table.get_columns()))
    if hasattr(table, "columns"):
        return [np.asarray(column) for _, column in table.items()]
    cells = _to_cell_array(table)
    return list(cells.reshape(len(cells), math.prod(cells.shape[1:])).T)


def _to_cell_array(table: Any) -> NDArray[Any]:
    return np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)


def _is_usable(cell: object) -> bool:
    return not is_missing(cell) and not (isinstance(cell, float) and math.isinf(cell))


def _is_text(column: NDArray[Any]) -> bool:
    """Dates count too, as does anything else that isn't a number."""
    if column.dtype != object:
        return column.dtype.kind not in NUMBER_KINDS
    return not all(isinstance(cell, Number | np.bool_) or is_missing(cell) for cell in column)
