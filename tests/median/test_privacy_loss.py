"""A run's privacy loss is a sum of Gaussian terms, so it can be measured exactly, even at a small delta."""

from functools import partial

import numpy as np
import pytest

import privagg as pa
from privagg.privacy.gaussian import compute_gaussian_mu
from tests.audits import medians
from tests.audits.harness import Audit

BUDGET = {"epsilon": 2.0, "delta": 1e-6}
# These neighbours are so near the worst case that a slightly understated sensitivity would show.
MIN_SPENT = {"adaptive median": 0.9, "adaptive median, a row added": 0.999}


def record_neighbours(name, seed):
    neighbours, options = medians.ADAPTIVE_CASES[name]
    release = partial(options.get("function", pa.geometric_median), **BUDGET, seed=seed)
    first, second = (
        partial(release, rows, **{k: v for k, v in options.items() if k != "function"}) for rows in neighbours
    )
    transcript = medians.record_releases(first)
    return transcript, medians.record_releases(second, transcript)


@pytest.mark.parametrize("name", medians.ADAPTIVE_CASES)
def test_every_run_spends_at_most_its_mu(name):
    for seed in range(3):
        pairs = zip(*record_neighbours(name, seed), strict=True)
        squares = [np.sum(((first - second) / scale) ** 2) for (_, first, _, scale), (_, second, _, _) in pairs]
        spent = np.sqrt(sum(squares)) / compute_gaussian_mu(*BUDGET.values())
        assert MIN_SPENT.get(name, 0.6) < spent <= 1


def test_noise_has_its_declared_scale():
    rows, per = np.tile(medians.CLUSTER[:200], (500, 1)), np.repeat(np.arange(500), 200)
    transcript = medians.record_releases(lambda: pa.geometric_median(rows, per=per, keys=range(500), **BUDGET, seed=0))
    draws = np.concatenate([((noisy - statistic) / scale).ravel() for _, statistic, noisy, scale in transcript])
    assert len(draws) > 20_000
    assert draws.std() == pytest.approx(1, abs=0.015)


@pytest.mark.slow
def test_audit_detects_a_fifth_less_noise():
    attack = partial(medians.attack_keys, noise_factor=0.8)
    assert Audit("weakened", *medians.BUDGET.values(), attack, 5000).lower_bound() > medians.BUDGET["epsilon"]
