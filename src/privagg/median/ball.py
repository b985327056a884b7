"""The public region that the answer is confined to."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privagg.errors import Arg, InvalidInput
from privagg.privacy.parameters import validate_positive

_MAX_MAGNITUDE = 1e140


class Ball(NamedTuple):
    """All of space when the radius is infinite."""

    center: NDArray[np.float64]
    radius: float = math.inf

    def is_outside(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For points along the last axis, which is kept with a length of 1."""
        return _get_norms(points - self.center) > self.radius

    def project_points(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.radius == math.inf:
            return points
        projected, margin = points, 2.0**-50
        while (outside := self.is_outside(projected)).any():  # adding the centre rounds, perhaps outward
            offsets = points - self.center
            shrunk = offsets * (self.radius / np.maximum(_get_norms(offsets), self.radius) * max(1 - margin, 0))
            projected, margin = np.where(outside, self.center + shrunk, projected), 16 * margin
        return projected


EVERYWHERE = Ball(np.zeros(1))


def _get_norms(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.hypot.reduce(vectors, axis=-1, keepdims=True, initial=0.0))


def create_ball(center: ArrayLike | None, radius: float | None, width: int) -> Ball:
    origin = np.zeros(width) if center is None else validate_per_column("center", center, width, least=-_MAX_MAGNITUDE)
    if radius is not None and validate_positive("radius", radius) > _MAX_MAGNITUDE:
        raise InvalidInput(t"{Arg('radius', bare=True)} must be at most {_MAX_MAGNITUDE:g}, not {radius!r}")
    return Ball(origin, math.inf if radius is None else float(radius))


def validate_per_column(name: str, values: ArrayLike, width: int, least: float) -> NDArray[np.float64]:
    """A public number for each column, given one by one or once for all."""
    with suppress(TypeError, ValueError, OverflowError):
        numbers = np.broadcast_to(np.asarray(values, dtype=np.float64), (width,)).copy()
        if np.all((least <= numbers) & (numbers <= _MAX_MAGNITUDE)):
            return numbers
    raise InvalidInput(
        t"{Arg(name, bare=True)} must be one number, or one for each of the {width} columns, "
        t"from {least:g} to {_MAX_MAGNITUDE:g}"
    )
