"""The geometric median's methods as statistics for the driver."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from privagg.aggregation.estimates import Estimates
from privagg.aggregation.statistic import Statistic
from privagg.data.rows import Rows
from privagg.errors import Arg, InvalidInput
from privagg.median import kernel, papers
from privagg.median.adaptive.search import search_medians
from privagg.median.ball import Ball, create_ball, validate_per_column
from privagg.median.forecast import check_min_rows, get_cost, get_min_rows
from privagg.median.kernel import Floats
from privagg.median.oracle import Oracle
from privagg.median.papers.job import create_job
from privagg.median.result import MedianResult
from privagg.median.scaled import scale_rows
from privagg.privacy.costs import PublicCount
from privagg.privacy.filters import KeyedFilter
from privagg.privacy.noise import Noise
from privagg.privacy.release import Release
from privagg.privacy.selection import NoisyCounts
lazy from privagg.quantiles.estimate import warm_up
lazy from privagg.quantiles.median import estimate_median

MAX_COLUMNS = 10**7

_NAME = "geometric median"
_MIN_DIVISOR = 1e-100
_NOT_COLUMN_MEDIANS = "each answer is one central point, not a list of column medians; for those, use quantile"


def validate_geometry(
    center: ArrayLike | None, radius: float | None, scale: ArrayLike | None, column_count: int
) -> tuple[Ball, Floats | None]:
    """The ball, in the units after dividing by `scale`, and the divisors."""
    if column_count > MAX_COLUMNS:
        raise InvalidInput(f"the limit is {MAX_COLUMNS:,} columns: pass fewer")
    divisors = None if scale is None else validate_per_column("scale", scale, column_count, least=_MIN_DIVISOR)
    ball = create_ball(center, radius, column_count)
    return ball if divisors is None else Ball(ball.center / divisors, ball.radius), divisors


def prepare_adaptive(
    rows: Rows, ball: Ball, divisors: Floats | None, release: Release, is_table: bool
) -> Statistic[MedianResult]:
    column_count, cost = rows.column_count, get_cost(rows.column_count)
    if not is_table and release.neighbors == "replace" and ball.radius == math.inf:
        check_min_rows(rows.row_count, column_count, rows.unit, release)
    if column_count == 1:
        warm_up(rows, has_histogram=False)
        estimate_column = estimate_median  # resolves the lazy import before the charge
    else:
        kernel.load_loops(column_count)

    @np.errstate(all="ignore")  # the search may overflow for a key with too few rows
    def estimate_adaptive(rows: Rows, budget: KeyedFilter[Any], counts: NoisyCounts | None) -> Estimates:
        if column_count > 1:
            oracle = Oracle(scale_rows(rows, divisors), budget)
            return _undo_scale(search_medians(oracle, ball, counts, not is_table, rows.columns), divisors)
        # Dividing a single column would change only the ball, and could round the value away from tied rows.
        center, unit = ball.center[0], 1.0 if divisors is None else divisors[0]
        return estimate_column(rows, budget, counts, unit * (center - ball.radius), unit * (center + ball.radius))

    build_result, min_row_count = partial(_build_result, "adaptive"), partial(get_min_rows, column_count=column_count)
    notes = (_NOT_COLUMN_MEDIANS,) * (column_count > 1)
    return Statistic(_NAME, cost, estimate_adaptive, build_result, min_row_count, table_notes=notes)


def prepare_published(
    rows: Rows, ball: Ball, divisors: Floats | None, release: Release, method: str, **options: float | None
) -> Statistic[MedianResult]:
    if rows.has_weights:
        raise InvalidInput(
            t"{Arg('weights')} requires the default {Arg('method')}: the published ones count each row once"
        )
    job = create_job(method, rows.row_count, rows.column_count, release.epsilon, release.delta, **options)
    run_method, values = papers.prepare_method(job), scale_rows(rows, divisors).to_dense()

    @np.errstate(under="ignore")
    def estimate_published(_: Rows, noise: Noise, counts: NoisyCounts | None) -> Estimates:
        return replace(_undo_scale(run_method(values, ball.center, noise), divisors), rows_noise=0.0)

    return Statistic(_NAME, PublicCount(), estimate_published, partial(_build_result, method))


def _build_result(method: str, estimates: Estimates, **fields: Any) -> MedianResult:
    return MedianResult(**fields, excess_bound=estimates.excess_bound, method=method, trace=estimates.trace)


@np.errstate(all="ignore")
def _undo_scale(estimates: Estimates, divisors: Floats | None) -> Estimates:
    """Multiplying rounds the point, which voids the excess bound if the rows' distance is near the rounding error."""
    if divisors is None:
        return estimates
    is_void = bool(estimates.trace) and estimates.trace[-1].distance < 2.0**-32 * np.abs(estimates.value).max()
    bound = math.inf if is_void else estimates.excess_bound + 2.0**-18
    return replace(estimates, value=estimates.value * divisors, noise=estimates.noise * divisors, excess_bound=bound)
