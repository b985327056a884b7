"""Between the descent's halves: columns that are narrower than their noise get Cauchy fits of their own.

The gradient's noise is the same in every direction, so an age beside an income would otherwise be dominated by noise.
"""

import numpy as np

from privagg.median.adaptive import cauchy, tuning
from privagg.median.adaptive.arrays import (
    EPSILON,
    clip_values,
    get_resolution,
    has_all,
    has_any,
    normalise_vectors,
    select_fields,
    select_values,
    take_maximum,
)
from privagg.median.adaptive.descent import probe_stencil
from privagg.median.adaptive.position import get_pinned_gains
from privagg.median.adaptive.source import Source
from privagg.median.adaptive.state import State
from privagg.median.ball import EVERYWHERE, Ball
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask


def pin_narrow_columns(source: Source, state: State, ball: Ball) -> tuple[State, Floats]:
    """Average each narrow column's own centre into the point. Also returns each column's scale, if that was found."""
    position, curvature = state.position, state.curvature
    along, across = position.get_deviations(curvature)
    errors = np.hypot(along * curvature.axis, across)
    centers, scales, spreads = fit_columns(source, position.point, errors)
    freedom = 1 / (1 + (errors / scales) ** 2)  # a column's centre is within about its scale of the median
    if has_all(freedom == 1):
        return state, spreads
    point = ball.project_points((centers + freedom * (position.point - centers)).T).T
    position = position._replace(point=point, freedom=freedom, dimensions=take_maximum(freedom.sum(axis=0), 2))
    axis = normalise_vectors(curvature.axis * take_maximum(freedom, EPSILON))
    pinned = state._replace(position=position, curvature=curvature._replace(axis=axis))
    return select_fields(~_has_pinned_gradient(source, pinned), pinned, state), spreads


def _has_pinned_gradient(source: Source, pinned: State) -> Mask:
    """Whether the gradient nearby has a part in the pinned columns, as it has in a column that is mostly one value.

    Duplicate rows at the point would hide that part from the descent's near probes, so these probes are farther out.
    """
    pins, half_width = 1 - pinned.position.freedom, tuning.EXPLORING_HALF_WIDTH * pinned.curvature.distance
    is_queried: Mask = pins.max(axis=0) > 0.5
    if not has_any(is_queried):
        return is_queried
    probe = probe_stencil(source, pinned.with_half_width(half_width), is_queried)
    measured = source.measure_gradient(probe, select_values(is_queried, tuning.PIN_CHECK_SHARE, 0.0))
    is_freed: Mask = get_pinned_gains(pins, measured.gradient, measured.variance).max(axis=0) > tuning.FREED_GAIN
    return is_queried & is_freed


def fit_columns(source: Source, point: Floats, errors: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's centre and scale; inf if it isn't narrow. Last, the scales that had stopped shrinking."""
    unit_variance, width = source.unit_variance, source.width
    share = _choose_share(source, width)
    # Precise steps converge fast from a wide initial scale, which is likelier to cover the column.
    precision = tuning.NARROW_NOISE / np.sqrt(unit_variance * width / share)
    first = tuning.NARROW_ERRORS * np.sqrt(precision) * take_maximum(errors, get_resolution(point[None]))
    cells_left = max(tuning.NARROW_WORK * source.count.sum() / source.oracle.rate * width, tuning.SLOW_CELLS)
    is_narrow = np.zeros(point.shape, bool)
    is_open = is_narrow | _select_keys(
        source, point, first, share, is_slow=bool(source.count.sum() * width > cells_left)
    )
    fit, previous_scale = cauchy.Fit.from_center(point[None].copy(), first.copy()), np.full(point.shape, np.inf)
    reserved = take_maximum(source.remaining_share - tuning.NARROW_SHARE, tuning.RESERVED_AFTER_NARROW)
    for number in range(tuning.NARROW_STEPS):
        columns = np.flatnonzero(is_open.reshape(width, -1).any(axis=1))
        share = _choose_share(source, len(columns))
        is_open &= source.remaining_share - share > reserved
        if not has_any(is_open) or cells_left < 0:
            break
        is_queried, last = is_open.any(axis=0), fit.scale.copy()
        cells_left -= len(columns) * (source.count * is_queried).sum()
        part = cauchy.Fit._make([fit.center[:, columns], *(field[columns] for field in fit[1:])])
        scores = source.measure_column_scores(columns, part.center[0], part.scale, select_values(is_queried, share, 0))
        variance = unit_variance * len(columns) / share
        if number == 0:
            is_narrow[columns] = scores[1] > 0  # most values are within the first scale
            if not has_any(is_narrow):
                break
        stepped = select_fields(is_open[columns], cauchy.update_fit(part, scores, variance, EVERYWHERE), part)
        for field, values in zip((fit.center[0], *fit[1:]), (stepped.center[0], *stepped[1:]), strict=True):
            field[columns] = values

        is_moving = fit.scale < tuning.NARROW_SHRINKAGE * previous_scale
        slope = cauchy.measure_slope(scores, variance)[0]
        is_moving[columns] |= slope > tuning.NARROW_SLOPE + tuning.NARROW_SLOPE_DEVIATIONS * np.sqrt(variance)
        is_narrow &= fit.scale < first
        is_open, previous_scale = is_open & is_narrow & is_moving, last
    scales = np.where(is_narrow, fit.scale, np.inf)
    is_constant = scales <= tuning.FINEST_RESOLUTIONS * get_resolution(fit.center)
    return fit.center[0], scales, np.where(is_open | is_constant, np.inf, scales)


def _select_keys(source: Source, point: Floats, scales: Floats, share: Floats, is_slow: bool) -> Mask:
    """The keys for which a first step at `share` is worth its cost.

    Where that step is slow, a pilot on a few columns must first show that most are narrow. Where it takes more than
    the least share from many keys, the mean of their very noisy pilots must show that some column is.
    """
    is_selected: Mask = share < tuning.NARROW_STEP_SHARES.maximum
    is_piloted = is_selected & (is_slow | (share > tuning.NARROW_STEP_SHARES.minimum))
    is_piloted &= source.remaining_share > tuning.RESERVED_AFTER_NARROW
    key_count = int(np.count_nonzero(is_piloted))
    if key_count < (1 if is_slow else tuning.MIN_PILOT_KEYS):
        return is_selected
    columns = np.arange(0, source.width, -(-source.width // tuning.PILOT_COLUMNS) if is_slow else 1)
    share = source.unit_variance * len(columns) / (key_count * tuning.PILOT_NOISE**2)
    share = select_values(is_piloted, clip_values(share, *tuning.PILOT_SHARES), 0)
    scores = source.measure_column_scores(columns, point[columns], scales[columns], share)[1]
    is_narrow = scores.reshape(len(columns), -1).sum(axis=1) / key_count > tuning.PILOT_SCORE
    return is_selected if is_narrow.mean() > (0.5 if is_slow else 0) else is_selected & ~is_piloted


def _choose_share(source: Source, columns: int) -> Floats:
    return take_maximum(source.unit_variance * columns / tuning.NARROW_NOISE**2, tuning.NARROW_STEP_SHARES.minimum)
