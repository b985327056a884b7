"""Matching votes to the declared classes. Each vote is matched on its own, whatever the others hold."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from decimal import Decimal
from functools import cached_property, partial
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.keys import canonicalize
from privagg.data.missing import MISSING_WORDS
from privagg.data.predicates import is_missing
from privagg.data.sources.arrays import NUMBER_KINDS
from privagg.privacy.parameters import validate_choice

Undeclared = Literal["refuse", "abstain"]

MISSING = -1
UNDECLARED = -2
FEW_CLASSES = 12
"""Up to here, comparing all votes with each class in turn is faster than looking each vote up."""

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}([.,]0+|\.[0-9]{1,30}(e[+-][0-9]{2})?)?")
_SLICE = 1 << 17
_TABLE = 1 << 22  # integers below this are looked up by index
_UNSEEN = UNDECLARED - 1
_PLAIN_TYPES = {str, int, float, bool, type(None)}
_ANSWER_TYPES = str | bytes | Real | Decimal | np.bool_  # building a union takes microseconds, too slow for each vote


class Classes:
    """The declared labels. A vote's code is its label's index, MISSING or UNDECLARED.

    With `undeclared="abstain"`, every code that would be UNDECLARED is MISSING.
    """

    def __init__(self, labels: Iterable[Any], undeclared: Undeclared = "refuse") -> None:
        self._raw_labels = tuple(labels)
        self.code_type: np.dtype[Any] = np.min_scalar_type(UNDECLARED - len(self._raw_labels))
        self.unmatched = MISSING if undeclared == "abstain" else UNDECLARED
        self.takes_any_text = undeclared == "abstain"
        self._numbers: dict[np.dtype[Any], dict[int, Any]] = {}

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        if set(map(type, self._raw_labels)) <= _PLAIN_TYPES:
            return self._raw_labels
        return tuple(label.item() if isinstance(label, np.generic) else label for label in self._raw_labels)

    @cached_property
    def _exact_codes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, range(len(self.labels)), strict=True))

    @cached_property
    def _normalized_codes(self) -> dict[Hashable, int]:
        spellings = [*map(_normalize_label, self.labels)]
        repeats = Counter(spellings)
        codes = {plain: code if repeats[plain] == 1 else self.unmatched for code, plain in enumerate(spellings)}
        return dict.fromkeys(MISSING_WORDS, MISSING) | codes

    def get_code(self, vote: object) -> int:
        """An exact match wins. Otherwise spaces, letter case and the spelling of a number don't matter."""
        if type(vote) in (str, int) and (exact := self._exact_codes.get(vote)) is not None:  # most votes, and fast
            return exact
        if is_missing(vote):
            return MISSING
        vote = vote.decode(errors="replace") if isinstance(vote, bytes) and vote not in self._exact_codes else vote
        try:
            key = vote.strip() if isinstance(vote, str) and vote not in self._exact_codes else vote
            exact = self._exact_codes.get(key)
            return self._normalized_codes.get(_normalize_label(vote), self.unmatched) if exact is None else exact
        except TypeError:  # not hashable
            return self.unmatched

    def numbers(self, dtype: np.dtype[Any]) -> dict[int, Any]:
        """For each class that a number of this type can stand for, that number."""
        if dtype not in self._numbers:
            self._numbers[dtype] = dict(self._find_numbers(dtype))
        return self._numbers[dtype]

    def _find_numbers(self, dtype: np.dtype[Any]) -> Iterator[tuple[int, Any]]:
        for label in self.labels:
            number = _normalize_label(label)
            if isinstance(number, int | float):
                try:
                    with np.errstate(all="ignore"):
                        converted = np.array(number).astype(dtype)[()]  # a number that wraps round gets its own code
                except OverflowError, ValueError:
                    continue
                if (code := self.get_code(_to_python_number(converted))) >= 0:
                    yield code, converted

    def encode_votes(self, votes: NDArray[Any]) -> NDArray[np.signedinteger[Any]]:
        """The code of each vote of a plain or masked array."""
        codes = np.empty(votes.shape, self.code_type)
        step = max(1, _SLICE * len(votes) // max(1, votes.size))
        encode: Callable[[NDArray[Any]], NDArray[Any]] = self._encode_others
        if votes.dtype.kind in NUMBER_KINDS:
            few = 0 < len(self.labels) <= FEW_CLASSES
            encode = self._encode_numbers if few else partial(self._look_up, np.zeros(_TABLE, np.int32))
        for start in range(0, len(votes), step):
            codes[start : start + step] = encode(np.asarray(votes[start : start + step]))
        if type(votes) is not np.ndarray:
            codes[np.ma.getmaskarray(votes)] = MISSING
        return np.asarray(np.maximum(codes, self.unmatched, out=codes))

    def _encode_numbers(self, votes: NDArray[Any]) -> NDArray[Any]:
        codes = self._encode_equal(votes, self.numbers(votes.dtype))
        if votes.dtype.kind == "f":
            codes[np.isnan(votes)] = MISSING
        return codes

    def _look_up(self, table: NDArray[np.int32], votes: NDArray[Any]) -> NDArray[Any]:
        """Matches only the numbers that occur, so that the time doesn't grow with the classes.

        `table` keeps the codes of the integers met so far, less _UNSEEN. Its zeros take no memory until written.
        """
        with np.errstate(all="ignore"):
            integers = votes.astype(np.intp).clip(0, _TABLE - 1)
            others = integers != votes
        codes = table.take(integers)
        if not codes.all():
            new = np.flatnonzero(np.bincount(integers[codes == 0]))
            table[new] = np.fromiter(map(self.get_code, new.tolist()), np.int32, len(new)) - _UNSEEN
            codes = table.take(integers)
        codes += _UNSEEN
        if others.any():
            values, positions = np.unique(votes[others], return_inverse=True)
            codes[others] = np.fromiter(map(self.get_code, map(_to_python_number, values)), np.int32)[positions]
        return codes

    def _encode_others(self, votes: NDArray[Any]) -> NDArray[Any]:
        few = self.labels if votes.dtype.kind == "U" and len(self.labels) <= FEW_CLASSES else ()
        codes = self._encode_equal(votes, {code: label for code, label in enumerate(few) if isinstance(label, str)})
        rest = codes == UNDECLARED
        others = votes[rest].tolist()
        # Votes of other types may be equal and still differ, and then the first would decide the code of them all.
        is_plain = set(map(type, others)) <= _PLAIN_TYPES
        known = {vote: self.get_code(vote) for vote in dict.fromkeys(others)} if is_plain else {}
        get_code = known.__getitem__ if is_plain else self.get_code
        codes[rest] = np.fromiter(map(get_code, others), self.code_type, len(others))
        return codes

    def _encode_equal(self, votes: NDArray[Any], values: dict[int, Any]) -> NDArray[Any]:
        codes = np.full(votes.shape, UNDECLARED, self.code_type)
        with np.errstate(all="ignore"):
            for code, value in values.items():
                codes += (votes == value) * self.code_type.type(code - UNDECLARED)
        return codes

    def decode_labels(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The labels of some codes, with None for MISSING."""
        plain = self._plain_array if codes.min(initial=0) >= 0 else None
        return (self._object_array if plain is None else plain).take(codes)

    @cached_property
    def _plain_array(self) -> NDArray[Any] | None:
        """The labels in one of NumPy's own types, if that changes none of them."""
        types = set(map(type, self.labels))
        if len(types) > 1 or not types <= {bool, int, float, str}:
            return None
        plain = np.array(self.labels)
        listed = plain.tolist()
        return plain if tuple(listed) == self.labels and {type(listed[0])} == types else None

    @cached_property
    def _object_array(self) -> NDArray[Any]:
        return np.fromiter((*self.labels, None), object)


class Answers(Classes):
    """Free text. No label is declared, and each new answer takes the next code. Proof: docs/proofs/votes.md.

    The codes and `answer_codes` are secret, since they depend on every vote.
    """

    def __init__(self, undeclared: Undeclared = "refuse") -> None:
        super().__init__((), undeclared)
        self.code_type, self.takes_any_text = np.dtype(np.int32), True
        self.answer_codes: dict[str | int | float, int] = {}

    def get_code(self, vote: object) -> int:
        answer: str | int | float | None
        if type(vote) is str:  # most votes, and fast
            answer = _normalize_text(vote)
        elif is_missing(vote):
            return MISSING
        elif (answer := _normalize_answer(vote)) is None:
            return self.unmatched
        return MISSING if answer == "" else self.answer_codes.setdefault(answer, len(self.answer_codes))


def create_matcher(classes: Iterable[Any] | None, undeclared: Undeclared) -> Classes:
    """For the arguments of the same names."""
    validate_choice("undeclared", undeclared, get_args(Undeclared))
    return Answers(undeclared) if classes is None else Classes(classes, undeclared)


def _normalize_answer(vote: object) -> str | int | float | None:
    """One spelling for all votes that count as the same answer, or None for what is neither text nor a number."""
    vote = vote.real if isinstance(vote, complex) and not vote.imag else vote  # or it would differ from an equal vote
    if isinstance(vote, np.timedelta64) or not isinstance(vote, _ANSWER_TYPES):
        return None
    answer: str | int | float = canonicalize(vote)
    if isinstance(answer, str):
        return _normalize_text(answer)
    return answer if abs(answer) < 2**63 else str(Decimal(answer))  # no column of numbers could hold it


def _normalize_text(text: str) -> str:
    text = text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
    return text.replace("\r\n", "\n").strip()


def _to_python_number(number: Any) -> Any:
    """A NumPy number as Python's. A narrow float stands for the decimal that it prints as."""
    return float(str(number)) if number.dtype.kind == "f" and not number.is_integer() else number.item()


def _normalize_label(label: Any) -> Any:
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if _NUMBER.fullmatch(text) and not text.endswith(",000"):
        number = Decimal(text.replace(",", "."))
        return int(number) if number == int(number) else float(number)
    return {"true": 1, "false": 0}.get(text, text)
