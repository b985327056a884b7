"""NumPy's .npy files, memory-mapped. Nothing is unpickled."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from tokenize import TokenError

import numpy as np
import polars as pl

from privagg.data.files.cells import mask_missing
from privagg.data.files.spool import MappedFile, iter_numbered_blocks
from privagg.data.files.table import NO_ROWS, Chunk, OpenFile, Table, number_columns
from privagg.data.local import Part
from privagg.data.sources.arrays import NUMBER_KINDS
from privagg.errors import InvalidInput


def open_npy(file: OpenFile) -> Table:
    stream, npy = file.stream, np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except ValueError, SyntaxError, TokenError:
        raise InvalidInput("the .npy header is damaged; save the array again") from None
    file.facts["type"] = str(dtype)
    if dtype.kind not in "biufSU":
        raise InvalidInput("the array holds Python objects or records; save it as an array of numbers or text")
    if len(shape) == 1:  # As for an array in memory: one column of numbers, or the votes on one query.
        shape = (1, shape[0]) if file.is_label else (shape[0], 1)
    if len(shape) != 2 or not shape[1]:
        raise InvalidInput(NO_ROWS if 0 in shape else f"the array has {len(shape)} dimensions; reshape it to two")
    offset, (row_count, width) = stream.tell(), shape
    if stream.seek(0, os.SEEK_END) != offset + math.prod(shape) * dtype.itemsize:
        raise InvalidInput("the file is truncated, or holds several arrays; save one array again")
    part = MappedFile(stream).create_part(offset, (row_count, width), dtype, "F" if fortran else "C")

    def map_columns(columns: list[int]) -> Part:
        selected = slice(None) if columns == list(range(width)) else columns
        return replace(part, read_rows=lambda rows: mask_missing(part.read_rows(rows)[:, selected], file.options))

    def iter_chunks(numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
        native = np.float64 if dtype.kind == "f" and dtype.itemsize > 8 else dtype.newbyteorder("=")
        for lines, block in iter_numbered_blocks(part):
            yield Chunk(lines, {column: pl.Series(block[:, column].astype(native)) for column in numeric + textual})

    mapper = map_columns if dtype.kind in NUMBER_KINDS else None
    return Table(number_columns(width), iter_chunks, has_names=False, map_columns=mapper)
