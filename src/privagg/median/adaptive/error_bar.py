"""The last stage: an error bar that rests on measurements around the returned point.

The mean distance is convex, so along a line its least value lies between two probes whose gradients both point inward.
Only the axis needs that check, since every direction across it has at least half of the usual curvature.
"""

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    fill_keys,
    has_any,
    select_fields,
    select_values,
    take_maximum,
    take_minimum,
)
from privagg.median.adaptive.descent import probe_stencil
from privagg.median.adaptive.source import Source
from privagg.median.adaptive.state import State
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask


def widen_checks(source: Source, state: State, reserved: float) -> State:
    """Where the last step's probes didn't enclose the median, probe farther out. The point stays where it is."""
    for part in (tuning.FIRST_CHECK_PART, 1.0):
        is_queried, share = state.bracket == np.inf, part * (source.remaining_share - reserved)
        if not has_any(is_queried):
            break
        rise = take_minimum(tuning.WIDER_RISE_DEVIATIONS * np.sqrt(source.unit_variance / share), 1)
        half_width = rise * state.curvature.distance / state.curvature.axial
        wider = state.with_half_width(take_maximum(half_width, tuning.WIDER_FACTOR * state.stencil.half_width))
        measured = source.measure_gradient(
            probe_stencil(source, wider, is_queried), select_values(is_queried, share, 0)
        )
        uncertain = state.curvature._replace(distance_variance=fill_keys(share, 1))
        checked = wider._replace(curvature=uncertain).check_bracket(measured)
        curvature = state.curvature._replace(axis=checked.curvature.axis, axis_variance=checked.curvature.axis_variance)
        state = select_fields(is_queried, checked._replace(curvature=curvature), state)
    return state


def compute_error_bar(state: State) -> Floats:
    """The noise of each entry: what the model expects, or more where the evidence is weaker. inf without evidence."""
    position, curvature, smoothing = state.position, state.curvature, state.stencil.smoothing
    along, across = position.get_deviations(curvature)
    along = take_maximum(
        along, (state.bracket + smoothing) / tuning.NOISES_IN_BRACKET
    )  # smoothing moves the least value
    across = take_maximum(across, state.bias / np.sqrt(position.dimensions - 1))
    axis = take_minimum(abs(curvature.axis), 1)
    tilt = np.sqrt(curvature.axis_variance / (position.dimensions - 1)) * (1 - curvature.axial) ** 2
    extent = take_minimum(axis + tuning.AXIS_DEVIATIONS * tilt, 1)
    pinning = 2 - position.freedom  # a pinned column stays put for a gradient of several deviations
    noise = np.hypot(along * extent, across * pinning * np.sqrt(1 - axis**2))
    is_known = np.isfinite(noise).all(axis=0) & (position.error_norm < tuning.MAX_ERROR)
    return np.where(is_known, noise, np.inf)


def is_too_noisy(state: State, noise: Floats) -> Mask:
    """Whether the error bar may be far wider than the rows' spread.

    Seen from outside, a tight majority looks like rows that are spread as widely as they are distant. So an answer is
    useful if its error bar can't reach such a majority, or if a converged Cauchy fit has shown that there is none.
    Duplicate rows have no spread at all, so an answer that has closed in on them is useful too.
    """
    position, distance, fit, norm = state.position, state.curvature.distance, state.fit, np.hypot.reduce(noise)
    is_precise = (norm < tuning.MAX_NOISE * distance) & (state.bracket < tuning.MAX_BRACKET * distance)

    # The fit still describes the rows if the descent stayed near it, or found one round cloud of the same size.
    offset = np.hypot.reduce(position.point - fit.center) / fit.scale
    is_near = offset < tuning.MAX_FIT_OFFSET
    is_round = (offset < 1) & (take_minimum(distance / fit.scale, fit.scale / distance) > tuning.MIN_FIT_AGREEMENT)
    is_round &= (state.curvature.axial > tuning.MIN_FIT_CURVATURE) & (position.error_norm < tuning.MAX_ERROR / 2)
    in_scales = take_maximum(is_near * tuning.NOISE_IN_SCALES.minimum, is_round * tuning.NOISE_IN_SCALES.maximum)
    is_within_spread = fit.is_converged & (norm < in_scales * fit.scale)

    negligible = tuning.NEGLIGIBLE_NOISE * take_maximum(abs(position.point).max(axis=0), 1)
    is_exact = (norm < negligible) | (state.stencil.smoothing <= state.finest)
    is_noisy: Mask = ~(is_precise | is_within_spread | is_exact)
    return is_noisy
