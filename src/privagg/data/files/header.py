"""Distinguishes titles from the header, and the header from data."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from privagg.data.files.numerals import may_be_number
from privagg.data.files.table import OpenFile, Table, match_columns
from privagg.data.missing import MISSING_WORDS
from privagg.errors import Arg, InvalidInput

MAX_HEADER_ROW = 40
"""The last row that can be the header, not counting blank lines and comments."""

_MIN_NUMBERED_NAMES = 3
_TIME = re.compile(r"nat$|[0-9]{4}-[0-9]{2}-[0-9]{2}|(-?[0-9]+ days?,? \+?|-)?[0-9]+:[0-9]{2}:[0-9]{2}")
"""Matches the start of every text that times.py accepts."""

type Trial = tuple[Sequence[str], Sequence[str]] | None
"""The names that a line would give as the header and the cells of a row below it, or None if they can't be paired."""


def is_value(text: str, file: OpenFile) -> bool:
    return file.accepts_any_text or may_be_number(text) or bool(file.is_label and file.is_label(text))


def is_name(text: str, file: OpenFile) -> bool:
    """Whether this text would be rejected in a column of data."""
    markers = (*MISSING_WORDS, *map(_fold_text, file.options.missing_markers))
    return not (is_value(text, file) or _fold_text(text) in markers or _may_be_time(text))


def _may_be_time(text: str) -> bool:
    return bool(_TIME.match(_fold_text(text)))


def _fold_text(text: str) -> str:
    """At least as loose as the matching of missing markers among numbers and among votes."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def is_ruled_out(trials: Iterable[Trial], file: OpenFile) -> bool:
    """Whether two rows would be rejected under a candidate header, so that no change to one row makes it valid."""
    selected = [*(file.options.columns or ()), *file.options.exclude]

    def is_rejected(trial: Trial) -> bool:
        if trial is None:
            return True
        names, cells = trial
        pairs = () if all(names) else zip(names[1:], cells[1:], strict=True)
        has_unnamed = any(cell.strip() and not name for name, cell in pairs)
        has_selected = bool(selected) and all(match_columns(names, name) for name in selected)
        # Both rejected rows could be one person's, so they can't rule out a line that names the privacy ids.
        return has_unnamed and not (has_selected or (file.id_name and match_columns(names, file.id_name)))

    return len(list(islice(filter(is_rejected, trials), 2))) == 2


def count_titles(top: Iterable[tuple[Sequence[str], Iterable[Trial]]], file: OpenFile) -> int:
    """The index of the first line that isn't ruled out, if it and the lines above it are names. Otherwise 0."""
    for index, (cells, trials) in enumerate(top):
        if not any(is_name(cell, file) for cell in cells):
            break
        if not is_ruled_out(trials, file):
            return 0 if any(is_value(cell, file) for cell in cells) else index
    return 0


def attach_header(table: Table, line: int, file: OpenFile) -> Table:
    """Records that the names come from `line`, or are numbers if it is 0. R and pandas leave an index unnamed."""
    if not line:
        return replace(table, has_names=False)
    file.facts["header"] = f"{table.unit} {line}"
    quotable = all(is_name(name, file) for name in table.names)
    return replace(table, header=line, quotable=quotable, index=frozenset([] if table.names[0] else [0]))


def _are_numbered(names: list[str]) -> bool:
    """True of t1, t2, t3. If a row of votes passed, then with one vote changed it would pass too, or be rejected."""
    stem = re.escape(names[0].rstrip("0123456789")) if names else ""
    is_sequence = (all(re.fullmatch(f"{stem}0*{n or ''}", x) for n, x in enumerate(names, first)) for first in (0, 1))
    return len(names) >= _MIN_NUMBERED_NAMES and stem != "" and any(is_sequence)


def check_names(table: Table, columns: Iterable[int], file: OpenFile) -> None:
    """Rejects names that would be accepted as a row of data, since names are published."""
    if not table.header or file.options.header:
        return
    names = [table.names[column] for column in columns]
    hint = t"pass {Arg('header', False)} if it is data, or {Arg('header', True)} if it is the header"
    line = f"{table.unit} {table.header}"
    if file.accepts_any_text:
        if not _are_numbered(names):
            raise InvalidInput(t"any text counts as a vote, so {line} could be votes or column names; {hint}")
        return
    # A time is data only in a listed column, whose name is then public, or in the only column.
    has_time_name = bool(file.options.columns or len(names) > 1) and any(map(_may_be_time, names))
    if any(is_value(name, file) for name in names) or not (has_time_name or any(is_name(name, file) for name in names)):
        raise InvalidInput(t"{line} looks like data, not like column names; {hint}")
