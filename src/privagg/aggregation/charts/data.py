"""A table as the charts take it, and the value axis that they share."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgb
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from privagg.aggregation.columns import load_time_zone
from privagg.aggregation.precision import Floats
from privagg.data.value_types import ValueType
from privagg.plots import format_label, mask_undrawable

MAX_PANELS = 6
MUTED_COLOR = "0.45"

_MAX_OVERHANG = 0.6  # of the values' range: how far an interval may stretch the axis, unless most intervals are longer
_FAINT_OPACITY = 0.18
_PADDING = 0.05
_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60}
_MIN_UNIT_COUNT = 3
_DATE_LIMITS_DAYS = -700_000, 2_900_000  # Matplotlib's dates end at the years 1 and 9999

type Direction = Literal["x", "y"]


@dataclass(frozen=True, kw_only=True)
class ChartData:
    """The arrays have shape (keys, levels, columns). A blank value is NaN, and so are the ends of an unknown error.

    Attributes:
        keys: A list for each key column, by its name.
        reasons: Why each value is blank, or "".
        levels: The labels of the middle axis, if the table has one.
        confidence: That of `lower` and `upper`, or None where they are the value ± its noise.
    """

    title: str
    keys: dict[str, list[Any]]
    names: tuple[str, ...]
    value_types: tuple[ValueType, ...]
    levels: tuple[float, ...] | None
    value: Floats
    lower: Floats
    upper: Floats
    reasons: NDArray[np.object_]
    confidence: float | None
    has_public_keys: bool


@dataclass(frozen=True)
class Panel:
    """One column in the units of its axis. The arrays have shape (keys, levels), and the ends stop at `limits`."""

    label: str
    value_type: ValueType
    value: Floats
    lower: Floats
    upper: Floats
    limits: tuple[float, float]

    def format_axis(self, axes: Axes, direction: Direction) -> None:
        axes.set(**{f"{direction}label": format_label(self.label), f"{direction}lim": self.limits})
        if self.value_type.kind in ("timestamp", "date"):
            format_date_axis(getattr(axes, f"{direction}axis"), self.value_type.time_zone)
        else:
            axes.locator_params(axis=direction, nbins=6)
            axes.ticklabel_format(axis=direction, useOffset=False, scilimits=(-4, 7))
        axes.grid(axis=direction, alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)

    def plot_intervals(self, axes: Axes, direction: Direction, positions: Any, index: Any, **style: Any) -> None:
        """Bars for the entries at `index`, with an arrowhead where one passes the end of the axis."""
        lower, upper = self.lower[index], self.upper[index]
        # A bar across the whole axis says little, and would hide the values.
        opacity = np.where((lower == self.limits[0]) & (upper == self.limits[1]), _FAINT_OPACITY, 1.0)
        colors = np.column_stack([np.tile(to_rgb(style["color"]), (len(lower), 1)), opacity])
        bar_style: dict[str, Any] = style | {"color": colors}
        (axes.hlines if direction == "x" else axes.vlines)(positions, lower, upper, **bar_style)
        for ends, limit, marker in zip((lower, upper), self.limits, "<>" if direction == "x" else "v^", strict=True):
            if (is_cut := ends == limit).any():
                points = (ends[is_cut], positions[is_cut])[:: 1 if direction == "x" else -1]
                axes.plot(*points, marker, color=style["color"], markersize=3.5, clip_on=False, in_layout=False)

    def plot_points(self, axes: Axes, direction: Direction, positions: Any, index: Any, **style: Any) -> None:
        """Markers with their bars. One with an unknown error is hollow, as with no bar it would look exact."""
        x, y = (self.value[index], positions)[:: 1 if direction == "x" else -1]
        axes.plot(x, y, "o", **style)
        style.pop("label", None)
        if (is_unknown := np.isnan(self.lower[index]) & np.isfinite(self.value[index])).any():
            axes.plot(x[is_unknown], y[is_unknown], "o", markerfacecolor="white", **style)
        self.plot_intervals(
            axes, direction, positions, index, color=style["color"], linewidth=style["markersize"] / 3.5
        )


def create_panel(data: ChartData, column: int) -> Panel:
    value_type, label, divisor = data.value_types[column], data.names[column], 1
    value, lower, upper = mask_undrawable(data.value[..., column]), data.lower[..., column], data.upper[..., column]
    if value_type.kind == "duration":
        longest = np.nanmax(np.abs(value), initial=0)
        units = (item for item in _SECONDS_PER_UNIT.items() if longest >= _MIN_UNIT_COUNT * item[1])
        unit, divisor = next(units, ("seconds", 1))
        label = f"{label} ({unit})"
    if is_date := value_type.kind in ("timestamp", "date"):
        divisor = _SECONDS_PER_UNIT["days"]
    value, lower, upper = value / divisor, *(np.where(np.isnan(value), np.nan, end / divisor) for end in (lower, upper))
    limits = _choose_limits(value, mask_undrawable(lower), mask_undrawable(upper))
    if is_date:
        limits = tuple(np.clip(limits, *_DATE_LIMITS_DAYS) + np.array([0, 1e-6]))
    return Panel(label, value_type, value, np.clip(lower, *limits), np.clip(upper, *limits), limits)


def _choose_limits(value: Floats, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Every value, and the intervals except for a few long ones, which would flatten the rest."""
    if np.isnan(value).all():
        return 0.0, 1.0
    low, high = np.nanmin(value), np.nanmax(value)
    lengths = np.concatenate([value - lower, upper - value], axis=None)
    lengths = lengths[lengths > 0]
    overhang = max(_MAX_OVERHANG * (high - low), 2 * np.median(lengths) if lengths.size else 0)
    low = np.min(lower, initial=low, where=lower >= low - overhang)
    high = np.max(upper, initial=high, where=upper <= high + overhang)
    padding = _PADDING * max(high - low, 1e-9 * abs(high)) if high > low else _PADDING * (abs(high) or 1)
    return float(low - padding), float(high + padding)


def format_date_axis(axis: Any, time_zone: str | None = None) -> None:
    zone = load_time_zone(time_zone or "UTC")
    locator = AutoDateLocator(zone, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]


def get_level_colors(level_count: int) -> list[Any]:
    """From dark to light, as the levels are ordered."""
    return list(colormaps["viridis"](np.linspace(0.05, 0.8, level_count))) if level_count > 1 else ["C0"]
