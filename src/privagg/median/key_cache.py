"""Passes that read only the keys that are still queried, since a table's last few keys need most of its passes.

The kernel's sums are exact, and it skips the other keys' rows, so the cache changes nothing but the running time.
"""

from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from privagg.data.local import create_rows
from privagg.data.rows import Batch, Rows, concatenate_batches

_MAX_FRACTION = 1 / 8  # of the keys, and of their rows, that is worth a copy
_MIN_CELLS = 1 << 17  # a pass over fewer takes no longer than a copy


class KeyCache:
    """Holds a copy of a few keys' rows, for as long as the queries stay among those keys."""

    def __init__(self, rows: Rows) -> None:
        self._all_rows = self._rows = rows
        self._is_cached = np.ones(rows.key_count, bool)

    def select_rows(self, is_queried: NDArray[np.bool_]) -> Rows:
        """Rows that include all those of the queried keys, with the same codes."""
        if (is_queried & ~self._is_cached).any():
            self._rows, self._is_cached = self._all_rows, np.ones_like(is_queried)
        if self._is_worth_copying(is_queried):
            batch = concatenate_batches(self._rows.map_batches(partial(_filter_batch, np.append(is_queried, False))))
            self._rows = create_rows(batch.values, batch.codes, len(is_queried), batch.weights)
            self._is_cached = is_queried.copy()
        return self._rows

    def _is_worth_copying(self, is_queried: NDArray[np.bool_]) -> bool:
        rows = self._rows
        if rows.row_count * rows.column_count < _MIN_CELLS or is_queried.sum() > _MAX_FRACTION * self._is_cached.sum():
            return False
        return bool(self._row_counts[is_queried].sum() <= min(_MAX_FRACTION * rows.row_count, rows.sample_limit))

    @cached_property
    def _row_counts(self) -> NDArray[np.int64]:
        return self._all_rows.count_rows_by_key()


def _filter_batch(is_kept: NDArray[np.bool_], batch: Batch) -> Batch:
    """The last entry of `is_kept` serves the code -1."""
    codes = np.zeros(len(batch.values), np.int32) if batch.codes is None else batch.codes
    indexes = np.flatnonzero(is_kept[codes])
    return Batch._make(None if field is None else field[indexes] for field in batch._replace(codes=codes))
