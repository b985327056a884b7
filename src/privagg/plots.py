"""Plots of plans and results. Each is drawn from public or privately released numbers, and never from a row."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.figure import Figure
lazy from matplotlib.font_manager import FontProperties, findfont, get_font
lazy from matplotlib.text import Text

from privagg.errors import PrivaggError

_MAX_BARS = 30
_MAX_MARKERS = 60
_MAX_LABEL_LENGTH = 30
_MAX_NAMED_CHARACTERS = 3
_MAX_MAGNITUDE = 1e300  # Matplotlib's axes overflow beyond this


@cache
def import_figure_class() -> type[Figure]:
    """A figure that needs no display and no pyplot state, and that a notebook still shows."""
    try:
        import_module("matplotlib.figure")
    except ImportError as error:
        raise PrivaggError("plots need matplotlib: install it with pip install matplotlib") from error

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

        def __reduce__(self) -> tuple[object, ...]:  # a local class can't be pickled by name
            return Figure, (), self.__getstate__()

    return NotebookFigure


def plot_curves(curves: Mapping[str, ArrayLike], title: str) -> Figure:
    """Each method's probability of answering the second class, against the number of votes for it."""
    figure = create_figure(title)
    axes = figure.subplots()
    # Methods often share a curve, so dashes and hollow markers let the one underneath show.
    for (name, curve), marker, line in zip(curves.items(), cycle("osD^v<>"), cycle(("-", "--", ":"))):
        symbol = marker if np.size(curve) <= _MAX_MARKERS else ""
        axes.plot(curve, linestyle=line, linewidth=1.8, marker=symbol, fillstyle="none", label=escape_text(name))
    axes.set(xlabel="votes for the second class", ylabel="probability of answering it", ylim=(-0.03, 1.03))
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    if curves:
        axes.legend(loc="upper left")
    return figure


def plot_median_trace(spent: ArrayLike, distance: ArrayLike, gradient_norm: ArrayLike, title: str) -> Figure:
    """The noisy measurements of a median's search, step by step. NaN marks a step without that measurement."""
    measurements = {"distance to the rows": distance, "gradient's norm": gradient_norm, "share of budget spent": spent}
    panels = {}
    for label, series in measurements.items():
        values = np.asarray(series, dtype=np.float64)
        if (steps := np.flatnonzero(np.isfinite(values) & (values > 0))).size:
            panels[label] = steps + 1, np.log10(values[steps])  # Matplotlib's log axis overflows across all floats
    figure = create_figure(title, height=1.5 + 1.5 * len(panels))
    for row, (label, (steps, exponents)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, row)
        axes.plot(steps, exponents, marker="o", markersize=4, clip_on=False, in_layout=False)
        axes.set(xlabel="step", xlim=(0, np.size(spent) + 1), ylabel=label)
        axes.set_ylim(np.ceil(exponents.min()) - 1, np.ceil(exponents.max()))
        axes.yaxis.set_major_formatter("$10^{{{x:z.0f}}}$")
        axes.locator_params(integer=True, nbins=6)
        axes.grid(alpha=0.3)
        axes.label_outer()
    return figure


def plot_answer_counts(counts: Mapping[str, int], title: str) -> Figure:
    """How often each label was answered. With many labels, the most frequent."""
    bars = list(counts.items())
    if len(bars) > _MAX_BARS:
        bars.sort(key=lambda bar: -bar[1])
        bars[_MAX_BARS - 1 :] = [(f"{len(bars) - _MAX_BARS + 1} others", sum(n for _, n in bars[_MAX_BARS - 1 :]))]
    figure = create_figure(title, height=1.8 + 0.25 * len(bars))
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(bars)), [count for _, count in bars]), fmt="%d", padding=3)
    axes.set_yticks(range(len(bars)), [format_label(label) for label, _ in bars])
    axes.set(xlabel="answers", xmargin=0.12)
    axes.locator_params(axis="x", integer=True)
    axes.invert_yaxis()
    return figure


def create_figure(title: str, *, width: float = 7, height: float = 4.5) -> Figure:
    figure = import_figure_class()(figsize=(width, height), layout="constrained")
    figure.suptitle(escape_text(title), fontsize="medium", wrap=True)
    return figure


def mask_undrawable(numbers: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """NaN, which isn't drawn, for values beyond `_MAX_MAGNITUDE`."""
    return np.where(np.abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan)


def describe_missing_glyphs(figure: Figure) -> str | None:
    """A note if the figure's text has characters that none of Matplotlib's configured fonts can draw."""
    missing = {ord(character) for text in figure.findobj(Text) for character in text.get_text().replace("\n", "")}
    for family in FontProperties().get_family():
        with suppress(ValueError):  # it isn't installed
            missing -= (
                get_font(findfont(FontProperties(family=[family]), fallback_to_default=False)).get_charmap().keys()
            )
    if not missing:
        return None
    codes = ", ".join(f"U+{code:04X}" for code in sorted(missing)[:_MAX_NAMED_CHARACTERS])
    return (
        f"the font lacks {len(missing):,} of the characters in the labels, such as {codes}: "
        "add a font that has them to font.family in Matplotlib's settings"
    )


def format_label(text: str) -> str:
    """A long text loses its middle, since keys often differ only at their ends."""
    tail_length = _MAX_LABEL_LENGTH // 3
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH - tail_length - 1]}…{text[-tail_length:]}"
    return escape_text(text.replace("\n", " "))


def escape_text(text: str) -> str:
    """Matplotlib would typeset text between two dollar signs, and a control character corrupts an SVG."""
    return "".join(x if x.isprintable() or x == "\n" else " " for x in text).replace("$", r"\$")
