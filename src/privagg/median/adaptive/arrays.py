"""Arithmetic that the stages share, on one key or many.

With several keys, the last axis of every array is the key. One key has no such axis, so its numbers are NumPy scalars,
whose arithmetic is ten times faster than that of short arrays. A vector's first axis is the column. The functions here
stand in for NumPy's, which are slow on scalars. They never return a Python float, which could raise an error.
"""

from typing import Any

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.kernel import MIN_SCALE, Floats
from privagg.median.oracle import Mask

EPSILON = float(np.finfo(float).eps)

_ONE = np.float64(1)
_BOOLS = np.False_, np.True_


def take_maximum(first: Any, second: Any) -> Floats:
    if type(first) is np.ndarray or type(second) is np.ndarray:
        return np.maximum(first, second)  # type: ignore[no-any-return]
    return _ONE * (second if second > first or second != second else first)  # type: ignore[no-any-return]


def take_minimum(first: Any, second: Any) -> Floats:
    if type(first) is np.ndarray or type(second) is np.ndarray:
        return np.minimum(first, second)  # type: ignore[no-any-return]
    return _ONE * (second if second < first or second != second else first)  # type: ignore[no-any-return]


def clip_values(values: Floats, minimum: Floats | float, maximum: Floats | float) -> Floats:
    return take_minimum(take_maximum(values, minimum), maximum)


def select_values(mask: Mask, new: Floats | float, old: Floats | float) -> Floats:
    return np.where(mask, new, old) if type(mask) is np.ndarray else _ONE * (new if mask else old)  # type: ignore[return-value]


def has_any(mask: Mask) -> bool:
    return bool(np.count_nonzero(mask) if type(mask) is np.ndarray else mask)


def has_all(mask: Mask) -> bool:
    return bool(np.count_nonzero(mask) == mask.size if type(mask) is np.ndarray else mask)


def fill_keys(template: Floats, value: float) -> Any:
    """The same float or bool for each key of `template`."""
    if type(template) is np.ndarray:
        return np.full(template.shape, value, bool if type(value) is bool else float)
    return _BOOLS[value] if type(value) is bool else _ONE * value


def dot_vectors(first: Floats, second: Floats) -> Floats:
    return first.dot(second) if first.ndim == 1 else np.einsum("i...,i...->...", first, second)  # type: ignore[no-any-return]


def normalise_vectors(vectors: Floats) -> Floats:
    return vectors / dot_vectors(vectors, vectors) ** 0.5


def get_resolution(points: Floats) -> Floats:
    """The least distance from each point that floating point can tell from zero."""
    return take_maximum(EPSILON * np.maximum.reduce(np.abs(points)), MIN_SCALE)


def select_fields[State: tuple[Any, ...]](mask: Mask, new: State, old: State) -> State:
    """`np.where` for named tuples of arrays, which may be nested. The mask covers their last axes."""
    if has_all(mask):
        return new
    if not has_any(mask):
        return old
    fields = (
        select_fields(mask, one, other) if isinstance(one, tuple) else np.where(mask, one, other)
        for one, other in zip(new, old, strict=True)
    )
    return type(new)(*fields)


def get_kalman_gain(prior: Floats, innovation_square: Floats, noise: Floats, entries: Floats | int = 1) -> Floats:
    """The weight of a measurement against its forecast, given both variances for each of its entries.

    An outlying innovation shows that the prior variance was too low, and raises the gain.
    """
    variance = inflate_variance(prior, innovation_square, noise, entries)
    return variance / (variance + noise)


def inflate_variance(prior: Floats, innovation_square: Floats, noise: Floats, entries: Floats | int) -> Floats:
    """The forecast's variance, or what the innovation clearly shows it to be."""
    margin = tuning.SURPRISE_DEVIATIONS * (2 / entries) ** 0.5 * (noise + prior)
    return take_maximum(prior, innovation_square / entries - noise - margin)
