"""Worst-case neighbours for k-medians. They differ in the first privacy unit."""

import numpy as np

from privagg.clustering.api import k_medians
from tests.audits.harness import Audit, transcript_attack

# A large delta lets a hundred runs see the whole of the privacy loss.
BUDGET = {"epsilon": 1.0, "delta": 0.3}

CLUSTERS = np.random.default_rng(0).normal(size=(30, 2)) + np.repeat([[0, 0], [12, 0]], 15, axis=0)


def create_audit(name, first, second, run=k_medians, rows=CLUSTERS, runs=50, **options):
    def run_release(data, seed):
        return run(data, 2, seed=seed, **BUDGET, **options)

    neighbours = tuple(np.vstack([np.reshape(unit, (-1, rows.shape[1])), rows]) for unit in (first, second))
    return Audit(name, BUDGET["epsilon"], BUDGET["delta"], transcript_attack(run_release, neighbours), runs)


def run_with_groups(rows, k, **options):
    return k_medians(rows[:, :-1], k, groups=rows[:, -1].astype(int), **options)


GROUPED = np.c_[CLUSTERS, np.arange(1, len(CLUSTERS) + 1)]

AUDITS = [
    # An added row has a vector of full norm in every release.
    create_audit("k-medians, a row added", [0, 3], [], neighbors="add-remove"),
    create_audit("k-medians, a row moved between clusters", [0, 3], [12, -3], runs=90),
    # Without the cap, these rows would move every sum 40 times as far.
    create_audit(
        "k-medians, a group added", [[0, 3, 0]] * 40, [], run_with_groups, GROUPED, neighbors="add-remove", max_weight=1
    ),
]
