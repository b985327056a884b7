"""What a release would do with a given number of rows in each key, computed from public numbers alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import filterfalse
from typing import Any

import numpy as np

from privagg.privacy.filters import GDP, Floats, PureDP
from privagg.quantiles.counts import COUNT_SHARE, choose_type_fraction
from privagg.quantiles.mechanism import ROUNDING_SHARE
from privagg.quantiles.plan import OUTER_TAIL, POOLED_PRIOR_NATS, CellBudget, Plan, Request, move_ends, plan_cell
from privagg.quantiles.pooling import plan_pooling
from privagg.quantiles.tree import build_tree

_MAX_OCTAVES, _OCTAVE_PRECISION = 64.0, 1 / 64  # of the search for a row count
_CHECKED_OCTAVES, _CHECK_STEP = 8.0, 1 / 4  # above that search's result, for a range of counts that lose an interval
_END_DEVIATIONS = 14.0  # of a bin's noise, beyond a level, from which a histogram usually bounds it
_DRAWN_END_DEVIATIONS = 5.0  # the same beyond a drawn outer level, which has only a few bins
_SAFETY_FACTOR = 1.12  # a plan rests on a count that is noisy and rounded


def plan_release(
    row_count: float,
    request: Request,
    per_key: GDP | PureDP,
    column_count: int = 1,
    key_count: int = 1,
    share: float = 1.0,
    replaces_in_one_key: bool = False,
) -> Plan:
    """The plan of each cell, if every key has `row_count` rows and `share` of its budget remains for the estimator."""
    budget = CellBudget(per_key, share * (1 - COUNT_SHARE * min(column_count, 2)) / column_count, key_count)
    share = budget.share * (1 - choose_type_fraction(row_count * key_count, budget)) * (1 - ROUNDING_SHARE)
    budget = replace(budget, share=share, replaces_in_one_key=replaces_in_one_key)
    if knots := plan_pooling(row_count * key_count, row_count, budget):
        share -= build_tree(len(knots[0])).get_path_share(knots[1])
        budget = replace(budget, share=share, required_nats=POOLED_PRIOR_NATS)
    return plan_cell(row_count, request, budget)


@lru_cache(maxsize=64)
def get_min_rows(
    levels: tuple[float, ...],
    per_key: GDP | PureDP,
    column_count: int = 1,
    confidence: float | None = None,
    **options: Any,
) -> float:
    """The rows in each key from which every level nearly always gets a number. See `plan_release` for the options.

    Args:
        confidence: Require an interval with two finite ends too.
    """
    request = Request(np.unique(move_ends(np.array(levels), 0.0)), confidence)

    def is_enough(octaves: float) -> bool:
        plan = plan_release(2**octaves, request, per_key, column_count, **options)
        return plan.is_enough and (confidence is None or _has_finite_ends(plan, 2**octaves, request.levels, per_key))

    high = _bisect_octaves(is_enough, 0.0, _MAX_OCTAVES)
    # With more rows, draws replace a histogram. They are more accurate, but need still more for a finite interval.
    larger = high + np.arange(_CHECKED_OCTAVES, 0, -_CHECK_STEP)
    if confidence is not None and (low := next(filterfalse(is_enough, larger.tolist()), None)):
        high = _bisect_octaves(is_enough, low, low + _CHECK_STEP)
    # A cell gets intervals only if its noisy count is high enough, whereas its values are always attempted.
    count_std = per_key.get_noise_std(COUNT_SHARE / column_count)
    return float(_SAFETY_FACTOR * 2**high + (0 if confidence is None else count_std))


def _bisect_octaves(is_enough: Callable[[float], bool], low: float, high: float) -> float:
    while high - low > _OCTAVE_PRECISION:
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def _has_finite_ends(plan: Plan, row_count: float, levels: Floats, per_key: GDP | PureDP) -> bool:
    if not plan.histogram_share:
        return plan.radius is not None and len(plan.radius.sides) == 2
    tail = min(levels[0], 1 - levels[-1])
    deviations = _DRAWN_END_DEVIATIONS if plan.selection and tail < OUTER_TAIL else _END_DEVIATIONS
    return bool(row_count * tail >= deviations * per_key.get_noise_std(plan.histogram_share))
