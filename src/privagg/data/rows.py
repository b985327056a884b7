"""The interface through which a mechanism reads a numeric table, wherever it is stored. Proof: docs/proofs/rows.md."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.value_types import ValueType
from privagg.errors import InvalidInput
from privagg.privacy.guarantee import Unit
from privagg.privacy.noise import Noise

type Block = NDArray[np.float32] | NDArray[np.float64]
"""Zero or more complete rows: native byte order, aligned, C- or Fortran-contiguous, possibly read-only.

A missing cell is NaN. One row can change the size, type and layout of every block, so no result may depend on those.
"""

type Codes = NDArray[np.int32] | None
"""Each row's key, from 0 to `key_count` - 1, or -1 for a row to skip. None means that all rows have key 0."""

type Weights = NDArray[np.float64] | None
"""Each row's weight. None means that every weight is 1.

An estimator sees only multiples of `WEIGHT_QUANTUM` that total at most 1 for each privacy unit, over all its keys.
"""

WEIGHT_QUANTUM = 2.0**-16
"""Sums of up to `MAX_ROWS` weights on this grid are exact in float64, in any order."""


class Batch(NamedTuple):
    """A block of values and its per-row metadata. Every field has one entry per row, or is None."""

    values: Block
    codes: Codes = None
    weights: Weights = None

    def take_rows(self, rows: slice) -> Batch:
        return Batch._make(None if field is None else field[rows] for field in self)


type BatchSummarizer = Callable[[Batch], NDArray[np.float64]]
"""Maps a batch to an array that merges by addition. It pickles, releases the GIL, and keeps no reference to a batch."""

type ProgressCallback = Callable[[int], object]
"""Receives the number of additional rows that a pass has finished, possibly from another thread."""

MAX_ROWS = 10**10
"""Above this, the rounding error of sums and ranks would exceed the proofs' bounds."""

SAMPLE_BYTES = 72_000_000
"""The memory limit of a sample."""

_CHUNK_ROWS = 1 << 16


class Rows(ABC):
    """Rows of `column_count` numbers, each with a key. The values and both counts are private; other fields are public.

    All validation happens before a `Rows` exists. From then on, no value can cause an error or a warning.
    """

    row_count: int
    """Exact, so only for errors shown to the data owner, and for methods whose row count is public."""
    unit_count: int
    """The exact number of privacy units, for the same uses."""
    column_count: int
    key_count: int = 1
    columns: tuple[str, ...] | None = None
    value_types: tuple[ValueType, ...] | None = None
    """One for each column. None means that all are numbers."""
    unit: Unit = "row"
    has_weights: bool = False
    """Whether `Batch.weights` is an array, in every batch."""
    in_memory: bool = True
    """False for files and clusters, where a pass may be slow and sampling saves more time."""
    is_distributed: bool = False
    """Whether a pass may run in other processes, even if `in_memory`. Its function must then have no side effects."""

    @property
    def sample_limit(self) -> int:
        """The maximum expected row count of a sample that fits in `SAMPLE_BYTES`."""
        return sys.maxsize if self.in_memory else max(1, SAMPLE_BYTES // (8 * self.column_count))

    def count_rows_by_key(self) -> NDArray[np.int64]:
        """Returns each key's exact row count, which is private."""
        return self.sum_batches(partial(_count_batch_rows, self.key_count)).astype(np.int64)

    def sum_weights_by_key(self) -> NDArray[np.float64]:
        """Returns each key's exact total weight, which is private."""
        if not self.has_weights:
            return self.count_rows_by_key().astype(np.float64)
        return self.sum_batches(partial(_sum_batch_weights, self.key_count))

    def select_keys(self, keys: NDArray[np.integer], key_classes: NDArray[np.integer] | None = None) -> Rows:
        """Renumbers key `keys[i]`, and any other in its class, as key i. Skips the rows of all other keys."""
        classes = np.arange(self.key_count) if key_classes is None else key_classes
        class_codes = np.full(self.key_count, -1, np.int32)
        class_codes[classes[keys]] = np.arange(len(keys))
        return self.map_keys(class_codes[classes], len(keys))

    @abstractmethod
    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        """One pass: the sum of `summarise` over one or more batches that hold each row exactly once."""

    @abstractmethod
    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        """One pass: `extract` of each of those batches, in order."""

    @abstractmethod
    def sample_rows(self, rate: float, noise: Noise) -> Rows:
        """Keeps each row independently with probability `rate`. What fits is cached in this process's memory."""

    @abstractmethod
    def map_keys(self, new_codes: NDArray[np.integer], key_count: int) -> Rows:
        """Moves the rows of key i to key `new_codes[i]`, or skips them if that is -1. Several keys may merge."""

    @abstractmethod
    def to_dense(self) -> NDArray[np.float64]:
        """Returns all rows as one C-contiguous array that must not be modified, for methods that need random access."""


@dataclass(eq=False, repr=False)
class RowsWrapper(Rows):
    """Delegates to `rows`. A subclass is a dataclass that overrides only the methods that it changes."""

    rows: Rows

    def __post_init__(self) -> None:
        for name in Rows.__annotations__:
            setattr(self, name, getattr(self.rows, name))

    def count_rows_by_key(self) -> NDArray[np.int64]:
        return self.rows.count_rows_by_key()

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        return self.rows.sum_batches(summarise, advance)

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return self.rows.map_batches(extract, advance)

    def sample_rows(self, rate: float, noise: Noise) -> Rows:
        return replace(self, rows=self.rows.sample_rows(rate, noise))

    def map_keys(self, new_codes: NDArray[np.integer], key_count: int) -> Rows:
        return replace(self, rows=self.rows.map_keys(new_codes, key_count))

    def to_dense(self) -> NDArray[np.float64]:
        return self.rows.to_dense()


def check_row_count(rows: Rows) -> None:
    if rows.row_count > MAX_ROWS:
        raise InvalidInput(f"the limit is {MAX_ROWS:,} rows: pass a part of the data")


@np.errstate(invalid="ignore")  # Widening a signalling NaN would warn after the charge.
def concatenate_batches(batches: Iterable[Batch]) -> Batch:
    return Batch._make(None if fields[0] is None else np.concatenate(fields) for fields in zip(*batches, strict=True))


def to_loop_array[T: np.generic](array: NDArray[Any], dtype: type[T]) -> NDArray[T]:
    """Contiguous, aligned and writable. One row can change those flags, and Numba compiles anew for each."""
    return np.require(array, dtype, ["C", "A", "W"])


def iter_row_chunks(row_count: int, min_size: int = 0) -> Iterator[slice]:
    """Ranges of rows whose temporary arrays fit in a core's cache."""
    size = max(_CHUNK_ROWS, min_size)
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


def count_rows_by_key(row_count: int, codes: Codes, key_count: int) -> NDArray[np.int64]:
    if codes is None:
        return np.array([row_count] + [0] * (key_count - 1))
    counts = np.zeros(key_count + 1, np.int64)
    for rows in iter_row_chunks(row_count, min_size=4 * key_count):
        counts += np.bincount(np.add(codes[rows], 1, dtype=np.intp), minlength=key_count + 1)
    return counts[1:]


def _count_batch_rows(key_count: int, batch: Batch) -> NDArray[np.float64]:
    return count_rows_by_key(len(batch.values), batch.codes, key_count).astype(np.float64)


def _sum_batch_weights(key_count: int, batch: Batch) -> NDArray[np.float64]:
    codes = np.zeros(len(batch.values), np.int32) if batch.codes is None else batch.codes
    return np.bincount(codes + 1, batch.weights, key_count + 1)[1:].astype(np.float64)
