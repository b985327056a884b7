"""The errors that privagg raises on purpose. Each message is one line: the cause, then the cure."""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Self


@dataclass(frozen=True)
class Arg:
    """A parameter that a message names, which the command line spells as its flag.

    `Arg("keys")` reads `keys=`, `Arg("delta", 0.1)` reads `delta=0.1`, and `Arg("delta", bare=True)` reads `delta`.
    """

    name: str
    value: object = ...
    bare: bool = False

    def __str__(self) -> str:
        return self.name if self.bare else f"{self.name}=" + ("" if self.value is ... else format_value(self.value))


def format_value(value: object) -> str:
    """`repr`, with an exponent as people type it: 1e-6, and not 1e-06."""
    return repr(value).replace("e-0", "e-") if isinstance(value, float) else repr(value)


class Message(str):
    """Text for Python callers that keeps its `Arg`s apart from the rest, so that no interface has to parse it."""

    parts: tuple[str | Arg, ...]

    def __new__(cls, text: str | Template) -> Self:
        parts = _split_parts(text)
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def render(self, format_arg: Callable[[Arg], str]) -> str:
        return "".join(format_arg(part) if isinstance(part, Arg) else part for part in self.parts)


def _split_parts(item: object) -> tuple[str | Arg, ...]:
    match item:
        case Message():
            return item.parts
        case Template():
            return tuple(part for child in item for part in _split_parts(child))
        case Interpolation(value, _, None, ""):
            return _split_parts(value)
        case Interpolation(value, _, conversion, format_spec):
            return (format(convert(value, conversion), format_spec),)
    return (item if isinstance(item, Arg) else str(item),)


class PrivaggError(Exception):
    """Base of every error below.

    Attributes:
        parameter: The first parameter that the message names, or None. Where a value is wrong, it is that one's.
    """

    def __init__(self, message: str | Template) -> None:
        self.message = Message(message)
        self.parameter = next((part.name for part in self.message.parts if isinstance(part, Arg)), None)
        super().__init__(self.message)


class InvalidInput(PrivaggError, ValueError):
    """A parameter or a data source doesn't match what was declared. Nothing was charged."""


class NotEnoughData(PrivaggError):
    """The public sizes are too small for a useful answer at this budget. Nothing was charged."""


class BudgetExceeded(PrivaggError):
    """A ledger or a plan can't pay for the request. Nothing was charged or released."""


class LedgerError(PrivaggError):
    """A ledger can't be opened or written, or its rules forbid the request. Nothing was released."""
