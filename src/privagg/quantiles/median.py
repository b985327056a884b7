"""The geometric median of one column: the 0.5 quantile of its finite values. Proof: docs/proofs/intervals.md."""

import math
from collections.abc import Iterator

import numpy as np

from privagg.aggregation.estimates import Estimates, Status
from privagg.data.rows import Batch, Rows
from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles.counts import release_counts
from privagg.quantiles.estimate import MEDIAN, estimate_cells
from privagg.quantiles.plan import Request
from privagg.quantiles.requirements import get_min_rows, plan_release
from privagg.quantiles.transform import TransformedRows

_REQUEST = Request(MEDIAN, confidence=0.99, is_error_bar=True)
_NOISES_IN_RADIUS = 5.0
_SURE_DEVIATIONS = 4.0  # which a count's noise exceeds twice in 1,000 times
_NOTED_MISSING = 0.1  # minimum fraction of unusable rows for a note


def get_rank_noise(per_key: GDP | PureDP, row_count: float) -> float:
    """The standard deviation of the value's rank, for evenly spread values."""
    return float(plan_release(row_count, _REQUEST, per_key).rank_noise[0])


def estimate_median(
    rows: Rows, budget: KeyedFilter[GDP | PureDP], selected: NoisyCounts | None, low: float, high: float
) -> Estimates:
    """Spend the filter on each key's median. A draw outside the ball from `low` to `high` is clipped and unreliable."""
    rows = TransformedRows(rows, _mask_infinite)
    counts = release_counts(rows, budget, selected)
    usable, deviation = counts.values.value[:, 0], counts.values.deviation
    ball = (float(low), float(high)) if math.isfinite(low) and math.isfinite(high) else None
    # With too few rows for an unbounded draw, one inside the ball is better than its center, though not reliable.
    is_short = bool(ball and rows.key_count == 1 and usable[0] < get_min_rows((0.5,), budget.per_key) + deviation)
    request = Request(MEDIAN, _REQUEST.confidence, ball if is_short else None, ball, is_error_bar=True)
    drawn, lower, upper, _, rank_error = (field[:, 0, 0] for field in estimate_cells(rows, budget, counts, request))

    value = np.clip(np.where(np.isnan(drawn), low / 2 + high / 2, drawn), low, high)
    is_missing, is_outside = np.isnan(drawn) | is_short, (drawn <= low) | (drawn >= high)
    with np.errstate(all="ignore"):
        noise = np.where(np.isnan(drawn), np.inf, np.maximum(upper - value, value - lower) / _NOISES_IN_RADIUS)
    max_error = np.maximum(usable + _SURE_DEVIATIONS * deviation, 1) / 2
    rank_error = np.ceil(np.where(is_missing | is_outside, max_error, rank_error))
    surplus = (usable[0] - _SURE_DEVIATIONS * deviation) / 2 - rank_error[0]
    notes = _describe_median(is_missing[0], is_outside[0], noise[0], usable[0], counts.rows.value[0])
    return Estimates(
        value=value[:, None],
        noise=noise[:, None],
        rows=counts.rows.value,
        rows_noise=counts.rows.deviation,
        failures={Status.TOO_FEW_ROWS: is_missing, Status.AT_BOUNDARY: is_outside},
        notes=tuple(notes) if rows.key_count == 1 else (),
        rank_error=rank_error,
        excess_bound=float(2 * rank_error[0] / surplus) if surplus > 0 else math.inf,
    )


def _mask_infinite(batch: Batch) -> Batch:
    is_infinite = np.isinf(batch.values)
    return batch._replace(values=np.where(is_infinite, np.nan, batch.values)) if is_infinite.any() else batch


def _describe_median(is_missing: bool, is_outside: bool, noise: float, usable: float, rows: float) -> Iterator[str]:
    if is_missing:
        yield "too few rows have a finite value for this budget: add rows, or raise epsilon"
    elif is_outside:
        yield "the value is at the edge of the given ball, so the median may lie outside it"
    elif noise == math.inf:
        yield "the value is near the middle in rank; to learn its error in units, add rows or raise epsilon"
    if rows > 0 and (unusable := 1 - max(usable, 0) / rows) > _NOTED_MISSING:
        yield f"about {unusable:.0%} of the rows have a missing or infinite entry; the value describes the rest"
