"""Haghifam, Steinke and Ullman's method: RadiusFinder, descent on shrinking balls, then descent on the last one.

Proof: docs/proofs/noisy-descent.md.
"""

import math

from privagg.errors import Arg, Message
from privagg.median.ball import Ball
from privagg.median.papers import dpgd
from privagg.median.papers.job import Job
from privagg.median.papers.radius import MEAN_DISTANCE, NEAR_MEDIAN, NO_RADIUS_NOTE, RadiusSearch, Spread
from privagg.median.papers.run import COUNT_SHARE, Budget, Run, SearchLog, create_run
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.gaussian import compute_gaussian_mu

_RADIUS = Arg("radius", bare=True)
_NOT_SHRUNK = Message(t"{NO_RADIUS_NOTE} The search covered the whole ball, so the error grows with {_RADIUS}.")
_DIVERGED = Message(t"The row count is too low for so wide a ball, so the search may have diverged: reduce {_RADIUS}.")

_MAX_ROUND_NOISE = 0.5  # in radii: with more, a round tends to end farther from the median than the next ball reaches
_STAGE_SHARE = (1 - COUNT_SHARE) / 2  # of the Gaussian budget: for the rounds together, and for the last descent
_ROUND_STEPS = 100
_LAST_BALL = 10  # in spreads; the balls' radii tend to 2 * NEAR_MEDIAN


def prepare_localized(job: Job) -> Run:
    radius_search = RadiusSearch(job, all_pairs=True)
    radius_epsilon, rest = radius_search.split_budget(job.count)
    mu = compute_gaussian_mu(rest, job.delta)
    max_rounds = get_max_passes(job) / _ROUND_STEPS

    def apply_theorem(count: float, alpha: float) -> float | None:
        stage_mu = compute_gaussian_mu(radius_search.split_budget(count)[1], job.delta) * math.sqrt(_STAGE_SHARE)
        round_mu, tail_factor = stage_mu / math.sqrt(max_rounds), math.sqrt(2 * math.log(40 * max_rounds))
        round_noise = dpgd.get_noise_floor(count, 1, round_mu) * (1.6 * math.sqrt(job.width) + 2.1 * tail_factor)
        if not (radius_search.is_reliable(count) and _ROUND_STEPS**-0.5 + round_noise <= 1 / 4):
            return None
        return dpgd.get_required_steps(alpha * MEAN_DISTANCE / _LAST_BALL, count, job.width, stage_mu)

    min_steps, notes = job.plan_steps(apply_theorem, job.count + dpgd.RELEASE_COST)
    steps = dpgd.choose_step_count(job, mu * math.sqrt(_STAGE_SHARE), min_steps)
    job.limit_work(radius_search.pair_ring.pair_count + job.count * (steps + get_max_passes(job)), "nearly-linear")

    def search_median(table: MarkedRows, public_ball: Ball, budget: Budget, log: SearchLog) -> tuple[Array, float]:
        spread = radius_search.release_radius(table, radius_epsilon, budget.noise)
        ball = shrink_ball(table.rows, public_ball, spread, budget, log)
        return dpgd.finish_descent(table.rows, ball, spread.get_row_distance(ball), steps, budget, log)

    return create_run(search_median, job.radius, mu, notes)


def shrink_ball(rows: Array, public_ball: Ball, spread: Spread, budget: Budget, log: SearchLog) -> Ball:
    """A ball of a few spreads that is likely to contain the median. It costs half of the remaining budget."""
    if not spread.is_valid:
        log.warnings.append(_NOT_SHRUNK)
        return public_ball
    *radii, last = _get_ball_radii(public_ball.radius, spread.radius)
    if not radii:
        return public_ball
    point, share = public_ball.center, budget.remaining_share.item() / 2 / len(radii)
    for radius in radii:
        point = public_ball.project_points(dpgd.run_descent(rows, Ball(point, radius), _ROUND_STEPS, budget, share))
        log.record_step(budget, radius)
    if dpgd.get_noise_floor(len(rows), len(point), budget.per_key.mu * math.sqrt(share)) > _MAX_ROUND_NOISE:
        log.warnings.append(_DIVERGED)
    return Ball(point, last)


def get_max_passes(job: Job) -> int:
    """The maximum number of passes that `shrink_ball` makes over the rows."""
    return _ROUND_STEPS * max(1, len(_get_ball_radii(job.radius, job.min_radius)) - 1)


def _get_ball_radii(radius: float, spread: float) -> list[float]:
    """The radius of each round's ball, and then of the last one."""
    radii = [radius]
    while radii[-1] > _LAST_BALL * spread:
        radii.append(radii[-1] / 2 + NEAR_MEDIAN * spread)
    return radii
