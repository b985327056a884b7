"""The third stage: from anywhere to a point amid most of the rows, by fitting a Cauchy centre and scale.

That fit has no local optimum, and rows far beyond the scale have no say in a step, so a minority can't hold it back
from any distance. Each step is the EM update, shrunk for its noise.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from privagg.aggregation.estimates import Step
from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    dot_vectors,
    fill_keys,
    get_resolution,
    has_any,
    select_fields,
    select_values,
    take_maximum,
    take_minimum,
)
from privagg.median.adaptive.source import Source
from privagg.median.ball import Ball
from privagg.median.kernel import MAX_SCALE, Floats
from privagg.median.oracle import Mask


class Fit(NamedTuple):
    """A centre and a scale for each key, or for each column of each key."""

    center: Floats
    scale: Floats
    error: Floats  # of the last step, in scales
    surplus: Floats  # the soft count of the rows within the scale, less that beyond it, as forecast for the new centre
    stride: Floats  # multiplies the step in the scale's logarithm
    is_converged: Mask  # the fit ended because no smaller scale holds half of the rows, and not for lack of budget

    @classmethod
    def from_center(cls, center: Floats, scale: Floats) -> Self:
        return cls(
            center, scale, fill_keys(scale, 1), fill_keys(scale, 0), fill_keys(scale, 1), fill_keys(scale, False)
        )


def fit_cauchy(
    source: Source,
    center: Floats,
    scale: Floats,
    ball: Ball,
    reserved: float,
    trace: list[Step],
    discount: float = 1.0,
    is_queried: Mask | None = None,
) -> Fit:
    """A fit for each key. It ends where the slope is level, or when only `reserved` is left.

    Beside a far minority the slope is gentle enough to hide in the noise. So a level fit tries a much smaller scale,
    and goes on if that still holds about half of the rows.
    """
    fit, share, is_trial = Fit.from_center(center, scale), _choose_share(source, discount), fill_keys(scale, False)
    is_queried = fill_keys(scale, True) if is_queried is None else is_queried
    variance, is_converged = source.unit_variance / share, fill_keys(scale, False)
    for _ in range(tuning.CAUCHY_STEPS):
        is_queried = is_queried & (source.remaining_share - share > reserved)
        if not has_any(is_queried):
            break
        tried = fit._replace(scale=select_values(is_trial, fit.scale / tuning.ZOOM, fit.scale))
        scores = source.measure_cauchy_scores(tried.center, tried.scale, select_values(is_queried, share, 0))
        stepped = update_fit(tried, scores, variance, ball)
        is_converged |= is_queried & is_trial & (stepped.surplus <= -tuning.DEFICIT)
        is_queried &= ~is_converged
        fit = select_fields(is_queried, stepped, fit)

        slope, is_level = measure_slope(scores, variance)
        is_trial = is_level & (fit.stride == 1)
        is_balanced = abs(fit.surplus) + tuning.BALANCED_DEVIATIONS * variance**0.5 < tuning.BALANCED_SURPLUS
        is_converged |= is_queried & is_trial & is_balanced
        is_queried &= ~is_converged & (fit.scale > get_resolution(fit.center))
        if source.key_count == 1:
            trace.append(Step(float(1 - source.remaining_share), float(fit.scale), min(float(slope), 1.0)))
    return fit._replace(is_converged=is_converged)


def update_fit(fit: Fit, scores: Floats, variance: Floats, ball: Ball) -> Fit:
    """Move to the weighted mean of the rows, and take their weighted deviation from it for the scale."""
    # A row's weight is s² / L. These are the means of the weights, and of the weighted offsets in scales.
    deviation, offset = np.sqrt(variance) / 2, scores[:-1] / 2
    weight = clip_values((1 + scores[-1]) / 2, tuning.MIN_WEIGHT_DEVIATIONS * deviation, 1)
    noise = len(offset) * deviation**2
    signal = clip_values(dot_vectors(offset, offset) - noise, 0, 0.25 + deviation / (1 + noise))  # |offset| <= 1/2
    gain = signal / (signal + noise)
    center = ball.project_points((fit.center + fit.scale * gain / weight * offset).T).T

    error = np.sqrt(noise + signal * (deviation / weight) ** 2) / weight
    scatter = weight * (1 - weight) - signal
    has_width = scatter > deviation
    log_growth = np.log(select_values(has_width, scatter, 0) / weight**2 + error**2) / 2

    # Far outliers make the rows look wide at every scale, so the stride doubles for as long as a surplus lasts.
    surplus = 2 * (weight + signal / weight) - 1
    is_lasting = (surplus * fit.surplus > tuning.LASTING_PART * fit.surplus**2) & (log_growth * surplus < 0)
    stride = select_values(is_lasting & has_width, 2 * fit.stride, 1.0)
    growth = take_maximum(np.exp(take_minimum(stride * log_growth, tuning.MAX_LOG_GROWTH)), error)
    scale = clip_values(fit.scale * growth, get_resolution(center), MAX_SCALE)
    return Fit(center, scale, error / growth, surplus, stride, fit.is_converged)


def _choose_share(source: Source, discount: float) -> Floats:
    unit_variance, root_width = source.unit_variance, math.sqrt(source.width)
    target = min(tuning.CAUCHY_NOISES.minimum, tuning.CAUCHY_NOISE_NORMS.minimum / root_width)
    tolerated = min(tuning.CAUCHY_NOISES.maximum, tuning.CAUCHY_NOISE_NORMS.maximum / root_width)
    share = take_maximum(
        take_minimum(unit_variance / target**2, tuning.CAUCHY_USUAL_SHARE), unit_variance / tolerated**2
    )
    minimum = take_maximum(tuning.CAUCHY_SHARES.minimum, source.pass_cost * tuning.SLOW_CAUCHY_SHARE)
    return clip_values(share, discount * minimum, tuning.CAUCHY_SHARES.maximum)


def measure_slope(scores: Floats, variance: Floats) -> tuple[Floats, Mask]:
    """The norm of the fit's gradient, and whether it is within what this and the last step's noise explain."""
    entries = len(scores)
    square = take_maximum(dot_vectors(scores, scores) - entries * variance, 0)
    allowed = (tuning.LEVEL_DEVIATIONS * math.sqrt(2 * entries) + entries - 3) * variance
    return np.sqrt(square), square < tuning.LEVEL_SLOPE**2 + allowed
