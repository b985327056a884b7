"""The chart of a published table: a panel for each column, with intervals, above the guarantee and the notes."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
lazy from matplotlib.figure import Figure

from privagg.aggregation.charts.categories import is_box_plot, plot_categories
from privagg.aggregation.charts.data import MAX_PANELS, ChartData
from privagg.aggregation.charts.series import find_key_axis, plot_series
from privagg.plots import describe_missing_glyphs, escape_text, format_label

__all__ = ["ChartData", "plot_chart", "plot_levels"]

_ARRAYS = ("value", "lower", "upper", "reasons")
_MAX_LEGEND_ENTRIES = 11
_CHARS_PER_INCH, _INCHES_PER_LINE = 15, 0.15  # in the caption


def plot_chart(data: ChartData, guarantee: str, notes: tuple[str, ...]) -> Figure:
    """A chart is shared without its table, so it carries the guarantee and the notes."""
    data = _sort_levels(data)
    axis = find_key_axis(data)
    if axis is None or (is_box_plot(data) and len(data.keys) == 1 and not axis.is_date):
        (figure, captions), legend_names = plot_categories(data), []
    else:
        (figure, captions), legend_names = plot_series(data, axis), [name for name in data.keys if name != axis.name]
    _add_legend(figure, ", ".join(map(format_label, legend_names)) or "quantile")

    captions += _describe_errors(data, "Bands" if legend_names else "Bars")
    notes += tuple(filter(None, [describe_missing_glyphs(figure)]))
    paragraphs = [f"{guarantee}.", " ".join(captions), *(f"Note: {note.removesuffix('.')}." for note in notes)]
    lines = [line for text in paragraphs for line in textwrap.wrap(text, int(_CHARS_PER_INCH * figure.get_figwidth()))]
    figure.supxlabel(escape_text("\n".join(lines)), fontsize="small", color="0.35")
    figure.set_figheight(figure.get_figheight() + _INCHES_PER_LINE * len(lines))
    return figure


def plot_levels(data: ChartData, guarantee: str, notes: tuple[str, ...]) -> Figure:
    """The chart of a table whose keys are levels: one box for quartiles, or else the values against the levels."""
    (levels,) = data.keys.values()
    arrays = {name: getattr(data, name).swapaxes(0, 1) for name in _ARRAYS}
    box = _sort_levels(replace(data, keys={"": [""]}, levels=tuple(levels), **arrays))
    return plot_chart(box if is_box_plot(box) else data, guarantee, notes)


def _sort_levels(data: ChartData) -> ChartData:
    if data.levels is None:
        return data
    levels, indices = np.unique(data.levels, return_index=True)
    arrays = {name: getattr(data, name)[:, indices] for name in _ARRAYS}
    return replace(data, levels=tuple(levels.tolist()), **arrays)


def _add_legend(figure: Figure, title: str) -> None:
    # Matplotlib's own search would skip a key that starts with an underscore.
    lines = [line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_child")]
    if lines := lines[:: max(math.ceil(len(lines) / _MAX_LEGEND_ENTRIES), 1)]:
        labels = [str(line.get_label()) for line in lines]
        figure.legend(lines, labels, title=title, loc="outside right center", frameon=False)


def _describe_errors(data: ChartData, mark: str) -> Iterator[str]:
    is_drawn = np.isfinite(data.value)
    if data.confidence is not None and is_drawn.any():
        yield f"{mark}: {100 * data.confidence:.12g}% confidence intervals, which go on where they reach the edge."
    elif (is_drawn & ~np.isnan(data.lower)).any():
        yield f"{mark}: ± the typical privacy error."
    if (is_drawn & np.isnan(data.lower)).any():
        yield f"{'No bar' if is_box_plot(data) else 'Hollow'}: the error is unknown."
    if reasons := Counter(data.reasons[data.reasons != ""]):
        yield f"Blank: {reasons.total():,} of {data.value.size:,} values ({', '.join(reasons)})."
    if len(data.names) > MAX_PANELS:
        yield f"The first {MAX_PANELS} of {len(data.names):,} columns."
    if not len(data.value):
        yield "No key was published."
