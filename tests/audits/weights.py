"""Attacks on the choice of the cap, and on a person whose weight is far above it."""

import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import privagg as pa
from privagg.aggregation.cap import choose_cap
from privagg.data.grouping.units import WEIGHT_BINS
from privagg.privacy.costs import BoundedRange
from privagg.privacy.filters import KeyedFilter
from privagg.privacy.noise import Noise
from privagg.privacy.release import Release
from privagg.privacy.series import Series
from tests.aggregation.toy import release_signs
from tests.audits.harness import Audit, amplify_draws, output_attack, transcript_attack

GAUSSIAN_BUDGET = {"epsilon": 1.0, "delta": 0.3}  # a large delta lets a hundred runs observe the full privacy loss
OPTIONS = {"groups": "person", "weights": "weight", "keys": range(3), "merge_groups": False}
SERIES_RELEASES = 2


def audit_cap(name, neighbors):
    """Two distant totals are equally common, so one person tips the draw. It spends a tenth of epsilon = 10."""
    low, high = np.searchsorted(WEIGHT_BINS, [1.0, 2.0**40])
    shared = [low, high] * 30
    bins = shared + [low] * (neighbors == "replace"), [*shared, high]
    per_key = Release.from_arguments(epsilon=10.0, neighbors=neighbors, pure=True).get_key_budget(BoundedRange(1))

    def run_attack(side, seeds, weakened):
        histogram, noise = np.bincount(bins[side], minlength=len(WEIGHT_BINS)), Noise(seeds.start)
        with amplify_draws(weakened):
            return np.array([choose_cap(histogram, KeyedFilter(per_key, noise), np.array([5.0]), 0) for _ in seeds])

    return Audit(name, 1.0, 0.0, run_attack, runs=1000)


def make_neighbours(neighbors, keys):
    """A person with 30 rows, each a million times as heavy as anyone else's."""
    others = pl.DataFrame({"person": np.arange(1, 601), "key": np.arange(600) % 3, "weight": 2.0, "x": 0.0})
    person = pl.DataFrame({"person": np.zeros(30, int), "key": np.resize(keys, 30), "weight": 2e6, "x": 1.0})
    before = [person.with_columns(x=-1.0)] * (neighbors == "replace")
    return pl.concat([others, *before]), pl.concat([others, person])


def audit_chosen_cap(name, neighbors):
    """Pure DP, where a person who is split over keys spends as much as one who isn't."""

    def score_output(data, seed):
        table = release_signs(data, **OPTIONS, pure=True, epsilon=1.5, neighbors=neighbors, seed=seed)
        return table.value.clip(-0.5 * (neighbors == "replace"), 0.5)[:2].sum()

    return Audit(name, 1.5, 0.0, output_attack(score_output, make_neighbours(neighbors, [0, 1])), runs=400)


def audit_explicit_cap(name, neighbors):
    def release_table(data, seed):
        return release_signs(data, **OPTIONS, max_weight=2, **GAUSSIAN_BUDGET, neighbors=neighbors, seed=seed)

    return Audit(
        name, **GAUSSIAN_BUDGET, attack=transcript_attack(release_table, make_neighbours(neighbors, [0])), runs=70
    )


@cache
def open_series(neighbors):
    """Also returns the directory, which is deleted once nothing refers to it."""
    directory = tempfile.TemporaryDirectory()
    ledger = pa.Ledger(Path(directory.name, "budget.db"), **GAUSSIAN_BUDGET, neighbors=neighbors)
    return ledger.series("audit", **GAUSSIAN_BUDGET, releases=SERIES_RELEASES), directory


def audit_series(name, neighbors):
    """Each run makes all the releases of a series, so they aren't counted."""

    def score_output(data, seed):
        seeds = range(SERIES_RELEASES * seed, SERIES_RELEASES * (seed + 1))
        with patch.object(Series, "record_release"):
            tables = [release_signs(data, **OPTIONS, budget=open_series(neighbors)[0], seed=each) for each in seeds]
        return sum(table.value[0, 0] for table in tables)

    return Audit(name, **GAUSSIAN_BUDGET, attack=output_attack(score_output, make_neighbours(neighbors, [0])), runs=70)


AUDITS = [
    create_audit(f"{subject}, a person {change}", neighbors)
    for subject, create_audit in {
        "the choice of the cap": audit_cap,
        "weights, a chosen cap, pure": audit_chosen_cap,
        "weights, an explicit cap": audit_explicit_cap,
        "weights, a chosen cap, in a series": audit_series,
    }.items()
    for change, neighbors in {"added": "add-remove", "replaced": "replace"}.items()
]
