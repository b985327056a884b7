"""A workbook with a sheet for the values and a sheet for the guarantee and the notes."""

import io
import math
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from xlsxwriter import Workbook

from privagg.aggregation.files.document import Document
from privagg.errors import PrivaggError

_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT_LENGTH = 1_048_576, 16_384, 32_767
_MAX_INTEGER = 10**15  # a spreadsheet keeps 15 digits
_FIRST_YEAR = 1905  # within both of Excel's date systems, which start in 1900 and 1904
_MAX_COLUMN_PIXELS = 360
_NOTES_WIDTHS = 14, 110  # in characters


def write_workbook(document: Document, path: Path) -> None:
    columns = document.build_columns()
    if len(columns) > _MAX_COLUMNS or len(columns[0].cells) >= _MAX_ROWS:
        raise PrivaggError(f"a sheet holds {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns: write .csv or .parquet")
    title, lines = document.result.build_summary()
    buffer = io.BytesIO()
    all_cells = [column.to_list() for column in columns]
    times = [cell for cells in all_cells for cell in cells if isinstance(cell, date | timedelta)]
    # Excel displays a negative duration only in its 1904 date system.
    is_1904 = any(isinstance(time, timedelta) and time < timedelta() for time in times)
    with Workbook(buffer, {"in_memory": True, "date_1904": is_1904}) as book:
        fraction = ".000" * any(isinstance(time, timedelta) and time.microseconds for time in times)
        patterns = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", timedelta: f"[h]:mm:ss{fraction}"}
        formats = {kind: book.add_format({"num_format": pattern}) for kind, pattern in patterns.items()}
        formats[str] = book.add_format({"num_format": "@"})  # so that it stays text if the cell is edited
        bold = book.add_format({"bold": True, "num_format": "@", "valign": "top"})
        wrapped = book.add_format({"text_wrap": True, "num_format": "@"})

        sheet = book.add_worksheet("Table" if document.result.guarantee.private else "NOT PRIVATE")
        for index, (column, cells) in enumerate(zip(columns, all_cells, strict=True)):
            _write_text(sheet, 0, index, column.name, bold)
            for row, cell in enumerate(cells, 1):
                _write_cell(sheet, row, index, cell, formats)
        sheet.freeze_panes(1, 0)
        sheet.autofit(_MAX_COLUMN_PIXELS)

        notes = book.add_worksheet("Notes")
        for row, (label, text) in enumerate([("title", title), *lines]):
            _write_text(notes, row, 0, label, bold)
            _write_text(notes, row, 1, text, wrapped)
        for index, width in enumerate(_NOTES_WIDTHS):
            notes.set_column(index, index, width)
    path.write_bytes(buffer.getvalue())


def _write_cell(sheet: Any, row: int, column: int, cell: object, formats: dict[type, Any]) -> None:
    """In its own type if a spreadsheet holds it exactly, and otherwise as text."""
    match cell:
        case None:
            pass
        case bool():
            sheet.write_boolean(row, column, cell)
        case int() | float() if abs(cell) < (_MAX_INTEGER if isinstance(cell, int) else math.inf):
            sheet.write_number(row, column, cell)
        case date() if cell.year >= _FIRST_YEAR and getattr(cell, "tzinfo", None) is None:
            sheet.write_datetime(row, column, cell, formats[datetime if isinstance(cell, datetime) else date])
        case timedelta():
            sheet.write_number(row, column, cell / timedelta(days=1), formats[timedelta])
        case _:
            _write_text(sheet, row, column, str(cell), formats[str])


def _write_text(sheet: Any, row: int, column: int, text: str, cell_format: Any) -> None:
    text = text.encode(errors="backslashreplace").decode()
    if len(text) > _MAX_TEXT_LENGTH:
        raise PrivaggError(f"a sheet's cell holds {_MAX_TEXT_LENGTH:,} characters: write .csv or .parquet")
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as XML
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], cell_format)
    else:
        sheet.write_string(row, column, text, cell_format)
