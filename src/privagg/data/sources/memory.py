"""Splits an in-memory array or frame into its values and its columns of each role."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

lazy import pandas as pd

from privagg.data.grouping.factors import Factors, Indices, check_exact_floats, factorize
from privagg.data.grouping.privacy_ids import normalize_typed_ids
from privagg.data.grouping.units import Floats, clean_weights
from privagg.data.local import LocalRows
from privagg.data.predicates import is_instance
from privagg.data.sources.arrays import check_shape, is_sparse, locate_errors, to_array, wrap_array
from privagg.data.sources.base import INVALID_WEIGHTS, MULTIPLE_ID_COLUMNS, Roles, check_role_names, parse_column_names
from privagg.data.sources.frame import Frame
from privagg.data.sources.frames import as_frame
from privagg.data.sources.pandas_frame import PandasFrame
from privagg.data.sources.records import Records
from privagg.data.value_types import NUMBER
from privagg.errors import Arg, InvalidInput

type _NamedColumns = list[tuple[str, Factors]]


def read_memory_records(data: Any, roles: Roles, columns: list[str] | None = None) -> Records:
    return read_records(data, as_frame(data), roles, columns)


def resolve_role_names(frame: Frame | None, roles: Roles) -> dict[str, list[str]]:
    """For each given role, the columns that it names, or an empty list if it holds one entry per row."""
    arguments = ((role, value) for role, value in roles._asdict().items() if value is not None)
    names = {role: _resolve_column_names(value, frame) if frame else [] for role, value in arguments}
    check_role_names(names)
    return names


def read_records(data: Any, frame: Frame | None, roles: Roles, columns: list[str] | None) -> Records:
    names = resolve_role_names(frame, roles)
    named = {role: [_get_named_column(frame, name, role) for name in names[role]] for role in names if frame}
    if frame:
        rows = _read_numbers(frame, find_value_columns(frame, names, columns))
    elif columns is None:
        rows = wrap_array(data)
    else:
        raise InvalidInput(t"{Arg('columns')} can name columns only in a data frame or a file; index the array instead")

    def read_labels(role: str) -> _NamedColumns:
        if names[role]:
            return [(table.names[column], table.factorize_column(column)) for table, column in named[role]]
        return _read_aligned_columns(data, rows, getattr(roles, role), role)

    key_columns = read_labels("per") if "per" in names else []
    if names.get("weights"):
        rows = replace(rows, weights=_read_weights(*named["weights"][0]))
    elif "weights" in names:
        rows = replace(rows, weights=_read_aligned_weights(data, rows, roles.weights, is_listed=columns is not None))
    return Records(
        rows,
        tuple(name for name, _ in key_columns),
        [check_exact_floats(column, "per") for _, column in key_columns],
        _get_privacy_ids(read_labels("groups")) if "groups" in names else None,
        frame.library if frame else None,
        sparse_matrix=data.reshape(rows.row_count, rows.column_count) if is_sparse(data) else None,
    )


def encode_privacy_ids(groups: Any, row_count: int) -> Indices:
    """Encodes an array, a list or a series that has one privacy id per row."""
    return _get_privacy_ids(_read_separate_columns(groups, row_count, "groups")).indices


def check_aligned(data: Any, keys: Any, role: str = "groups") -> None:
    """pandas users expect alignment by index. Aligning by position would then assign rows to the wrong keys."""
    has_index = (is_instance(table, "pandas", "DataFrame", "Series") for table in (data, keys))
    if all(has_index) and not data.index.equals(keys.index):
        raise InvalidInput(t"{Arg(role)} has another index than the data; align them, or pass an array instead")


def check_key_length(is_valid: bool, role: str) -> None:
    if not is_valid:
        entry = "number" if role == "weights" else "key"
        raise InvalidInput(t"{Arg(role)} doesn't match the data's rows; pass exactly one {entry} for each row")


def _resolve_column_names(value: Any, frame: Frame) -> list[str]:
    """Returns the columns that `value` names, or an empty list if it holds one key per row."""
    if not isinstance(value, list | tuple):
        return parse_column_names(value)
    if len(value) > len(known := (*frame.names, *frame.levels)):
        return []
    names = parse_column_names(value)
    return names if len(names) != frame.row_count or (len(set(names)) == len(names) and set(names) < set(known)) else []


def _is_series(value: Any) -> bool:
    return is_instance(value, "pandas", "Series") or is_instance(value, "polars", "Series")


def find_value_columns(frame: Frame, role_names: dict[str, list[str]], listed: list[str] | None) -> list[int]:
    """A column of keys or privacy ids is never a value. The column of weights is one only if it is `listed`."""
    labels = {*role_names.get("per", ()), *role_names.get("groups", ())}
    if listed is not None:
        return [find_column(frame, name, "columns") for name in listed if name not in labels]
    excluded = labels.union(role_names.get("weights", ()))
    columns = [index for index in frame.data_columns if frame.names[index] not in excluded]
    for column, value_type in zip(columns, frame.get_value_types(columns), strict=True):
        if value_type.kind in ("date", "timestamp") and len(columns) > 1:  # More likely a record's date than a value.
            name = frame.names[column]
            raise InvalidInput(t"column {name!r} holds {value_type.kind}s; list the value columns in {Arg('columns')}")
    return columns


def find_column(frame: Frame, name: str, role: str) -> int:
    if frame.names.count(name) != 1:
        listing = ", ".join(frame.names[:20])
        raise InvalidInput(t"{Arg(role, name)} must name exactly one column; the columns are {listing}")
    return frame.names.index(name)


def _read_numbers(frame: Frame, columns: list[int]) -> LocalRows:
    check_shape((1, len(columns)))
    parts = frame.create_parts(columns) if frame.row_count else []
    names = tuple(frame.names[index] for index in columns)
    return LocalRows(parts, len(columns), names, value_types=frame.get_value_types(columns))


def _get_named_column(frame: Frame, name: str, role: str) -> tuple[Frame, int]:
    """Returns the frame that holds a column or a level of a pandas index, and its index there."""
    if name in frame.names or name not in frame.levels:
        return frame, find_column(frame, name, role)
    level = frame.table.index.get_level_values(frame.levels.index(name))
    return PandasFrame(level.to_frame(), [name], "pandas"), 0


def to_weights(column: LocalRows) -> Floats:
    if column.value_types not in (None, (NUMBER,)):
        raise InvalidInput(t"{Arg('weights')} holds times; convert them to numbers")
    return clean_weights(column.to_dense()[:, 0])


def _read_weights(frame: Frame, column: int) -> Floats:
    with locate_errors(t"{Arg('weights')}"):
        rows = _read_numbers(frame, [column])
    return to_weights(rows)


def _read_aligned_weights(data: Any, rows: LocalRows, weights: Any, is_listed: bool) -> Floats:
    if isinstance(weights, str):
        raise InvalidInput(t"{Arg('weights')} can name a column only in a data frame or a file; pass the numbers")
    if not isinstance(weights, Sized):
        raise InvalidInput(INVALID_WEIGHTS)
    check_aligned(data, weights, "weights")
    if not is_listed and rows.column_count > 1:
        _check_not_in_data(rows, weights, "weights")
    with locate_errors(t"{Arg('weights')}"):
        column = read_memory_records(weights, Roles()).rows
    if (column.row_count, column.column_count) != (rows.row_count, 1):
        raise InvalidInput(INVALID_WEIGHTS)
    return to_weights(column)


def _check_not_in_data(rows: LocalRows, series: Any, role: str) -> None:
    if _is_series(series) and series.name is not None and str(series.name) in (rows.columns or ()):
        kind = "weights" if role == "weights" else "keys"
        raise InvalidInput(t"the data holds the column of {kind}, too; pass {Arg(role, series.name)}, or drop it")


def _read_aligned_columns(data: Any, rows: LocalRows, keys: Any, role: str) -> _NamedColumns:
    if isinstance(keys, list | tuple) and keys and all(map(_is_series, keys)):
        return [column for series in keys for column in _read_aligned_columns(data, rows, series, role)]
    check_aligned(data, keys, role)
    columns = _read_separate_columns(keys, rows.row_count, role)
    _check_not_in_data(rows, keys, role)
    return columns


def _read_separate_columns(keys: Any, row_count: int, role: str) -> _NamedColumns:
    """Reads keys that are passed separately from the data."""
    if isinstance(keys, str | int):
        raise InvalidInput(t"{Arg(role)} can name a column only in a data frame or a file; pass one key for each row")
    if is_instance(keys, "pandas.api.extensions", "ExtensionArray"):
        keys = pd.Series(keys)  # In a NumPy array, one missing value would round the integers.
    if frame := as_frame(keys):
        check_key_length(frame.row_count == row_count and bool(frame.names), role)
        names, columns = frame.names, [frame.factorize_column(index) for index in range(len(frame.names))]
    else:
        cells = to_array(keys, role)
        check_key_length(len(cells) == row_count and cells.ndim <= 2 and 0 not in cells.shape[1:], role)
        columns = [factorize(column) for column in ([cells] if cells.ndim == 1 else cells.T)]
        names = ("",) if len(columns) == 1 else tuple(f"key_{index + 1}" for index in range(len(columns)))
    return list(zip(("key",) if names in (("",), ("0",)) else names, columns, strict=True))


def _get_privacy_ids(columns: _NamedColumns) -> Factors:
    if len(columns) > 1:
        raise InvalidInput(MULTIPLE_ID_COLUMNS)
    return normalize_typed_ids(columns[0][1])
