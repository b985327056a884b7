"""A row of totals depends on every row, so each person would count twice. Detection can only reject a file."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.data.local import Part
from privagg.errors import InvalidInput

_MIN_ROWS = 5
_MIN_MAJORITY_ROWS = 10  # With fewer rows, one column's last number may equal the sum by coincidence.
_TAIL_ROWS = 1000
_TOLERANCE = 1e-3


def reject_totals(parts: Sequence[Part]) -> None:
    """Raises if, in most columns, the last numeric row is the others' sum, or half of it (with subtotals)."""
    tail = np.array(list(islice(_iter_last_rows(parts), _TAIL_ROWS)))
    if len(tail) < _MIN_ROWS:
        return
    last = tail[0]
    nonzero, largest = np.isfinite(last) & (last != 0), np.abs(last) > np.fmax.reduce(np.abs(tail[1:]))
    if not 0 < nonzero.sum() <= 2 * largest.sum():  # Saves a pass over most files.
        return
    with np.errstate(all="ignore"):
        ratio = sum(np.nansum(part.read_rows(slice(None)), axis=0) for part in parts) / last - 1
    sums = (np.fmin(abs(ratio - 1), abs(ratio - 2))[nonzero] < _TOLERANCE).sum()
    if 2 * sums >= nonzero.sum() if len(tail) >= _MIN_MAJORITY_ROWS else sums == nonzero.sum() > 1:
        raise InvalidInput("the last row holds totals; remove it, or move it up if it is data")


def _iter_last_rows(parts: Sequence[Part]) -> Iterator[NDArray[Any]]:
    """The rows that hold a number among each part's last `_TAIL_ROWS`, in reverse order."""
    for part in reversed(parts):
        block = part.read_rows(slice(-_TAIL_ROWS, None))
        yield from block[np.isfinite(block).any(axis=1)][::-1]
