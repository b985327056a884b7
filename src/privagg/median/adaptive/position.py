"""The estimate of the median, and a Kalman filter on the gradient that is left there."""

from typing import NamedTuple

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    dot_vectors,
    get_kalman_gain,
    take_maximum,
    take_minimum,
)
from privagg.median.adaptive.curvature import Curvature
from privagg.median.ball import Ball
from privagg.median.kernel import Floats
from privagg.median.stencil import Measurement


class Position(NamedTuple):
    point: Floats
    axial_variance: Floats  # of the true gradient at the point, along the axis
    transverse_variance: Floats  # and in each direction across it
    freedom: Floats  # for each column: 1, or nearly 0 where that column's own fit is more precise than the gradient
    dimensions: Floats  # the sum of those, and at least 2

    @property
    def error_norm(self) -> Floats:
        """The expected norm of the true gradient."""
        return np.sqrt(self.axial_variance + (self.dimensions - 1) * self.transverse_variance)

    def add_variance(self, variance: Floats) -> Position:
        """With more error, of this expected squared norm, in a direction that is unknown or else the axis."""
        return self._replace(
            axial_variance=self.axial_variance + variance,
            transverse_variance=self.transverse_variance + variance / self.dimensions,
        )

    def get_deviations(self, curvature: Curvature) -> tuple[Floats, Floats]:
        """The point's error along the axis, and in each direction across it, if the model is right."""
        return (
            np.sqrt(self.axial_variance) * curvature.distance / curvature.axial,
            np.sqrt(self.transverse_variance) * curvature.distance / curvature.get_transverse(self.dimensions),
        )


def newton_step(
    old: Position, curvature: Curvature, measured: Measurement, half_width: Floats, ball: Ball
) -> tuple[Position, Floats]:
    """The next position, and the squared change of the gradient that the step should make."""
    axis, distance, variance, dimensions = curvature.axis, curvature.distance, measured.variance, old.dimensions
    slope = dot_vectors(measured.gradient, axis)
    across = measured.gradient - slope * axis
    across_square = dot_vectors(across, old.freedom * across)
    axial_gain = get_kalman_gain(old.axial_variance, slope**2, variance)
    transverse_gain = get_kalman_gain(old.transverse_variance, across_square, variance, dimensions - 1)

    axial = curvature.axial + tuning.MISALIGNMENT * curvature.axis_variance * (1 - curvature.axial)
    longest = axial * take_maximum(half_width / distance, take_maximum(abs(slope), tuning.LONGEST_STEP))
    along = clip_values(axial_gain * slope, -longest, longest)
    gains = old.freedom * transverse_gain + get_pinned_gains(1 - old.freedom, across, variance)
    transverse = curvature.get_transverse(dimensions)
    step = old.freedom * (along / axial) * axis + gains * across / transverse
    point = old.point - distance * step
    if ball.radius < np.inf:  # projecting finds the best point on the edge only for plain steps
        plain = ball.project_points((old.point - distance * measured.gradient).T).T
        point = np.where(ball.is_outside(point.T).T, plain, point)

    # The residual is the admitted noise, the clipped part of the step, and the model's error on the rest.
    along_square, across_square = along**2, transverse_gain**2 * across_square
    model_error = tuning.MODEL_ERROR**2 * np.sqrt(2 / dimensions) + take_minimum(along_square + across_square, 0.5)
    axial_error = (model_error + curvature.axial_variance / curvature.axial**2) * along_square
    axial_error += (axial_gain * slope - along) ** 2 + model_error * across_square / dimensions
    transverse_error = (model_error + curvature.distance_variance) * across_square / (dimensions - 1)
    variances = axial_gain * variance + axial_error, transverse_gain * variance + transverse_error
    return Position(point, *variances, old.freedom, dimensions), along_square + across_square


def get_pinned_gains(pinned: Floats, gradient: Floats, variance: Floats) -> Floats:
    """A narrow column's own centre ignores its rare large values. A gradient that clearly shows them is followed."""
    if not np.count_nonzero(pinned):
        return pinned
    count, squares = take_maximum(pinned.sum(axis=0), 1), gradient**2
    tail_factor = 1 + tuning.PINNED_DEVIATIONS * (np.sqrt(2 / count) + 2 / count)  # the upper tail of chi-squared
    shared = take_maximum(dot_vectors(pinned, squares) / count - tail_factor * variance, 0)
    bias = take_maximum(shared, squares - tuning.PINNED_ENTRY_DEVIATIONS**2 * variance)
    return np.asarray(pinned * bias / (bias + variance))
