"""A progress bar for each pass. It is for the data owner only, since its rate reveals the row count."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray
lazy from rich.console import Console
lazy from rich.progress import Progress

from privagg.data.rows import Batch, BatchSummarizer, ProgressCallback, Rows, RowsWrapper
from privagg.privacy.noise import Noise

_LONG_JOB_CELLS = 10**9


@contextmanager
def track_progress(rows: Rows, enabled: bool | None) -> Iterator[Rows]:
    """Yields the same rows, whose passes advance the bar. `enabled=None` shows it for long jobs on a terminal."""
    if enabled is None:
        is_long = not rows.in_memory or rows.row_count * rows.column_count > _LONG_JOB_CELLS
        enabled = is_long and sys.stderr is not None and sys.stderr.isatty()
    if not enabled:
        yield rows
        return
    pass_numbers = count(1)
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Sampling", total=None)

        def begin_pass() -> ProgressCallback:
            bar.reset(task, total=rows.row_count, description=f"Pass {next(pass_numbers)}")
            return partial(bar.advance, task)

        yield _TrackedRows(rows, begin_pass)


@dataclass(eq=False, repr=False)
class _TrackedRows(RowsWrapper):
    begin_pass: Callable[[], ProgressCallback]

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        return self.rows.sum_batches(summarise, self.begin_pass())

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        return self.rows.map_batches(extract, self.begin_pass())

    def sample_rows(self, rate: float, noise: Noise) -> Rows:
        return self.rows.sample_rows(rate, noise)  # Passes over a sample aren't tracked.
