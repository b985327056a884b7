"""Parses text as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from privagg.data.files.options import FileOptions
from privagg.data.missing import MISSING_WORDS
from privagg.errors import Arg, InvalidInput

_HOMOGLYPHS = {"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"} | {
    chr(0xFEE0 + ord(character)): character for character in "0123456789.+-"
}
_MARKS = t"{Arg('decimal', '.')} or {Arg('decimal', ',')}"
_TRANSLATION = str.maketrans(_HOMOGLYPHS)
_CURRENCY = r"(?:(?:us|ca|au|nz|hk|mx|[acrs])?\$|[£¥€₹₩₪₫₱₴₺₽฿]|usd|eur|gbp|chf|cad|aud|jpy|inr|kr\.?|zł|kč)"
_AMOUNT = r"[.,]?[0-9](?:[0-9.,' ]*[0-9])?"
_CURRENCY_RULES = (
    (rf"^\((?:{_CURRENCY} *({_AMOUNT})|({_AMOUNT}) *{_CURRENCY})\)$|^{_CURRENCY} *\(({_AMOUNT})\)$", "-${1}${2}${3}"),
    (rf"^{_CURRENCY} *-$|^- *{_CURRENCY}$", "0"),
    (rf"^(?:([+-]?){_CURRENCY} *|{_CURRENCY} *([+-]))({_AMOUNT})$", "${1}${2}${3}"),
    (rf"^([+-]?{_AMOUNT}) *{_CURRENCY}$", "${1}"),
)
"""Rewrites an amount as a plain number. Accounting formats put a negative in parentheses, and write 0 as a dash."""
# No amount in these currencies has a decimal comma followed by three digits.
_GROUPED_AMOUNT = r"^[(+-]?(?:us)?[$£¥₹] *[(+-]?[1-9][0-9]{0,2},[0-9]{3}\)?$"
_CURRENCY_CELL = re.compile("|".join(pattern for pattern, _ in _CURRENCY_RULES))
_NUMBER = re.compile(r"[+-]?([.,]?\d[\d.,' ]*(e[+-]?\d+)?|inf|infinity)|[+-]nan|true|false")


def may_be_number(text: str) -> bool:
    """True of every text that `NumberParser` parses as a number."""
    text = text.strip().lower().translate(_TRANSLATION)
    return bool(_NUMBER.fullmatch(text) or _CURRENCY_CELL.match(text))


class NumberParser:
    """Parses one file's numbers.

    Unless the user declares the decimal mark, the only mark in 1,234 or 1.234 is read as that. The rest of the file
    never turns it into a thousands separator: it can only confirm that mark, or cause the file to be rejected.
    """

    def __init__(self, options: FileOptions, is_point_usual: bool = False) -> None:
        """`is_point_usual` holds for a format whose decimal mark is a point by convention."""
        self._declared, self._is_point_usual = options.decimal, is_point_usual
        words = map(str.lower, options.missing_markers)
        self._words = {"true": "1", "false": "0"} | dict.fromkeys([*MISSING_WORDS, *words], "nan")
        self._certain: dict[str, str] = {}  # Per mark, the first location where it must be the decimal mark.
        self._ambiguous: dict[str, str] = {}  # Per mark, the first location where it might group thousands.
        self._currencies: dict[int, str] = {}  # Per column, the first currency symbol.

    def parse_with_each_mark(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Each cell's value if the decimal mark is a point, and if it is a comma. Null where that fails."""
        text = cells.fill_null("").str.strip_chars().str.to_lowercase().replace(self._words)
        text = text.str.replace_many(list(_HOMOGLYPHS), list(_HOMOGLYPHS.values()))
        if text.str.contains(_CURRENCY).any():
            if not self._declared:  # The suffix leaves only the reading with a decimal point.
                text = text.str.replace(r"(,[0-9]{3})", "${1}.0").zip_with(text.str.contains(_GROUPED_AMOUNT), text)
            for pattern, replacement in _CURRENCY_RULES:
                text = text.str.replace(pattern, replacement)

        def parse_with(mark: str, other: str) -> pl.Series:
            grouped = "|".join(rf"(?:[{space}][0-9]{{3}})+" for space in (other, " ", "'"))
            is_grouped = text.str.contains(rf"^[+-]?[1-9][0-9]{{0,2}}(?:{grouped})(?:[{mark}][0-9]+)?$")
            result = text.str.replace_all(f"[{other} ']", "").zip_with(is_grouped, text) if is_grouped.any() else text
            result = result if mark == "." else result.str.replace_many([".", ","], [",", "."])
            return result.cast(float, strict=False)

        return parse_with(".", ","), parse_with(",", ".")

    def get_fast_path_mark(self, has_point: bool) -> str | None:
        """The mark with which Polars parses a chunk as `parse_columns` would, if validation can skip that chunk."""
        if (self._declared or ("," if "," in self._certain else ".")) == ",":
            return None if has_point else ","
        return "." if not has_point or self._declared or "." in self._certain or self._is_point_usual else None

    def parse_columns(self, series: dict[int, pl.Series], locate: Callable[[int, int], str]) -> NDArray[np.float64]:
        """The values of `series`, concatenated, with NaN if missing. `locate(column, row)` formats a location."""
        cells, columns = pl.concat(series.values()), list(series)
        row_count = len(cells) // len(columns)

        def locate_cell(index: int) -> str:
            return locate(columns[index // row_count], index % row_count)

        values, rest = np.empty(len(cells)), np.arange(len(cells))
        if self._declared == "." or (not self._declared and "." in self._certain):
            result = cells.cast(float, strict=False)
            values, rest = result.to_numpy(writable=True), result.is_null().arg_true().to_numpy()
        point, comma = self.parse_with_each_mark(cells.gather(rest))
        by_point, by_comma = point.is_not_null().to_numpy(), comma.is_not_null().to_numpy()
        valid = {".": by_point, ",": by_comma, None: by_point | by_comma}[self._declared]
        if (invalid := np.flatnonzero(~valid)).size:
            first = invalid[np.argmin(rest[invalid] % row_count)]
            cell = locate_cell(rest[first])
            if by_point[first] or by_comma[first]:
                raise InvalidInput(t"{cell} isn't a number with {Arg('decimal', self._declared)}; correct either")
            if "%" in (text := cells[int(rest[first])]) and may_be_number(text.replace("%", "")):
                raise InvalidInput(
                    f"{cell} holds a percentage, and 5% could mean 5 or 0.05; "
                    "remove the % signs, or format the column as numbers before you save it"
                )
            raise InvalidInput(
                t"{cell} holds text or a date, not a number; declare it with {Arg('missing')}, leave the column out "
                t"with {Arg('exclude')}, remove a row of units or totals, or {Arg('skip')} the lines above the header. "
                t"Times such as 2024-01-31 or 1:30:00 are values if {Arg('columns')} lists their column"
            )
        self._check_currencies(series, locate)
        with_point, with_comma = point.to_numpy(), comma.to_numpy()
        if self._declared:
            values[rest] = with_point if self._declared == "." else with_comma
            return values
        ambiguous = {".": np.abs(with_point) < np.abs(with_comma), ",": np.abs(with_comma) < np.abs(with_point)}
        for locations, masks in ((self._certain, {".": ~by_comma, ",": ~by_point}), (self._ambiguous, ambiguous)):
            for mark, mask in masks.items():
                if mark not in locations and mask.any():
                    locations[mark] = locate_cell(rest[mask.argmax()])
        values[rest] = np.where(~by_point | ambiguous[","], with_comma, with_point)
        return values

    def _check_currencies(self, series: dict[int, pl.Series], locate: Callable[[int, int], str]) -> None:
        has_currency = pl.concat(series.values()).str.contains(f"(?i){_CURRENCY}").any()
        for column, cells in series.items() if has_currency else ():
            symbols = (
                cells.str.to_lowercase().str.extract(_CURRENCY, 0).filter(has_digit := cells.str.contains("[0-9]"))
            )
            for first in symbols.drop_nulls()[:1]:
                if (differs := symbols != self._currencies.setdefault(column, first)).any():
                    location = locate(column, has_digit.arg_true()[differs.arg_true()[0]])
                    raise InvalidInput(f"{location} has another currency than the cells above; convert them to one")

    def validate_decimal_mark(self) -> None:
        """Call after the last chunk."""
        if len(self._certain) == 2:
            raise InvalidInput(
                f"{self._certain['.']} is written with a decimal point, and {self._certain[',']} with a decimal comma; "
                "write every number the same way"
            )
        for mark, location in self._ambiguous.items():
            if mark != next(iter(self._certain), "." if self._is_point_usual else None):
                raise InvalidInput(t"{location} can be read two ways, as its mark may group thousands; set {_MARKS}")
