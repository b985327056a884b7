"""How one line of delimited text splits into cells."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privagg.data.files.options import SEPARATOR_NAMES, FileOptions
from privagg.errors import InvalidInput

MAX_COLUMNS = 200_000

_QUOTED_TEXT = r'(?:[^"]++|"")*+'


@dataclass(frozen=True)
class Dialect:
    separator: str
    foreign: str = ""
    """Other separators. They are rejected outside quotes, because they make a row's cells ambiguous."""

    @staticmethod
    def from_line(line: str, options: FileOptions) -> Dialect:
        """The dialect of a file whose first line is `line`."""
        if options.separator_character:
            return Dialect(options.separator_character)
        no_header = options.header is False
        known = "".join(SEPARATOR_NAMES.values())
        others = known.replace(options.decimal or ".", "")
        unquoted = re.sub(f'"{_QUOTED_TEXT}"', "x", line).strip(" ")
        candidates = others if no_header else known
        separator = next((mark for mark in candidates if mark in unquoted), " " if no_header else None)
        if separator is None:  # One column.
            separator = ";" if options.decimal == "," else ","
            return Dialect(separator, "\t;|".replace(separator, ""))
        return Dialect(separator, others.partition(separator)[0] if no_header or separator == " " else "")

    def split_cells(self, record: str) -> list[str] | None:
        """None if a quote is left open or is followed by more text, or if there is a foreign separator."""
        if record.count(self.separator) > MAX_COLUMNS * (1 if self.separator != " " else 20):
            raise InvalidInput(f"a line has more than {MAX_COLUMNS:,} cells; check the line ends, or use .npy")
        if '"' not in record:
            if any(mark in record for mark in self.foreign):
                return None
            cells = record.split(self.separator)
            return [cell for cell in cells if cell] if self.separator == " " else cells
        if not self._regex_patterns[0].fullmatch(record):
            return None
        matches = self._regex_patterns[1].findall(record.strip(" ") + self.separator)
        return [quoted.replace('""', '"') or text for quoted, text in matches]

    def is_only_separator(self, record: str) -> bool:
        others = "\t;|,".replace(self.separator, "")
        return self.separator != " " and Dialect(self.separator, others).split_cells(record) is not None

    def is_open(self, line: str) -> bool:
        """Whether a line that starts outside quotes ends inside them."""
        return '"' in line and bool(self._regex_patterns[2].fullmatch(line))

    def has_bare_quote(self, record: str) -> bool:
        """Whether an unquoted cell holds a quote, as in 6'2"."""
        cells = self._regex_patterns[1].findall(record + self.separator)
        return record.count('"') % 2 == 1 or any('"' in text for _, text in cells)

    def is_ambiguous(self, line: str) -> bool:
        """Whether a line could both start a multiline record and continue one."""
        return self.is_open(line) and (self.is_open(f'"{line}') or self.split_cells(f'"{line}') is not None)

    def count_normalized_lines(self, text: bytes, width: int) -> int:
        """The number of lines if each is `width` cells in the form that Polars expects, and otherwise 0."""
        delimiter = self.separator.encode()
        codes = np.frombuffer(text, np.uint8)
        is_end = codes == ord("\n")
        count, is_mark = int(np.count_nonzero(is_end)), codes == delimiter[0]
        is_mark |= is_end
        marks = np.flatnonzero(is_mark | (codes == ord('"')) if b'"' in text else is_mark)
        if b'"' in text:
            is_quote = codes[marks] == ord('"')
            quotes, marks = marks[is_quote], marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
            adjacent = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
            if len(quotes) % 2 or adjacent.tobytes().translate(None, delimiter + b'\n"'):
                return 0
        ends = marks[width - 1 :: width]
        if len(marks) != count * width or not is_end[ends].all() or any(mark in text for mark in self.foreign.encode()):
            return 0
        if delimiter == b" " and (np.diff(marks, prepend=-1) == 1).any():
            return 0
        # Blank rows and comments need the slow path. Their first byte filters out almost all other lines.
        starts = np.append(0, ends[:-1] + 1)
        first = codes[starts + (codes[starts] == ord('"'))]
        is_suspect = ((first <= ord("#")) | (first == delimiter[0])).any()
        return 0 if is_suspect and re.search(rb'\n(#|[%b \t"]*\n)' % re.escape(delimiter), b"\n" + text) else count

    @cached_property
    def _regex_patterns(self) -> list[re.Pattern[str]]:
        """Patterns for a complete record, for one cell and its separator, and for a line that ends inside quotes."""
        mark = re.escape(self.separator)
        pad, delimiter, quantifier = ("", " ++", "+") if self.separator == " " else (" *+", mark, "*")
        cell = f'(?:{pad}"({_QUOTED_TEXT})"{pad}|(?!{pad}")([^{mark}{re.escape(self.foreign)}]{quantifier}+))'
        field = cell.replace("([", "(?:[").replace(f"({_QUOTED_TEXT})", _QUOTED_TEXT)
        record = f" *+(?:{field}{delimiter}(?!$))*+{field}(?:{delimiter})?"
        unclosed = f' *+(?:{field}{delimiter})*+{pad}"{_QUOTED_TEXT}'
        return [re.compile(pattern) for pattern in (record, cell + delimiter, unclosed)]
