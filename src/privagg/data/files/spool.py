"""Numbers that are parsed once and read many times: in memory up to MEMORY_BYTES, then in an unlinked file."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from privagg.data.local import BLOCK_CELLS, Part, Selection, create_array_part, get_float_type
from privagg.errors import InvalidInput

MEMORY_BYTES = 256 << 20


class MappedFile:
    """Maps a file again for each read, so that the pages of finished blocks don't accumulate in this process."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def create_part(self, offset: int, shape: tuple[int, int], dtype: DTypeLike, order: Literal["C", "F"]) -> Part:
        def read_rows(rows: Selection) -> NDArray[Any]:
            pages = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
            return np.ndarray(shape, dtype, pages, offset, order=order)[rows]

        return Part(shape[0], read_rows, _get_block_rows(shape[1]), get_float_type(dtype))

    def allocate_bytes(self, byte_count: int) -> int:
        """Extends the file, and returns the offset of the new bytes, which is aligned for float64."""
        offset = -(-os.fstat(self._descriptor).st_size // 8) * 8
        os.ftruncate(self._descriptor, offset + byte_count)
        return offset

    def write_array(self, array: NDArray[Any], offset: int) -> None:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.seek(offset)
            file.write(np.ascontiguousarray(array).data)


def _get_block_rows(column_count: int) -> int:
    return max(1, 4 * BLOCK_CELLS // column_count)


def iter_numbered_blocks(part: Part) -> Iterator[tuple[range, NDArray[Any]]]:
    for start in range(0, part.row_count, part.step):
        block = part.read_rows(slice(start, start + part.step))
        yield range(start + 1, start + 1 + len(block)), block


class Spool:
    def __init__(self, file_bytes: int) -> None:
        self._file: MappedFile | None = None  # Stays open while any of its parts is referenced.
        self.parts: list[Part] = []
        self._free_bytes = MEMORY_BYTES if file_bytes <= MEMORY_BYTES else 0  # Large inputs start on disk.

    def add_block(self, block: NDArray[Any]) -> None:
        if not (file := self._reserve_bytes(block.nbytes)):
            self.parts.append(create_array_part(np.ascontiguousarray(block)))
            return
        with _translate_write_errors():
            file.write_array(block, offset := file.allocate_bytes(block.nbytes))
        self.parts.append(file.create_part(offset, (len(block), block.shape[1]), block.dtype, "C"))

    def add_slabs(self, slabs: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: DTypeLike) -> None:
        """Adds rows of `shape` from `slabs`, each of which holds the next few columns of all those rows.

        On disk each block of rows is contiguous, so that reading one maps few pages.
        """
        (row_count, column_count), cell_bytes, column = shape, np.dtype(dtype).itemsize, 0
        if not (file := self._reserve_bytes(byte_count := row_count * column_count * cell_bytes)):
            cells = np.empty(shape, dtype, "F")
            for slab in slabs:
                cells[:, column : (column := column + slab.shape[1])] = slab
            self.parts.append(create_array_part(cells))
            return
        with _translate_write_errors():
            start, step = file.allocate_bytes(byte_count), _get_block_rows(column_count)
        offsets = {row: start + row * column_count * cell_bytes for row in range(0, row_count, step)}
        for slab in slabs:
            with _translate_write_errors():
                for row, offset in offsets.items():
                    block = slab[row : row + step].astype(dtype, copy=False)
                    file.write_array(block.T, offset + column * len(block) * cell_bytes)
            column += slab.shape[1]
        for row, offset in offsets.items():
            self.parts.append(file.create_part(offset, (min(step, row_count - row), column_count), dtype, "F"))

    def _reserve_bytes(self, byte_count: int) -> MappedFile | None:
        """The file to write to, or None if the bytes fit in memory."""
        self._free_bytes -= byte_count
        if self._free_bytes < 0 and not self._file:
            with _translate_write_errors(), tempfile.TemporaryFile(prefix="privagg-") as file:
                self._file = MappedFile(file)
        return self._file


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"the parsed numbers can't be kept in the temporary directory ({error.strerror}); "
            "set TMPDIR to a directory with 8 bytes free per cell"
        ) from None
