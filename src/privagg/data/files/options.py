"""The options of the file readers."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from privagg.errors import Arg, InvalidInput
from privagg.privacy.parameters import validate_choice, validate_integer

SEPARATOR_NAMES = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
"""In detection order. The later ones often occur inside a name or a number."""


@dataclass(frozen=True)
class FileOptions:
    """How to read a file, where that can't be detected.

    Attributes:
        columns: The columns to use, by name. Without a header they are named "1", "2", and so on.
        exclude: The columns to leave out.
        header: Whether a row of names comes before the data. By default one must, and must not look like data.
        decimal: "." or ",". The other is then a thousands separator.
        separator: One character, or "tab".
        skip: How many lines at the top to skip.
        sheet: The name of a workbook's sheet.
        missing: Markers of a missing value, such as "?" or "-999", in addition to NA and its variants.
        encoding: The text's encoding, such as "cp1252", where it isn't UTF-8 or UTF-16.
        multiline: Trust every line break inside quotes, even where the lines look like rows.
        blank_rows: "skip" or "keep" rows whose cells are all empty. By default they are missing values, are
            skipped with `per` or `groups`, and are rejected among votes, where either choice could shift the answers.
    """

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    header: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    skip: int = 0
    sheet: str | None = None
    missing: Sequence[str] = ()
    encoding: str | None = None
    multiline: bool = False
    blank_rows: str | None = None

    def __post_init__(self) -> None:
        validate_integer("skip", self.skip, 0)
        for name in ("columns", "exclude", "missing"):
            if isinstance(getattr(self, name), str):
                raise InvalidInput(t"{Arg(name)} takes a list, not one string")
        if self.blank_rows is not None:
            validate_choice("blank_rows", self.blank_rows, ("skip", "keep"))
        if self.encoding is not None and not _is_stateless(self.encoding):
            raise InvalidInput(t"{Arg('encoding', self.encoding)} is unsupported; use one such as cp1252 or utf-16")
        if self.decimal not in (None, ".", ","):
            raise InvalidInput(t"{Arg('decimal')} must be a point or a comma, not {self.decimal!r}")
        mark = self.separator_character
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n.+-#'):
            raise InvalidInput(t"{Arg('separator', mark)} must be 'tab' or one character that no number holds")

    @property
    def separator_character(self) -> str | None:
        return self.separator and {**SEPARATOR_NAMES, "\\t": "\t"}.get(self.separator, self.separator)

    @property
    def missing_markers(self) -> list[str]:
        """The declared markers, and the empty cell."""
        return ["", *(str(mark).strip() for mark in self.missing)]


def _is_stateless(encoding: str) -> bool:
    """In an encoding with shift sequences, one row could change how the next is decoded."""
    try:
        return bool("a".encode(encoding)) and not codecs.lookup(encoding).name.startswith(("iso2022", "hz", "utf-7"))
    except LookupError:
        return False


DEFAULT_OPTIONS = FileOptions()
