"""Measures an xlsx file before calamine allocates for it. A sheet's declared size includes empty formatted cells."""

import re
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import IO, BinaryIO
from xml.parsers import expat

_CHUNK_BYTES = 1 << 22
_REFERENCE = re.compile(r"([A-Za-z]*)([0-9]*)")
_PLAIN_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)([0-9]+)"[^>]*+(?<!/)>')
_OTHER_CELL = re.compile(rb'c(?:(?<=:c)[\s>]|(?<=<c)(?! r="[A-Z]+[0-9]+")[\s>])')


def count_spanned_cells(stream: BinaryIO) -> int:
    """The sum over the sheets of the cells from A1 to the farthest cell that isn't empty."""
    if not zipfile.is_zipfile(stream):
        return 0
    archive, cell_count = zipfile.ZipFile(stream), 0
    for name in filter(_may_be_sheet, archive.namelist()):
        with archive.open(name) as sheet:
            size = _measure_plain_sheet(sheet)
        with archive.open(name) as sheet:
            height, width = size or _measure_any_sheet(sheet)
        cell_count += height * width
    return cell_count


def _may_be_sheet(name: str) -> bool:
    return "sheet" in name.lower() and name.lower().endswith(".xml")


def _measure_plain_sheet(sheet: IO[bytes]) -> tuple[int, int] | None:
    """Several times faster than an XML parser. None unless each cell's tag starts as Excel writes it."""
    height = width = 0
    for xml in _iter_complete_tags(sheet):
        if _OTHER_CELL.search(xml):
            return None
        if cells := _PLAIN_FILLED_CELL.findall(xml):
            columns, rows = zip(*cells, strict=True)
            height = max(height, *map(int, set(rows)))
            width = max(width, *(_parse_column(letters.decode()) for letters in set(columns)))
    return height, width


def _iter_complete_tags(sheet: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := sheet.read(_CHUNK_BYTES):
        xml, bracket, rest = (rest + chunk).rpartition(b"<")
        rest = bracket + rest[:_CHUNK_BYTES] if bracket else b""
        yield xml
    yield rest


def _measure_any_sheet(sheet: IO[bytes]) -> tuple[int, int]:
    """A row or cell with no reference follows the previous one."""
    row = column = cell_row = height = width = 0

    def handle_tag(name: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, cell_row, height, width
        if (tag := name.rpartition(":")[2]) in ("v", "is"):
            height, width = max(height, cell_row), max(width, column)
        elif tag in ("row", "c") and (match := _REFERENCE.match(attributes.get("r", ""))):
            if tag == "row":
                row, column = int(match[2] or row + 1), 0
            else:
                cell_row, column = int(match[2] or row), _parse_column(match[1]) or column + 1

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_tag
    parser.ParseFile(sheet)
    return height, width


@cache
def _parse_column(letters: str) -> int:
    """A is 1, and AA is 27."""
    return sum((ord(letter) - ord("@")) * 26**power for power, letter in enumerate(reversed(letters.upper())))
