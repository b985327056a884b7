"""What the descent knows, and the three parts of a step: choosing the probes, checking the bracket, and moving."""

from typing import NamedTuple, Self

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    dot_vectors,
    fill_keys,
    get_resolution,
    normalise_vectors,
    select_values,
    take_maximum,
    take_minimum,
)
from privagg.median.adaptive.cauchy import Fit
from privagg.median.adaptive.curvature import Curvature, refit_curvature
from privagg.median.adaptive.position import Position, newton_step
from privagg.median.ball import Ball
from privagg.median.kernel import MAX_SCALE, Floats
from privagg.median.oracle import Mask
from privagg.median.stencil import Measurement, Stencil


class State(NamedTuple):
    position: Position
    curvature: Curvature
    stencil: Stencil
    fit: Fit  # where the descent started
    finest: Floats  # the minimum half-width and smoothing
    is_explored: Mask  # power iteration has run enough steps to find a flat direction
    is_on_slope: Mask  # the last gradient was clearly not 0 along the axis
    bias: Floats  # how far the last step's stencil may have shifted the point
    bracket: Floats  # the gradient turns around within this distance along the axis; inf without evidence

    @classmethod
    def from_fit(cls, fit: Fit, start: Floats) -> Self:
        """Where a Cauchy fit ended. Rows often vary most along the line to them, so that is the first axis."""
        point, scale, width = fit.center, fit.scale, len(fit.center)
        variance = (tuning.START_ERROR**2 + (tuning.START_STEP_ERROR * take_minimum(fit.error, 1)) ** 2) / width
        axial_variance, dimensions = variance + tuning.START_AXIAL_ERROR**2, fill_keys(scale, width)
        axis = normalise_vectors((((point - start) / scale).T + 1e-3 * np.cos(np.arange(width))).T)  # which is never 0
        return cls(
            position=Position(point, axial_variance, variance, np.ones(point.shape), dimensions),
            curvature=Curvature.from_scale(scale, axis),
            stencil=Stencil(tuning.START_STENCIL * scale, tuning.START_STENCIL * scale),
            fit=fit,
            finest=take_maximum(tuning.FINEST_STENCIL * scale, tuning.FINEST_RESOLUTIONS * get_resolution(point)),
            is_explored=fill_keys(scale, False),
            is_on_slope=fill_keys(scale, False),
            bias=scale,
            bracket=fill_keys(scale, np.inf),
        )

    def with_half_width(self, half_width: Floats) -> State:
        return self._replace(stencil=Stencil(half_width, self.stencil.smoothing))

    def resize_stencil(self, final_variance: Floats) -> State:
        """With the next stencil, which shrinks with the error down to what the final noise needs."""
        position, curvature = self.position, self.curvature
        noise, error = np.sqrt(final_variance), position.error_norm
        rise = tuning.RISE_DEVIATIONS * noise + tuning.COVERED_ERRORS * np.sqrt(position.axial_variance)
        exploring = take_minimum(tuning.EXPLORATION * error * np.sqrt(curvature.axis_variance), tuning.MAX_EXPLORATION)
        half_width = curvature.distance * take_maximum(take_minimum(rise, tuning.MAX_RISE) / curvature.axial, exploring)
        farthest = select_values(self.is_on_slope, 0, tuning.HALF_WIDTH_GROWTH * self.stencil.half_width)
        half_width = take_minimum(half_width, take_maximum(farthest, tuning.HALF_WIDTH_ON_SLOPE * curvature.distance))
        smoothing = curvature.distance * clip_values(error, tuning.SMOOTHING_DEVIATIONS * noise, tuning.MAX_SMOOTHING)
        sizes = (clip_values(size, self.finest, MAX_SCALE) for size in (half_width, smoothing))
        return self._replace(stencil=Stencil(*sizes))

    def check_bracket(self, measured: Measurement) -> State:
        """With the curvature refitted, and a bracket if the gradient clearly points inward at both probes."""
        position = self.position
        curvature, rise = refit_curvature(self.curvature, self.stencil, measured, position.freedom, position.dimensions)
        inward = rise - abs(dot_vectors(measured.gradient, curvature.axis))
        turns_around = inward > tuning.CHECK_DEVIATIONS * np.sqrt(2 * measured.variance)  # of one probe, not the mean
        return self._replace(curvature=curvature, bracket=select_values(turns_around, self.stencil.half_width, np.inf))

    def move_point(self, measured: Measurement, ball: Ball) -> State:
        (half_width, smoothing), curvature = self.stencil, self.curvature
        position, move_square = newton_step(self.position, curvature, measured, half_width, ball)
        return self._replace(
            position=position,
            curvature=curvature.add_drift(move_square),
            is_on_slope=dot_vectors(measured.gradient, curvature.axis) ** 2
            > tuning.SLOPE_DEVIATIONS**2 * measured.variance,
            bias=tuning.STENCIL_BIAS * (smoothing**2 + curvature.axial * half_width**2) / curvature.distance,
            bracket=self.bracket + abs(dot_vectors(position.point - self.position.point, curvature.axis)),
        )
