"""Rounds estimates to the precision that their errors support."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

_CLOCK_STEPS_SECONDS = np.array([1e-6, 1e-3, 0.01, 0.1, 1, 10, 60, 600, 3600, 86_400])
_MAX_STEP_COUNT = 2.0**50  # beyond this, a step is too near the spacing of floats to round by


@np.errstate(all="ignore")
def get_half_width(value: Floats, lower: Floats, upper: Floats, noise: Floats) -> Floats:
    """Half the interval's width, or else the length of its finite side, or else `noise`."""
    for width in (np.fmin(value - lower, upper - value), upper / 2 - lower / 2):
        noise = np.where(np.isfinite(width), width, noise)
    return noise


@np.errstate(all="ignore")
def fill_unknown_errors(value: Floats, error: Floats) -> Floats:
    """Replace each error that isn't finite by one to round with, as every digit of such a value would look exact.

    It is the largest known error in the column, or else a tenth of its range, and leaves at least three digits.
    """
    axes = tuple(range(value.ndim - 1))
    is_known = np.isfinite(error)
    max_error = np.max(error, axes, initial=0, where=is_known)
    spread = np.fmax.reduce(value, axes, initial=-np.inf) - np.fmin.reduce(value, axes, initial=np.inf)
    return np.where(is_known, error, np.minimum(np.where(max_error > 0, max_error, spread / 10), np.abs(value) / 10))


@np.errstate(all="ignore")
def get_decimal_step(error: Floats) -> Floats:
    """The unit of the error's second digit. Zero or not finite where the error is."""
    return np.asarray(10.0 ** (np.floor(np.log10(error)) - 1))


def get_clock_step(error: Floats, has_zone: NDArray[np.bool_] | np.bool_) -> Floats:
    """For an error in seconds, the largest unit of time up to a tenth of it. NaN where the error isn't finite."""
    indices = np.searchsorted(_CLOCK_STEPS_SECONDS[1:], error / 10, side="right")
    indices = np.minimum(indices, len(_CLOCK_STEPS_SECONDS) - 1 - has_zone)  # a zone's days don't start with UTC's
    return np.where(np.isfinite(error), _CLOCK_STEPS_SECONDS[indices], np.nan)


@np.errstate(all="ignore")
def round_to_step(numbers: Floats, step: Floats, direction: Literal[-1, 0, 1] = 0) -> Floats:
    """Round down (-1), to the nearest (0) or up (1). A number is unchanged where `step` is zero or not finite."""
    # A decimal fraction isn't a float, but its reciprocal is, and dividing by that gives the nearest float.
    multiplier, divisor = np.maximum(step, 1), np.maximum(np.rint(1 / step), 1)
    counts = np.rint(numbers * divisor / multiplier)
    counts += direction * (direction * (numbers - counts * multiplier / divisor) > 0)
    rounded = counts * multiplier / divisor + 0.0  # which clears the sign of a zero
    return np.where(np.isfinite(rounded) & (np.abs(counts) < _MAX_STEP_COUNT), rounded, numbers)
