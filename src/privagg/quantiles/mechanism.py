"""Pays for the draws of each cell's tree of quantiles, and makes them. Proof: docs/proofs/quantiles.md."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import WEIGHT_QUANTUM, Rows
from privagg.data.threads import map_in_threads
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.quantiles.prior import Prior, TablePrior
from privagg.quantiles.radius import (
    ABOVE,
    BELOW,
    MAX_RADII,
    RadiusTarget,
    build_radii,
    compute_masses,
    find_last_digits,
)
from privagg.quantiles.sampler import (
    MAX_PENALTY,
    Column,
    Range,
    Target,
    get_ranks,
    get_weight_before,
    sample_index,
    sample_point,
)
from privagg.quantiles.sorting import SortedCells, get_column, sort_if_small
from privagg.quantiles.tree import build_tree
from privagg.quantiles.windows import Windows, sort_windows

ROUNDING_SHARE = 2.0**-8
"""The share of the budget that callers set aside for the rounding errors of all their draws."""

_ROUNDING = 2.0**-12  # the maximum that rounding adds to a draw's privacy loss, as a fraction of its epsilon
_MIN_EPSILON, _MIN_EPSILON_PER_KEY = 2.0**-20, 2.0**-25  # with less, rounding would add more
_MAX_EPSILON = 2.0**20  # more would change nothing
_OUTER_TAIL, _OUTER_ODDS_FACTOR = 0.11, 20.0
_CHUNK_CELLS = 2048  # for one task of a thread. It is fixed, so that a seed repeats on any number of cores
_TOLERANCE = 16.0  # the scales by which a branch may miss its rank before wider windows are fetched
_LIKELY_OCTAVES, _LIKELY_OCTAVES_WITHOUT_SCALE = (-7.0, 1.0), (-10.0, 2.0)  # of a radius, over the scale or the value


class RadiusPlan(NamedTuple):
    """One draw of a radius on each of `sides`, for `share` each. `nats` is the penalty of a radius beyond all rows."""

    sides: tuple[int, ...]
    share: float
    target: RadiusTarget
    nats: tuple[float, ...]


class DrawGroup(NamedTuple):
    """Cells that have the same draws: increasing levels strictly between 0 and 1, each with its share of the budget."""

    cells: NDArray[np.int64]
    levels: Floats
    shares: Floats
    radius: RadiusPlan | None = None  # only for a single level


class Draws(NamedTuple):
    """A row for each cell of a group: its values, NaN where rows were too few, and its radii below and above."""

    values: Floats
    radii: Floats


class _Trees(NamedTuple):
    """A padded row for each group, indexed by node. `order` ends at its first 0."""

    order: NDArray[np.int64]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    levels: Floats
    epsilons: Floats
    tie_bonuses: Floats
    odds_factors: Floats
    replaces_in_one_key: bool


class _State(NamedTuple):
    """Each cell's group or -1, and the index of its first node in `values` and `splits`. A pending split is NaN."""

    groups: NDArray[np.int64]
    starts: NDArray[np.int64]
    values: Floats
    splits: Floats


def get_usable_epsilon(per_key: GDP | PureDP, share: float, key_count: int = 1) -> float:
    """The range of privacy loss that a draw may have before rounding errors, or 0 if they would dominate it."""
    epsilon = per_key.get_draw_epsilon(share)
    minimum = max(_MIN_EPSILON, _MIN_EPSILON_PER_KEY * min(key_count, 1 / WEIGHT_QUANTUM))
    return min(epsilon, _MAX_EPSILON) / (1 + _ROUNDING) if epsilon >= minimum else 0.0


def get_odds_factors(levels: Floats) -> Floats:
    """On the prior odds of a NaN. An outer level often lacks rows, and must then not give a number beyond them."""
    return np.where(np.minimum(levels, 1 - levels) < _OUTER_TAIL, _OUTER_ODDS_FACTOR, 1.0)


def draw_quantiles(
    rows: Rows | SortedCells,
    budget: KeyedFilter[GDP | PureDP],
    groups: Sequence[DrawGroup],
    prior: TablePrior,
    key_count: int,
) -> list[Draws]:
    """The draws of each group, paid from a filter whose keys are the cells. Missing values are skipped.

    Args:
        key_count: The number of keys that the rows have, or had before they were pooled.
    """
    trees, cell_count = _pay_for_trees(budget, groups, key_count), len(budget.remaining_share)
    group_indices, sizes = np.full(cell_count, -1), np.zeros(cell_count, np.int64)
    for index, group in enumerate(groups):
        group_indices[group.cells], sizes[group.cells] = index, len(group.levels)
    state = _State(group_indices, sizes.cumsum() - sizes, np.full(sizes.sum(), np.nan), np.full(sizes.sum(), np.nan))
    radii = np.full((cell_count, 2), np.nan)

    def draw_cells(cells: SortedCells, tolerances: Floats) -> None:
        def draw_chunk(task: tuple[int, Generator]) -> None:
            start, random = task
            span = slice(start, start + _CHUNK_CELLS)
            chunk = cells._replace(first=cells.first + start, starts=cells.starts[span], stops=cells.stops[span])
            _draw_trees(chunk, trees, prior, tolerances, state, random)
            for group in groups:
                if group.radius:
                    _complete_radii(chunk, group, group.radius, prior, state, radii, random)

        starts = range(0, len(cells.starts), _CHUNK_CELLS)
        map_in_threads(draw_chunk, [(start, budget.noise.spawn_generator()) for start in starts])

    if isinstance(rows := sort_if_small(rows), SortedCells):
        draw_cells(rows, np.full(len(groups), np.inf))
    else:
        scales = np.divide(2, trees.epsilons, out=np.zeros_like(trees.epsilons), where=trees.epsilons > 0)
        tolerances = ((trees.upper - trees.lower > 2) * (_TOLERANCE + trees.tie_bonuses) * scales).max(axis=1) + 1
        while np.isnan(state.splits).any():
            windows = _list_windows(groups, MAX_PENALTY * scales + tolerances[:, None] + 1)
            for cells in sort_windows(rows, windows, (prior.low, prior.high)):
                draw_cells(cells, tolerances)
            tolerances = 8 * tolerances

    values, radii = np.where(np.isinf(state.values), np.nan, state.values), np.where(np.isnan(radii), np.inf, radii)
    return [
        Draws(values[state.starts[group.cells, None] + np.arange(len(group.levels))], radii[group.cells])
        for group in groups
    ]


def _pay_for_trees(budget: KeyedFilter[GDP | PureDP], groups: Sequence[DrawGroup], key_count: int) -> _Trees:
    shape = (len(groups), max(len(group.levels) for group in groups) + 2)
    (order, lower, upper), (levels, epsilons, tie_bonuses) = np.zeros((3, *shape), np.int64), np.zeros((3, *shape))
    for index, group in enumerate(groups):
        tree, nodes = build_tree(len(group.levels)), slice(1, len(group.levels) + 1)
        radius_share = len(group.radius.sides) * group.radius.share if group.radius else 0.0
        budget.spend_on_draws(tree.get_path_share(group.shares) + radius_share, keys=group.cells)
        order[index, : len(tree.order)], lower[index, nodes], upper[index, nodes] = tree.order, tree.lower, tree.upper
        levels[index, nodes], levels[index, nodes.stop], tie_bonuses[index, nodes] = group.levels, 1, tree.tie_bonuses
        epsilons[index, nodes] = [get_usable_epsilon(budget.per_key, share, key_count) for share in group.shares]
    return _Trees(
        order, lower, upper, levels, epsilons, tie_bonuses, get_odds_factors(levels), budget.replaces_in_one_key
    )


def _list_windows(groups: Sequence[DrawGroup], half_widths: Floats) -> Windows:
    """The ranks at which some draw's score is above its minimum."""
    parts = []
    for group, widths in zip(groups, half_widths, strict=True):
        widths = widths[1 : len(group.levels) + 1]
        if group.radius:
            widths = np.maximum(widths, group.radius.target.margin + MAX_PENALTY / group.radius.target.excess_rate + 1)
        count = len(group.cells)
        parts.append((np.repeat(group.cells, len(widths)), np.tile(group.levels, count), np.tile(widths, count)))
    return Windows._make(map(np.concatenate, zip(*parts, strict=True)))


def _complete_radii(
    cells: SortedCells,
    group: DrawGroup,
    plan: RadiusPlan,
    prior: TablePrior,
    state: _State,
    radii: Floats,
    random: Generator,
) -> None:
    """Draw the radii of the group's cells that are in `cells`, have a finite value, and have no radii yet."""
    pending = group.cells[slice(*np.searchsorted(group.cells, [cells.first, cells.first + len(cells.starts)]))]
    pending = pending[np.isfinite(state.values[state.starts[pending]]) & np.isnan(radii[pending]).all(axis=1)]
    if not pending.size:
        return
    values, columns = state.values[state.starts[pending]], pending % len(prior.scales)
    with np.errstate(all="ignore"):
        scales = np.maximum(prior.scales[columns], np.abs(values - prior.centers[columns]))
    has_scale = np.isfinite(scales) & (prior.scales[columns] > 0)
    octaves = np.log2(np.where(has_scale, scales, np.where(values == 0, 1, np.abs(values))))[:, None]
    octaves = octaves + np.where(has_scale[:, None], _LIKELY_OCTAVES, _LIKELY_OCTAVES_WITHOUT_SCALE)
    octaves = np.column_stack([octaves, find_last_digits(values)])
    is_integer = prior.is_integer[columns] & (values == np.floor(values))
    for side, nats in zip(plan.sides, plan.nats, strict=True):
        options = float(group.levels[0]), side, plan.target, nats
        drawn = _draw_radii(cells, pending - cells.first, values, octaves, is_integer, *options, random)
        radii[pending, int(side == ABOVE) : 1 + (side != BELOW)] = drawn[:, None]


@compile_loop()
def _draw_radii(
    cells: SortedCells,
    indices: NDArray[np.int64],
    values: Floats,
    octaves: Floats,
    is_integer: NDArray[np.bool_],
    level: float,
    side: int,
    target: RadiusTarget,
    nats: float,
    random: Generator,
) -> Floats:
    drawn, radii, masses = np.empty(len(indices)), np.empty(MAX_RADII), np.empty(MAX_RADII)
    for position, index in enumerate(indices):
        column = get_column(cells, index)
        low, high, digit = octaves[position]
        size = build_radii(low, high, digit, nats / math.log(target.growth), is_integer[position], radii)
        rank = level * get_weight_before(column, column.values.size)
        compute_masses(column, values[position], rank, side, target, radii[:size], masses)
        drawn[position] = radii[sample_index(masses[:size], random)]
    return drawn


@compile_loop()
def _draw_trees(
    cells: SortedCells, trees: _Trees, priors: TablePrior, tolerances: Floats, state: _State, random: Generator
) -> None:
    """Make each pending draw, unless an ancestor missed its rank by more than the group's tolerance."""
    size = trees.levels.shape[1]
    values, ranks, levels = np.empty(size), np.empty(size), np.empty(size)  # of each node's point
    for index in range(len(cells.starts)):
        cell = cells.first + index
        group, column_index = state.groups[cell], cell % len(priors.is_integer)
        if group < 0:
            continue
        column, last = get_column(cells, index), trees.upper[group, trees.order[group, 0]]
        segments = priors.segments[min(column_index, len(priors.segments) - 1)]
        values[0], ranks[0], levels[0] = priors.low, 0.0, 0.0
        values[last], ranks[last], levels[last] = priors.high, get_weight_before(column, column.values.size), 1.0
        for node in trees.order[group, : last - 1]:
            lower, upper, output = trees.lower[group, node], trees.upper[group, node], state.starts[cell] + node - 1
            span, level = Range(values[lower], values[upper], ranks[lower], ranks[upper]), trees.levels[group, node]
            if math.isnan(state.splits[output]):
                value, split = -math.inf if level < 0.5 else math.inf, 0.0
                if levels[lower] < level < levels[upper]:
                    fraction = (level - levels[lower]) / (levels[upper] - levels[lower])
                    is_root = levels[lower] == 0 and levels[upper] == 1
                    sensitivity = 0.5 if is_root and trees.replaces_in_one_key else max(fraction, 1 - fraction)
                    rate = trees.epsilons[group, node] / (2 * sensitivity)
                    rank = span.low_rank + fraction * (span.high_rank - span.low_rank)
                    odds = priors.infinite_mass * trees.odds_factors[group, node]
                    prior = Prior(segments, priors.fixed_weights[cell], odds, priors.is_integer[column_index])
                    # Without a rate, the rows must not affect even the rounding of the probabilities.
                    visible = column if rate > 0 else Column(column.values[:0], column.ranks[:0])
                    target = Target(rank, rate, trees.tie_bonuses[group, node])
                    value, split = sample_point(visible, span, target, prior, random)
                state.values[output], state.splits[output] = value, split
            value = state.values[output]
            if math.isinf(value):
                # The node takes the role of that end, so that the levels on its other side keep their rows.
                end = lower if value < 0 else upper
                values[node], ranks[node], levels[node] = values[end], ranks[end], levels[end]
                continue
            below, through = get_ranks(column, span, value)
            values[node], levels[node] = value, level
            ranks[node] = min(below + state.splits[output] * (through - below), through)
            if upper - lower > 2 and abs(ranks[node] - level * ranks[last]) > tolerances[group]:
                break
