"""Tables of formats that declare their column types. A column of equal-length lists gives one column per element."""

from collections.abc import Callable, Container, Iterator, Sequence

import polars as pl

from privagg.data.files.table import Chunk, Table, prefetch_items
from privagg.errors import Arg, InvalidInput

CHUNK_CELLS = 1 << 22


def create_typed_table(
    schema: pl.Schema,
    iter_frames: Callable[[list[str], int], Iterator[pl.DataFrame]],
    lengths: dict[str, int] | None = None,
    index: Container[str] = (),
) -> Table:
    """`iter_frames(names, row_count)` yields those stored columns in batches. See `flatten_names` for `lengths`."""
    lengths = lengths or dict.fromkeys(schema, 0)
    names, fields = flatten_names(lengths)

    def split_lists(cells: pl.Series) -> list[pl.Series]:
        if not (length := lengths[cells.name]):
            return [cells]
        if cells.dtype == pl.List and (cells.list.len() != length).any():
            raise InvalidInput(t"the lists of column {cells.name!r} differ in length; pad them or use {Arg('exclude')}")
        arrays = cells.list.to_array(length) if cells.dtype == pl.List else cells
        return arrays.arr.to_struct().struct.unnest().get_columns()

    def iter_chunks(columns: list[int]) -> Iterator[Chunk]:
        stored, lines = list({fields[column][0]: None for column in columns}), range(1, 1)
        for frame in iter_frames(stored, max(1, CHUNK_CELLS // sum(lengths[name] or 1 for name in stored))):
            split = {(cells.name, i): element for cells in frame for i, element in enumerate(split_lists(cells))}
            lines = range(lines.stop, lines.stop + len(frame))
            yield Chunk(lines, {column: split[fields[column]] for column in columns})

    index_columns = frozenset(column for column, (name, _) in enumerate(fields) if name in index)
    types = tuple(getattr(schema[name], "inner") if lengths[name] else schema[name] for name, _ in fields)  # noqa: B009
    return Table(
        names, lambda numeric, textual: prefetch_items(iter_chunks(numeric + textual)), index=index_columns, types=types
    )


def infer_list_length(lengths: Sequence[int | None]) -> int:
    """The required length of a column's lists, or 0. It is published, so one list among nulls can't set it."""
    known = [length for length in lengths if length is not None]
    return known[0] if len(known) > 1 or len(known) == len(lengths) == 1 else 0


def flatten_names(lengths: dict[str, int]) -> tuple[tuple[str, ...], list[tuple[str, int]]]:
    """The table's names, and for each its stored column and element index. A length of 0 means scalars."""
    fields = [(name, index) for name, length in lengths.items() for index in range(length or 1)]
    return tuple(f"{name}[{index}]" if lengths[name] else name for name, index in fields), fields


def is_first_element(name: str) -> bool:
    """Whether `flatten_names` could have given this name to a list's first element."""
    return name.endswith("[0]")
