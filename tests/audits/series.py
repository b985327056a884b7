"""Audits of the release path: all the releases of a series, on a privacy unit that is in two keys and is replaced."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import privagg as pa
from privagg.privacy.costs import BoundedRange, Gaussian, Keys
from privagg.privacy.filters import ZCDP, KeyedFilter
from privagg.privacy.noise import Noise
from privagg.privacy.release import Release
from tests.audits.harness import Audit

EPSILON, DELTA, RELEASES = 1.0, 1e-3, 4
KEYS = Keys(count=2, max_keys=2)


@cache
def get_key_budget():
    with tempfile.TemporaryDirectory() as directory:
        ledger = pa.Ledger(Path(directory, "budget.db"), epsilon=EPSILON, delta=DELTA)
        series = ledger.series("audit", epsilon=EPSILON, delta=DELTA, releases=RELEASES)
        return Release.from_arguments(budget=series).get_key_budget(Gaussian(), KEYS)


def release_gaussian(budget, sign, runs, weakening):
    """Each row adds its sign. Runs lie along the last axis, and each is weighted as in the likelihood ratio."""
    per_key_sums = budget.release_statistics(np.full((2, runs), sign * weakening), 1, 0.5)
    return per_key_sums.sum(axis=0) + budget.release_pooled(
        np.full(runs, 2 * sign * weakening), 1, budget.remaining_share.min()
    )


def release_bounded_range(budget, sign, runs, weakening):
    """The exponential mechanism on two outputs, whose log-odds each row moves by the whole range."""
    epsilon = budget.spend_on_draws(1.0, draws=3) * weakening
    numerators = np.full((2 * 3, runs), round(2**53 / (1 + np.exp(-sign * epsilon))))
    return budget.noise.sample_bernoulli(numerators).sum(axis=0)


def release_split_draws(budget, sign, runs, weakening):
    """As above, for a unit whose weight of 2 is split unevenly over two parts of a partition."""
    parts = budget.split_partition(1.0, 2)
    epsilons = parts.spend_on_draws(parts.remaining_share[0], draws=3) * weakening * np.repeat([1.75, 0.25], 3)
    numerators = np.rint(2**53 / (1 + np.exp(-sign * epsilons))).astype(np.int64)
    return epsilons @ budget.noise.sample_bernoulli(np.repeat(numerators[:, None], runs, axis=1))


def attack_concentrated_draws(side, seeds, weakened):
    """Outside a series, 40 draws compose under zero-concentrated DP."""
    per_key = Release.from_arguments(epsilon=EPSILON, delta=DELTA).get_key_budget(BoundedRange(40))
    assert isinstance(per_key, ZCDP)
    log_odds = per_key.get_draw_epsilon(1.0, 40) * (4 if weakened else 1) * (1 if side else -1)
    return np.random.default_rng(seeds.start).binomial(40, 1 / (1 + np.exp(-log_odds)), len(seeds))


def make_attack(release):
    def run_attack(side, seeds, weakened):
        noise = Noise(seeds.start)
        budgets = (KeyedFilter(get_key_budget(), noise, KEYS.count, KEYS.max_keys) for _ in range(RELEASES))
        return sum(release(budget, 1 if side else -1, len(seeds), 4 if weakened else 1) for budget in budgets)

    return run_attack


AUDITS = [
    Audit("series, Gaussian releases", EPSILON, DELTA, make_attack(release_gaussian), 20_000),
    Audit("series, bounded-range draws", EPSILON, DELTA, make_attack(release_bounded_range), 20_000),
    Audit("series, draws on a split weight", EPSILON, DELTA, make_attack(release_split_draws), 20_000),
    Audit("bounded-range draws, zero-concentrated", EPSILON, DELTA, attack_concentrated_draws, 20_000),
]
