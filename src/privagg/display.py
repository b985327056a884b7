"""One description of a result, shown as text in a terminal and as a table in a notebook."""

import math
import unicodedata
from contextlib import suppress
from html import escape

_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class Report:
    """Mix-in for values with a printed summary. Subclasses that are dataclasses pass `repr=False`."""

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        """A title, and (label, text) lines."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return format_summary(*self.build_summary())

    def _repr_html_(self) -> str:
        title, lines = self.build_summary()
        return format_html_lines(lines, title)


def format_summary(title: str, lines: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in lines)
    return "\n".join(map(escape_unprintable, [title, *(f"  {label:{width}}  {text}" for label, text in lines)]))


def format_html_lines(lines: list[tuple[str, str]], title: str = "") -> str:
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    rows = "".join(row.format(*map(escape_html, line)) for line in lines)
    caption = title and f"<caption>{escape_html(title)}</caption>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{caption}{rows}</table>'


def escape_html(text: str) -> str:
    return escape(escape_unprintable(text))


def escape_unprintable(text: str) -> str:
    """The text on one line, with control and bidirectional formatting characters escaped."""
    if text.isprintable():
        return text
    return "".join(
        ascii(x)[1:-1]
        if unicodedata.category(x) in _UNSAFE_CATEGORIES or unicodedata.bidirectional(x) in _REORDERING
        else x
        for x in text
    )


def to_json_number(number: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(number) if math.isfinite(number) else None


def format_number(number: float) -> str:
    """With the digits that a rounded number has, and an integer without a decimal point."""
    return f"{number:z.15g}"


def format_measurement(value: float, noise: float) -> str:
    """The value down to the second digit of its noise. Without one, to six digits or to the nearest integer."""
    if not (math.isfinite(value) and 0 < noise < math.inf):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    with suppress(OverflowError):  # next to the largest float
        value = round(float(value), 1 - math.floor(math.log10(noise)))
    return f"{format_number(value)} ± {format_number(float(f'{noise:.2g}'))}"
