"""A rank-one model of the Hessian, tracked through noisy measurements.

The Hessian of the mean distance is (I - M) / h, where h is the harmonic mean of the distances, and M is positive with
a trace of at most 1. So at most one direction has less than half of the usual curvature. Power iteration on M finds it,
and it is called the axis. Curvatures here are in units of 1 / h.
"""

from typing import NamedTuple, Self

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    dot_vectors,
    fill_keys,
    get_kalman_gain,
    normalise_vectors,
    take_maximum,
    take_minimum,
)
from privagg.median.kernel import Floats
from privagg.median.stencil import Measurement, Stencil


class Curvature(NamedTuple):
    distance: Floats  # h
    distance_variance: Floats  # relative to h²
    axis: Floats
    axis_variance: Floats  # the squared tangent of its angle to the flattest direction
    axial: Floats  # the curvature in that direction
    axial_variance: Floats

    @classmethod
    def from_scale(cls, scale: Floats, axis: Floats) -> Self:
        """The model of isotropic rows with this Cauchy scale."""
        one = fill_keys(scale, 1)
        return cls(
            distance=scale,
            distance_variance=one * tuning.START_DISTANCE_ERROR**2,
            axis=axis,
            axis_variance=one,
            axial=one * (1 - 1 / len(axis)),
            axial_variance=one * tuning.START_AXIAL_CURVATURE_ERROR**2,
        )

    def get_transverse(self, dimensions: Floats) -> Floats:
        """The mean curvature across the axis: those directions share the rest of M's trace, and none is flatter."""
        return 1 - take_minimum(self.axial / (dimensions - 1), 1 - self.axial)

    def add_drift(self, move_square: Floats) -> Curvature:
        """After a step that changed the gradient by so much, squared."""
        drift = take_minimum(move_square, 1)
        return self._replace(
            distance_variance=self.distance_variance + drift,
            axis_variance=take_minimum(self.axis_variance + drift, 1),
            axial_variance=self.axial_variance + drift * self.axial**2,
        )


def refit_curvature(
    old: Curvature, stencil: Stencil, measured: Measurement, freedom: Floats, dimensions: Floats
) -> tuple[Curvature, Floats]:
    """The model after a measurement, and the gradient's rise along the new axis over the stencil's half-width."""
    distance, distance_variance, *_ = refit_distance(old, stencil.smoothing, measured)
    half_width = stencil.half_width / distance

    # The axis is its own image under M where the gradient's change has no part across it.
    rise = dot_vectors(measured.difference, old.axis)
    across = (measured.difference - rise * old.axis) * (freedom / half_width)
    variance = measured.variance / half_width**2
    noise = (dimensions - 1) * variance
    signal = take_maximum(dot_vectors(across, across) - noise - np.sqrt(2 * noise * variance), 0)
    flatness = clip_values(1 - rise / half_width, tuning.MIN_FLATNESS, 1)
    prior = clip_values(signal / flatness**2, old.axis_variance, 1)
    axis = normalise_vectors(old.axis - across / (flatness + noise / prior))

    # A line that crosses a valley rises though the valley's floor is level. The Schur complement takes that part out.
    rise = rise - half_width * signal / flatness
    innovation, variance = rise / half_width - old.axial, variance + distance_variance * old.axial**2 / 2
    gain = get_kalman_gain(old.axial_variance, innovation**2, variance)
    axial = clip_values(old.axial + gain * innovation, np.sqrt(gain * variance), 1)
    axis_variance = 1 / (1 / prior + flatness / noise)
    return Curvature(distance, distance_variance, axis, axis_variance, axial, gain * variance), rise


def refit_distance(old: Curvature, smoothing: Floats, measured: Measurement) -> Curvature:
    forecast = take_minimum(smoothing / old.distance, 1)
    innovation = measured.weight - forecast
    gain = get_kalman_gain(old.distance_variance * forecast**2, innovation**2, measured.variance)
    minimum = take_minimum(np.sqrt(measured.variance), forecast)  # a smaller weight is indistinguishable from 0
    weight = clip_values(forecast + gain * innovation, minimum, 1)
    return Curvature(smoothing / weight, take_minimum(gain * measured.variance / weight**2, 1), *old[2:])
