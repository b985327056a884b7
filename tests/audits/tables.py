"""Attacks on a table's keys, and on a person with rows in several of them."""

from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl

from privagg.privacy import selection
from tests.aggregation.toy import release_signs
from tests.audits.harness import Audit, output_attack, transcript_attack

# A large delta lets a hundred runs observe the full privacy loss.
BUDGET = {"epsilon": 1.0, "delta": 0.3}
KEYS = 12
MAX_KEYS = 3


def make_person(name, keys, sign=1.0):
    """Two rows in each key."""
    return pl.DataFrame({"person": name, "key": [*keys, *keys], "x": sign})


def make_population(size):
    return pl.DataFrame({"person": np.arange(size * KEYS) + 1, "key": np.arange(size * KEYS) % KEYS, "x": 1.0}).cast(
        {"person": pl.Int32}
    )


def audit_unique_keys(name, key_count, neighbors="add-remove", **options):
    """One person has many keys that nobody else has. Less noise would hide them better, so the weakened copy has a
    quarter of the threshold instead."""
    others = make_population(1)
    before = [make_person(0, range(-key_count, 0))] * (neighbors == "replace")
    neighbours = pl.concat([others, *before]), pl.concat([others, make_person(0, range(KEYS, KEYS + key_count))])
    budget = {"epsilon": 1.0, "delta": 0.05, "neighbors": neighbors}
    threshold = selection.compute_threshold

    def run_attack(side, seeds, weakened):
        table = partial(release_signs, neighbours[side], groups="person", **budget, **options)
        with (
            # The limit on keys of one person is far stricter than this delta, and would hide a fault.
            patch.object(selection, "_MAX_SINGLETON_KEYS", np.inf),
            patch.object(selection, "compute_threshold", lambda *args: threshold(*args) / (4 if weakened else 1)),
        ):
            return np.array([max(table(seed=seed).keys, default=0) >= KEYS for seed in seeds], float)

    return Audit(name, budget["epsilon"], budget["delta"], run_attack, runs=100 if "max_keys" in options else 300)


def audit_multiple_keys(name, neighbours, **options):
    """The attacker sees every release, the counts of unpublished keys included."""

    def release_table(data, seed):
        return release_signs(data, groups="person", max_keys=MAX_KEYS, seed=seed, **BUDGET, **options)

    return Audit(name, BUDGET["epsilon"], BUDGET["delta"], transcript_attack(release_table, neighbours), runs=70)


def audit_multiple_keys_pure(name, neighbours):
    def score_output(data, seed):
        table = release_signs(
            data, keys=range(KEYS), groups="person", max_keys=MAX_KEYS, pure=True, epsilon=1.5, seed=seed
        )
        return table.value[:MAX_KEYS].clip(-1, 1).sum()

    return Audit(name, 1.5, 0.0, output_attack(score_output, neighbours), runs=300)


# Each key of the population is at the threshold, so that some are published and some aren't.
POPULATION = make_population(60)
ADDED = POPULATION, pl.concat([POPULATION, make_person(0, range(KEYS))])
REPLACED = make_person(0, range(KEYS), -1.0), make_person(0, range(KEYS))

AUDITS = [
    audit_unique_keys("keys that one person has alone, Gaussian", 2 * KEYS, max_keys=MAX_KEYS),
    audit_unique_keys("keys that one person has alone, Laplace", 2 * KEYS, max_keys=MAX_KEYS, pure=True),
    audit_unique_keys("fractions of 4,000 keys, a person added", 4000, merge_groups=False),
    audit_unique_keys("fractions of 500 keys, a person replaced", 500, "replace", merge_groups=False, pure=True),
    audit_multiple_keys("selected keys, a person added to many", ADDED, neighbors="add-remove"),
    audit_multiple_keys("public keys, a person replaced in many", REPLACED, keys=range(KEYS)),
    audit_multiple_keys_pure(
        "public keys, a person replaced in several, pure",
        tuple(side.filter(pl.col("key") < MAX_KEYS) for side in REPLACED),
    ),
]
