"""CSV in which text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from privagg.aggregation.columns import Column, format_time
from privagg.aggregation.files.document import Document

_FORMULA = re.compile(r"[\t\r]|\s*(?![+-][0-9]+(\.[0-9]+)?\Z)[=+\-@\uff1d\uff0b\uff0d\uff20]")
# The letters that a spreadsheet reads as part of a number, a time or a date.
_NUMERIC_LETTERS = re.compile(
    r"(?<=\d)([et](?=[+-]?\d)|z$| ?[ap]m$| [ap]$)"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember|t)?|oct(ober)?|(nov|dec)(ember)?"
)
_BAND_MARKS = "[]<>≤≥"  # as in (9, 25], which no spreadsheet reads as a number
_PRESERVED_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,3}[1-9])?")


def format_csv(document: Document) -> str:
    columns = document.build_columns()
    header = [[format_text_cell(column.name) for column in columns]] * document.has_header
    rows = zip(*map(_format_column, columns), strict=True)
    return "\n".join(",".join(row) or '""' for row in (*header, *rows))  # readers skip an empty line


@lru_cache(maxsize=4096)
def format_text_cell(text: str) -> str:
    """A leading apostrophe marks what a spreadsheet would run or change, such as =A1, 007, 1/2, 3E5 or MARCH1."""
    rest = _NUMERIC_LETTERS.sub("", text.lower())
    is_numeric = any(map(str.isdigit, rest)) and not any(x.isalpha() or x in _BAND_MARKS for x in rest)
    is_changed = (is_numeric and not _PRESERVED_NUMBER.fullmatch(text)) or text.lower() in ("true", "false")
    return _quote_cell(f"'{text}" if is_changed or _FORMULA.match(text) else text)


def _format_column(column: Column) -> Iterable[str]:
    if isinstance(column.cells, list):
        return ("" if cell is None else format_text_cell(str(cell)) for cell in column.to_list())
    return map(_format_value_cell, column.to_list())


def _format_value_cell(cell: object) -> str:
    if isinstance(cell, int | float):
        return str(cell).lower().removesuffix(".0")
    return "" if cell is None else _quote_cell(format_time(cell))


def _quote_cell(text: str) -> str:
    """Quotes every separator that a spreadsheet may split at."""
    return text if re.fullmatch(r'[^",;\t\r\n]+', text) else '"{}"'.format(text.replace('"', '""'))
