"""The fourth stage: Newton steps on noisy gradients, each only as precise as the remaining error requires."""

import numpy as np

from privagg.aggregation.estimates import Step
from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    dot_vectors,
    fill_keys,
    has_all,
    has_any,
    inflate_variance,
    select_fields,
    select_values,
    take_maximum,
    take_minimum,
)
from privagg.median.adaptive.curvature import refit_distance
from privagg.median.adaptive.position import Position
from privagg.median.adaptive.source import Source
from privagg.median.adaptive.state import State
from privagg.median.ball import Ball
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask, Probe
from privagg.median.stencil import Measurement


def explore_axis(source: Source, state: State) -> State:
    """Power iteration with probes far apart, where that is cheap. Near ones could miss a flat direction for long."""
    variance, one = source.unit_variance * source.width, fill_keys(source.count, 1)
    share = clip_values(variance / tuning.EXPLORING_NOISE_NORMS.minimum**2, *tuning.EXPLORING_SHARES)
    is_precise = variance / share < tuning.EXPLORING_NOISE_NORMS.maximum**2
    is_queried = is_precise & (source.remaining_share > tuning.RESERVED_FOR_NARROW)
    if not has_any(is_queried):
        return state
    wide = state.with_half_width(tuning.EXPLORING_HALF_WIDTH * state.curvature.distance)
    for _ in range(sum(source.width >= width for width in tuning.EXPLORING_WIDTHS)):
        wide = wide._replace(curvature=wide.curvature._replace(axis_variance=one, axial_variance=one))
        wide = wide.check_bracket(
            source.measure_gradient(probe_stencil(source, wide, is_queried), select_values(is_queried, share, 0))
        )
    curvature = wide.curvature.add_drift(state.position.error_norm**2)
    return select_fields(is_queried, state._replace(curvature=curvature, is_explored=is_queried), state)


def descend_on_sample(sample: Source, state: State, ball: Ball, trace: list[Step]) -> State:
    """Step for as long as the sample reduces every key's error at a low share."""
    all_keys, (minimum, maximum) = fill_keys(sample.count, True), tuning.SAMPLE_STEP_SHARES
    for _ in range(tuning.NEWTON_STEPS):
        error = state.position.error_norm
        share = sample.unit_variance * state.position.dimensions / error**2
        is_affordable = (share < maximum) & (sample.remaining_share > tuning.RESERVED_FOR_NARROW)
        if not has_all(is_affordable & (error**2 > 1 / sample.count)):
            break
        share = take_maximum(share, take_maximum(minimum, sample.pass_cost * maximum))
        state = _take_step(sample, state, share, all_keys, ball, trace)
    return state._replace(position=state.position.add_variance(1 / (sample.count * sample.width)))


def run_descent(source: Source, state: State, ball: Ball, trace: list[Step]) -> State:
    """Step until the error is near the final noise, with most of the budget still left."""
    is_queried = fill_keys(source.count, True)
    for _ in range(tuning.NEWTON_STEPS):
        position, remaining = state.position, source.remaining_share
        pause_variance = tuning.PAUSE_ERROR**2 * position.dimensions * source.unit_variance / remaining
        is_queried &= (position.error_norm / source.error_tolerance) ** 2 > pause_variance
        is_queried &= remaining > tuning.RESERVED_FOR_NARROW
        if not has_any(is_queried):
            break
        state = _take_step(source, state, _choose_share(source, state), is_queried, ball, trace)
    return state


def finish_descent(
    source: Source, state: State, ball: Ball, reserved: float, trace: list[Step]
) -> tuple[State, Probe, Measurement]:
    """Step until a gradient is seen to be small, and spend all but `reserved` on that one.

    A key whose gradient isn't seen to turn around between those last probes keeps a little more, for wider checks.
    Also returns the last probe, and a measurement of it whose noise was drawn after every choice that led to it.
    """
    is_queried = fill_keys(source.count, True)
    for_checks = tuning.CHECKS_PART * source.remaining_share
    for steps_left in reversed(range(tuning.NEWTON_STEPS)):
        available = source.remaining_share - reserved - for_checks
        share = take_minimum(_choose_share(source, state), available / 2)
        final_variance = source.unit_variance / available
        resized = state.resize_stencil(final_variance)
        probe = probe_stencil(source, resized, is_queried)
        measured = source.measure_gradient(probe, select_values(is_queried, share, 0))
        max_variance = (tuning.LAST_ERROR * source.error_tolerance) ** 2 * final_variance
        is_small = _estimate_gradient_variance(state.position, measured) < max_variance
        is_last = is_queried & (is_small | (available - share < tuning.LAST_STEP_SHARE) | (steps_left == 0))
        fresh = source.measure_gradient(probe, select_values(is_last, available - share, 0))
        measured = measured.merge_with(fresh)

        checked = resized.check_bracket(measured)
        is_enclosed = is_last & (checked.bracket < np.inf)
        measured = measured.merge_with(source.measure_gradient(probe, select_values(is_enclosed, for_checks, 0)))
        state = select_fields(is_queried, checked.move_point(measured, ball), state)
        _record_step(source, state, measured, trace)
        is_queried &= ~is_last
        if not has_any(is_queried):
            break
    return state, probe, fresh


def probe_stencil(source: Source, state: State, is_queried: Mask) -> Probe:
    point, offset = state.position.point, state.stencil.half_width * state.curvature.axis
    return source.create_probe([point - offset, point + offset], state.stencil.smoothing, is_queried)


def _take_step(source: Source, state: State, share: Floats, is_queried: Mask, ball: Ball, trace: list[Step]) -> State:
    new = state.resize_stencil(source.unit_variance / source.remaining_share)
    if has_all((source.pass_cost == 1) & state.is_explored & (state.curvature.axial > tuning.ROUND_CURVATURE)):
        # The axis hardly matters here, and one probe takes half the time of two.
        probe = source.create_probe([new.position.point], new.stencil.smoothing, is_queried)
        measured = source.measure_gradient(probe, select_values(is_queried, share, 0))
        new = new._replace(curvature=refit_distance(new.curvature, new.stencil.smoothing, measured))
    else:
        measured = source.measure_gradient(probe_stencil(source, new, is_queried), select_values(is_queried, share, 0))
        new = new.check_bracket(measured)
    state = select_fields(is_queried, new.move_point(measured, ball), state)
    _record_step(source, state, measured, trace)
    return state


def _estimate_gradient_variance(position: Position, measured: Measurement) -> Floats:
    """The mean square of the true gradient's entries. With many columns, a measurement can show it to be small too."""
    entries, square = position.dimensions, dot_vectors(measured.gradient, position.freedom * measured.gradient)
    min_fraction = take_maximum(1 - tuning.SURPRISE_DEVIATIONS * np.sqrt(2 / entries), 0)
    forecast = inflate_variance(position.error_norm**2 / entries, square, measured.variance, entries)
    return take_minimum(forecast, square / entries / min_fraction - measured.variance)


def _choose_share(source: Source, state: State) -> Floats:
    """For noise as large as the error. Where passes are slow, a step takes all the precision that it can use."""
    error, variance = state.position.error_norm, source.unit_variance * state.position.dimensions
    usable = take_minimum(variance / (tuning.BEST_CONTRACTION * error) ** 2, tuning.SLOW_STEP_SHARE)
    return take_maximum(clip_values(variance / error**2, *tuning.NEWTON_SHARES), source.pass_cost * usable)


def _record_step(source: Source, state: State, measured: Measurement, trace: list[Step]) -> None:
    if source.key_count == 1:
        square = max(float(measured.gradient.dot(measured.gradient) - source.width * measured.variance), 0)
        trace.append(Step(float(1 - source.remaining_share), float(state.curvature.distance), min(square**0.5, 1.0)))
