"""Gathers rows from separate columns in one compiled loop. NumPy's per-column calls cost more than the copy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from privagg.compiling import compile_loop


def create_row_reader(columns: Sequence[NDArray[Any]]) -> Callable[[slice | NDArray[np.int64]], NDArray[Any]]:
    """Reads C-ordered rows from at least 8 contiguous, aligned columns of one type."""
    views = [column.view() for column in columns]
    for view in views:
        view.flags.writeable = False  # a typed list holds one type, and this is part of it
    typed_list = _create_list(views[0])  # the list's own methods would be compiled anew in each process
    for view in views[1:]:
        _append_column(typed_list, view)

    def read_rows(rows: slice | NDArray[np.int64]) -> NDArray[Any]:
        indices = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        cells = np.empty((len(indices), len(views)), views[0].dtype)
        _gather_rows(typed_list, indices.astype(np.uint64), cells.reshape(-1))
        return cells

    read_rows(slice(0, 0))  # compiles before anything is charged
    return read_rows


@compile_loop()
def _create_list(start: NDArray[Any]) -> Any:
    columns = List()
    columns.append(start)
    return columns


@compile_loop()
def _append_column(columns: Any, column: NDArray[Any]) -> None:
    columns.append(column)


@compile_loop()
def _gather_rows(columns: Any, rows: NDArray[np.uint64], cells: NDArray[Any]) -> None:
    """Eight columns at a time, so that each write fills most of a cache line. The last eight may overlap."""
    column_count = len(columns)
    for start in range(0, column_count, 8):
        base = min(start, column_count - 8)
        a, b, c, d = columns[base], columns[base + 1], columns[base + 2], columns[base + 3]
        e, f, g, h = columns[base + 4], columns[base + 5], columns[base + 6], columns[base + 7]
        for index, row in enumerate(rows):
            values = a[row], b[row], c[row], d[row], e[row], f[row], g[row], h[row]
            for offset in range(8):
                cells[np.uint64(index * column_count + base + offset)] = values[offset]
