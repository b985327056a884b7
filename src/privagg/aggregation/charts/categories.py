"""A chart with the keys down its side, and a box or some points for each."""

import math

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from privagg.aggregation.charts.data import MAX_PANELS, MUTED_COLOR, ChartData, Panel, create_panel, get_level_colors
from privagg.aggregation.columns import format_keys, format_level
from privagg.aggregation.margin import ALL
from privagg.aggregation.precision import Floats
from privagg.plots import create_figure, escape_text, format_label

MAX_LABELS = 64

_QUARTILES = (0.25, 0.5, 0.75)
_SAMPLED_LABEL_COUNT = 30
_INCHES_PER_LABEL, _INCHES_PER_BOX, _INCHES_PER_CHAR = 0.24, 0.3, 0.08
_BOX_HEIGHT = 0.66
_BOX_COLOR, _TOTAL_BOX_COLOR, _EDGE_COLOR = "#cfe1f2", "#e3e3e3", "#1f5f99"
_INTERVAL_COLOR = "#c2410c"


def is_box_plot(data: ChartData) -> bool:
    """Whether the levels are the quartiles, with at most one more on each side for a whisker, and the boxes fit."""
    inner = [level for level in data.levels or () if _QUARTILES[0] <= level <= _QUARTILES[-1]]
    sides = [level > 0.5 for level in data.levels or () if level not in inner]
    return tuple(inner) == _QUARTILES and len(set(sides)) == len(sides) and len(data.value) <= MAX_LABELS


def plot_categories(data: ChartData) -> tuple[Figure, list[str]]:
    """The figure, and the sentences that explain it."""
    is_total = np.array([any(part is ALL for part in key) for key in zip(*data.keys.values(), strict=True)], bool)
    order, has_boxes = _order_keys(data, is_total), is_box_plot(data)
    stride = 1 if len(order) <= MAX_LABELS else math.ceil(len(order) / _SAMPLED_LABEL_COUNT)
    labelled = order[::-stride][::-1]  # from the end, where the grand total is
    positions = np.full(len(data.value), np.nan)
    positions[order] = np.arange(len(order))
    key_labels = list(map(format_keys, data.keys.values()))
    labels = [", ".join(format_label(column[index]) for column in key_labels) for index in labelled]

    panel_count = min(len(data.names), MAX_PANELS)
    width = 3.8 + 2.6 * panel_count + _INCHES_PER_CHAR * max(map(len, labels), default=0)
    height = 1.4 + (_INCHES_PER_BOX if has_boxes else _INCHES_PER_LABEL) * max(len(labels), 4)
    figure = create_figure(data.title, width=width, height=height)
    all_axes = figure.subplots(1, panel_count, sharey=True, squeeze=False)[0]
    for column, axes in enumerate(all_axes):
        panel = create_panel(data, column)
        if has_boxes:
            _plot_boxes(axes, panel, data.levels or (), positions, is_total)
        else:
            _plot_levels(axes, panel, data.levels, positions)
        if stride == 1:
            _annotate_blanks(axes, data, column, positions)
        if 0 < is_total[order].sum() < len(order):
            axes.axhline(np.nanmin(positions[is_total]) - 0.5, color="0.75", linewidth=0.8)
        panel.format_axis(axes, "x")
        axes.tick_params(axis="y", length=0)

    all_axes[0].set_yticks(positions[labelled], labels)
    for text, index in zip(all_axes[0].get_yticklabels(), labelled, strict=True):
        text.set_fontweight("bold" if is_total[index] else "normal")
    margin = 0.6 + 0.01 * len(order)
    all_axes[0].set_ylim(max(len(order), 1) - 1 + margin, -margin)
    if stride > 1:
        all_axes[0].set_ylabel(escape_text(f"{len(order):,} keys, in order of {data.names[0]}; some are named"))
    return figure, [_describe_boxes(data.levels or ())] * has_boxes


def _order_keys(data: ChartData, is_total: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The indices of the keys to draw, from the top. Margins come last."""
    order = np.arange(len(data.value))
    # The values give a more useful order than the alphabet, but not than a public list, numbers or nested keys.
    first_column, *others = data.keys.values()
    is_ordered = data.has_public_keys or others or any(str(key).lstrip("([-<>")[:1].isdigit() for key in first_column)
    if not is_ordered or len(order) > MAX_LABELS:
        order = np.argsort(-data.value[:, data.value.shape[1] // 2, 0], kind="stable")
    if len(order) > MAX_LABELS:
        order = order[~np.isnan(data.value[order]).all(axis=(1, 2))]
    return order[np.argsort(is_total[order], kind="stable")]


def _plot_levels(axes: Axes, panel: Panel, levels: tuple[float, ...] | None, positions: Floats) -> None:
    level_count = panel.value.shape[1]
    # Levels that tie, or whose bars meet, would hide each other on one line.
    do_overlap = (np.fmax(panel.upper, panel.value)[:, :-1] >= np.fmin(panel.lower, panel.value)[:, 1:]).any()
    shifts = 0.5 * do_overlap * ((np.arange(level_count) + 0.5) / level_count - 0.5)
    size = 4.5 if len(positions) <= MAX_LABELS else 2
    for index, color in enumerate(get_level_colors(level_count)):
        label = levels and format_level(levels[index])
        panel.plot_points(
            axes, "x", positions + shifts[index], np.s_[:, index], color=color, markersize=size, label=label
        )


def _plot_boxes(
    axes: Axes, panel: Panel, levels: tuple[float, ...], positions: Floats, is_total: NDArray[np.bool_]
) -> None:
    first, _, third = (panel.value[:, levels.index(level)] for level in _QUARTILES)
    has_box = np.isfinite(third - first)
    colors = np.where(is_total, _TOTAL_BOX_COLOR, _BOX_COLOR)[has_box].tolist()
    if colors:
        style = {"color": colors, "edgecolor": _EDGE_COLOR, "linewidth": 0.8}
        axes.barh(positions[has_box], (third - first)[has_box], _BOX_HEIGHT, first[has_box], **style)
    for index, level in enumerate(levels):
        value, is_whisker = panel.value[:, index], level not in _QUARTILES
        if is_whisker:
            axes.hlines(positions, value, first if level < 0.5 else third, color=_EDGE_COLOR, linewidth=0.8)
        # Each level has its own line, so that a blank one hides no other.
        half_height, width = _BOX_HEIGHT / (3 if is_whisker else 2), 2.2 if level == 0.5 else 0.8
        axes.vlines(value, positions - half_height, positions + half_height, color=_EDGE_COLOR, linewidth=width)
        # Neighbouring levels' bars lie at different heights, as they may overlap.
        shift = _BOX_HEIGHT / 4 * (1 if is_whisker else 0 if level == 0.5 else -1 if level < 0.5 else -0.6)
        panel.plot_intervals(axes, "x", positions + shift, np.s_[:, index], color=_INTERVAL_COLOR, linewidth=1.2)


def _annotate_blanks(axes: Axes, data: ChartData, column: int, positions: Floats) -> None:
    style = {"color": MUTED_COLOR, "transform": axes.get_yaxis_transform(), "va": "center", "size": "small"}
    for position, reasons in zip(positions, data.reasons[..., column], strict=True):
        blanks = np.flatnonzero(reasons != "")
        if len(blanks) == len(reasons) and np.isfinite(position):
            axes.text(0.02, position, reasons[len(reasons) // 2], **style)  # type: ignore[arg-type]
        elif blanks.size and data.levels and np.isfinite(position):
            subject = format_level(data.levels[blanks[0]]) if blanks.size == 1 else f"{blanks.size} levels"
            axes.text(1.02, position, f"{subject}: {reasons[blanks[0]]}", **style)  # type: ignore[arg-type]


def _describe_boxes(levels: tuple[float, ...]) -> str:
    whiskers = " and ".join(format_level(level) for level in levels if level not in _QUARTILES)
    return f"Boxes: the quartiles and the median{whiskers and f', with whiskers to {whiskers}'}."
