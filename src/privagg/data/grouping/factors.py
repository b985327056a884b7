"""A column of labels as its distinct values and each row's position among them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.predicates import is_missing
from privagg.data.rows import iter_row_chunks
from privagg.data.value_types import ValueType, convert_to_seconds, get_value_type
from privagg.errors import Arg, InvalidInput

type Indices = NDArray[np.signedinteger[Any]]

NESTED_LABELS = "a column of labels holds lists or records; give one number or string for each row"
_MIN_INEXACT_FLOAT = 2**53
_PLAIN_TYPES = frozenset({str, bytes, int, float, bool, type(None)})
"""Equal cells of these types are interchangeable. Equal cells of other types may differ, as in their UTC offset."""

_MIN_SECONDS, _MAX_SECONDS = -62_135_596_800, 253_402_300_799  # The years 1 to 9999, which Python's types hold.
_MAX_DURATION_SECONDS, _MAX_OFFSET_SECONDS = 9e12, 15 * 3600


class Factors(NamedTuple):
    """Every value occurs, and a missing cell's position is -1. The values' order and types depend on all the rows.

    Cells share a value only if they are interchangeable, so two values may compare equal until they are canonicalised.
    """

    indices: Indices
    values: Sequence[Any]

    def map_values(self, function: Callable[[Any], Hashable]) -> Factors:
        """The column with `function` applied to each cell. A missing cell is passed as None, and gets a position.

        Equal results are merged, so `function` must return canonical values.
        """
        has_missing = self.indices.min(initial=0) < 0
        merged = _factorize_labels(map(function, [*self.values, None] if has_missing else self.values))
        if not has_missing and np.array_equal(merged.indices, np.arange(len(self.values))):  # saves a copy
            return Factors(self.indices, merged.values)
        return Factors(merged.indices[self.indices], merged.values)


class FactorsBuilder:
    """Concatenates the factors of consecutive chunks, and keeps each distinct value once."""

    def __init__(self) -> None:
        self._positions: dict[Hashable, int] = {}
        self._values: list[Any] = []
        self._chunks: list[Indices] = [np.empty(0, np.int32)]

    def add_chunk(self, chunk: Factors) -> None:
        positions = np.full(len(chunk.values) + 1, -1, np.int32)
        for index, value in enumerate(chunk.values):
            positions[index] = position = self._positions.setdefault(_get_spelling(value), len(self._values))
            if position == len(self._values):
                self._values.append(value)
        self._chunks.append(positions[chunk.indices])

    def build_factors(self) -> Factors:
        return Factors(np.concatenate(self._chunks), self._values)


def factorize(cells: NDArray[Any]) -> Factors:
    """The factors of a plain or masked vector."""
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        values, positions = _factorize_numbers(cells)
        present = values[values == values]  # NaN comes last
        if len(present) < len(values):
            positions[positions == len(present)] = -1
        return Factors(positions, present.tolist())
    try:
        positions, labels = _factorize_cells(to_python_values(cells))
    except TypeError:
        raise InvalidInput(NESTED_LABELS) from None
    is_present = ~np.fromiter(map(is_missing, labels), bool, len(labels))
    renumbered = np.where(is_present, np.cumsum(is_present) - 1, -1)
    return Factors(renumbered[positions], [label for label, keep in zip(labels, is_present, strict=True) if keep])


def factorize_pairs(first: Indices, second: Indices) -> tuple[Indices, NDArray[np.int32], NDArray[np.int32]]:
    """Each row's position among the pairs of positions that occur, and those pairs' components, in increasing order."""
    base = int(second.max(initial=0)) + 1
    packed = np.multiply(first, base, dtype=np.int64)
    pairs, positions = _factorize_numbers(np.add(packed, second, out=packed))
    return positions, (pairs // base).astype(np.int32), (pairs % base).astype(np.int32)


def to_python_values(cells: NDArray[Any]) -> list[Any]:
    """The cells with no NumPy scalar among them, since NumPy's equality differs from Python's."""
    if cells.dtype.kind in "mM":  # in nanoseconds they would become integers
        check_time_range(convert_to_seconds(np.ma.compressed(cells)), get_value_type(cells.dtype))
        cells = cells.astype(f"{cells.dtype.kind}8[us]")
    values: list[Any] = cells.tolist()
    if cells.dtype == object and any(issubclass(kind, np.generic) for kind in set(map(type, values))):
        return [to_python_value(value) for value in values]
    return values


def to_python_value(cell: Any) -> Any:
    return to_python_values(np.array([cell]))[0] if isinstance(cell, np.generic) else cell


def check_time_range(seconds: NDArray[np.float64], value_type: ValueType) -> None:
    """Beyond the range of Python's types, NumPy returns an integer for a time, and other libraries fail."""
    is_duration, margin = value_type.kind == "duration", _MAX_OFFSET_SECONDS if value_type.time_zone else 0
    if is_duration and (np.abs(seconds) > _MAX_DURATION_SECONDS).any():
        raise InvalidInput("a column of labels holds a duration of over 285,000 years; make it missing, or use text")
    if not is_duration and ((seconds < _MIN_SECONDS + margin) | (seconds > _MAX_SECONDS + 1 - margin)).any():
        raise InvalidInput("a column of labels holds a date outside the years 1 to 9999; make it missing, or use text")


def check_exact_floats(column: Factors, role: str) -> Factors:
    """One missing value converts a column of large integers to floats, which merges other rows' keys."""
    floats = [value for value in column.values if type(value) is float] if float in map(type, column.values) else []
    if any(_MIN_INEXACT_FLOAT <= abs(value) < np.inf for value in floats):
        raise InvalidInput(t"{Arg(role)} holds floats too large to be exact; read those keys as text or as integers")
    return column


def factorize_dense(numbers: NDArray[Any]) -> tuple[NDArray[Any], Indices] | None:
    """The distinct numbers in increasing order and each one's position, by a lookup table instead of a sort.

    Returns None unless they are integers from a range that is shorter than the array.
    """
    if not (len(numbers) and numbers.dtype.kind in "iu" and np.can_cast(numbers.dtype, np.int64)):
        return None
    minimum = int(numbers.min())
    if (size := int(numbers.max()) - minimum + 1) > len(numbers):
        return None
    offsets: Indices = np.empty(len(numbers), np.int32 if size <= 2**31 else np.int64)
    occurs = np.zeros(size, bool)
    for rows in iter_row_chunks(len(numbers)):
        offsets[rows] = chunk = np.subtract(numbers[rows], minimum, dtype=np.int64)
        occurs[chunk] = True
    return np.flatnonzero(occurs) + minimum, renumber_indices(offsets, np.cumsum(occurs, dtype=np.int32) - 1)


def renumber_indices(indices: Indices, new_indices: NDArray[np.int32]) -> NDArray[np.int32]:
    """`new_indices[indices]`, for indices that aren't negative. It may return `indices` itself."""
    if np.array_equal(new_indices, np.arange(len(new_indices))):
        return indices.astype(np.int32, copy=False)
    result = np.empty(len(indices), np.int32)
    for rows in iter_row_chunks(len(indices)):  # NumPy would first convert all indices to int64
        new_indices.take(indices[rows], out=result[rows], mode="clip")
    return result


def _factorize_numbers(numbers: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    return factorize_dense(numbers) or np.unique(numbers, return_inverse=True)


def _get_spelling(cell: Any) -> Any:
    return cell if type(cell) in _PLAIN_TYPES else (type(cell), repr(cell), cell)


def _factorize_cells(cells: list[Any]) -> Factors:
    if _PLAIN_TYPES.issuperset(map(type, cells)):
        return _factorize_labels(cells)
    indices = _factorize_labels(map(_get_spelling, cells)).indices
    return Factors(indices, [cells[index] for index in np.unique(indices, return_index=True)[1]])


def _factorize_labels(labels: Iterable[Any]) -> Factors:
    labels = list(labels)
    positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
    return Factors(np.fromiter(map(positions.__getitem__, labels), np.int32, len(labels)), list(positions))
