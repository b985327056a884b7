"""The difference and the ratio of two keys' values. They are functions of a published table, so they cost nothing.

Each interval is the range over all pairs of points in the two keys' intervals. Adding the two errors in quadrature
would be narrower, but it assumes that they are near normal. Beside a gap in the data, an error is either zero or the
gap's whole width, and nothing in a table shows which cells are of that kind.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from privagg.aggregation.columns import format_interval, format_with_noise, get_difference_type, is_temporal
from privagg.aggregation.precision import Floats, get_clock_step, get_decimal_step, get_half_width, round_to_step
from privagg.data.value_types import NUMBER, ValueType
from privagg.display import Report
from privagg.privacy.guarantee import Guarantee

_MAX_PRINTED_VALUES = 30


class Interval(NamedTuple):
    """Estimates and their confidence intervals. An end is infinite where there is no bound, and a blank is NaN."""

    value: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KeyComparison(Report):
    """Two keys of a table, compared. Each array has the shape of one key's `value`.

    Attributes:
        difference: The first key's values minus the second's, as `value`, `lower` and `upper`. Times give seconds.
        ratio: The first key's values over the second's, likewise. NaN where the second is 0, and for timestamps.
        confidence: That of the table. If it is None, the intervals are unbounded.
        guarantee: That of the table, which covers the comparison too.
        noise: The typical privacy errors of the difference and of the ratio. NaN where they are unknown.
    """

    difference: Interval
    ratio: Interval
    confidence: float | None
    guarantee: Guarantee
    noise: tuple[Floats, Floats]
    labels: tuple[str, str]
    entries: list[tuple[str, tuple[int, ...]]]
    value_types: tuple[ValueType, ...]

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = []
        for name, index in self.entries[:_MAX_PRINTED_VALUES]:
            value_type = get_difference_type(self.value_types[index[-1]])
            difference = self._format_entry(self.difference, self.noise[0], index, value_type)
            ratio = self._format_entry(self.ratio, self.noise[1], index, NUMBER)
            is_blank = np.isnan(self.difference.value[index])
            lines.append((name, "(blank in the table)" if is_blank else f"difference {difference}, ratio {ratio}"))
        if len(lines) < len(self.entries):
            lines.append(("...", f"{len(self.entries) - len(lines):,} more in .difference and .ratio"))
        level = (
            "none; ± is the typical privacy error"
            if self.confidence is None
            else f"{100 * self.confidence:.12g}% confidence"
        )
        return " against ".join(self.labels), [*lines, ("intervals", level), ("guarantee", str(self.guarantee))]

    def _format_entry(self, interval: Interval, noise: Floats, index: tuple[int, ...], value_type: ValueType) -> str:
        value, lower, upper = (np.asarray(array[index]) for array in interval)
        if np.isnan(value):
            return "undefined"
        fallback = noise[index] if np.isfinite(noise[index]) else np.abs(value) / 10  # which leaves three digits
        error = get_half_width(value, lower, upper, fallback)
        step = get_clock_step(error, np.False_) if is_temporal(value_type) else get_decimal_step(error)
        numbers = round_to_step(value, step), round_to_step(lower, step, -1), round_to_step(upper, step, 1)
        if self.confidence is None:
            return format_with_noise(float(numbers[0]), float(round_to_step(noise[index], step, 1)), value_type)
        return format_interval(float(numbers[0]), float(numbers[1]), float(numbers[2]), value_type)


@np.errstate(all="ignore")
def propagate_noise(first: Floats, second: Floats, first_noise: Floats, second_noise: Floats) -> tuple[Floats, Floats]:
    """The typical errors of the difference and of the ratio, to first order. They add, as they may be correlated."""
    return first_noise + second_noise, (first_noise + np.abs(first / second) * second_noise) / np.abs(second)


@np.errstate(all="ignore")
def subtract_intervals(first: Interval, second: Interval) -> Interval:
    return Interval(first.value - second.value, first.lower - second.upper, first.upper - second.lower)


@np.errstate(all="ignore")
def divide_intervals(first: Interval, second: Interval) -> Interval:
    """NaN where the divisor's value is 0, and unbounded where its interval has both signs."""
    # The sign of a zero end says from which side the divisor approaches it.
    divisors = second.lower + 0.0, np.where(second.upper == 0, -0.0, second.upper)
    corners = [end / divisor for end in (first.lower, first.upper) for divisor in divisors]
    is_unbounded = (second.lower < 0) & (second.upper > 0)
    lower = np.where(is_unbounded, -np.inf, np.fmin.reduce(corners))
    upper = np.where(is_unbounded, np.inf, np.fmax.reduce(corners))
    is_undefined = (second.value == 0) | np.isnan(first.value) | np.isnan(second.value)
    return Interval._make(np.where(is_undefined, np.nan, x + 0.0) for x in (first.value / second.value, lower, upper))
