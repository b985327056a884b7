"""The interface of a format: a function from an `OpenFile` to a `Table` of column names and chunks of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from string.templatelib import Template
from typing import BinaryIO, NamedTuple

import polars as pl

from privagg.data.files.numerals import NumberParser
from privagg.data.files.options import FileOptions
from privagg.data.local import Part
from privagg.errors import Arg, InvalidInput, Message

type FilePath = str | PathLike[str]
type Paths = FilePath | Sequence[FilePath]
type Notify = Callable[[str], object]

UNDECODED = "\ufffd"
NO_ROWS = "there are no rows of data; check that this is the right file"
BAD_ENCODING = t"has bytes that can't be decoded; give the file's encoding, such as {Arg('encoding', 'cp1252')}"


@dataclass
class OpenFile:
    """A stream and its options. Collects facts and warnings for the data holder, which never enter a result."""

    name: str
    stream: BinaryIO
    options: FileOptions
    on_close: ExitStack
    is_label: Callable[[str], bool] | None = None
    """Set if the file holds votes, to distinguish a header from a row."""
    accepts_any_text: bool = False
    """Whether any text is a valid vote, so that no text identifies a line as a header or a comment."""
    has_keys: bool = False
    """Whether keys or privacy ids are read. The row count is then never public."""
    id_name: str | None = None
    """The column of privacy ids, if any. Two records may then be one person's, and so can't confirm each other."""
    facts: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    """Maps each warning to the location of its first occurrence."""
    has_undecoded: bool = False

    def add_warning(self, location: str, warning: str | Template) -> None:
        self.warnings.setdefault(Message(warning), location)

    def keeps_blank_row(self, location: str) -> bool:
        """Where the row count may be public, no record's cells may decide whether it is a row."""
        keep, skip = Arg("blank_rows", "keep"), Arg("blank_rows", "skip")
        if self.options.blank_rows:
            return self.options.blank_rows == "keep"
        if self.is_label:
            raise InvalidInput(t"{location} is blank; give {keep} if it is a query with no votes, or else {skip}")
        if self.has_keys:
            self.add_warning(location, t"skipped, like any later blank row; give {keep} if they are data")
        else:
            self.add_warning(
                location, t"read as missing values, like any later blank row; give {skip} if they are gaps"
            )
        return not self.has_keys


class Chunk(NamedTuple):
    lines: Sequence[int]
    cells: dict[int, pl.Series]
    """The requested columns, by index. Each holds text, or a type that the file declares."""
    time_columns: frozenset[int] = frozenset()
    """The columns whose cells were converted to seconds."""


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    iter_chunks: Callable[[list[int], list[int]], Iterator[Chunk]]
    """Reads the rows once, given the indexes of the numeric columns and of the textual columns."""
    parser: NumberParser | None = None
    """Parses text as numbers, in the formats whose columns have no types."""
    unit: str = "row"
    """This format's term for a row's location."""
    has_names: bool = True
    """False if `names` are only column numbers."""
    header: int = 0
    """The line inferred to be the header, if the format declares none."""
    quotable: bool = True
    """False if that line may be a data row, so that no message may quote it."""
    index: frozenset[int] = frozenset()
    """Columns that hold a saved index or a partition's value, and are data only on request."""
    map_columns: Callable[[list[int]], Part] | None = None
    """Memory-maps numeric columns that need no parsing."""
    types: tuple[pl.DataType, ...] = ()
    """Each column's type, if the format declares them."""
    iter_slabs: Callable[[list[int]], Iterator[Chunk]] | None = None
    """Reads numeric columns a few at a time, in the given order, and then does so for the next range of rows."""

    def find_columns(self, names: Iterable[str]) -> list[int]:
        columns = []
        for name in names:
            columns += (matches := match_columns(self.names, name))
            if len(matches) > 1 and not self.names[matches[0]].startswith(f"{name}["):
                raise InvalidInput(f"several columns are named {name!r}; rename them")
            if not matches:
                listing = ", ".join(map(repr, self.names[:12])) + (", ..." if len(self.names) > 12 else "")
                hint = f"the columns are {listing}" if self.quotable else "privagg inspect lists the column names"
                skip = t". If {self.unit} {self.header} isn't the header, give {Arg('skip')}" if self.header else ""
                raise InvalidInput(t"there is no column {name!r}; {hint}{skip}")
        return columns

    def format_column(self, column: int) -> str:
        name = self.has_names and self.quotable and self.names[column]
        return f"column {name or column + 1!r}"

    def format_location(self, line: int, column: int) -> str:
        return f"{self.unit} {line}, {self.format_column(column)}"


def match_columns(names: Sequence[str], name: str) -> list[int]:
    """The exact matches of `name`; else its case-insensitive or numbered matches; else its list elements."""
    name = str(name)
    folded = name.strip().removeprefix("# ").casefold()
    return (
        [column for column, other in enumerate(names) if other == name]
        or [column for column, other in enumerate(names) if (other.strip().casefold() or str(column + 1)) == folded]
        or [column for column, other in enumerate(names) if other.startswith(f"{name}[")]
    )


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yields `items`, computing each in another thread while the previous one is in use. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


def is_panic(error: BaseException) -> bool:
    """Each Rust library has its own class for a panic, which derives from `BaseException` and can't be imported."""
    return type(error).__name__ == "PanicException"


def number_columns(column_count: int) -> tuple[str, ...]:
    return tuple(str(column + 1) for column in range(column_count))
