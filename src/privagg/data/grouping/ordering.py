"""The natural order of canonical key values. A sort key is a function of one value, so no value affects two others."""

import math
import re
from collections.abc import Collection
from datetime import date, datetime, timedelta
from typing import Any

_KINDS = (int | float, datetime, date, timedelta, str, tuple, type(None))  # In sort order.
_TEXT_RANK = _KINDS.index(str)

# Not from `calendar`, whose names depend on the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS, _WEEKDAYS = (
    {spelling: number for number, name in enumerate(names.split(), 1) for spelling in (name, name[:3], name[:4])}
    for names in (_MONTH_NAMES, _WEEKDAY_NAMES)
)
_DAY, _MONTH_NAME, _YEAR = "(?P<day>[0-9]{1,2})", f"(?P<month>{'|'.join(_MONTHS)})", "(?P<year>[0-9]{4}|[0-9]{2})"
_DATE_START = re.compile(rf"[qh]?[0-9]+[^0-9]|{_MONTH_NAME}[^a-z]|q[0-9]")  # Saves trying each format on most keys.
_DATE_FORMATS = [
    re.compile(rf"{pattern}(?P<time>,? .*)?")
    for pattern in (
        rf"(?P<month>0?[1-9]|1[0-2])/{_DAY}/{_YEAR}",  # The month comes first wherever it can.
        rf"{_DAY}[./-](?P<month>0?[1-9]|1[0-2])[./-]{_YEAR}",
        r"(?P<month>0?[1-9]|1[0-2])[./-](?P<year>(19|20)[0-9]{2})",
        r"[qh](?P<month>[1-4])[ /-]?(?P<year>[0-9]{4})",
        rf"{_MONTH_NAME}\.? {_DAY},? (?P<year>[0-9]{{4}})",
        rf"({_DAY}\.?[ -]?)?{_MONTH_NAME}[.,]?[ -]?{_YEAR}",
        rf"(?P<year>[0-9]{{4}})[ -]{_MONTH_NAME}",
    )
]
_BAND = re.compile(
    r"(?:(?P<below><|≤|under|below|less than|fewer than|up to)|(?P<above>>|≥|over|above|more than|\()|\[)?=? ?"
    r"(?P<minus>[-−])?[$£€¥₹]? ?(?:(?P<infinity>inf\b)|(?P<number>[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+(?:\.[0-9]+)?"
    r"(?:e[+-][0-9]+)?)(?P<unit>[km]\b)?)"
)
_UNITS = {None: 1, "k": 1e3, "m": 1e6}
_DIGITS = re.compile("[0-9]+")


def sort_values(values: Collection[Any], natural: bool = True) -> list[Any]:
    """Unless `natural`, text is ordered by code point, which needs no parsing."""
    if are_numbers(values) or (not natural and set(map(type, values)) == {str}):
        return sorted(values)
    return sorted(values, key=get_sort_key if natural else _get_plain_sort_key)


def are_numbers(values: Collection[Any]) -> bool:
    return set(map(type, values)) <= {int, float}


def _get_plain_sort_key(value: Any) -> tuple[Any, ...]:
    return (_TEXT_RANK, value) if isinstance(value, str) else get_sort_key(value)


def get_sort_key(value: Any) -> tuple[Any, ...]:
    """Numbers, with texts that are bands or dates; then times; then other text; then None."""
    if isinstance(value, str):
        if _DATE_START.match(text := value.casefold()):
            text = _format_iso_date(text)
        if band := _BAND.match(text):
            side = -1 if band["below"] else bool(band["above"])
            return 0, _parse_band_start(band), side, _pad_digits(text[band.end() :]), value
        calendar_index = _MONTHS.get(text) or len(_MONTHS) + _WEEKDAYS.get(text, math.inf)
        return _TEXT_RANK, calendar_index, _pad_digits(text), value
    if isinstance(value, int | float):
        return 0, value, 0
    kind = next(rank for rank, kind in enumerate(_KINDS) if isinstance(value, kind))
    is_aware = getattr(value, "tzinfo", None) is not None
    return kind, is_aware, [*map(get_sort_key, value)] if isinstance(value, tuple) else value


def _format_iso_date(text: str) -> str:
    """A date with its year first, or else `text`."""
    for pattern in _DATE_FORMATS:
        if match := pattern.fullmatch(text):
            year, month, day = match["year"], match["month"], match.groupdict().get("day") or 0
            century = "" if len(year) == 4 else "19" if year >= "69" else "20"  # As in POSIX.
            return f"{century}{year}-{_MONTHS.get(month, month)}-{day}{match['time'] or ''}"
    return text


def _parse_band_start(band: re.Match[str]) -> float:
    magnitude = math.inf if band["infinity"] else float(band["number"].replace(",", "")) * _UNITS[band["unit"]]
    return -magnitude if band["minus"] else magnitude


def _pad_digits(text: str) -> str:
    """Prefixes each integer with its length, so that text order puts "ward 9" before "ward 10"."""
    return _DIGITS.sub(lambda match: f"{len(digits := match[0].lstrip('0')):03}{digits}", text)
