"""A chart with a key column of times or numbers along its horizontal axis, and a line for each of the other keys."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import date2num
lazy from matplotlib.figure import Figure

from privagg.aggregation.charts.data import (
    MAX_PANELS,
    MUTED_COLOR,
    ChartData,
    Panel,
    create_panel,
    format_date_axis,
    get_level_colors,
)
from privagg.aggregation.columns import format_keys, format_level
from privagg.aggregation.margin import ALL
from privagg.aggregation.precision import Floats
from privagg.plots import create_figure, format_label

_MAX_LINES = 10  # the colours in Matplotlib's cycle
_MAX_LEVEL_PANELS = 3
_MAX_MARKERS = 64
_MIN_NUMBER_COUNT = 4  # beside another key column, fewer distinct numbers are taken for codes
_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")
_QUARTER = re.compile(r"([0-9]{4})-?Q([1-4])")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


@dataclass(frozen=True)
class KeyAxis:
    """A key column that an axis can show.

    Attributes:
        positions: Of each key, with dates in Matplotlib's days. NaN for a margin or a missing key.
        lines: The indices of the keys that share the other columns' values, by their label.
        total_lines: The labels of those that are margins.
    """

    name: str
    positions: Floats
    is_date: bool
    lines: dict[tuple[str, ...], list[int]]
    total_lines: set[tuple[str, ...]]


def find_key_axis(data: ChartData) -> KeyAxis | None:
    """The key column of dates, or else of numbers, with the most values, if it leaves few enough lines."""
    candidates = []
    for name, keys in data.keys.items():
        if (parsed := _parse_positions(keys)) is not None:
            positions, is_date = parsed
            count = len(np.unique(positions[np.isfinite(positions)]))
            if count >= (2 if is_date or len(data.keys) == 1 else _MIN_NUMBER_COUNT):
                candidates.append((is_date, count, name, positions))
    if not candidates:
        return None
    is_date, _, name, positions = max(candidates, key=lambda candidate: candidate[:2])
    others = [keys for other, keys in data.keys.items() if other != name]
    labels = list(map(format_keys, others))
    lines: dict[tuple[str, ...], list[int]] = {}
    for index in range(len(positions)):
        lines.setdefault(tuple(column[index] for column in labels), []).append(index)
    totals = {label for label, (first, *_) in lines.items() if any(keys[first] is ALL for keys in others)}
    return KeyAxis(name, positions, is_date, lines, totals) if len(lines) - (len(totals) == 1) <= _MAX_LINES else None


def _parse_positions(keys: list[Any]) -> tuple[Floats, bool] | None:
    """The keys as numbers, and whether they are dates."""
    present = {key: _parse_date(key) for key in keys if key is not None and key is not ALL}
    # Extreme dates are placeholders, and would overflow.
    if is_date := all(isinstance(key, date) and 1000 < key.year < 9000 for key in present.values()):
        present = {key: date2num(day) for key, day in present.items()}  # type: ignore[no-untyped-call]
    elif not all(type(key) in (int, float) and abs(key) < 2**53 for key in present.values()):
        return None
    return np.array([present.get(key, np.nan) for key in keys], float), is_date


def _parse_date(key: Any) -> Any:
    """A file's dates, months and quarters are text. Any other key is returned as it is."""
    with suppress(TypeError, ValueError):
        if match := _QUARTER.fullmatch(key):
            return date(int(match[1]), 3 * int(match[2]) - 2, 1)
        if _MONTH.fullmatch(key) or _DAY.fullmatch(key):
            return datetime.fromisoformat(key if key[7:] else f"{key}-01")
    return key


def plot_series(data: ChartData, axis: KeyAxis) -> tuple[Figure, list[str]]:
    """Colour stands for the other keys, with a panel for each level; without other keys, it stands for the level."""
    level_indices, captions = list(range(data.value.shape[1])), []
    has_lines = len(data.keys) > 1
    if has_lines and len(level_indices) > _MAX_LEVEL_PANELS:
        captions.append(f"{_MAX_LEVEL_PANELS} of {len(level_indices):,} levels are drawn.")
        level_indices = np.linspace(0, level_indices[-1], _MAX_LEVEL_PANELS).round().astype(int).tolist()
    level_groups = [[index] for index in level_indices] if has_lines else [level_indices]
    key_labels = format_keys(data.keys[axis.name])
    # A margin and a missing key have no position on the axis, so they get a narrow panel beside it.
    side_labels = sorted({key_labels[index] for index in np.flatnonzero(np.isnan(axis.positions))})
    side_positions = np.array([side_labels.index(label) if label in side_labels else np.nan for label in key_labels])
    ratios = [8, *[len(side_labels) * (1 + 0.3 * len(level_groups))] * bool(side_labels)]

    row_count = min(len(data.names), MAX_PANELS)
    figure = create_figure(data.title, width=5.5 + 3 * len(level_groups), height=2.2 + 2 * row_count)
    grid = figure.subplots(
        row_count,
        len(ratios) * len(level_groups),
        sharex="col",
        sharey="row",
        squeeze=False,
        width_ratios=ratios * len(level_groups),
    )
    for column, row in enumerate(grid):
        panel = create_panel(data, column)
        for group, (axes, *side) in zip(level_groups, row.reshape(len(level_groups), -1), strict=True):
            series = _list_series(data, axis, group)
            for order, (indices, level, style) in enumerate(series):
                (_plot_line if has_lines else _plot_markers)(axes, panel, axis.positions, indices, level, style)
                for side_axes in side:
                    shifted = side_positions[indices] + 0.7 * has_lines * ((order + 0.5) / len(series) - 0.5)
                    panel.plot_points(side_axes, "y", shifted, (indices, level), color=style["color"], markersize=4)
            _mark_blanks(axes, axis.positions[np.isnan(panel.value[:, group]).any(axis=1)])
            _format_key_axis(axes, axis)
            if has_lines and data.levels and column == 0:
                axes.set_title(format_level(data.levels[group[0]]), fontsize="medium")
            for side_axes in side:
                side_axes.set_xticks(range(len(side_labels)), side_labels)
                side_axes.set_xlim(-0.5, len(side_labels) - 0.5)
        for axes in row:
            panel.format_axis(axes, "y")
            axes.label_outer(remove_inner_ticks=True)
    if has_lines and data.confidence is not None and any(map(_has_hollow_marker, grid.flat)):
        captions.append("Hollow: the interval spans the whole axis.")
    if np.isnan(data.value).any():
        captions.append("× on the axis marks a blank value.")
    return figure, captions


def _list_series(data: ChartData, axis: KeyAxis, levels: list[int]) -> list[tuple[list[int], int, dict[str, Any]]]:
    """Each series' key indices, level index and style."""
    if len(data.keys) == 1:
        labels = [data.levels and format_level(data.levels[level]) for level in levels]
        styles = zip(levels, get_level_colors(len(levels)), labels, strict=True)
        return [(axis.lines[()], level, {"color": color, "label": label}) for level, color, label in styles]
    series = []
    for order, (label, indices) in enumerate(axis.lines.items()):
        style = {"color": f"C{order}", "label": ", ".join(map(format_label, label))}
        if label in axis.total_lines:
            style |= {"linestyle": "--"} | ({"color": "0.15"} if len(axis.total_lines) == 1 else {})
        series.append((indices, levels[0], style))
    return series


def _plot_markers(axes: Axes, panel: Panel, positions: Floats, indices: list[int], level: int, style: Any) -> None:
    size = 4.5 if len(indices) <= _MAX_MARKERS else 2
    panel.plot_points(axes, "y", positions[indices], (indices, level), markersize=size, **style)


def _plot_line(axes: Axes, panel: Panel, positions: Floats, indices: list[int], level: int, style: Any) -> None:
    """The line and its band break where a key is blank or wasn't published."""
    x = np.unique(positions[np.isfinite(positions)])
    rows = np.array(indices)[np.isfinite(positions[indices])]
    value, lower, upper = np.full((3, len(x)), np.nan)
    for target, source in zip((value, lower, upper), (panel.value, panel.lower, panel.upper), strict=True):
        target[np.searchsorted(x, positions[rows])] = source[rows, level]
    is_unbounded = (lower == panel.limits[0]) & (upper == panel.limits[1])
    lower[is_unbounded] = np.nan  # a band across the whole axis would hide the other lines
    axes.plot(x, value, marker="o", markersize=3 if len(x) <= _MAX_MARKERS else 1, linewidth=1.4, **style)
    axes.fill_between(x, lower, upper, color=style["color"], alpha=0.16, linewidth=0)
    is_alone = _find_isolated(np.isfinite(lower))  # a band of one point has no area
    axes.vlines(x[is_alone], lower[is_alone], upper[is_alone], color=style["color"], linewidth=1)
    is_unknown = np.isnan(lower)
    axes.plot(x[is_unknown], value[is_unknown], "o", color=style["color"], markerfacecolor="white", markersize=4)


def _has_hollow_marker(axes: Axes) -> bool:
    return any(line.get_markerfacecolor() == "white" and np.isfinite(line.get_ydata()).any() for line in axes.lines)


def _find_isolated(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    padded = np.pad(mask, 1)
    return mask & ~padded[:-2] & ~padded[2:]


def _mark_blanks(axes: Axes, positions: Floats) -> None:
    style = {"color": MUTED_COLOR, "transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    axes.plot(positions, np.zeros(len(positions)), "x", **style)  # type: ignore[arg-type]


def _format_key_axis(axes: Axes, axis: KeyAxis) -> None:
    axes.set_xlabel(format_label(axis.name))
    if axis.is_date:
        format_date_axis(axes.xaxis)
    else:
        axes.locator_params(axis="x", integer=not np.nansum(axis.positions % 1))
        axes.ticklabel_format(axis="x", useOffset=False)
