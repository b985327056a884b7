"""Locates the header of delimited text, which determines the dialect and the column names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from privagg.data.files.dialect import Dialect
from privagg.data.files.header import MAX_HEADER_ROW, Trial, count_titles, is_ruled_out
from privagg.data.files.options import FileOptions
from privagg.data.files.table import NO_ROWS, OpenFile, number_columns
from privagg.data.files.text import Line, iter_nonblank_lines
from privagg.errors import Arg, InvalidInput

_COMMENT = re.compile(r"#(\s|#|$)")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: tuple[str, ...]
    """One for each cell of a row."""
    header: int
    """The header's line number, or 0."""
    data_offset: int
    """The number of lines above the data."""
    header_width: int = 0
    empty_last: bool | None = None
    """If rows have one more cell than the header: True for an empty last cell, False for a row name."""

    def is_comment(self, line: str, cells: int) -> bool:
        """A row may start with # too. `names` is not used here, since the first row can affect its length."""
        if _COMMENT.match(line):
            return cells != self.header_width
        return line.startswith("#") and cells == 1 < self.header_width and self.dialect.separator != " "


class _Candidate:
    """The first record of `lines`, in its own dialect, as a candidate header for the others."""

    def __init__(self, lines: Sequence[Line], options: FileOptions) -> None:
        (self.first, self.text), *self.below = lines
        self.last = self.first
        while (dialect := Dialect.from_line(self.text, options)).is_open(self.text) and self.below:
            self.last, line = self.below.pop(0)
            self.text += f"\n{line}"
        self.dialect = dialect
        self.cells = [cell.strip() for cell in dialect.split_cells(self.text) or self.text.split(dialect.separator)]

    def pair_names(self, row: list[str]) -> list[str] | None:
        """A name for each cell of a row, if this can be its header."""
        if len(row) == len(self.cells) + 1:
            # Either the row ends with a separator, or it starts with a row name from R, which quotes its header.
            return [*self.cells, ""] if not row[-1].strip() else ["", *self.cells] if self.text[0] == '"' else None
        if len(row) == 1 < len(self.cells) and self.dialect.separator == " ":
            return [self.text.strip()]
        return self.cells if len(row) == len(self.cells) else None

    def iter_rows(self) -> Iterator[tuple[str, list[str] | None]]:
        """The text and cells of the records below, until a bare quote could have shifted a record boundary."""
        dialect, lines = self.dialect, list[str]()
        for _, line in self.below:
            lines.append(line)
            if not dialect.is_open(text := "\n".join(lines)):
                yield text, (cells := dialect.split_cells(text))
                if len(lines) > 1 and (cells is None or any(map(dialect.is_ambiguous, lines))):
                    return
                lines = []

    def iter_trials(self) -> Iterator[Trial]:
        for text, row in self.iter_rows():
            if not text.startswith("#"):
                names = row and self.pair_names(row)
                yield (names, row) if row and names else None


def detect_layout(file: OpenFile) -> Layout:
    options, comments, top = _read_top_lines(file)

    def is_header(comment: Line) -> bool:
        """np.savetxt writes its header as a comment, which has a cell for each column and doesn't read as prose."""
        cells = Dialect.from_line(comment[1], options).split_cells(comment[1]) or []
        if not any(cells) or (", " in comment[1] and any(" " in cell.strip() for cell in cells)):
            return False
        trials = _Candidate([comment, *top], options).iter_trials()
        return not is_ruled_out((trial if trial and len(trial[1]) == len(cells) else None for trial in trials), file)

    # Of two comments that could be the header, the second could be a data row, so the first is used.
    commented = [*takewhile(is_header, reversed(comments))][-1:] if options.header is not False else []
    if not (commented or top):
        raise InvalidInput(NO_ROWS)
    header = _Candidate(commented + top, options)
    if options.header is False:
        # One teacher has a vote in every row, so other rows can't confirm a separator that may come from its text.
        if file.accepts_any_text and not options.separator and not header.dialect.is_only_separator(header.text):
            raise InvalidInput(t"line {header.first} has free text and an ambiguous separator; give {Arg('separator')}")
        return Layout(header.dialect, number_columns(len(header.cells)), 0, options.skip)
    if not commented:
        records = (_Candidate(top[start:], options) for start in range(len(top)))
        if titles := count_titles(((record.cells, record.iter_trials()) for record in records), file):
            header = _Candidate(top[titles:], options)
            file.add_warning(f"line {header.first}", "taken for the header, and the lines above it for a title")
    dialect = header.dialect
    if dialect.split_cells(header.text) is None or dialect.separator in "".join(header.cells).partition("\n")[2]:
        raise InvalidInput(f"line {header.first} has a quote that doesn't end with its cell; close or double it")
    first = next((cells for text, cells in header.iter_rows() if not _COMMENT.match(text)), None)
    names = (first and header.pair_names(first)) or header.cells
    empty_last = None if len(names) <= len(header.cells) else not (first and first[-1].strip())
    return Layout(dialect, tuple(names), header.first, header.last, len(header.cells), empty_last)


def _read_top_lines(file: OpenFile) -> tuple[FileOptions, list[Line], list[Line]]:
    """The options with Excel's sep= line applied, the last two leading comments, and the first other lines."""
    options, comments, top = file.options, list[Line](), list[Line]()
    blank = f" \t,;|{options.separator_character or ''}"
    for number, line in iter_nonblank_lines(file):
        if number == 1 and options.header is not False and re.fullmatch(r'"?sep=[\t ,;:|~^]"? *', line):
            options = replace(options, separator=options.separator or line.partition("=")[2][0])
        elif number <= options.skip or not line.replace('""', "").strip(blank):
            continue
        elif not top and _COMMENT.match(line):
            comments = [*comments[-1:], (number, line.removeprefix("# ") if line.strip("# ") else "")]
        else:
            top.append((number, line))
        if len(top) == MAX_HEADER_ROW:
            break
    return options, comments, top
