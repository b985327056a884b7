"""How a file is parsed, for the data holder."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from privagg.data.files.cells import format_type, is_number_type
from privagg.data.files.forks import run_outside_fork
from privagg.data.files.header import check_names
from privagg.data.files.opening import open_file, open_table, translate_errors
from privagg.data.files.options import DEFAULT_OPTIONS, FileOptions
from privagg.data.files.paths import format_path, get_file_sizes
from privagg.data.files.reading import Files
from privagg.data.files.table import BAD_ENCODING, FilePath, Table, number_columns
from privagg.display import Report
from privagg.errors import InvalidInput, Message

_MAX_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class Column:
    name: str
    kind: str = "unread"
    missing: int = 0


@dataclass(frozen=True, repr=False)
class Description(Report):
    """Exact counts, and so not private. It quotes no cell below the header."""

    file: str
    facts: dict[str, str]
    rows: int
    columns: tuple[Column, ...]
    remarks: tuple[str, ...]

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [*self.facts.items(), ("rows", f"{self.rows:,}"), ("columns", f"{len(self.columns):,}")]
        # In a wide table, non-numeric columns take priority.
        by_priority = sorted(enumerate(self.columns, 1), key=lambda pair: pair[1].kind == "numbers")
        for number, column in sorted(by_priority[:_MAX_LISTED_COLUMNS]):
            missing = f", {column.missing:,} missing" if column.missing else ""
            lines.append((f"column {number}", f"{column.name!r}: {column.kind}{missing}"))
        if len(self.columns) > _MAX_LISTED_COLUMNS:
            lines.append(("...", f"and {len(self.columns) - _MAX_LISTED_COLUMNS:,} more columns"))
        return f"{self.file} (NOT PRIVATE: for the data's holder only)", lines + [("note", r) for r in self.remarks]

    def to_dict(self) -> dict[str, Any]:
        columns, warnings = list(map(asdict, self.columns)), list(self.remarks)
        return dict(file=self.file, private=False, **self.facts, rows=self.rows, columns=columns, remarks=warnings)


def describe(path: FilePath, options: FileOptions = DEFAULT_OPTIONS) -> Description:
    """The file's format and layout, its row count, and what each column holds.

    A file that would be rejected is described as far as it can be read, with the cause in `remarks`.
    """
    return run_outside_fork(_describe_files, Files(path, options), path)


def _describe_files(files: Files, path: FilePath) -> Description:
    """For a directory or a pattern, the first file's layout, with counts over all files that have its columns."""
    first, *others = (_describe_file(files, file) for file in get_file_sizes(path))
    columns, warnings = first.columns, dict.fromkeys(first.remarks)
    for other in others:
        warnings |= {Message(t"{other.file}: {warning}"): None for warning in other.remarks if warning not in warnings}
        if [column.name for column in other.columns] != [column.name for column in columns]:
            warnings[f"{other.file} has other columns than {first.file}, or another order"] = None
            continue
        pairs = zip(columns, other.columns, strict=True)
        columns = tuple(replace(column, missing=column.missing + added.missing) for column, added in pairs)
    facts = first.facts | ({"files": f"{1 + len(others):,}"} if others else {})
    row_count = sum(description.rows for description in (first, *others))
    return Description(format_path(path), facts, row_count, columns, tuple(warnings))


def _describe_file(files: Files, path: FilePath) -> Description:
    counts, warnings = (0, tuple[Column, ...]()), list[str]()
    with open_file(path, files.options, notify := warnings.append) as file:
        try:
            with translate_errors():
                table = open_table(file)
                try:
                    check_names(table, range(len(table.names)), file)
                except InvalidInput as error:
                    table = replace(table, names=number_columns(len(table.names)))
                    notify(error.message)
                for column in sorted(table.index):
                    notify(Message(t"column {column + 1} is a saved index or a partition, and is read only if named"))
                for running_counts in _iter_counts(table):
                    counts = running_counts
        except InvalidInput as error:
            notify(Message(t"reading stopped, so the counts are incomplete: {error.message}"))
    if file.has_undecoded:
        notify(Message(t"the file {BAD_ENCODING}"))
    return Description(file.name, file.facts, *counts, tuple(warnings))


def _iter_counts(table: Table) -> Iterator[tuple[int, tuple[Column, ...]]]:
    """The running row count and column summaries, at the start and after each chunk."""
    row_count, width = 0, len(table.names)
    missing, texts = np.zeros((2, width), int)
    yield 0, tuple(map(Column, table.names))
    for lines, cells, _ in table.iter_chunks([], list(range(width))):
        row_count += len(lines)
        if table.parser:
            point, comma = table.parser.parse_with_each_mark(pl.concat(cells.values()))
            missing += point.is_nan().fill_null(False).to_numpy().reshape(width, -1).sum(axis=1)
            texts += (point.is_null() & comma.is_null()).to_numpy().reshape(width, -1).sum(axis=1)
            kinds = list(map(_format_kind, row_count - missing - texts, texts, strict=True))
        else:
            missing += [(x.fill_nan(None) if x.dtype.is_float() else x).null_count() for x in cells.values()]
            kinds = ["numbers" if is_number_type(x.dtype) else format_type(x.dtype) for x in cells.values()]
        yield row_count, tuple(map(Column, table.names, kinds, missing.tolist(), strict=True))


def _format_kind(number_count: int, text_count: int) -> str:
    if number_count and text_count:
        return f"numbers, and text in {text_count} row(s)"
    return "numbers" if number_count else "text" if text_count else "empty"
