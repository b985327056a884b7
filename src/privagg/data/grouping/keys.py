"""The keys of a table of answers. A row's key is a function of that row's cells. Proof: docs/proofs/rows.md."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from itertools import repeat
from numbers import Real
from operator import call, itemgetter
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.factors import Factors, Indices, factorize_pairs, renumber_indices, to_python_value
from privagg.data.grouping.ordering import are_numbers, sort_values
from privagg.data.predicates import is_instance, is_missing
from privagg.errors import Arg, InvalidInput

MAX_KEYS = 1_000_000

type Key = tuple[Any, ...]
"""A canonical value for each key column."""

_NUMERAL = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?")
DURATION = re.compile(r"(?:(-?[0-9]{1,8}) days?,? \+?|(-))?([0-9]{1,10}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)")
"""Groups: days, sign, hours, minutes, seconds. The sign of the days applies only to them, as in Python and pandas."""
_STRINGS = "strings"  # The kind of a typed column if any of its cells is a `str`, whatever that cell represents.


def canonicalize(cell: Any) -> Any:
    """One spelling for all cells that are equal, so that a published key says nothing of any one row's spelling."""
    if type(cell) in (str, int):
        return cell
    if is_missing(cell := to_python_value(cell)):
        return None
    if isinstance(cell, str | bytes):
        return str.__str__(cell) if isinstance(cell, str) else cell.decode(errors="backslashreplace")
    if isinstance(cell, Real | Decimal):
        number: Any = cell if math.isfinite(cell) and cell == math.floor(cell) else float(cell)
        return int(number) if math.isfinite(number) and number == int(number) else number
    if isinstance(cell, datetime):
        timestamp = cell if cell.tzinfo is None else cell.astimezone(UTC)
        return datetime.combine(timestamp.date(), timestamp.timetz()).replace(fold=0)
    if isinstance(cell, date):
        return date(cell.year, cell.month, cell.day)
    if isinstance(cell, timedelta):
        return timedelta(cell.days, cell.seconds, cell.microseconds)
    if isinstance(cell, tuple):
        return tuple(map(canonicalize, cell))
    if is_instance(cell, "pandas", "Interval"):
        return format_interval(cell.left, cell.right, cell.closed)
    is_naive_time = isinstance(cell, time) and not cell.tzinfo
    if is_naive_time or isinstance(cell, UUID | Enum) or is_instance(cell, "pandas", "Period"):
        return str(cell)
    raise InvalidInput(f"a key has the type {type(cell).__name__}; convert the keys to text, numbers or dates")


def are_canonical(cells: Iterable[Any]) -> bool:
    """Whether their types alone show that `canonicalize` would change none. It saves a call for each cell."""
    return set(map(type, cells)) <= {str, int}


def format_interval(left: Any, right: Any, closed: str) -> str:
    """`closed` is "left", "right", "both" or "neither", as in pandas."""
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return f"{opening}{canonicalize(left)}, {canonicalize(right)}{closing}"


def canonicalize_text(cell: Any) -> Any:
    """`canonicalize` for a file, whose cells have no types: 2020 and 2020.0 are a number, and 007 and 1.10 are text."""
    if type(cell) is not str and not isinstance(cell := canonicalize(cell), str):
        return cell
    if _NUMERAL.fullmatch(cell):
        number = canonicalize(Decimal(cell))
        return number if cell in (str(number), f"{number}.0") else cell
    return unicodedata.normalize("NFC", cell)  # macOS saves an accent apart from its letter


def fold_text(text: str) -> str:
    """Removes differences of letter case, spacing, Unicode form and timestamp notation."""
    if not (text.isascii() and text.isprintable()):
        visible = (char for char in text if char.isspace() or unicodedata.category(char) not in ("Cc", "Cf"))
        text = unicodedata.normalize("NFKC", "".join(visible))
    text = " ".join(text.casefold().split())
    if ":" in text:
        with suppress(ValueError, OverflowError):
            text = str(canonicalize(datetime.fromisoformat(text.upper()))).removesuffix(" 00:00:00")
    return text


def fold_key(value: Any) -> Any:
    """The value that all spellings of one key in a file share. A label may end with a stray period."""
    if not isinstance(value, str):
        return value
    text = fold_text(value)
    return canonicalize_text(text.removesuffix(".") or text or None)


def factorize_keys(columns: Sequence[Factors], untyped: bool, limited: bool) -> Factors:
    """Each row's `Key`. If `limited`, more than `MAX_KEYS` are rejected before they are built."""
    keys = Factors(np.zeros(len(columns[0].indices), np.int32), [()])
    for column in columns:
        check_key_count(limited * len(column.values))
        if untyped or not are_canonical(column.values) or column.indices.min(initial=0) < 0:
            column = column.map_values(canonicalize_text if untyped else canonicalize)
        positions, values = column
        if keys.values == [()]:
            keys = Factors(positions, list(zip(values)))
        else:
            positions, prefixes, suffixes = factorize_pairs(keys.indices, positions)
            check_key_count(limited * len(prefixes))
            pairs = zip(prefixes.tolist(), suffixes.tolist(), strict=True)
            keys = Factors(positions, [(*keys.values[first], values[second]) for first, second in pairs])
    return keys


def check_key_count(count: int) -> None:
    if count > MAX_KEYS:
        raise InvalidInput(
            t"a table may have at most {MAX_KEYS:,} keys; use coarser keys, or list fewer in {Arg('keys')}"
        )


def sort_keys(keys: Collection[Key], natural: bool = True) -> list[Key]:
    """Sorted by each column in turn. No key affects two others' order. See `sort_values`."""
    if len(keys) > 1 and len(next(iter(keys))) == 1:
        return list(zip(sort_values([value for (value,) in keys], natural)))
    keys, ranks = list(keys), []
    for column in zip(*keys, strict=True):
        ordered = sort_values(set(column), natural)
        ranks.append([*map({value: rank for rank, value in enumerate(ordered)}.__getitem__, column)])
    return [keys[index] for index in np.lexsort(ranks[::-1]).tolist()] if ranks else keys


class Codebook:
    """Encodes the rows' keys as their indices in a list.

    A cell matches an equal key, or else one of another type that means the same, as 2020 and "2020" do. An `untyped`
    cell has no type to differ in, so it matches another spelling of itself, or else any key that means the same.
    """

    def __init__(self, keys: Sequence[Key], untyped: bool = False, public: bool = True) -> None:
        self.key_count, self._keys, self._untyped, self._public = len(keys), keys, untyped, public
        normalized = (tuple(map(canonicalize_text, key)) for key in keys) if untyped and public else keys
        self._codes = dict(zip(normalized, range(len(keys)), strict=True))
        if len(self._codes) < len(keys):
            raise InvalidInput(t"{Arg('keys')} lists a key twice; list each once")

    @cached_property
    def key_classes(self) -> Indices | None:
        """For a file's candidate keys, each one's equivalence class under `fold_key`. See spellings.py."""
        if self._public or not self._untyped:
            return None
        columns, classes = list(zip(*self._keys, strict=True)), dict[Key, int]()
        fold = cache(fold_key) if len(columns) > 1 else fold_key  # A single column repeats no value.
        folded = zip(*(map(fold, column) for column in columns), strict=True)
        return np.array([classes.setdefault(key, len(classes)) for key in folded], np.int32)

    def encode_keys(self, keys: Factors) -> NDArray[np.int32]:
        """-1 for a row whose key isn't listed."""
        codes = np.fromiter(map(self._codes.get, keys.values, repeat(-1)), np.int32, len(keys.values))
        for match_key in self._iter_matchers() if codes.min(initial=0) < 0 else ():
            for index in np.flatnonzero(codes < 0).tolist():
                codes[index] = match_key(keys.values[index])
        return renumber_indices(keys.indices, codes)

    def check_types(self, kinds: Sequence[set[str]], names: Sequence[str]) -> None:
        """Refuses keys that no cell of a column's kind could match, given the `get_key_kinds` of the rows' keys."""
        for name, actual, listed in zip(names, kinds, zip(*self._keys, strict=True), strict=True):
            if _STRINGS in actual:  # That type could hold any key.
                continue
            if actual and (expected := _get_kinds(set(listed) - {None, ""})) and actual.isdisjoint(expected):
                raise InvalidInput(
                    t"{Arg('keys')} lists {min(expected)}, but {name!r} holds {min(actual)}; convert one"
                )

    def _iter_matchers(self) -> Iterator[Callable[[Key], int]]:
        """Functions from a key that isn't listed to its code or -1, from the strictest to the loosest."""
        if self._untyped:
            yield from map(self._create_spelling_matcher, (fold_key, _parse_folded_key))
        else:
            matchers = [*map(_create_type_matcher, zip(*self._keys, strict=True))]
            yield lambda key: self._codes.get(tuple(map(call, matchers, key, strict=True)), -1)

    def _create_spelling_matcher(self, normalize: Callable[[Any], Any]) -> Callable[[Key], int]:
        normalize = cache(normalize)
        codes = {tuple(map(normalize, key)): code for key, code in reversed(self._codes.items())}
        return lambda key: codes.get(tuple(map(normalize, key)), -1)


def _create_type_matcher(listed: Sequence[Any]) -> Callable[[Any], Any]:
    """For one typed column, maps a cell to the listed value that it matches."""
    exact = set(listed)
    typed = {_parse_key(key): key for key in reversed(listed) if not isinstance(key, str)}
    any_type = {_parse_key(key): key for key in reversed(listed) if isinstance(key, str)} | typed
    with np.errstate(all="ignore"):
        narrow = {float(np.float32(value)): key for value, key in any_type.items() if isinstance(value, float)}
    any_type = narrow | any_type
    return lambda key: key if key in exact else (typed if type(key) is str else any_type).get(_parse_key(key), key)


def get_key_kinds(keys: Sequence[Key], column_count: int, untyped: bool) -> list[set[str]]:
    """For each column, what its values represent, such as "numbers" or "dates"."""
    columns = (set(map(itemgetter(column), keys)) - {None} for column in range(column_count))
    return [{_STRINGS} if not untyped and str in map(type, values) else _get_kinds(values) for values in columns]


def _get_kinds(values: set[Any]) -> set[str]:
    if values and are_numbers(values):
        return {"numbers"}
    return {_get_kind(_parse_folded_key(value)) for value in values}


def _parse_key(key: Any) -> Any:
    """The number or datetime that a text or a date represents, or else the key itself."""
    if type(key) is date:
        return datetime.combine(key, time())
    if not isinstance(key, str):
        return key
    if _NUMERAL.fullmatch(text := key.strip()):
        return canonicalize(Decimal(text))
    if text[:4].isdigit():
        with suppress(ValueError, OverflowError):
            return canonicalize(datetime.fromisoformat(text))
    return {"false": 0, "true": 1}.get(text.lower(), key)


def _parse_folded_key(key: Any) -> Any:
    """`_parse_key` for a file. A leading apostrophe is a spreadsheet's mark for text, which our CSV output has too."""
    key = _parse_key(fold_key(key.removeprefix("'")) if isinstance(key, str) else key)
    if isinstance(key, str) and (match := DURATION.fullmatch(key)):
        days, sign, hours, minutes, seconds = match.groups()
        duration = timedelta(int(days or 0), hours=int(hours), minutes=int(minutes), seconds=float(seconds))
        return -duration if sign else duration
    return key


def _get_kind(value: Any) -> str:
    if isinstance(value, date):
        return "times with a zone" if getattr(value, "tzinfo", None) else "dates"
    return {str: "text", timedelta: "durations", tuple: "tuples"}.get(type(value), "numbers")
