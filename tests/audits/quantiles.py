"""Worst-case neighbours for quantiles. Each run is a key or a column, since those are drawn independently."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

import privagg as pa
from privagg.data.local import create_rows
from privagg.privacy.costs import Keys
from privagg.privacy.release import Release
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles import mechanism, plan, pooling
from privagg.quantiles.counts import Counts
from privagg.quantiles.estimate import MEDIAN, estimate_cells, estimate_quantiles, get_cost
from privagg.quantiles.histogram import HistogramGroup, release_histograms
from privagg.quantiles.plan import Request
from tests.audits.harness import Audit, noise_passed_through
from tests.quantiles.helpers import create_keyed_rows

EPSILON = 1.0
FAR = 1e12
RELATIONS = {"add-remove": "added", "replace": "replaced"}
UNIT_ROWS = 8  # of a unit with weights
BATCH = 4000


def build_staircase(gap_count, depth):
    """Each quantile's rank is in a wide gap, from 1 to 1,000 times some power. A narrow gap lies one row further up.

    So the answer is nearly always in the first, whose score falls with the changed row as that of the second rises.
    """
    starts = np.pi * 1e4 ** (np.arange(gap_count + 1) - 1.0)
    return np.concatenate([[0.3 * start, *[start] * (depth - 1)] for start in starts]), 0.3 * starts[1:]


def get_neighbor(column, neighbors, side, unit_rows=1):
    """The values and the weights. On the second side, a unit at `FAR` is added or replaces the first row."""
    others = column[1:] if side and neighbors == "replace" else column
    return np.r_[others, [FAR] * unit_rows * side], np.r_[np.ones(len(others)), [1 / unit_rows] * unit_rows * side]


@contextmanager
def weaken_draws(weakened, *, has_pooling=False):
    """Give each draw four times the epsilon that was planned and paid for. Pooling would make the keys dependent."""
    get_epsilon, plan_radius = mechanism.get_usable_epsilon, plan.plan_radius
    with ExitStack() as patches:
        if not has_pooling:
            patches.enter_context(patch.object(pooling, "plan_pooling", return_value=None))
        if weakened:
            patches.enter_context(patch.object(mechanism, "get_usable_epsilon", lambda *args: 4 * get_epsilon(*args)))
            patches.enter_context(patch.object(plan, "plan_radius", lambda first, *args: plan_radius(4 * first, *args)))
        yield


def run_keys(function, neighbors, seeds, key_count, epsilon=EPSILON):
    release = Release.from_arguments(epsilon=epsilon, delta=0.0, neighbors=neighbors, seed=seeds.start)
    return release.run_mechanism(get_cost(1, 1), function, unit="row", subject="audit", keys=Keys(key_count))[0]


def create_audit(name, attack, runs, claim=EPSILON, delta=0.0):
    def attack_batches(side, seeds, weakened):
        batches = (seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH))
        return np.concatenate([attack(side, batch, weakened) for batch in batches]).astype(float)

    return Audit(name, claim, delta, attack_batches, runs)


def create_fixed_counts(count, key_count, column_count=1):
    """In place of noisy counts, so that every run has the same plan."""
    values = NoisyCounts(np.full((key_count, column_count), float(count)), 1.0)
    return Counts(NoisyCounts(values.value[:, 0], 1.0), values, np.zeros(column_count, bool))


def attack_table(levels, depth, neighbors, side, seeds, weakened, *, column_count=1, delta=0.0):
    column, edges = build_staircase(len(levels), depth)
    values = get_neighbor(column, neighbors, side)[0]
    options = {"per": np.repeat(np.arange(len(seeds)), len(values)), "keys": range(len(seeds)), "confidence": None}
    with weaken_draws(weakened):
        rows = np.tile(values[:, None], (len(seeds), column_count))
        table = pa.quantile(
            rows, levels, epsilon=EPSILON, delta=delta, neighbors=neighbors, seed=seeds.start, **options
        )
    return (table.value > edges[:, None]).sum(axis=(1, 2))


def attack_weights(levels, depth, neighbors, side, seeds, weakened):
    column, edges = build_staircase(len(levels), depth)
    values, weights = get_neighbor(column, neighbors, side, UNIT_ROWS)
    rows, request = create_keyed_rows([values] * len(seeds), weights), Request(np.array(levels))
    with weaken_draws(weakened):
        result = run_keys(lambda budget: estimate_quantiles(rows, budget, None, request), neighbors, seeds, len(seeds))
    return (result.value[..., 0] > edges).sum(axis=1)


def attack_single_key(side, seeds, weakened):
    """Each key stands for a release without keys, in which replacing a row costs an outer level less."""
    column = np.r_[np.full(900, 0.1 * np.pi), 1e3 * np.pi, np.full(99, 1e4 * np.pi)]
    rows = create_keyed_rows([get_neighbor(column, "replace", side)[0]] * len(seeds))

    def estimate_single(budget):
        budget.replaces_in_one_key = True
        return estimate_cells(rows, budget, create_fixed_counts(1000, len(seeds)), Request(np.array([0.9])))

    with weaken_draws(weakened):
        return run_keys(estimate_single, "replace", seeds, len(seeds)).value.ravel() > 1e3 * np.pi


def attack_interval(is_error_bar, surplus, neighbors, side, seeds, weakened):
    """Bounds hold the value at a heap, whose surplus is a little below the margin of the weakened copy."""
    outer = round(100.5 - surplus)
    column = np.repeat([-1e3, 4.0, 1e3], [outer - 30 * is_error_bar, round(2 * surplus) + 30 * is_error_bar, outer])
    values, weights = get_neighbor(column, neighbors, side, UNIT_ROWS)
    rows, request = (
        create_keyed_rows([values] * len(seeds), weights),
        Request(MEDIAN, 0.95, (4.0, 4.0), None, is_error_bar),
    )
    estimate = lambda budget: estimate_cells(rows, budget, create_fixed_counts(200, len(seeds)), request)  # noqa: E731
    with weaken_draws(weakened), patch.object(plan, "_INTERVAL_COST", np.inf):  # so that the interval takes 30%
        result = run_keys(estimate, neighbors, seeds, len(seeds), epsilon=EPSILON / 0.3)
    return result.upper.ravel() >= 1e3


def attack_pooled_prior(neighbors, side, seeds, weakened):
    """Each column is a run, and the unit's rows are spread over both keys."""
    share, count = 0.15, 150 if neighbors == "add-remove" else 300  # at which pooling takes that share
    column, edges = build_staircase(3, count // 4)
    values, weights = get_neighbor(column, neighbors, side, UNIT_ROWS)
    rows = create_rows(np.tile(values[:, None], len(seeds)), np.arange(len(values)) % 2, 2, weights)

    def build_prior(budget):
        prior = pooling.build_prior(rows, budget, create_fixed_counts(count / 2, 2, len(seeds)), Request(MEDIAN))
        assert np.allclose(budget.remaining_share, 1 - share)
        return prior

    with (
        weaken_draws(weakened, has_pooling=True),
        patch.multiple(pooling, _LARGE_CELL=np.inf, _convert_knots=lambda *_: []),
    ):
        prior = run_keys(build_prior, neighbors, seeds, 2, epsilon=len(seeds) * EPSILON / share)
    return (prior.centers > edges[1]).astype(int) + (prior.scales > edges[2] - edges[0])


def attack_histogram(neighbors, side, seeds, weakened):
    """The unit has weight in two bins. The score is the likelihood ratio."""
    exact = np.array([[1, 0, 0], [neighbors == "add-remove", 0.25, 0.75]])
    rows = create_keyed_rows([[0, 1, 2, 2, 2]] * len(seeds), [*exact[int(side), :2], *[side / 4] * 3])
    group = HistogramGroup(np.arange(len(seeds)), np.tile([0.0, 1.0], (len(seeds), 1)), 1.0)
    with noise_passed_through(None, lambda statistic, noisy, scale: noisy, weakened):
        (result,) = run_keys(lambda budget: release_histograms(rows, budget, [group]), neighbors, seeds, len(seeds))
    return (np.abs(result.weights - exact[0]) - np.abs(result.weights - exact[1])).sum(axis=1)


def list_audits(name, attack, runs, claim=EPSILON):
    """`attack` takes 1 for adding or removing and 2 for replacing, by which the rows scale, and the relation."""
    return [
        create_audit(f"{name} {change}", attack(scale, neighbors), runs, claim)
        for scale, (neighbors, change) in enumerate(RELATIONS.items(), 1)
    ]


QUARTILES = [0.25, 0.5, 0.75]
AUDITS = [
    *list_audits("median of a column, a row", lambda k, x: partial(attack_table, [0.5], 30 * k, x), 3000),
    *list_audits("quartiles, a row", lambda k, x: partial(attack_table, QUARTILES, 90 * k, x), 4000),
    *list_audits("weighted median, a unit", lambda k, x: partial(attack_weights, [0.5], 30 * k, x), 4000),
    *list_audits("weighted quartiles, a unit", lambda k, x: partial(attack_weights, QUARTILES, 90 * k, x), 4000),
    *list_audits("upper end of an interval, a unit", lambda k, x: partial(attack_interval, False, 14, x), 8000, 0.5),
    *list_audits("error bar of one column, a unit", lambda k, x: partial(attack_interval, True, k / 2, x), 8000),
    *list_audits("pooled prior, a unit", lambda k, x: partial(attack_pooled_prior, x), 4000),
    *list_audits("histogram of quantiles, a unit", lambda k, x: partial(attack_histogram, x), 4000),
    create_audit("quantile 0.9 without keys, a row replaced", attack_single_key, 3000),
    create_audit(
        "medians of 8 columns, Gaussian",
        partial(attack_table, [0.5], 80, "add-remove", column_count=8, delta=0.05),
        1500,
        delta=0.05,
    ),
]
