"""Rows that this process reads itself, block by block, from memory or from disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import batched
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from privagg.data.rows import (
    SAMPLE_BYTES,
    Batch,
    BatchSummarizer,
    Block,
    Codes,
    ProgressCallback,
    Rows,
    Weights,
    count_rows_by_key,
)
from privagg.data.threads import map_in_threads
from privagg.data.value_types import ValueType
from privagg.privacy.guarantee import Unit
from privagg.privacy.noise import Noise
lazy from privagg.data.transposing import create_row_reader

type Selection = slice | NDArray[np.int64]
"""A range of rows, or row indices in increasing order."""

BLOCK_CELLS = 1 << 18
"""Large enough to amortize a call and a thread, and small enough for a core's cache."""

_MAX_STRIPES = 32  # Runs of blocks per sum. Independent of the core count, so that seeded results are reproducible.
_MIN_COLUMN_READ_ROWS = 400  # Amortizes the cost of starting to read one column.
_MIN_TRANSPOSED_COLUMNS = 16  # Passes over fewer are as fast in column order.
_MAX_CELLS_IN_FLIGHT = 3_000_000  # Over all threads. Bounds the memory of converted blocks.


@dataclass(frozen=True)
class Part:
    """Consecutive rows. `read_rows` returns up to `step` of them at a time, in any numeric type and layout."""

    row_count: int
    read_rows: Callable[[Selection], NDArray[Any]]
    step: int
    dtype: DTypeLike = np.float64
    copies: bool = True


class _Span(NamedTuple):
    """The rows of one block, indexed both in their part and in the table."""

    part: Part
    part_rows: slice
    table_rows: slice

    def read_block(self) -> Block:
        cells = self.part.read_rows(self.part_rows)
        if is_block(cells, self.part.dtype):
            return cells
        with np.errstate(all="ignore"):  # A long double may overflow, and a signalling NaN is "invalid".
            block = np.array(cells, dtype=self.part.dtype, order="K")
        if type(cells) is not np.ndarray:
            block[np.ma.getmaskarray(cells)] = np.nan
        return block


def get_float_type(*dtypes: DTypeLike) -> DTypeLike:
    """Returns float32 if it represents every value of `dtypes` exactly, and float64 otherwise."""
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64


def is_block(cells: NDArray[Any], dtype: DTypeLike) -> bool:
    return type(cells) is np.ndarray and cells.dtype == dtype and cells.flags.forc and cells.flags.aligned


def create_array_part(cells: NDArray[Any]) -> Part:
    """Wraps a two-dimensional array, which may be masked. An array that is already a block is sliced, never copied."""
    row_count, column_count = cells.shape
    dtype = get_float_type(cells.dtype)
    if is_block(cells, dtype) and cells.flags.c_contiguous:
        return Part(row_count, partial(_take_rows, cells), _get_stripe_size(row_count, cells.size), dtype, copies=False)
    if should_transpose(*cells.shape) and is_block(cells[:, 0], dtype) and cells.strides[1] % cells.itemsize == 0:
        return create_transposed_part(list(cells.T))
    return Part(row_count, cells.__getitem__, _get_block_rows(column_count), dtype)


def should_transpose(row_count: int, column_count: int) -> bool:
    is_large = row_count >= _MIN_COLUMN_READ_ROWS and row_count * column_count > BLOCK_CELLS
    return is_large and column_count >= _MIN_TRANSPOSED_COLUMNS


def create_transposed_part(columns: Sequence[NDArray[Any]]) -> Part:
    """Reads columns that are each a block of the same type as C-ordered rows."""
    return Part(len(columns[0]), create_row_reader(columns), _get_block_rows(len(columns)), columns[0].dtype)


def _get_block_rows(column_count: int) -> int:
    return max(1, BLOCK_CELLS // column_count, min(_MIN_COLUMN_READ_ROWS, 8 * BLOCK_CELLS // column_count))


def _get_stripe_size(item_count: int, cell_count: int) -> int:
    """Returns the items per stripe, for at most `_MAX_STRIPES` stripes of about `BLOCK_CELLS` cells or more."""
    return max(1, -(-item_count // min(_MAX_STRIPES, max(1, cell_count // BLOCK_CELLS))))


def _take_rows(cells: NDArray[Any], rows: Selection) -> NDArray[Any]:
    return cells[rows] if isinstance(rows, slice) else cells.take(rows, axis=0)  # Several times faster than indexing.


@dataclass(eq=False, repr=False)
class LocalRows(Rows):
    parts: Sequence[Part]
    column_count: int
    columns: tuple[str, ...] | None = None
    unit: Unit = "row"
    in_memory: bool = True
    codes: Codes = None
    key_count: int = 1
    weights: Weights = None
    value_types: tuple[ValueType, ...] | None = None
    privacy_id_count: int | None = None

    def __post_init__(self) -> None:
        self.row_count, self.has_weights = 0, self.weights is not None
        self._spans: list[_Span] = []
        for part in self.parts:
            offset = self.row_count
            self.row_count += part.row_count
            for start in range(0, part.row_count, part.step):
                stop = min(start + part.step, part.row_count)
                self._spans.append(_Span(part, slice(start, stop), slice(offset + start, offset + stop)))
        self.unit_count = self.row_count if self.privacy_id_count is None else self.privacy_id_count
        if not self._spans:
            self._spans = [_Span(create_array_part(np.empty((0, self.column_count))), slice(0, 0), slice(0, 0))]

    def count_rows_by_key(self) -> NDArray[np.int64]:
        return count_rows_by_key(self.row_count, self.codes, self.key_count)

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        summarise_span = partial(self._process_span, summarise, advance)
        if len(self._spans) == 1:
            return summarise_span(self._spans[0])
        stripe_size = _get_stripe_size(len(self._spans), self.row_count * self.column_count)
        stripes = [map(summarise_span, spans) for spans in batched(self._spans, stripe_size, strict=False)]
        return reduce(add, map_in_threads(lambda stripe: reduce(add, stripe), stripes, self._max_threads))

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return map_in_threads(partial(self._process_span, extract, advance), self._spans, self._max_threads)

    def sample_rows(self, rate: float, noise: Noise) -> Rows:
        indices = noise.sample_poisson_subset(self.row_count, rate)
        max_bytes = SAMPLE_BYTES + self.row_count * self.column_count // 16
        capacity = max_bytes // (self.column_count * np.dtype(self._dtype).itemsize)
        uncached = self._select_parts(indices[capacity:]) if capacity < len(indices) else []  # Gathered on each pass.
        parts = [create_array_part(self.take_batch(indices[:capacity]).values), *uncached]
        return replace(self, parts=parts, in_memory=True, **self._take_metadata(indices))

    def map_keys(self, new_codes: NDArray[np.integer], key_count: int) -> LocalRows:
        lookup = np.append(new_codes, -1).astype(np.int32)  # The last entry maps -1 to itself.
        codes = np.full(self.row_count, lookup[0]) if self.codes is None else lookup[self.codes]
        return replace(self, codes=codes, key_count=key_count)

    def select_columns(self, columns: slice | list[int]) -> LocalRows:
        def select_part(part: Part) -> Part:
            step = min(part.step, _get_block_rows(self.column_count))
            return Part(part.row_count, lambda rows: part.read_rows(rows)[:, columns], step, part.dtype)

        indices = np.arange(self.column_count)[columns]
        names = self.columns and tuple(self.columns[index] for index in indices)
        types = self.value_types and tuple(self.value_types[index] for index in indices)
        parts = list(map(select_part, self.parts))
        return replace(self, parts=parts, column_count=len(indices), columns=names, value_types=types)

    def to_dense(self) -> NDArray[np.float64]:
        if len(self.parts) == 1 and not self.parts[0].copies:
            with np.errstate(all="ignore"):
                return np.ascontiguousarray(self.parts[0].read_rows(slice(0, self.row_count)), np.float64)
        return self._copy_values(np.float64, max_threads=1)

    def materialize_if_small(self) -> LocalRows:
        """Converts a table of at most one block once, to the layout in which passes are fastest."""
        if self.row_count * self.column_count > BLOCK_CELLS:
            return self
        cells = np.asarray(self.to_dense(), order="F" if self.column_count < _MIN_TRANSPOSED_COLUMNS else "C")
        return replace(self, parts=[create_array_part(cells)])

    def iter_batches(self) -> Iterator[Batch]:
        """Reads each batch in order, in the calling thread. Dask tasks use this, as Dask provides the threads."""
        return map(self._read_batch, self._spans)

    def take_batch(self, indices: NDArray[np.int64]) -> Batch:
        """Copies the rows at `indices`, which must be increasing."""
        selected = LocalRows(self._select_parts(indices), self.column_count)
        max_threads = self._max_threads if len(indices) * self.column_count > BLOCK_CELLS else 1
        return Batch(selected._copy_values(self._dtype, max_threads), **self._take_metadata(indices))

    def _copy_values(self, dtype: DTypeLike, max_threads: int) -> NDArray[Any]:
        cells = np.empty((self.row_count, self.column_count), dtype)

        @np.errstate(all="ignore")
        def copy_span(span: _Span) -> None:
            cells[span.table_rows] = span.read_block()

        map_in_threads(copy_span, self._spans, max_threads)
        return cells

    def _take_metadata(self, rows: Selection) -> dict[str, Any]:
        """Returns the fields of `Batch` other than `values`. Each is stored in the attribute of the same name."""
        return {name: field[rows] for name in Batch._fields[1:] if (field := getattr(self, name)) is not None}

    def _read_batch(self, span: _Span) -> Batch:
        return Batch(span.read_block(), **self._take_metadata(span.table_rows))

    def _process_span[T](self, function: Callable[[Batch], T], advance: ProgressCallback | None, span: _Span) -> T:
        result = function(self._read_batch(span))
        if advance:
            advance(span.table_rows.stop - span.table_rows.start)
        return result

    def _select_parts(self, indices: NDArray[np.int64]) -> list[Part]:
        """Returns parts that read `indices` on demand. Each is limited to one block, to map few of a file's pages."""

        def select_part(span: _Span) -> Part:
            start, stop = np.searchsorted(indices, [span.table_rows.start, span.table_rows.stop])
            part_indices = indices[start:stop] - (span.table_rows.start - span.part_rows.start)
            step = _get_block_rows(self.column_count)
            return Part(len(part_indices), lambda rows: span.part.read_rows(part_indices[rows]), step, span.part.dtype)

        return [select_part(span) for span in self._spans]

    @cached_property
    def _dtype(self) -> DTypeLike:
        return get_float_type(*{part.dtype for part in self.parts})

    @cached_property
    def _max_threads(self) -> int:
        copied_rows = max((min(part.step, part.row_count) for part in self.parts if part.copies), default=1)
        return max(2, _MAX_CELLS_IN_FLIGHT // max(1, copied_rows * self.column_count))


def create_rows(
    cells: NDArray[Any], codes: NDArray[np.integer] | None = None, key_count: int = 1, weights: Weights = None
) -> LocalRows:
    """Wraps a two-dimensional numeric array whose keys are already encoded."""
    codes = None if codes is None else np.ascontiguousarray(codes, np.int32)
    return LocalRows([create_array_part(cells)], cells.shape[1], codes=codes, key_count=key_count, weights=weights)
