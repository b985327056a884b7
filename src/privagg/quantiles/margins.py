"""Quantiles of a table's margins, from one histogram of each cell. Proof: docs/proofs/totals.md.

A row is in one cell, so a single release serves every grouping set. Each cell's edges follow its own quantiles.
"""

import math

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.estimates import Estimates, Estimator, Status
from privagg.aggregation.layout import Margins
from privagg.aggregation.totals import MarginTask
from privagg.privacy.filters import Floats
from privagg.quantiles.estimate import compute_noise
from privagg.quantiles.histogram import (
    HistogramGroup,
    Histograms,
    choose_estimation_edges,
    interpolate_knots,
    predict_rank_noise,
    release_histograms,
)
from privagg.quantiles.plan import Request

_EDGE_FACTOR = 2.5  # times the bins of a lone histogram, since summing cells averages the noise and not the bins' width
_TAIL_LEVEL = 0.1  # beyond it the bins are wide, so the outermost level gets an edge of its own
_MAX_TIES, _MAX_TIE_CANDIDATES = 10, 256  # values that get a bin of their own: in one cell, and in all
_POINTS = (np.arange(8) + 0.5) / 8  # where a bin's weight is taken to lie, as fractions of its width
_ENDS = np.array([0.0, 1.0])
_MAX_EXCESS_MISS = 0.08  # of the weight, which is about one ordinary bin
_MAX_STRADDLING = 0.25  # of the weight, in bins around a value. With more, their edges missed the margin's rows
_SIGNIFICANCE = 2.5  # deviations of noise, that the weight on each side of a value must exceed


def estimate_margins(task: MarginTask, estimate: Estimator, request: Request) -> list[Estimates]:
    """Sums the cells' histograms if that is predicted to be more accurate than running `estimate` on each set."""
    cells = task.cells
    if cells.levels is None or (edge_levels := _plan_edges(task, cells.levels)) is None:
        return task.estimate_sets(estimate)
    levels, indices = np.unique(cells.levels, return_index=True)
    rows, budget = task.split_parts()
    knots = np.full((rows.key_count, len(levels), rows.column_count), np.nan)
    knots[: len(cells.value)] = cells.value[:, indices]
    is_integer = np.all(np.isnan(knots) | (knots == np.floor(knots)), axis=(0, 1))

    budget = budget.split_columns(rows.column_count, 1.0)
    groups = [
        HistogramGroup(
            np.arange(rows.key_count) * rows.column_count + column,
            _build_edges(knots[..., column], levels, edge_levels, is_integer[column]),
            float(budget.remaining_share[0]),
        )
        for column in range(rows.column_count)
    ]
    histograms = release_histograms(rows, budget, groups)
    return [_estimate_set(task, margins, histograms, is_integer, request) for margins in task.layout.all_margins]


def _plan_edges(task: MarginTask, levels: Floats) -> Floats | None:
    """The levels of each cell's edges, or None where each grouping set should have its own release."""
    cells, distinct = task.cells, np.unique(levels, return_index=True)[1]
    if len(distinct) < 2 or cells.rank_noise is None:
        return None
    is_answered = _has_knots(cells.value[:, distinct]).all(axis=1)
    if not is_answered.any():
        return None
    count = max(float(task.weights[: len(cells.value)][is_answered].mean()), 1.0)
    noise_std = task.budget.per_key.get_noise_std(task.budget.pooled_factor / cells.value.shape[-1])
    edge_levels = choose_estimation_edges(count, noise_std / _EDGE_FACTOR)
    edge_levels = np.union1d(edge_levels, [x for x in (levels.min(), levels.max()) if min(x, 1 - x) < _TAIL_LEVEL])
    finest = int(np.argmax(task.set_shares))
    parts_per_margin = np.count_nonzero(task.is_part) / len(task.layout.all_margins[finest].keys)
    summed_noise = predict_rank_noise(levels, edge_levels, count, noise_std).mean() * math.sqrt(parts_per_margin)
    set_noise = task.budget.per_key.get_noise_std(task.budget.pooled_factor * task.set_shares[finest])
    direct_noise = np.nanmean(cells.rank_noise[is_answered]) * set_noise / task.cell_budget.get_noise_std(1.0)
    return edge_levels if summed_noise < direct_noise else None


def _has_knots(knots: Floats) -> NDArray[np.bool_]:
    """Whether there are two or more along axis 1, with no NaN between them."""
    is_finite = np.isfinite(knots)
    count = is_finite.sum(axis=1)
    return np.asarray((count > 1) & ((is_finite[:, 1:] & is_finite[:, :-1]).sum(axis=1) == count - 1))


@np.errstate(all="ignore")
def _build_edges(knots: Floats, levels: Floats, edge_levels: Floats, is_integer: bool) -> Floats:
    """A sorted row for each part. One without two knots gets edges that span those of all the others."""
    is_answered = _has_knots(knots)
    edges = np.empty((len(knots), len(edge_levels)))
    edges[is_answered] = np.nan_to_num(interpolate_knots(knots[is_answered], levels, edge_levels))
    edges[~is_answered] = np.quantile(edges[is_answered], np.linspace(0, 1, len(edge_levels)), method="nearest")
    ties = _choose_ties(knots, edges)
    edges = np.hstack([edges, ties, np.nextafter(ties, -np.inf)])
    edges = np.sort(np.nan_to_num(np.where(np.isnan(edges), edges[:, :1], edges)))  # a repeated edge adds no noise
    return np.floor(edges) if is_integer else edges


def _choose_ties(knots: Floats, edges: Floats) -> Floats:
    """For each part, values that several knots share: its own first, then the commonest in its range. NaN pads them."""
    values, repeats = np.unique(knots[np.isfinite(knots)], return_counts=True)
    order = np.argsort(-repeats, kind="stable")[: min(np.count_nonzero(repeats > 1), _MAX_TIE_CANDIDATES)]
    values = values[order]
    is_inside = (edges[:, :1] <= values) & (values <= edges[:, -1:])
    is_member = np.array([np.isin(values, row) for row in knots]).reshape(is_inside.shape)
    priorities = np.where(is_member, 0, np.where(is_inside, 1, 2))
    chosen = np.argsort(priorities, axis=1, kind="stable")[:, :_MAX_TIES]
    return np.where(np.take_along_axis(priorities, chosen, 1) < 2, values[chosen], np.nan)


def _estimate_set(
    task: MarginTask,
    margins: Margins,
    histograms: list[Histograms],
    is_integer: NDArray[np.bool_],
    request: Request,
) -> Estimates:
    levels, of_parts = np.asarray(task.cells.levels), margins.of_parts[task.is_part]
    order = np.argsort(of_parts, kind="stable")
    starts = np.searchsorted(of_parts[order], np.arange(len(margins.keys) + 1))
    results = np.empty((5, len(margins.keys), len(levels), len(histograms)))
    for size in np.unique(sizes := np.diff(starts)):
        parts = order[starts[:-1][sizes == size, None] + np.arange(size)]
        for column, each in enumerate(histograms):
            results[..., column][:, sizes == size] = _merge_parts(each, is_integer[column], parts, levels, request)
    value, lower, upper, rank_error, is_resolved = results
    weights = margins.sum_parts(task.weights)
    return Estimates(
        value=value,
        noise=compute_noise(value, lower, upper, request.confidence),
        lower=lower,
        upper=upper,
        rows=weights,
        counts=np.repeat(weights[:, None], len(histograms), axis=1),
        failures={Status.TOO_FEW_ROWS: is_resolved != 1},
        rank_error=np.ceil(np.fmax.reduce(rank_error, axis=(1, 2))),
    )


@np.errstate(all="ignore")
def _merge_parts(
    histograms: Histograms, is_integer: bool, parts: NDArray[np.intp], levels: Floats, request: Request
) -> Floats:
    """The values, their intervals' ends, their rank errors, and 1 where the bins resolve a value.

    Each has a row for each margin's row of `parts`. With bounds, a value that isn't resolved is kept, and flagged.
    """
    edges = np.pad(histograms.edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    lows = np.where(np.isinf(edges), edges, np.nextafter(edges, np.inf))[:, :-1]
    lows, highs, weights, variances = (
        array[parts].reshape(len(parts), -1)
        for array in (np.ceil(lows) if is_integer else lows, edges[:, 1:], histograms.weights, histograms.variances)
    )
    # Moving every row to one end of its bin can move a quantile only in that direction.
    lowered, raised = (_concentrate_weights(ends, weights, variances) for ends in (lows, highs))
    total = weights.sum(axis=1, keepdims=True)

    def get_worst_miss(values: Floats) -> Floats:
        too_high = _get_weight_below(lowered, values) - levels * total
        return np.maximum(too_high, levels * total - _get_weight_below(raised, np.nextafter(values, np.inf)))

    # A heavy bin may hold tied rows at an unknown value, so its nearer end is safer than a point inside it.
    value, end = (_interpolate_quantiles(lows, highs, weights, levels, points) for points in (_POINTS, _ENDS))
    straddling = np.where(
        np.isfinite(value), _get_weight_below(lowered, value) - _get_weight_below(raised, value), np.inf
    )
    value = np.where(get_worst_miss(value) - get_worst_miss(end) > _MAX_EXCESS_MISS * total, end, value)
    value = np.rint(value) if is_integer else value
    if request.bounds:
        value = np.clip(value, *request.bounds)
    rank_error = np.maximum(lowered.bound_rank_errors(levels, value), raised.bound_rank_errors(levels, value))
    lower, upper = np.full_like(value, -np.inf), np.full_like(value, np.inf)
    if request.confidence is not None:
        lower = np.minimum(lowered.compute_intervals(levels, request.confidence)[0], value)
        upper = np.maximum(raised.compute_intervals(levels, request.confidence)[1], value)
        lower = np.where(lower > np.finfo(float).min, np.floor(lower) if is_integer else lower, -np.inf)

    tails = np.minimum(levels, 1 - levels) * total
    noise = np.sqrt(variances.sum(axis=1, keepdims=True) * levels * (1 - levels))
    is_supported = np.isfinite(value) & (tails > np.maximum(_SIGNIFICANCE * noise, straddling / 2))
    is_resolved = straddling < _MAX_STRADDLING * total
    return np.where(
        (is_supported & is_resolved) | bool(request.bounds),
        np.array([value, lower, upper, rank_error, is_resolved]) + 0.0,
        np.nan,
    )


def _interpolate_quantiles(lows: Floats, highs: Floats, weights: Floats, levels: Floats, fractions: Floats) -> Floats:
    """For each row of overlapping bins, with each bin's weight divided among the points at `fractions` of its width."""
    lows, highs = lows[..., None], highs[..., None]
    points = np.clip((1 - fractions) * lows + fractions * highs, lows, highs)
    points = np.where(fractions == 0, lows, np.where(fractions == 1, highs, points)).reshape(len(weights), -1)
    order = np.argsort(points, axis=1, kind="stable")
    ranks = np.take_along_axis(weights, order // len(fractions), 1).cumsum(axis=1)
    # Noise lets the ranks cross a level several times. The number of points below it selects a crossing in between.
    indices = np.array([np.searchsorted(np.sort(row), levels * row[-1]) for row in ranks])
    return np.take_along_axis(points, np.take_along_axis(order, np.minimum(indices, order.shape[1] - 1), 1), 1)


def _concentrate_weights(points: Floats, weights: Floats, variances: Floats) -> Histograms:
    """A histogram for each row, with each weight in the first bin that ends at its point."""
    order = np.argsort(points, axis=1, kind="stable")
    edges, (row_count, size) = np.take_along_axis(points, order, 1), points.shape
    is_first = np.pad(edges[:, 1:] > edges[:, :-1], ((0, 0), (1, 0)))
    bins = np.maximum.accumulate(is_first * np.arange(size), axis=1) + (size + 1) * np.arange(row_count)[:, None]
    sums = (
        np.bincount(bins.ravel(), np.take_along_axis(each, order, 1).ravel(), row_count * (size + 1))
        for each in (weights, variances)
    )
    return Histograms(edges, *(each.reshape(row_count, -1) for each in sums))


def _get_weight_below(histograms: Histograms, values: Floats) -> Floats:
    ranks = np.pad(histograms.weights.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.take_along_axis(ranks, np.array(list(map(np.searchsorted, histograms.edges, values, strict=True))), 1)
