"""Spends a filter on quantiles: a prior, each cell's draws and histogram, and the statuses of the results."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.estimates import Estimates, Status
from privagg.data.local import create_rows
from privagg.data.rows import Batch, Rows
from privagg.privacy.costs import BoundedRange
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles.bins import sum_bins
from privagg.quantiles.counts import Counts, release_counts
from privagg.quantiles.histogram import HistogramGroup, Histograms, build_edges, release_histograms
from privagg.quantiles.mechanism import ROUNDING_SHARE, DrawGroup, Draws, draw_quantiles
from privagg.quantiles.plan import (
    FIXED_PRIOR_NATS,
    MAX_DRAWN_LEVELS,
    POOLED_PRIOR_NATS,
    CellBudget,
    Plan,
    Request,
    bound_rank_errors,
    choose_trial_share,
    move_ends,
    plan_cell,
    replan_cell,
)
from privagg.quantiles.pooling import POOLED_ODDS, build_prior
from privagg.quantiles.prior import TablePrior
from privagg.quantiles.sorting import SortedCells, can_sort, sort_batches, sort_if_small
from privagg.quantiles.windows import Windows, sort_windows

MEDIAN = np.array([0.5])

_COUNT_DEVIATIONS = 3.0  # Laplace noise exceeds so many less than once in 100 times, and Gaussian noise less still
_HEAVY_BIN_RATIO = 2.0  # of a bin's weight to the largest that was planned, up to which the planned error holds
_TRIAL_SIGNIFICANCE = 2.0  # deviations by which a trial bin must be too heavy
_MAX_DISTANCE_RATIO, _MIN_NAN_FRACTION = 50.0, 0.3  # from which knots are taken to be clustered, or short of nats
_PLANS_PER_OCTAVE = 4  # of the count. Cells with similar counts share a plan
_MIN_PLANNED_DEVIATIONS = 0.5  # smaller counts are mostly noise


class CellEstimates(NamedTuple):
    """Arrays of shape (keys, levels, columns). The rank errors are in rows, and NaN where the value is."""

    value: Floats
    lower: Floats
    upper: Floats
    rank_noise: Floats
    rank_error: Floats


class _PlannedCells(NamedTuple):
    cells: NDArray[np.int64]
    size: float  # their rounded noisy count
    plan: Plan


def get_cost(level_count: int, column_count: int) -> BoundedRange:
    return BoundedRange(column_count * (level_count.bit_length() if level_count <= MAX_DRAWN_LEVELS else 1))


def warm_up(rows: Rows, has_histogram: bool = True) -> None:
    """Load or compile every loop that `rows` may require, which must happen before a charge."""
    _warm_up_draws()
    if rows.has_weights or rows.unit != "row":  # a cap gives weights to the rows of groups
        _warm_up_weights()
    if has_histogram:
        _warm_up_bins()
    if not can_sort(rows):
        _warm_up_passes()


def estimate_quantiles(
    rows: Rows, budget: KeyedFilter[GDP | PureDP], selected: NoisyCounts | None, request: Request
) -> Estimates:
    """Quantiles of each key's columns, for all that the filter has left.

    Args:
        selected: Each key's count of rows, if key selection has released it.
    """
    counts = release_counts(rows, budget, selected)
    column_budget = CellBudget(budget.per_key, float(budget.remaining_share.min()) / rows.column_count)
    median_rows = 2 * FIXED_PRIOR_NATS / max(column_budget.get_epsilon(), 1e-30)
    cell_counts = counts.values.value
    typical_count = np.median(cell_counts[cell_counts >= min(median_rows, cell_counts.max())])
    levels = move_ends(request.levels, float(typical_count) / median_rows)
    distinct, indices = np.unique(levels, return_inverse=True)
    cells = estimate_cells(rows, budget, counts, replace(request, levels=distinct))
    cells = CellEstimates._make(field[:, indices] for field in cells)

    is_blank = np.isnan(cells.value)
    has_rows = ~is_blank.all(axis=1) | (cell_counts > median_rows + _COUNT_DEVIATIONS * counts.values.deviation)
    is_extreme = is_blank & has_rows[:, None] & (levels != 0.5)[:, None]
    return Estimates(
        value=cells.value,
        noise=compute_noise(cells.value, cells.lower, cells.upper, request.confidence),
        lower=cells.lower,
        upper=cells.upper,
        rows=counts.rows.value,
        rows_noise=counts.rows.deviation,
        counts=counts.values.value,
        counts_noise=counts.values.deviation,
        failures={Status.LEVEL_TOO_EXTREME: is_extreme, Status.TOO_FEW_ROWS: is_blank},
        rank_error=np.ceil(np.fmax.reduce(cells.rank_error, axis=(1, 2))),
        rank_noise=np.fmax.reduce(cells.rank_noise, axis=2),
        levels=levels,
        notes=tuple(_describe_moves(request.levels, levels)),
    )


@np.errstate(all="ignore")
def compute_noise(value: Floats, lower: Floats, upper: Floats, confidence: float | None) -> Floats:
    """The standard error for which a normal interval would reach the farther end."""
    deviations = math.nan if confidence is None else -NormalDist().inv_cdf((1 - confidence) / 2)
    return np.asarray(np.maximum(upper - value, value - lower) / deviations)


@np.errstate(under="ignore")
def estimate_cells(rows: Rows, budget: KeyedFilter[GDP | PureDP], counts: Counts, request: Request) -> CellEstimates:
    """Spend the rest of the filter on levels strictly between 0 and 1."""
    budget.spend_on_draws(ROUNDING_SHARE * float(budget.remaining_share.min()))
    prior = build_prior(rows, budget, counts, request)
    cell_filter = budget.split_columns(rows.column_count, float(budget.remaining_share.min()))
    share = (1 - 2.0**-30) * float(cell_filter.remaining_share[0])  # a plan's shares add up only within rounding
    nats = POOLED_PRIOR_NATS if prior.infinite_mass == POOLED_ODDS else FIXED_PRIOR_NATS
    cell_budget = CellBudget(budget.per_key, share, rows.key_count, budget.replaces_in_one_key, nats)

    cell_counts, is_integer = counts.values.value.ravel(), np.tile(counts.is_integer, rows.key_count)
    sorted_rows = sort_if_small(rows)
    drawn = _draw_planned(sorted_rows, cell_filter, cell_budget, counts.values, request, prior)
    for (cells, _, _), draws in drawn:  # the test over all keys can miss a key's or a range's other values
        is_integer[cells] &= ~(draws.values > np.floor(draws.values)).any(axis=1)
    bins = {
        index: HistogramGroup(cells, _build_edges(draws.values, plan, is_integer[cells], request), plan.histogram_share)
        for index, ((cells, _, plan), draws) in enumerate(drawn)
        if plan.histogram_share
    }
    histograms = dict(zip(bins, release_histograms(sorted_rows, cell_filter, list(bins.values())), strict=True))
    del sorted_rows  # frees the copy before the histograms' temporary arrays are allocated

    results = np.full((len(CellEstimates._fields), len(cell_counts), len(request.levels)), np.nan)
    for index, ((cells, _, plan), draws) in enumerate(drawn):
        max_count = max(cell_counts[cells].max() + _COUNT_DEVIATIONS * counts.values.deviation, 1)
        bounds = bound_rank_errors(plan, max_count, cell_budget) if plan.selection else None
        results[:, cells] = _combine_releases(plan, draws, bounds, histograms.get(index), is_integer[cells], request)
    shape = len(results), rows.key_count, rows.column_count, len(request.levels)
    return CellEstimates._make(np.ascontiguousarray(results.reshape(shape).swapaxes(2, 3)))


def _draw_planned(
    rows: Rows | SortedCells,
    cell_filter: KeyedFilter[GDP | PureDP],
    budget: CellBudget,
    counts: NoisyCounts,
    request: Request,
    prior: TablePrior,
) -> list[tuple[_PlannedCells, Draws]]:
    """Each cell's final plan and its draws. A cell whose knots give useless edges gets a second plan."""

    def draw_groups(planned: list[_PlannedCells]) -> list[tuple[_PlannedCells, Draws]]:
        groups = [DrawGroup(cells, plan.levels, plan.shares, plan.radius) for cells, _, plan in planned]
        draws = draw_quantiles(rows, cell_filter, groups, prior, budget.key_count) if groups else []
        return list(zip(planned, draws, strict=True))

    first_plans = [_PlannedCells(cells, size, plan_cell(size, request, budget)) for cells, size in _group_cells(counts)]
    drawn, is_integer = draw_groups(first_plans), np.tile(prior.is_integer, budget.key_count)
    trials = {
        index: HistogramGroup(cells, _build_edges(draws.values, plan, is_integer[cells], request), share)
        for index, ((cells, size, plan), draws) in enumerate(drawn)
        if plan.selection is None and (share := choose_trial_share(size, request, budget, plan))
    }
    histograms = dict(zip(trials, release_histograms(rows, cell_filter, list(trials.values())), strict=True))

    finished, retries = [], []
    for index, ((cells, size, plan), draws) in enumerate(drawn):
        is_retried, is_useless = np.zeros((2, len(cells)), bool)
        if trial := histograms.get(index):
            plan = replace(plan, histogram_share=plan.histogram_share - trials[index].share)
            weights = trial.get_spread_weights(is_integer[cells]) - _TRIAL_SIGNIFICANCE * np.sqrt(trial.variances)
            is_useless = weights.max(axis=1) > plan.max_bin_fraction * counts.value.ravel()[cells]
        if plan.selection is None:
            is_useless |= _find_useless_knots(draws.values)
        for has_nan in (False, True):
            is_selected = is_useless & ((np.isnan(draws.values).mean(axis=1) > _MIN_NAN_FRACTION) == has_nan)
            if is_selected.any() and (second_plan := replan_cell(size, request, budget, plan, has_nan)):
                is_retried |= is_selected
                retries.append(_PlannedCells(cells[is_selected], size, second_plan))
        if not is_retried.all():
            finished.append((_PlannedCells(cells[~is_retried], size, plan), Draws._make(x[~is_retried] for x in draws)))
    return finished + draw_groups(retries)


@np.errstate(all="ignore")
def _find_useless_knots(knots: Floats) -> NDArray[np.bool_]:
    """The rows in which half of the distances are NaN, or negligible beside the largest, as for ties or clusters."""
    distances = np.diff(knots)
    is_useful = _MAX_DISTANCE_RATIO * distances > np.fmax.reduce(distances, axis=1, keepdims=True)
    return np.asarray(is_useful.mean(axis=1) <= 1 / 2)


def _group_cells(counts: NoisyCounts) -> Iterator[tuple[NDArray[np.int64], float]]:
    """The cells with each rounded count, in increasing order."""
    steps = np.log2(np.maximum(counts.value.ravel(), max(_MIN_PLANNED_DEVIATIONS * counts.deviation, 1)))
    steps = np.rint(_PLANS_PER_OCTAVE * steps)
    order = np.argsort(steps, kind="stable")
    distinct, starts = np.unique(steps[order], return_index=True)
    return zip(np.split(order, starts[1:]), np.exp2(distinct / _PLANS_PER_OCTAVE).tolist(), strict=True)


@np.errstate(over="ignore")
def _build_edges(knots: Floats, plan: Plan, is_integer: NDArray[np.bool_], request: Request) -> Floats:
    edges = build_edges(knots, plan.levels, plan.edge_levels, is_integer)
    if request.bounds is None or plan.selection:
        return edges
    low, high = request.bounds
    ends = np.broadcast_to([max(np.nextafter(low, -np.inf), np.finfo(float).min), low, high], (len(edges), 3))
    return np.sort(np.hstack([np.clip(edges, ends[:, :1], high), ends]))


@np.errstate(over="ignore")
def _combine_releases(
    plan: Plan,
    draws: Draws,
    rank_bounds: Floats | None,
    histograms: Histograms | None,
    is_integer: NDArray[np.bool_],
    request: Request,
) -> Floats:
    """The fields of `CellEstimates`, each of shape (cells, levels), for the cells of one plan."""
    results = np.full((len(CellEstimates._fields), len(is_integer), len(request.levels)), np.nan)
    value, lower, upper, rank_noise, rank_error = results
    rank_noise[:] = plan.rank_noise
    if plan.selection:
        value[:, plan.selection], rank_error[:, plan.selection] = draws.values, rank_bounds
    elif histograms:
        estimated, is_supported, bin_weights, is_uneven = histograms.estimate_quantiles(request.levels, is_integer)
        fractions = bin_weights / np.maximum(histograms.weights.sum(axis=1, keepdims=True), 1)
        is_supported &= fractions <= plan.max_bin_fraction
        is_uneven |= fractions > _HEAVY_BIN_RATIO * np.diff(plan.edge_levels).max()
        rank_noise[:] = np.hypot(plan.rank_noise, is_uneven * bin_weights / 2)
        is_supported &= np.isfinite(draws.values).any(axis=1, keepdims=True)
        value[:] = np.clip(estimated, *request.bounds) if request.bounds else np.where(is_supported, estimated, np.nan)
        rank_error[:] = histograms.bound_rank_errors(request.levels, value)
    lower[:], upper[:] = value - draws.radii[:, :1], value + draws.radii[:, 1:]
    if histograms and request.confidence is not None:
        low, high = histograms.compute_intervals(request.levels, request.confidence)
        lower[:] = np.minimum(np.where(is_integer[:, None], np.floor(low), low), value)
        upper[:] = np.maximum(np.where(is_integer[:, None], np.ceil(high), high), value)
    return np.where(np.isnan(value) | np.isnan(rank_noise), np.nan, results + 0.0)  # adding 0 clears the sign of a zero


def _describe_moves(requested: Floats, levels: Floats) -> Iterator[str]:
    if moves := [f"{old:g} to {new:.12g}" for old, new in zip(requested, levels, strict=True) if old != new]:
        yield f"a minimum or maximum is one person's value, so the level moved inward: {', '.join(moves)}"


@cache
def _warm_up_draws() -> None:
    """Enough rows for a radius, bounds for the prior's table, and a skipped row for the loops that sort by key."""
    rows = create_rows(np.zeros((2, 1)), np.array([0, -1]), 1)
    estimate_quantiles(rows, KeyedFilter(PureDP(1e4), Noise(0)), None, Request(MEDIAN, 0.5, (0.0, 1.0)))


@cache
def _warm_up_weights() -> None:
    sort_batches([Batch(np.zeros((1, 1)), None, np.ones(1))], 1, 1)


@cache
def _warm_up_bins() -> None:
    sum_bins(create_rows(np.zeros((1, 1))), [(np.zeros(1, np.int64), np.zeros((1, 1)))])


@cache
def _warm_up_passes() -> None:
    rows = create_rows(np.zeros((1, 1)), np.zeros(1, np.int32), 1)
    list(sort_windows(rows, Windows(np.zeros(1, np.int64), MEDIAN, np.ones(1)), (-math.inf, math.inf)))
