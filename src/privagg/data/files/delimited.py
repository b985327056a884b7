"""CSV and TSV. Each record is validated against the layout and normalized, and Polars then parses the result."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from privagg.data.files.cells import are_empty
from privagg.data.files.header import attach_header, is_name
from privagg.data.files.layout import Layout, detect_layout
from privagg.data.files.numerals import NumberParser
from privagg.data.files.options import SEPARATOR_NAMES
from privagg.data.files.table import Chunk, OpenFile, Table, prefetch_items
from privagg.data.files.text import MAX_RECORD_CHARACTERS, iter_text
from privagg.errors import Arg, InvalidInput

_CHUNK_CHARACTERS_PER_COLUMN = 1 << 12  # Polars has a fixed cost for each column of a chunk.
_MAX_CHUNK_CHARACTERS = 1 << 26


def open_delimited(file: OpenFile) -> Table:
    layout = detect_layout(file)
    separator, width = layout.dialect.separator, len(layout.names)
    file.facts["separator"] = {mark: name for name, mark in SEPARATOR_NAMES.items()}.get(separator, separator)
    parser = NumberParser(file.options, is_point_usual=separator == "," and (width > 1 or bool(file.options.separator)))

    def parse_rows(rows: bytes, floats: Sequence[int], mark: str) -> list[pl.Series]:
        schema = {f"c{column}": pl.String() for column in range(width)} | {f"c{c}": pl.Float64() for c in floats}
        # A synthetic header stops Polars from reading a row's first bytes as a byte-order mark or as compression.
        rows = b"%b\n%b" % (separator.join(schema).encode(), rows)
        # R's NA is common enough for the fast path, except in a last cell that must be tested for emptiness.
        nulls = {f"c{c}": "NA" for c in floats if c < width - 1 or layout.empty_last is None} if b"N" in rows else None
        return pl.read_csv(
            rows, separator=separator, schema=schema, decimal_comma=mark == ",", null_values=nulls or None
        ).get_columns()

    def iter_chunks(numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
        for lines, rows in prefetch_items(_normalize_records(file, layout, numeric, textual)):
            cells, mark = None, parser.get_fast_path_mark(b"." in rows)
            if mark and mark != separator:
                with suppress(pl.exceptions.ComputeError):  # Some cell needs the full parser.
                    cells = parse_rows(rows, numeric, mark)
            cells = cells or parse_rows(rows, [], ".")
            if layout.empty_last is not None and (invalid := are_empty(cells[-1]) != layout.empty_last).any():
                raise InvalidInput(
                    f"line {lines[invalid.arg_true()[0]]} doesn't end as the first row does, so its extra cell may or "
                    "may not be a row name; give the header a cell for each column"
                )
            yield Chunk(lines, {column: cells[column] for column in numeric + textual})

    return attach_header(Table(layout.names, iter_chunks, parser, "line"), layout.header, file)


def _normalize_records(
    file: OpenFile, layout: Layout, numeric: list[int], textual: list[int]
) -> Iterator[tuple[Sequence[int], bytes]]:
    """Chunks of records with the expected cell count and only standard quoting, with their line numbers."""
    dialect, width, offset = layout.dialect, len(layout.names), layout.data_offset
    # The first line with a quote in an unquoted cell, and whether such a quote could close a multiline cell.
    bare_quote_line, is_ambiguous = 0, file.options.multiline
    pending: list[str] = []  # The lines so far of a record with an open quote.
    for chunk in iter_text(file, min(width * _CHUNK_CHARACTERS_PER_COLUMN, _MAX_CHUNK_CHARACTERS), offset):
        if not pending and (count := dialect.count_normalized_lines(encoded := chunk.encode(), width)):
            yield range(offset + 1, offset + count + 1), encoded
            offset += count
            continue
        records, skipped = {}, set[str]()
        for number, line in enumerate(chunk[:-1].split("\n"), offset + 1):
            if line in skipped and not pending:
                continue
            if pending or dialect.is_open(line):
                pending.append(line)
                if len(pending) == 1 or '"' not in line or dialect.is_open(f'"{line}'):
                    continue
                number, line = number - len(pending) + 1, "\n".join(pending)
                is_ambiguous = is_ambiguous or any(map(dialect.is_ambiguous, pending))
            cells = _split_record(file, layout, number, line)
            if pending and cells and (index := _find_embedded_row(file, layout, pending, cells, numeric, textual)):
                raise InvalidInput(
                    t"line {number} opens a quote that encloses line {number + index}, which looks like a row; "
                    t"remove the quote, or give {Arg('multiline', True)} if the cell does span lines"
                )
            if '"' in line and not bare_quote_line and dialect.has_bare_quote(line):
                bare_quote_line = number
            if not cells:
                skipped.add(line)
            elif '"' in line or width == 1:
                records[number] = dialect.separator.join('"{}"'.format(cell.replace('"', '""')) for cell in cells)
            else:
                records[number] = dialect.separator.join(cells)
            pending = []
        offset += chunk.count("\n")
        cause = f"line {bare_quote_line} has a bare quote"
        if bare_quote_line and is_ambiguous:
            raise InvalidInput(f"{cause}, which may end a cell of several lines; quote its cell")
        if bare_quote_line and not (layout.header or file.options.separator):
            raise InvalidInput(t"{cause}, which makes the separator ambiguous; give {Arg('separator')}")
        if sum(map(len, pending)) + len(pending) > MAX_RECORD_CHARACTERS:
            break
        if records:
            yield list(records), ("\n".join(records.values()) + "\n").encode()
    if pending:
        raise InvalidInput(f"line {offset - len(pending) + 1} has a quote that is never closed; close or double it")


def _split_record(file: OpenFile, layout: Layout, number: int, record: str) -> list[str] | None:
    """A record's cells, or None for a comment or a skipped blank line."""
    cells, width, line = layout.dialect.split_cells(record), len(layout.names), f"line {number}"
    fits = cells is not None and len(cells) == width
    if "\n" not in record and layout.is_comment(record, -1 if cells is None else len(cells)):
        if fits and file.accepts_any_text:
            raise InvalidInput(f"{line} could be votes or a comment; quote its first cell, or remove the line")
        file.add_warning(line, "skipped, like any later comment")
        return None
    if cells is None and '"' in record:
        raise InvalidInput(f"{line} has a quote that doesn't end with its cell; close or double it")
    if cells is None:
        raise InvalidInput(t"{line} holds another separator too; give {Arg('separator')} or {Arg('decimal')}")
    # In a table of one column, pandas writes a missing value as "".
    if not record.strip(f' \t"{layout.dialect.separator}') and (width, record) != (1, '""'):
        return [""] * width if (fits or width == 1) and file.keeps_blank_row(line) else None
    if not fits:
        reference = f"the header on line {layout.header} calls for" if layout.header else "the first row has"
        hint = ". If rows start with a row name, add one to the header" if len(cells) == width + 1 else ""
        raise InvalidInput(
            t"{line} has {len(cells)} cell(s) and {reference} {width}; correct the row, "
            t"or describe the file with {Arg('separator')}, {Arg('decimal')} or {Arg('skip')}{hint}"
        )
    return cells


def _find_embedded_row(
    file: OpenFile, layout: Layout, lines: list[str], cells: list[str], numeric: list[int], textual: list[int]
) -> int | None:
    """The index of a continuation line that is a valid row by itself, unless it is the last and parses the same."""
    checked = [column for column in (textual if file.is_label else numeric) if layout.names[column]]
    for index, line in () if file.options.multiline else enumerate(lines[1:], 1):
        row = layout.dialect.split_cells(line)
        if not row or len(row) != len(cells) or any(is_name(row[column].strip(), file) for column in checked):
            continue
        if index < len(lines) - 1 or any(row[column] != cells[column] for column in numeric + textual):
            return index
    return None
