"""Converts a batch to the one type and layout of the compiled loops, so that nothing is compiled after the charge."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import Batch, to_loop_array
from privagg.privacy.filters import Floats

_CHUNK_VALUES = 1 << 16  # converted at a time, so that the copy stays in the cache


class Chunk(NamedTuple):
    """Consecutive rows, with `columns` of shape (column_count, row_count). Each row has a code and a weight."""

    columns: Floats
    codes: NDArray[np.int32]
    weights: Floats


def iter_chunks(batch: Batch) -> Iterator[Chunk]:
    """An empty batch has none."""
    step = max(1, min(len(batch.values), _CHUNK_VALUES // batch.values.shape[1]))
    zeros, ones = np.zeros(step, np.int32), np.ones(step)
    for start in range(0, len(batch.values), step):
        values, codes, weights = batch.take_rows(slice(start, start + step))
        with np.errstate(invalid="ignore"):  # a signalling NaN
            columns = to_loop_array(values.T, np.float64)
        yield Chunk(
            columns,
            zeros[: len(values)] if codes is None else to_loop_array(codes, np.int32),
            ones[: len(values)] if weights is None else to_loop_array(weights, np.float64),
        )
