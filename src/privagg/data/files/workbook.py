"""Spreadsheets: xlsx, xls and ods."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, BinaryIO
from xml.parsers.expat import ExpatError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
    XmlError,
)

from privagg.data.files.cells import chunk_rows, format_cell
from privagg.data.files.header import MAX_HEADER_ROW, attach_header, count_titles
from privagg.data.files.numerals import NumberParser
from privagg.data.files.table import NO_ROWS, OpenFile, Table, is_panic
from privagg.data.files.workbook_size import count_spanned_cells
from privagg.errors import Arg, InvalidInput

MAX_CELLS = 40_000_000
"""Calamine allocates 32 bytes per cell from A1 to the farthest value, and aborts the process if that fails."""

_ODS_ROW_SPAN = re.compile(rb'number-rows-spanned="(?!1")')

type Row = tuple[int, list[object]]
type Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of a merged range's first and last cell."""


def open_workbook(file: OpenFile) -> Table:
    options = file.options
    with _translate_errors():
        if count_spanned_cells(file.stream) > MAX_CELLS:
            raise InvalidInput(f"the sheets span over {MAX_CELLS:,} cells; clear any far from the table, or use CSV")
        file.stream.seek(0)
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(file.stream), options.sheet)
        merges = _get_merges(sheet, file.stream)
    if max((bottom for _, (bottom, _) in merges), default=0) * sheet.width > MAX_CELLS:
        raise InvalidInput(f"merged cells extend the sheet to over {MAX_CELLS:,} cells; unmerge them, or use CSV")
    file.facts["sheet"] = sheet.name
    rows = islice(_iter_rows(sheet), options.skip, None)
    filled = ((number, list(map(format_cell, row))) for number, row in rows if not _is_blank(row))
    if not sheet.height or not (top := list(islice(filled, MAX_HEADER_ROW))):
        raise InvalidInput(NO_ROWS)
    no_header, span = options.header is False, _get_span(top[0][1])
    if no_header:
        names = [str(column + 1) if options.columns or column in span else "" for column in range(len(top[0][1]))]
        header = top[0][0] - 1 if file.is_label else options.skip
    else:
        texts = [cells for _, cells in top]
        trials = [[(cells, row) for row in texts[start:]] for start, cells in enumerate(texts, 1)]
        titles = count_titles(zip(texts, trials, strict=True), file)
        header, names = top[titles]
        if titles:
            file.add_warning(f"row {header}", "taken for the header, and the rows above it for a title")

    def iter_data() -> Iterator[Row]:
        last_filled, last_blank = header, None
        for number, row in _fill_merged_cells(islice(_iter_rows(sheet), header, None), merges, header, len(names)):
            if not _is_blank(row):
                # The sheet's width can't be used, since one row can increase it.
                if no_header and not options.columns and _get_span(list(map(format_cell, row))) != span:
                    raise InvalidInput(t"row {number} spans other columns than the first; choose with {Arg('columns')}")
                last_filled = number
                yield number, row
            elif file.keeps_blank_row(f"row {number}"):
                last_blank = number
                yield number, [None] * len(names)
        # A sheet stores no trailing blank rows, so removing this one record would remove those above it too.
        if last_blank == last_filled - 1 and not file.is_label:
            raise InvalidInput(
                t"row {last_blank} is blank, and only the last row makes it part of the table; "
                t"write NA in it if it is data, or else give {Arg('blank_rows', 'skip')}"
            )

    table = Table(tuple(names), partial(chunk_rows, iter_data()), NumberParser(options))
    return attach_header(table, 0 if no_header else header, file)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except PasswordError:
        raise InvalidInput("this workbook has a password; save it again without one") from None
    except XmlError, ExpatError:
        raise InvalidInput("this workbook's XML is damaged; save it again") from None
    except BaseException as error:
        if isinstance(error, CalamineError | zipfile.BadZipFile | RuntimeError) or is_panic(error):
            raise InvalidInput(
                "this isn't a readable workbook; unpack it if it is an archive, or save it again without a password"
            ) from None
        raise


def _iter_rows(sheet: CalamineSheet) -> Iterator[Row]:
    """Columns count from A, wherever the first value is. An error such as #N/A is a missing value."""
    margin: list[object] = [""] * (sheet.start or (0, 0))[1]
    stored: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
    number = 0
    try:
        for number, row in enumerate(stored, 1):
            is_blank = row.count("") == len(row)
            yield number, [] if is_blank else margin + [None if hasattr(cell, "value") else cell for cell in row]
    except BaseException as error:
        if isinstance(error, OverflowError) or is_panic(error):
            raise InvalidInput(
                f"row {number + 1} has a date or duration that is out of range; correct it, or format it as a number"
            ) from None
        raise


def _fill_merged_cells(rows: Iterator[Row], merges: list[Merge], header: int, width: int) -> Iterator[Row]:
    """Copies a merged cell's value down its first column, as pandas merges the repeated keys of an index."""
    starts = defaultdict(list)
    for (top, column), (bottom, _) in merges:
        if header <= top < bottom and column < width:
            starts[top + 1].append((column, bottom + 1))
    active: dict[int, tuple[int, object]] = {}  # By column, the range's last row and its value.
    number = header
    for number, row in rows:
        if active := {column: pair for column, pair in active.items() if number <= pair[0]}:
            row = row or [""] * width
            for column, (_, value) in active.items():
                row[column] = value
        for column, last_row in starts.get(number, ()):
            if row and not _is_blank([row[column]]):
                active[column] = last_row, row[column]
        yield number, row
    # The sheet ends at its last stored value, and a range's rows must not depend on whether a record follows them.
    for extra in range(number + 1, max((last_row for last_row, _ in active.values()), default=0) + 1):
        values = {column: value for column, (last_row, value) in active.items() if extra <= last_row}
        yield extra, [values.get(column, "") for column in range(width)]


def _get_merges(sheet: CalamineSheet, stream: BinaryIO) -> list[Merge]:
    try:
        return sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        if _ODS_ROW_SPAN.search(zipfile.ZipFile(stream).read("content.xml")):
            raise InvalidInput("cells merged across rows can't be read from ods; save it as xlsx") from None
        return []


def _is_blank(row: list[object]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in row)


def _get_span(texts: list[str]) -> range:
    filled = [column for column, text in enumerate(texts) if text]
    return range(filled[0], filled[-1] + 1) if filled else range(0)


def _choose_sheet(book: CalamineWorkbook, name: str | None) -> CalamineSheet:
    if name in book.sheet_names:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=True)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if name is None and len(filled) == 1:
        return filled[0]
    cause = "several sheets hold data" if name is None else f"there is no sheet {name!r}"
    raise InvalidInput(t"{cause}; choose one of {', '.join(map(repr, book.sheet_names))} with {Arg('sheet')}")
