"""Projected noisy gradient descent over a ball. Proof: docs/proofs/noisy-descent.md."""

import math

import numpy as np

from privagg.errors import Arg, Message
from privagg.median import kernel
from privagg.median.ball import Ball
from privagg.median.oracle import Sensitivity
from privagg.median.papers.job import Job
from privagg.median.papers.run import COUNT_SHARE, Budget, Run, SearchLog, create_run
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.gaussian import compute_gaussian_mu

RELEASE_COST = 1000
"""What a step costs besides its pass over the rows, in distances."""

_MIN_STEPS, _MAX_STEPS = 16, 1000


def prepare_dpgd(job: Job) -> Run:
    mu = compute_gaussian_mu(job.epsilon, job.delta)
    descent_mu = mu * math.sqrt(1 - COUNT_SHARE)
    min_steps, notes = job.plan_steps(
        lambda count, alpha: get_required_steps(alpha, count, job.width, descent_mu),
        job.count + RELEASE_COST,
        Message(t"extra mean distance, in units of {Arg('radius', bare=True)},"),
    )
    steps = choose_step_count(job, descent_mu, min_steps)
    job.limit_work(steps * job.count)

    def search_median(table: MarkedRows, public_ball: Ball, budget: Budget, log: SearchLog) -> tuple[Array, float]:
        return finish_descent(table.rows, public_ball, job.radius, steps, budget, log)

    return create_run(search_median, job.radius, mu, notes)


def get_noise_floor(count: float, width: int, mu: float) -> float:
    """The extra mean distance, in radii of the ball, that the theorem leaves after endless steps."""
    return get_sensitivity(width) * math.sqrt(width) / (count * mu)


def get_required_steps(error: float, count: float, width: int, mu: float) -> float | None:
    """The steps that promise an extra mean distance of `error` radii, if noise takes at most half of its square."""
    return 2 / error**2 if 2 * get_noise_floor(count, width, mu) ** 2 <= error**2 else None


def choose_step_count(job: Job, mu: float, min_steps: float) -> int:
    """Steps until the noise matters as much as their number, within limits."""
    balanced = get_noise_floor(job.count, job.width, mu) ** -2
    return math.ceil(max(min(balanced, _MAX_STEPS), _MIN_STEPS, min_steps))


def finish_descent(
    rows: Array, ball: Ball, spread: float, steps: int, budget: Budget, log: SearchLog
) -> tuple[Array, float]:
    """Descend with the remaining budget. `spread` serves only to estimate the error, which is returned second."""
    (count, width), share = rows.shape, budget.remaining_share.item()
    point = run_descent(rows, ball, steps, budget, share)
    log.record_step(budget, ball.radius)
    error = spread * get_noise_floor(count, 1, budget.per_key.mu * math.sqrt(share))
    return point, min(error, ball.radius / math.sqrt(width))


def run_descent(rows: Array, ball: Ball, steps: int, budget: Budget, share: float) -> Array:
    """The mean of `steps` iterates, which start at the ball's centre and stay inside it."""
    count, width = rows.shape
    floor = get_noise_floor(count, width, budget.per_key.mu * math.sqrt(share))
    length = ball.radius / steps / math.sqrt(1 / steps + floor**2)
    step_share = share / steps * (1 - 2.0**-20)  # the filter rounds what is left down at every step
    point, total, bound = ball.center, np.zeros(width), get_sensitivity(width)
    for _ in range(steps):
        total += point - ball.center
        signs = budget.release_pooled(kernel.sign_sum(rows, point), bound, step_share)
        point = ball.project_points(point + signs * (length / count))
    return ball.center + total / steps


def get_sensitivity(width: int) -> float:
    """Of the sum of the unit vectors toward the rows, with their rounding, for replacing a row."""
    return 2 * Sensitivity(1, width, kernel.UNIT).row_norm / kernel.UNIT
