"""Rows whose batches pass through a function of each row alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from privagg.data.rows import Batch, BatchSummarizer, ProgressCallback, RowsWrapper
from privagg.privacy.filters import Floats


@dataclass(eq=False, repr=False)
class TransformedRows(RowsWrapper):
    """Only passes see the change. `transform` must pickle."""

    transform: Callable[[Batch], Batch]

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> Floats:
        return self.rows.sum_batches(partial(_apply_transformed, summarise, self.transform), advance)

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return self.rows.map_batches(partial(_apply_transformed, extract, self.transform), advance)


def _apply_transformed[T](function: Callable[[Batch], T], transform: Callable[[Batch], Batch], batch: Batch) -> T:
    return function(transform(batch))
