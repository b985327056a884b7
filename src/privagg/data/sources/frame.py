"""The interface to a data frame, and the reading of separate columns as rows.

Cells are fetched with each library's own calls: through Narwhals, a wide frame's columns take longer to fetch than its
median takes to compute, and keys are encoded five times slower.
"""

import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from privagg.data.grouping.factors import Factors, factorize_dense
from privagg.data.local import BLOCK_CELLS, Part, Selection, create_transposed_part, is_block, should_transpose
from privagg.data.value_types import ValueType
from privagg.errors import Arg, InvalidInput

_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?|")


class Frame(ABC):
    def __init__(self, table: Any, names: Sequence[object], library: str, index: Sequence[object] = ()) -> None:
        self.table, self.library, self.row_count = table, library, len(table)
        self.names = tuple(map(str, names))
        self.levels = tuple(str(name) for name in table.index.names) if library == "pandas" else ()
        """The names of a pandas index, which may be named as keys."""
        is_index = [name in index or _SAVED_INDEX.fullmatch(name) for name in self.names]
        has_only_index = all(is_index)
        self.data_columns = [column for column, flag in enumerate(is_index) if not flag or has_only_index]
        """All but an index that was saved as a column, which may still be named as a key."""

    @abstractmethod
    def create_parts(self, columns: list[int]) -> list[Part]:
        """These columns as numbers, with times in seconds. A column of another type is refused."""

    @abstractmethod
    def get_value_types(self, columns: list[int]) -> tuple[ValueType, ...]:
        """Reads the declared types only, never a cell."""

    @abstractmethod
    def _factorize_column(self, column: int) -> Factors: ...

    @abstractmethod
    def get_numeric_column(self, column: int) -> NDArray[Any] | None:
        """The column, if NumPy can hold it exactly as numbers."""

    @abstractmethod
    def wrap_answers(self, answers: NDArray[Any]) -> Any:
        """One answer for each row, as the caller's kind of column."""

    def factorize_column(self, column: int) -> Factors:
        numbers = self.get_numeric_column(column)
        if numbers is not None and (dense := factorize_dense(numbers)):
            return Factors(dense[1], array("q", dense[0].tobytes()))  # A list of many privacy ids is slow to build.
        return self._factorize_column(column)

    def get_matrix(self, columns: list[int]) -> NDArray[Any] | None:
        """These columns, if they are already stored in one array of numbers."""
        return None

    def format_location(self, row: int, column: int) -> str:
        return f"row {row} of column {self.names[column]!r}"

    def _selects_all(self, columns: list[int]) -> bool:
        return bool(columns) and list(columns) == list(range(len(self.names)))

    def _reject_column(self, column: int, dtype: object) -> NoReturn:
        kind = str(dtype).partition("(")[0].partition("<")[0]  # the rest may list categories, which are values
        raise InvalidInput(
            t"column {self.names[column]!r} has the type {kind}; convert it to numbers, "
            t"or choose the other columns with {Arg('columns')}"
        )


def get_block_rows(column_count: int) -> int:
    """Each column costs a call for each block, so blocks are longer than an array's, within a bound on memory."""
    return max(1, min(max(4 * BLOCK_CELLS // column_count, 8192), 8 * BLOCK_CELLS // column_count))


def iter_part_slices(chunk_lengths: Iterable[int], column_count: int) -> Iterator[slice]:
    """Rows are gathered much faster from one chunk than from many, so parts end where chunks do."""
    start, ends = 0, list(accumulate(chunk_lengths))
    for end in ends:
        if end - start >= get_block_rows(column_count) / 4 or start < end == ends[-1]:
            yield slice(start, end)
            start = end


def create_columns_part(row_count: int, columns: list[Any], dtype: DTypeLike) -> Part:
    """Each column is a numeric array, or a function from a `Selection` to one, which must not fail on any cell."""
    if should_transpose(row_count, len(columns)) and all(is_block(column, dtype) for column in columns):
        return create_transposed_part(columns)
    readers = [column if callable(column) else column.__getitem__ for column in columns]

    def read_rows(rows: Selection) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            cells = np.concatenate([read(rows) for read in readers], dtype=dtype, casting="unsafe")
        return cells.reshape(len(columns), -1).T

    return Part(row_count, read_rows, get_block_rows(len(columns)), dtype)
