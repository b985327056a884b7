"""Validation of public parameters. It runs before any data is read."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from numbers import Integral, Real

from privagg.errors import Arg, InvalidInput


def _validate_real(name: str, value: object, is_valid: Callable[[float], bool], requirement: str) -> float:
    with suppress(OverflowError):  # from an integer that is too large for a float
        if isinstance(value, Real) and not isinstance(value, bool) and is_valid(float(value)):
            return float(value)
    raise InvalidInput(t"{Arg(name, bare=True)} must be {requirement}, not {value!r}")


def validate_positive(name: str, value: object) -> float:
    return _validate_real(name, value, lambda number: 0 < number < math.inf, "a finite number above 0")


def validate_non_negative(name: str, value: object) -> float:
    return _validate_real(name, value, lambda number: 0 <= number < math.inf, "a finite number that is at least 0")


def validate_probability(name: str, value: object) -> float:
    return _validate_real(name, value, lambda number: 0 <= number < 1, "a number that is at least 0 and below 1")


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InvalidInput(t"{Arg(name, bare=True)} must be an integer that is at least {minimum}, not {value!r}")
    return int(value)


def validate_label(name: str, value: str | None) -> str | None:
    """Accept None or a non-blank string."""
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise InvalidInput(t"{Arg(name, bare=True)} must be text that isn't blank, not {value!r}")
    return value


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(t"{Arg(name, bare=True)} must be one of {', '.join(choices)}, not {value!r}")
    return value
