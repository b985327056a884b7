"""The rows as the published methods read them: all in memory, with the unusable ones marked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop

Array = NDArray[np.float64]

_MAX_MAGNITUDE = 1e120  # from 0 and from the centre, so that no square overflows


@dataclass(frozen=True)
class MarkedRows:
    """Rows, and which of them count. That is computed once, from each row alone, so no iterate can change it."""

    rows: Array
    usable: NDArray[np.bool_]

    @classmethod
    def from_rows(cls, center: Array, rows: Array) -> MarkedRows:
        rows = rows.view()
        rows.flags.writeable = False  # also spares Numba a second compilation for read-only input
        return cls(rows, _mark_usable(rows, center))


@compile_loop()
def _mark_usable(rows: Array, center: Array) -> NDArray[np.bool_]:
    usable = np.empty(len(rows), np.bool_)
    for row in range(len(rows)):
        near = True
        for column in range(len(center)):
            entry = rows[row, column]
            near &= (abs(entry) <= _MAX_MAGNITUDE) & (abs(entry - center[column]) <= _MAX_MAGNITUDE)  # False for NaN
        usable[row] = near
    return usable
