"""A text file as chunks of complete lines."""

import io
import json
from collections.abc import Iterator

from privagg.data.files.table import UNDECODED, OpenFile
from privagg.errors import InvalidInput

MAX_RECORD_CHARACTERS = 1 << 24
FIRST_CHUNK_CHARACTERS = 1 << 16
CHUNK_CHARACTERS = 1 << 22

type Line = tuple[int, str]
"""A line's number, from 1, and its text."""


def iter_text(file: OpenFile, size: int = 0, skip: int = 0) -> Iterator[str]:
    """The text after `skip` lines. Every line ends with a line feed, and an undecodable byte affects one cell."""
    file.stream.seek(0)
    start = b"" if file.options.header is False else file.stream.read(4)  # Never sniff a data row.
    file.stream.seek(0)
    encoding = file.options.encoding or json.detect_encoding(start)
    file.facts["encoding"] = encoding.removesuffix("-sig").upper()
    text = io.TextIOWrapper(file.stream, encoding, errors="replace")
    try:
        chunk = text.read(FIRST_CHUNK_CHARACTERS).removeprefix("\ufeff")
        while lines := chunk + (rest := text.readline(MAX_RECORD_CHARACTERS)):
            if len(rest) == MAX_RECORD_CHARACTERS:
                raise InvalidInput(f"a line is longer than {MAX_RECORD_CHARACTERS:,} characters; check the line ends")
            if "\0" in lines:
                raise UnicodeError
            file.has_undecoded |= UNDECODED in lines
            *skipped, rest = (lines if lines.endswith("\n") else lines + "\n").split("\n", skip)
            skip -= len(skipped)
            if rest:
                yield rest
            chunk = text.read(max(CHUNK_CHARACTERS, size))
    finally:
        if not file.stream.closed:
            text.detach()


def iter_nonblank_lines(file: OpenFile, skip: int = 0) -> Iterator[Line]:
    """The lines after the first `skip` that hold more than white space."""
    lines = (line for chunk in iter_text(file, skip=skip) for line in chunk[:-1].split("\n"))
    return ((number, line) for number, line in enumerate(lines, skip + 1) if line.strip())
