"""Chooses a cell's draws and histogram from its noisy count. Everything here is public, and affects only accuracy."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from privagg.privacy.filters import GDP, Floats, PureDP
from privagg.quantiles.histogram import choose_estimation_edges, choose_interval_edges, predict_rank_noise
from privagg.quantiles.mechanism import RadiusPlan, get_odds_factors, get_usable_epsilon
from privagg.quantiles.prior import MIN_MASS
from privagg.quantiles.radius import ABOVE, BELOW, SYMMETRIC, plan_radius
from privagg.quantiles.tree import build_tree

MAX_DRAWN_LEVELS = 15
"""More levels always come from a histogram."""

OUTER_TAIL = 0.05
"""A level with a smaller fraction of the rows beyond it is an outer level."""

SHARE_STEPS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
"""The fractions of a budget among which an auxiliary release takes the smallest sufficient one."""

FIXED_PRIOR_NATS, POOLED_PRIOR_NATS = 17.0, 13.0
"""The penalty of the values outside the rows from which a draw is nearly always a number, for usual columns."""

_HOPELESS_FRACTION = 0.5  # of those nats. With less, a level is nearly always NaN, and isn't worth its budget
_COUNT_MARGIN = 50.0  # about two deviations of a cell's noisy count, in those of a bin with its whole budget
_TAIL_DEVIATIONS = 8.0  # of a bin's noise, that a histogram requires beyond a level
_MAX_INTERVAL_SHARE, _MAX_TAIL_INTERVAL_SHARE, _MIN_INTERVAL_SHARE = 0.3, 0.5, 0.02
_INTERVAL_COST = 5.0  # the interval's epsilon times the sampling error in rows, above which it hardly narrows
_MIN_RADIUS_NATS = 7.0  # with fewer, a radius would mostly be infinite
_MIN_INTERVAL_DEVIATIONS = 25.0  # of a bin's noise, that a cell's count must reach for intervals from a histogram
_KNOT_SHARES, _MAX_KNOT_DEPTH = (0.03, 0.15, 0.6), 6  # the minimum, the preferred maximum, and that for three knots
_OUTER_KNOT_SHARES, _OUTER_NATS_FACTOR = (0.03, 0.3, 0.6), 1.2
_RETRY_KNOT_SHARES, _RETRY_NATS, _NARROW_COLUMN_NATS = (0.03, 0.5, 0.5), 13.0, 36.0
_MIN_HISTOGRAM_LEVELS, _DRAW_PREFERENCE = 8, 1.2  # draws find every tie, so they may have this many times the error
_END_TAILS = np.array([float(f"{digit}e-{power}") for power in range(10, 0, -1) for digit in (1, 2, 3, 5)][:-2])
_END_SHARE = 0.5  # of the budget: what intervals and the higher odds of an outer level leave
_MIN_UNRESOLVED_FRACTION, _MAX_BIN_RATIO = 0.09, 1.3  # plus that many times the largest planned bin
_TRIAL_DEVIATIONS = 30.0  # of a bin's noise in the cell's count, at which a trial histogram shows such bins
_MAX_TRIAL_SHARES = 0.05, 0.01  # where draws could take the histogram's place, and where only more knots could
_RANK_FAILURE = 0.04  # of the rank bound. Another 1% is for the count that it uses


@dataclass(frozen=True)
class CellBudget:
    """The share of a key's budget that one cell may spend. The methods take a fraction of that share."""

    per_key: GDP | PureDP
    share: float
    key_count: int = 1
    replaces_in_one_key: bool = False
    required_nats: float = FIXED_PRIOR_NATS

    def get_epsilon(self, fraction: float = 1.0) -> float:
        return get_usable_epsilon(self.per_key, fraction * self.share, self.key_count)

    def get_noise_std(self, fraction: float = 1.0) -> float:
        return self.per_key.get_noise_std(fraction * self.share)


@dataclass(frozen=True, eq=False)
class Request:
    """What to estimate in every cell.

    Attributes:
        levels: Distinct and increasing.
        confidence: Of the intervals, or None for none.
        bounds: Public bounds on the values, with which every cell gets a number.
        likely_range: Where the values probably are.
        is_error_bar: The interval is symmetric, and covers the exact quantile with no allowance for sampling.
    """

    levels: Floats
    confidence: float | None = None
    bounds: tuple[float, float] | None = None
    likely_range: tuple[float, float] | None = None
    is_error_bar: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    """The releases of one cell. The shares are of its key's budget.

    Attributes:
        levels, shares: Of the draws.
        selection: The requested levels that are drawn, or None if the draws are knots for a histogram of all levels.
        edge_levels, histogram_share: Where a histogram's edges should lie, if there is one.
        rank_noise: The typical error in rows, or NaN for a level that is left blank.
        is_enough: Every requested level nearly always gets a number.
    """

    levels: Floats
    shares: Floats
    selection: slice | None
    rank_noise: Floats
    is_enough: bool
    radius: RadiusPlan | None = None
    edge_levels: Floats = field(default_factory=lambda: np.empty(0))
    histogram_share: float = 0.0

    @property
    def max_bin_fraction(self) -> float:
        """The fraction of the weight above which a bin hides a tie or a cluster that interpolation can't locate."""
        return _MIN_UNRESOLVED_FRACTION + _MAX_BIN_RATIO * float(np.diff(self.edge_levels).max())


def move_ends(levels: Floats, size: float) -> Floats:
    """Replace 0 and 1 by the outermost round levels that a cell supports. No private method can find a maximum.

    Args:
        size: The cell's count, over the count that a median requires.
    """
    is_supported = _END_TAILS * size * _END_SHARE >= min(len(levels), MAX_DRAWN_LEVELS).bit_length()
    tail = float(_END_TAILS[is_supported.argmax() if is_supported.any() else -1])
    inner = levels[(levels > 0) & (levels < 1)]
    lowest = max(min(tail, inner.min(initial=1) / 2), np.finfo(float).smallest_subnormal)
    highest = min(max(round(1 - tail, 10), (1 + inner.max(initial=0)) / 2), np.nextafter(1, 0))
    return np.where(levels == 0, lowest, np.where(levels == 1, highest, levels))


def plan_cell(count: float, request: Request, budget: CellBudget) -> Plan:
    """Draw the levels if they are few and each has enough rows beyond it. Otherwise prefer a histogram."""
    levels, tails = request.levels, np.minimum(request.levels, 1 - request.levels)
    # A level that no method can answer must not decide the method of the others.
    is_feasible = (tails * count >= _TAIL_DEVIATIONS / 2 * budget.get_noise_std()) | (request.bounds is not None)
    start, stop = (np.flatnonzero(is_feasible | (tails == tails.max()))[[0, -1]] + [0, 1]).tolist()
    if stop - start > MAX_DRAWN_LEVELS:
        knots = plan_knots(count, budget, _KNOT_SHARES, _MAX_KNOT_DEPTH)
        return _plan_histogram(count, levels, knots, budget)

    draws = _plan_draws(count, request, slice(start, stop), budget)
    lacks_intervals = request.confidence is not None and stop - start > 1 and not draws.histogram_share
    is_complete = draws.is_enough and not lacks_intervals
    is_settled = request.is_error_bar or (is_complete and stop - start < _MIN_HISTOGRAM_LEVELS)
    if not is_settled and (knots := _plan_histogram_knots(count, tails[start:stop].min(), budget)):
        histogram = _plan_histogram(count, levels, knots, budget)
        errors = [plan.rank_noise[start:stop].mean() for plan in (histogram, draws)]
        if not is_complete or _DRAW_PREFERENCE * errors[0] < errors[1]:
            return histogram
    min_nats = _HOPELESS_FRACTION * budget.required_nats
    while request.bounds is None and stop - start > 1:
        if _get_tail_nats(count, levels[start:stop], 1.0, budget).min() >= min_nats:
            break
        start, stop = (start + 1, stop) if tails[start] < tails[stop - 1] else (start, stop - 1)
        draws = _plan_draws(count, request, slice(start, stop), budget)
    max_count = count + _COUNT_MARGIN * budget.get_noise_std()
    if request.bounds is None and _get_tail_nats(max_count, draws.levels, 1.0, budget).min() < min_nats:
        return replace(draws, rank_noise=np.full(len(levels), np.nan))
    return replace(draws, is_enough=draws.is_enough and stop - start == len(levels))


def replan_cell(count: float, request: Request, budget: CellBudget, previous: Plan, has_nan: bool) -> Plan | None:
    """A plan for the rest of the budget, if the previous plan's knots showed no scale. None if there is no better."""
    budget = replace(budget, share=previous.histogram_share)
    if has_nan:  # the column is narrow for its magnitude, or far from the pooled prior
        plan = plan_cell(count, request, replace(budget, required_nats=_NARROW_COLUMN_NATS))
        is_partial = plan.selection is not None and not plan.is_enough and len(request.levels) >= _MIN_HISTOGRAM_LEVELS
        return _plan_histogram(count, request.levels, None, budget) if is_partial else plan
    if len(request.levels) <= MAX_DRAWN_LEVELS:
        # The outer levels may now be NaN more often, since a histogram would leave more levels blank.
        lenient = replace(budget, required_nats=_RETRY_NATS)
        draws = _plan_draws(count, request, slice(0, len(request.levels)), lenient)
        if draws.is_enough:
            return draws
    knots = plan_knots(count, budget, _RETRY_KNOT_SHARES, _MAX_KNOT_DEPTH)
    if not knots or len(knots[0]) <= len(previous.levels):
        return None
    histogram = _plan_histogram(count, request.levels, knots, budget)
    # If few levels were requested, more knots must not cost an outer one its answer.
    return histogram if histogram.is_enough or len(request.levels) > MAX_DRAWN_LEVELS else None


def choose_trial_share(count: float, request: Request, budget: CellBudget, plan: Plan) -> float:
    """The share for a rough histogram that tests the edges before the plan's own, or 0 if it costs too much."""
    limit = _MAX_TRIAL_SHARES[len(request.levels) > MAX_DRAWN_LEVELS]
    steps = (step for step in SHARE_STEPS if step <= limit and count >= _TRIAL_DEVIATIONS * budget.get_noise_std(step))
    return next(steps, 0.0) * budget.share if replan_cell(count, request, budget, plan, has_nan=False) else 0.0


def plan_knots(
    count: float, budget: CellBudget, fractions: tuple[float, float, float], max_depth: int
) -> tuple[Floats, Floats] | None:
    """Evenly spaced levels that are drawn only roughly, and their shares. None if even three are too many.

    Args:
        fractions: Of the budget: the minimum, the maximum, and the maximum for only three knots.
    """
    for depth in range(max_depth, 1, -1):
        # A layer's outer node has half as many rows beyond it as its parent. The root gets double, as all depend on it.
        costs = 2.0 ** np.maximum(np.arange(1, depth + 1), 2)
        for fraction in SHARE_STEPS:
            if fractions[0] <= fraction <= fractions[1 if depth > 2 else 2] and all(
                budget.get_epsilon(fraction * cost / costs.sum()) * count >= budget.required_nats * cost
                for cost in (costs[0], costs[-1])
            ):
                tree = build_tree(2**depth - 1)
                return np.arange(1, 2**depth) / 2**depth, fraction * budget.share * (costs / costs.sum())[tree.depths]
    return None


def bound_rank_errors(plan: Plan, max_count: float, budget: CellBudget) -> Floats:
    """For each drawn level, a bound on its error in rows that holds for any values, 96 times in 100."""
    tree = build_tree(len(plan.levels))
    # A node's enclosing levels change if an ancestor is NaN, so only the root's rate is known.
    epsilons = np.array([budget.get_epsilon(share / budget.share) for share in plan.shares])
    rates = np.where(tree.depths == 0, _get_rates(plan.levels, plan.shares / budget.share, budget), epsilons / 2)
    rates = np.maximum(rates, 1e-30)
    splits = np.maximum(max_count * rates / tree.tie_bonuses, 1)  # a tie's mass is divided among its splits
    bounds = np.log(splits * (tree.depths.max() + 1) / _RANK_FAILURE / MIN_MASS) / rates
    split_bounds = np.zeros(len(rates) + 2)
    for node in tree.order:
        bounds[node - 1] += max(split_bounds[tree.lower[node - 1]], split_bounds[tree.upper[node - 1]])
        split_bounds[node] = bounds[node - 1] + tree.tie_bonuses[node - 1] / rates[node - 1]
    return np.asarray(np.minimum(bounds, max_count * np.maximum(plan.levels, 1 - plan.levels)))


def _plan_draws(count: float, request: Request, selection: slice, budget: CellBudget) -> Plan:
    """With an interval, unless that would leave some level too little of the budget."""
    levels, radius, histogram_fraction = request.levels[selection], None, 0.0
    if request.confidence is not None and len(levels) == 1:
        radius = _plan_radii(count, levels[0], request.confidence, request.is_error_bar, budget)
    elif request.confidence is not None:
        histogram_fraction = _choose_interval_fraction(math.sqrt(count / 4 * 3 / len(levels)), budget)
        histogram_fraction *= count >= _MIN_INTERVAL_DEVIATIONS * budget.get_noise_std(histogram_fraction)
    fraction = 1 - histogram_fraction - (len(radius.sides) * radius.share / budget.share if radius else 0.0)
    is_enough = bool(_get_tail_nats(count, levels, fraction, budget).min() >= budget.required_nats)
    if fraction < 1 and not is_enough:
        return _plan_draws(count, replace(request, confidence=None), selection, budget)

    tree, rank_noise = build_tree(len(levels)), np.full(len(request.levels), np.nan)
    rates, variances = _get_rates(levels, fraction * tree.shares, budget), np.zeros(len(levels) + 2)
    for node, part in zip(tree.order, tree.get_fractions(levels)[tree.order - 1], strict=True):
        inherited = (1 - part) ** 2 * variances[tree.lower[node - 1]] + part**2 * variances[tree.upper[node - 1]]
        variances[node] = inherited + 2 / max(rates[node - 1], 1e-30) ** 2
    rank_noise[selection] = np.sqrt(variances[1:-1])
    plan = Plan(levels, fraction * budget.share * tree.shares, selection, rank_noise, is_enough, radius)
    if not histogram_fraction:
        return plan
    edge_levels = choose_interval_edges(levels, count, budget.get_noise_std(histogram_fraction))
    return replace(plan, edge_levels=edge_levels, histogram_share=histogram_fraction * budget.share)


def _plan_radii(
    count: float, level: float, confidence: float, is_error_bar: bool, budget: CellBudget
) -> RadiusPlan | None:
    sensitivity = 0.5 if budget.replaces_in_one_key else max(level, 1 - level)
    sampling_std = 0.0 if is_error_bar else math.sqrt(count * level * (1 - level))
    tails = {SYMMETRIC: min(level, 1 - level)} if is_error_bar else {BELOW: level, ABOVE: 1 - level}
    fraction = min(2 * sensitivity * _choose_interval_fraction(sampling_std, budget), _MAX_TAIL_INTERVAL_SHARE)
    if (epsilon := budget.get_epsilon(fraction / len(tails))) == 0:
        return None
    target = plan_radius(
        epsilon, sensitivity, (1 - confidence) / len(tails), sampling_std, min(tails.values()) * count, is_error_bar
    )
    nats = {side: target.excess_rate * (tail * count - target.margin) for side, tail in tails.items()}
    nats = {side: float(value) for side, value in nats.items() if value >= _MIN_RADIUS_NATS}
    return RadiusPlan(tuple(nats), fraction / len(tails) * budget.share, target, tuple(nats.values())) if nats else None


def _choose_interval_fraction(sampling_std: float, budget: CellBudget) -> float:
    candidates = (step for step in SHARE_STEPS if _MIN_INTERVAL_SHARE <= step < _MAX_INTERVAL_SHARE)
    return next((x for x in candidates if budget.get_epsilon(x) * sampling_std >= _INTERVAL_COST), _MAX_INTERVAL_SHARE)


def _plan_histogram_knots(count: float, tail: float, budget: CellBudget) -> tuple[Floats, Floats] | None:
    """An outer level depends on the outermost knot alone, so that knot should be near it, and seldom NaN."""
    if tail >= OUTER_TAIL:
        return plan_knots(count, budget, _KNOT_SHARES, _MAX_KNOT_DEPTH)
    budget = replace(budget, required_nats=_OUTER_NATS_FACTOR * budget.required_nats)
    return plan_knots(count, budget, _OUTER_KNOT_SHARES, _MAX_KNOT_DEPTH)


def _plan_histogram(count: float, levels: Floats, knots: tuple[Floats, Floats] | None, budget: CellBudget) -> Plan:
    """Without affordable `knots`, the quartiles get the maximum share."""
    knot_levels, shares = knots or (np.array([0.25, 0.5, 0.75]), np.full(3, _KNOT_SHARES[-1] / 2 * budget.share))
    fraction = 1 - build_tree(len(knot_levels)).get_path_share(shares) / budget.share
    noise_std = budget.get_noise_std(fraction)
    # Finer bins in a tail would add their noise to every other level, if those are many.
    is_fine = np.array([levels[0], 1 - levels[-1]]) < (OUTER_TAIL if len(levels) <= MAX_DRAWN_LEVELS else 0)
    edge_levels = choose_estimation_edges(count, noise_std, tuple(knot_levels[0] * is_fine))
    rank_noise = predict_rank_noise(levels, np.union1d(edge_levels, knot_levels), count, noise_std)
    is_enough = bool(knots and np.minimum(levels, 1 - levels).min() * count >= _TAIL_DEVIATIONS * noise_std)
    return Plan(knot_levels, shares, None, rank_noise, is_enough, None, edge_levels, fraction * budget.share)


def _get_rates(levels: Floats, fractions: Floats, budget: CellBudget) -> Floats:
    """The score that each draw loses for each row by which it misses, as `mechanism` sets it."""
    tree = build_tree(len(levels))
    parts = tree.get_fractions(levels)
    sensitivities = np.where((tree.depths == 0) & budget.replaces_in_one_key, 0.5, np.maximum(parts, 1 - parts))
    return np.asarray(np.array([budget.get_epsilon(fraction) for fraction in fractions]) / (2 * sensitivities))


def _get_tail_nats(count: float, levels: Floats, fraction: float, budget: CellBudget) -> Floats:
    """For each draw, the penalty of the values outside the rows, or infinity if earlier draws enclose it."""
    tree = build_tree(len(levels))
    tails = np.minimum(np.where(tree.lower == 0, levels, 1), np.where(tree.upper > len(levels), 1 - levels, 1))
    nats = _get_rates(levels, fraction * tree.shares, budget) * tails * count - np.log(get_odds_factors(levels))
    return np.where(tails < 1, nats, np.inf)
