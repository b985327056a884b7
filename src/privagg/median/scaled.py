"""Rows divided by a public scale, one chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import Batch, BatchSummarizer, ProgressCallback, Rows, RowsWrapper

_CHUNK_CELLS = 1 << 19  # Bounds the size of the scaled copy.


def scale_rows(rows: Rows, divisors: NDArray[np.float64] | None) -> Rows:
    return rows if divisors is None else _ScaledRows(rows, divisors)


@dataclass(eq=False, repr=False)
class _ScaledRows(RowsWrapper):
    divisors: NDArray[np.float64]

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        return self.rows.sum_batches(partial(_sum_scaled_chunks, summarise, self.divisors), advance)

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return self.rows.map_batches(partial(_apply_scaled, extract, self.divisors), advance)

    @np.errstate(all="ignore")
    def to_dense(self) -> NDArray[np.float64]:
        return self.rows.to_dense() / self.divisors


def _apply_scaled[T](function: Callable[[Batch], T], divisors: NDArray[np.float64], batch: Batch) -> T:
    with np.errstate(all="ignore"):
        values = batch.values / divisors
    return function(batch._replace(values=values))


def _sum_scaled_chunks(summarise: BatchSummarizer, divisors: NDArray[np.float64], batch: Batch) -> NDArray[np.float64]:
    size = max(1, _CHUNK_CELLS // batch.values.shape[1])
    chunks = (batch.take_rows(slice(start, start + size)) for start in range(0, max(len(batch.values), 1), size))
    return np.asarray(sum(_apply_scaled(summarise, divisors, chunk) for chunk in chunks))
