"""The stages in order, for all keys at once. A plain median is the case of one key."""

import math
from collections.abc import Iterator

import numpy as np

from privagg.aggregation.estimates import Estimates, Status, Step
from privagg.errors import Arg, Message
from privagg.median.adaptive import descent, tuning
from privagg.median.adaptive.arrays import (
    dot_vectors,
    has_any,
    select_fields,
    take_minimum,
)
from privagg.median.adaptive.cauchy import Fit, fit_cauchy
from privagg.median.adaptive.counting import Counts, count_rows
from privagg.median.adaptive.error_bar import compute_error_bar, is_too_noisy, widen_checks
from privagg.median.adaptive.narrow import pin_narrow_columns
from privagg.median.adaptive.scale import find_scale
from privagg.median.adaptive.source import Source, move_keys_first, move_keys_last
from privagg.median.adaptive.state import State
from privagg.median.ball import Ball
from privagg.median.certificate import bound_excess
from privagg.median.kernel import MIN_SCALE, Floats
from privagg.median.oracle import Mask, Oracle
from privagg.privacy.selection import NoisyCounts

_MAX_LISTED_COLUMNS = 5
_FAILURE_NOTES = {
    Status.AT_BOUNDARY: "the value is at the edge of the given ball, so the median may lie outside it",
    Status.TOO_FEW_ROWS: "there is no answer: at this budget, too few rows have a finite number in every column",
    Status.NOT_CONVERGED: Message(
        t"the budget ran out before the value was checked: add rows, raise {Arg('epsilon')}, or set {Arg('center')}"
    ),
    Status.TOO_NOISY: Message(
        t"the error bar is too wide for the rows' spread, so the value may lie far from most rows: "
        t"add rows, raise {Arg('epsilon')}, or set {Arg('center')}"
    ),
}


def search_medians(
    oracle: Oracle, ball: Ball, paid_counts: NoisyCounts | None, has_bound: bool, columns: tuple[str, ...] | None
) -> Estimates:
    """Spend the oracle's remaining budget. Floating-point warnings must be off, since a diverging key may overflow.

    Args:
        paid_counts: Noisy row counts that were already released.
        has_bound: Whether to bound the first key's excess, and to add notes on its status and its unusable rows.
    """
    start, trace = move_keys_last(np.tile(ball.center, (oracle.key_count, 1))), list[Step]()
    counts, rows, sample = count_rows(oracle, start, paid_counts)
    rough = State.from_fit(_fit_initial(sample, start, ball, trace), start)
    state = descent.explore_axis(sample, rough)
    if sample.oracle is not rows.oracle:
        state = descent.descend_on_sample(sample, state, ball, trace)
    state = descent.run_descent(rows, state, ball, trace)
    state = descent.run_descent(rows, _refit_where_moved(sample, rough, state, ball, trace), ball, trace)
    state, spreads = pin_narrow_columns(sample, state, ball)
    reserved = tuning.BOUND_SHARE * has_bound
    state, probe, measured = descent.finish_descent(rows, state, ball, reserved, trace)
    state = widen_checks(rows, state, reserved)

    noise = compute_error_bar(state)
    arrays = state.position.point, noise, is_too_noisy(state, noise), spreads, counts.total, counts.has_rows
    point, noise, is_noisy, spreads, total, has_rows = (move_keys_first(array, oracle.key_count) for array in arrays)
    point = np.where(abs(point) < tuning.FINEST_RESOLUTIONS * MIN_SCALE, 0.0, point)  # as for rows of zeros
    is_checked = noise[:, 0] < np.inf
    has_diverged = ~np.isfinite(point).all(axis=1) | ~(is_checked | has_rows)
    fallback = np.nan if ball.radius == math.inf else ball.center
    value = np.where(has_diverged[:, None], fallback, ball.project_points(point))
    margin = np.where(is_checked, np.hypot.reduce(noise, axis=1), tuning.EDGE_MARGIN * ball.radius)
    failures = {
        Status.AT_BOUNDARY: np.hypot.reduce(value - ball.center, axis=1) > ball.radius - margin,
        Status.TOO_FEW_ROWS: ~(is_checked | has_rows),
        Status.NOT_CONVERGED: ~is_checked,
        Status.TOO_NOISY: is_noisy,
    }
    is_narrow = is_checked[:, None] & (spreads < tuning.NOTED_NARROWNESS * noise)
    notes, bound = tuple(_describe_narrow_columns(is_narrow, columns)), math.inf
    if has_bound:
        share = rows.oracle.remaining_share
        usable, variance = probe.usable(share) / rows.count, rows.unit_variance / share
        bound = bound_excess(value[0], probe, measured, usable[0], math.sqrt(variance[0]))
        notes = (*_describe_first_key(failures, counts), *notes)
    return Estimates(
        value=value,
        noise=take_minimum(noise, ball.radius),
        rows=total,
        rows_noise=counts.deviation,
        failures=failures,
        notes=notes,
        excess_bound=bound,
        trace=tuple(trace),
    )


def _fit_initial(sample: Source, start: Floats, ball: Ball, trace: list[Step]) -> Fit:
    """A Cauchy fit for each key. Several keys start from the fit of all rows, which costs a small key far less."""
    reserved = tuning.RESERVED_AFTER_CAUCHY
    if sample.key_count == 1:
        return fit_cauchy(sample, start, find_scale(sample, start, ball.radius, reserved), ball, reserved, trace)
    pool, discount = Source(sample.oracle.pool_keys(), sample.count.sum()), tuning.POOLED_DISCOUNT
    pool = pool.sample_to_strength(tuning.POOLED_STRENGTH * math.sqrt(pool.width))
    pool_reserve = float(tuning.RESERVED_AFTER_POOLING * pool.remaining_share)
    scale = find_scale(pool, ball.center, ball.radius, pool_reserve, discount)
    fit = fit_cauchy(pool, ball.center, scale, ball, pool_reserve, [], discount)
    center = np.repeat(fit.center[:, None], sample.key_count, axis=1)
    return fit_cauchy(sample, center, np.full(sample.key_count, fit.scale), ball, reserved, trace)


def _refit_where_moved(sample: Source, rough: State, state: State, ball: Ball, trace: list[Step]) -> State:
    """Between two far groups the Cauchy fit finds almost no slope, and may stop. The descent then moves a long way."""
    point, distance = state.position.point, state.curvature.distance
    move = point - rough.position.point
    is_queried = dot_vectors(move, move) > (tuning.REFIT_MOVE * rough.curvature.distance) ** 2
    if not has_any(is_queried):
        return state
    scale = tuning.REFIT_SCALE * distance
    fit = fit_cauchy(sample, point, scale, ball, tuning.RESERVED_AFTER_CAUCHY, trace, is_queried=is_queried)
    is_closer = is_queried & (fit.scale < tuning.REFIT_GAIN * distance)
    return select_fields(is_closer, State.from_fit(fit, rough.position.point), state)


def _describe_first_key(failures: dict[Status, Mask], counts: Counts) -> Iterator[str]:
    yield from [_FAILURE_NOTES[status] for status, mask in failures.items() if mask[0]][:1]
    if counts.has_rows and (unusable := 1 - counts.usable / counts.total) > tuning.NOTED_UNUSABLE:
        yield f"about {unusable:.0%} of the rows have a missing, infinite or huge entry; the value describes the rest"


def _describe_narrow_columns(is_narrow: Mask, names: tuple[str, ...] | None) -> Iterator[str]:
    if has_any(is_narrow) and (narrow := np.flatnonzero(is_narrow.mean(axis=0) > 0.5)).size:
        listed = ", ".join(names[index] if names else f"column {index}" for index in narrow[:_MAX_LISTED_COLUMNS])
        more = f" and {narrow.size - _MAX_LISTED_COLUMNS:,} more" if narrow.size > _MAX_LISTED_COLUMNS else ""
        yield Message(
            t"far wider columns set the noise of {listed}{more}, so each of those was given its own typical value; "
            t"to let all columns count alike, give their units in {Arg('scale')}"
        )
