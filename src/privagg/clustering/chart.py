"""Charts of published centres."""

from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from privagg.aggregation.base import Result
from privagg.aggregation.columns import format_value, is_temporal
from privagg.data.value_types import ValueType
from privagg.plots import create_figure, format_label

type Clusters = Result[Any, Any]

_MIN_MARKER_AREA, _MAX_MARKER_AREA = 20, 900  # In points squared.
_MAX_LABELS = 40  # Along an axis, or on the map.
_MAX_ANNOTATED_COLUMNS = 8
_FULL_COLOR_NOISES = 4  # So that a column in which the centres differ only by noise stays pale.
_COLOR_LIMIT = 1.8  # Keeps the colours light enough for black text.


def plot_clusters(clusters: Clusters, title: str) -> Figure:
    is_map, drawn_count = clusters.value.shape[1] == 2, int(clusters.reliable.sum())
    figure = create_figure(title, width=8, height=5 if is_map else 2.5 + 0.25 * min(drawn_count, _MAX_LABELS))
    if not drawn_count:
        figure.text(0.5, 0.5, "No centre is reliable", ha="center")
        return figure
    if is_map:
        _draw_map(figure.subplots(), clusters)
    else:
        profile_axes, size_axes = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1))
        _draw_profiles(profile_axes, clusters)
        size_axes.barh(range(drawn_count), clusters.rows[clusters.reliable])
        size_axes.set_xlabel(f"noisy {clusters.count_unit}")
        size_axes.locator_params(axis="x", nbins=2)
    if hidden_count := len(clusters.value) - drawn_count:
        figure.supxlabel(f"Not shown, as they aren't reliable: {hidden_count} of the centres", fontsize="small")
    return figure


def _draw_map(axes: Axes, clusters: Clusters) -> None:
    indices = np.flatnonzero(clusters.reliable)
    (x, y), (x_noise, y_noise), sizes = clusters.value[indices].T, clusters.noise[indices].T, clusters.rows[indices]
    areas = np.maximum(_MAX_MARKER_AREA * sizes / sizes.max(initial=1), _MIN_MARKER_AREA)
    axes.scatter(x, y, s=areas, alpha=0.35, linewidths=0)
    axes.errorbar(x, y, xerr=x_noise, yerr=y_noise, fmt="k.", markersize=4, elinewidth=1)
    for index in indices[:_MAX_LABELS]:
        axes.annotate(str(index), clusters.value[index], xytext=(4, 4), textcoords="offset points")
    for axis, name, value_type in zip(
        (axes.xaxis, axes.yaxis), clusters.column_names, clusters.value_types, strict=True
    ):
        axis.set_label_text(format_label(name))
        if is_temporal(value_type):
            axis.set_major_formatter(partial(_format_time_tick, value_type))
    axes.margins(0.12)
    axes.locator_params(nbins=6)
    axes.grid(alpha=0.3)
    axes.set_title(f"Area shows size, up to {sizes.max():,} {clusters.count_unit}; bars are ± noise", fontsize="small")


def _format_time_tick(value_type: ValueType, seconds: float, _: object) -> str:
    return format_value(seconds, value_type).replace(" ", "\n")


def _draw_profiles(axes: Axes, clusters: Clusters) -> None:
    indices, names = np.flatnonzero(clusters.reliable), clusters.column_names
    deviations = clusters.value[indices] - clusters.value[indices].mean(axis=0)
    limits = np.maximum(np.abs(deviations).max(axis=0), _FULL_COLOR_NOISES * np.median(clusters.noise[indices], axis=0))
    colors = deviations / limits
    axes.imshow(colors, "RdBu_r", vmin=-_COLOR_LIMIT, vmax=_COLOR_LIMIT, aspect="auto", interpolation="nearest")
    if len(names) <= _MAX_ANNOTATED_COLUMNS and len(indices) <= _MAX_LABELS:
        for (row, column), value in np.ndenumerate(clusters.round_numbers().value[indices]):
            text = format_value(float(value), clusters.value_types[column])
            axes.text(column, row, text, ha="center", va="center", fontsize="small")
    rows, columns = (range(0, count, -(-count // _MAX_LABELS)) for count in colors.shape)
    axes.set_yticks(rows, [str(indices[row]) for row in rows])
    axes.set_xticks(columns, [format_label(names[column]) for column in columns], rotation=45, ha="right")
    axes.set_ylabel("cluster")
    axes.set_title("Red is above the centres' average in that column, and blue is below", fontsize="small")
