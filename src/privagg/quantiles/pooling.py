"""Builds each cell's prior, from rough quantiles of all keys' rows together. Proof: docs/proofs/quantiles.md."""

import math
from dataclasses import replace

import numpy as np

from privagg.data.rows import Rows
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.quantiles.counts import Counts, get_pooled_budget, get_pooled_count
from privagg.quantiles.histogram import interpolate_knots
from privagg.quantiles.mechanism import DrawGroup, draw_quantiles
from privagg.quantiles.plan import FIXED_PRIOR_NATS, CellBudget, Request, plan_knots
from privagg.quantiles.prior import Cdf, TablePrior, build_segments
from privagg.quantiles.tree import build_tree

ODDS, POOLED_ODDS = 1000.0, 100.0
"""The prior mass of each infinity, whose draw is NaN, without and with pooling. All numbers have at most 1."""

_POOL_SHARES, _MAX_POOL_DEPTH = (0.02, 0.05, 0.15), 5
_LARGE_CELL = 500.0  # rows times epsilon. If every cell has more, pooling gains nothing
_SAMPLE_SURPLUS = 1.25  # a sample of the rows has this many times what the deepest tree requires
_MAX_SAMPLE_RATE = 1 / 3  # above it, drawing and copying a sample takes longer than sorting the other rows
_RANGE_MASS, _RANGE_SEGMENTS = 0.5, 16  # evenly spread between public bounds
_UNPOOLED_MASS = 0.05  # so that a key far from the rest is still found
_TIE_MASS = 0.1  # of the distance between two knots' levels, on each side of a knot
_TAIL_RATIOS = 0.5 ** np.arange(1, 9)  # of the outermost knot's tail
_FOCUS_MASS, _FOCUS_WIDTH = 0.5, 0.6  # keys' quantiles lie nearer the pooled one than rows do. In log odds


def plan_pooling(count: float, min_count: float, budget: CellBudget) -> tuple[Floats, Floats] | None:
    """The pooled knots, from the count of all rows, that of the smallest cell, and one column's pooled budget."""
    if budget.key_count == 1 or min_count * budget.get_epsilon() >= _LARGE_CELL:
        return None
    return plan_knots(count, budget, _POOL_SHARES, _MAX_POOL_DEPTH)


def build_prior(rows: Rows, budget: KeyedFilter[GDP | PureDP], counts: Counts, request: Request) -> TablePrior:
    """Spends a share of every key's budget, if pooling is worth it."""
    low, high = request.bounds or (-math.inf, math.inf)
    mixture, fixed_mass = [], 1.0
    if span := request.bounds or request.likely_range:
        steps = np.linspace(0, 1, _RANGE_SEGMENTS + 1)
        mixture, fixed_mass = [(np.sort((1 - steps) * span[0] + steps * span[1]), _RANGE_MASS * steps)], 1 - _RANGE_MASS
    unknown = np.full(rows.column_count, np.nan)
    segments, weights = build_segments([mixture]), np.full(rows.column_count, fixed_mass)
    prior = TablePrior(segments, weights, ODDS, counts.is_integer, low, high, unknown, unknown)

    # Cells that may be empty get less of the fixed prior, so that even thousands of them rarely show an absurd number.
    may_be_empty = np.exp(-math.sqrt(2) * np.maximum(counts.values.value.ravel(), 0) / counts.values.deviation)
    weights = fixed_mass / np.maximum(rows.key_count * may_be_empty * (request.bounds is None), 1)
    if (pooled := _draw_pooled_knots(rows, budget, counts, prior)) is None:
        return prior._replace(fixed_weights=weights)
    knots, levels = pooled
    mixture = [(values, _UNPOOLED_MASS * masses) for values, masses in mixture]
    quartiles = interpolate_knots(knots, levels, np.array([0.25, 0.5, 0.75]))
    with np.errstate(all="ignore"):
        scales = quartiles[:, 2] - quartiles[:, 0]
    return prior._replace(
        segments=build_segments([[*mixture, *_convert_knots(row, levels, request.levels)] for row in knots]),
        fixed_weights=_UNPOOLED_MASS * weights,
        infinite_mass=POOLED_ODDS,
        centers=quartiles[:, 1].copy(),
        scales=scales,
    )


def _draw_pooled_knots(
    rows: Rows, budget: KeyedFilter[GDP | PureDP], counts: Counts, prior: TablePrior
) -> tuple[Floats, Floats] | None:
    """A row of knots for each column, and their levels."""
    column_budget = get_pooled_budget(budget, rows.column_count)
    totals = [get_pooled_count(replace(counts.values, value=column)) for column in counts.values.value.T]
    count = float(np.median(totals))
    if (plan := plan_pooling(count, float(counts.values.value.min()), column_budget)) is None:
        return None
    levels, shares = plan
    fraction = build_tree(len(levels)).get_path_share(shares) / column_budget.share
    pooled = budget.split_pooled((1 + 2.0**-20) * fraction * float(budget.remaining_share.min()))
    columns = pooled.split_columns(rows.column_count, float(pooled.remaining_share[0]))

    required = FIXED_PRIOR_NATS * 2 ** (_MAX_POOL_DEPTH + 1) / column_budget.get_epsilon(fraction)
    if (rate := _SAMPLE_SURPLUS * required / min(totals)) < _MAX_SAMPLE_RATE:
        rows = rows.sample_rows(rate, budget.noise)
    pooled_rows = rows.map_keys(np.zeros(rows.key_count, np.int32), 1)
    group = DrawGroup(np.arange(rows.column_count), levels, shares)
    return draw_quantiles(pooled_rows, columns, [group], prior, column_budget.key_count)[0].values, levels


@np.errstate(all="ignore")
def _convert_knots(knots: Floats, knot_levels: Floats, levels: Floats) -> list[Cdf]:
    """The distribution through one column's knots, with Pareto tails and extra mass near `levels`, if any is finite."""
    is_finite = np.isfinite(knots)
    if not is_finite.any():
        return []
    finite, finite_levels, tie_mass = knots[is_finite], knot_levels[is_finite], _TIE_MASS * knot_levels[0]
    tail_levels = np.append(finite_levels[0] * _TAIL_RATIOS[::-1], 1 - (1 - finite_levels[-1]) * _TAIL_RATIOS)
    tails = interpolate_knots(knots[None], knot_levels, tail_levels)[0]
    distinct, first, sizes = np.unique(finite, return_index=True, return_counts=True)
    values = np.concatenate([tails, distinct, np.nextafter(distinct, np.inf)])
    cdf = np.concatenate([tail_levels, finite_levels[first] - tie_mass, finite_levels[first + sizes - 1] + tie_mass])
    values, cdf = np.sort(values[np.isfinite(values)]), np.sort(cdf[np.isfinite(values)])
    odds_ratios = (cdf / (1 - cdf))[:, None] * ((1 - levels) / levels)
    cdf = (1 - _FOCUS_MASS) * cdf + _FOCUS_MASS * (1 / (1 + odds_ratios ** (-1 / _FOCUS_WIDTH))).mean(axis=1)
    return [(values, (1 - _UNPOOLED_MASS) * (cdf - cdf[0]))]
