"""Kumar, Liu, Tian and Yang's method: FastRadius, FastCenter, then StableDPSGD. Proof: docs/proofs/stable-sgd.md."""

import math

from privagg.median.ball import Ball
from privagg.median.papers import localized
from privagg.median.papers.center import NO_CENTER_NOTE, CenterSearch
from privagg.median.papers.job import Job
from privagg.median.papers.radius import MEAN_DISTANCE, RadiusSearch
from privagg.median.papers.run import COUNT_SHARE, Budget, Run, SearchLog, create_run
from privagg.median.papers.stable_sgd import Schedule, stable_sgd
from privagg.median.papers.table import Array, MarkedRows

_CENTER_SHARE = 0.25
_WALKS_SHARE = 1 - COUNT_SHARE - _CENTER_SHARE
_FALLBACK_NOTE = f"{NO_CENTER_NOTE} Descent on shrinking balls replaced FastCenter."


def prepare_nearly_linear(job: Job) -> Run:
    radius_search, center_search = RadiusSearch(job, all_pairs=False), CenterSearch(job, _CENTER_SHARE)
    radius_epsilon, rest = radius_search.split_budget(job.count)
    mu = center_search.compute_mu(rest)
    job.limit_work(center_search.pair_ring.pair_count + job.count * localized.get_max_passes(job))

    def create_schedule(count: float, steps: float) -> Schedule:
        return Schedule(count, job.width, job.method.endswith("fixed-order"), steps)

    def apply_theorem(count: float, alpha: float) -> float | None:
        mu = center_search.compute_mu(radius_search.split_budget(count)[1])
        allowed = alpha * MEAN_DISTANCE / center_search.get_radius_bound(count, mu)
        if not (radius_search.is_reliable(count) and allowed > 0):
            return None
        steps = 4 / 3 * (2 / allowed) ** 2  # sampling then takes up half of the allowed error
        return steps if create_schedule(count, steps).get_error_bound(mu * math.sqrt(_WALKS_SHARE)) <= allowed else None

    min_steps, notes = job.plan_steps(apply_theorem, step_cost=10)  # all phases double the steps; each misses the cache
    schedule = create_schedule(job.count, min_steps)

    def search_median(table: MarkedRows, public_ball: Ball, budget: Budget, log: SearchLog) -> tuple[Array, float]:
        spread = radius_search.release_radius(table, radius_epsilon, budget.noise)
        if spread.is_valid and (ball := center_search.release_center(table, spread.radius, budget)):
            is_smaller = ball.radius < public_ball.radius
            ball = Ball(public_ball.project_points(ball.center), ball.radius) if is_smaller else public_ball
        else:
            ball = localized.shrink_ball(table.rows, public_ball, spread, budget, log)
            log.notes += [_FALLBACK_NOTE] * spread.is_valid
        return stable_sgd(table, ball, spread.get_row_distance(ball), schedule, budget, log)

    return create_run(search_median, job.radius, mu, notes)
