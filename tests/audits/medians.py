"""Worst-case neighbours for each median. They differ in the first row."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import privagg as pa
from privagg.data.local import create_rows
from privagg.median.adaptive.search import search_medians
from privagg.median.ball import Ball
from privagg.median.oracle import Oracle
from privagg.privacy.costs import Gaussian, Keys
from privagg.privacy.filters import KeyedFilter
from privagg.privacy.noise import Noise
from privagg.privacy.release import Release
from tests.audits.harness import Audit, output_attack, transcript_attack

# A large delta lets a hundred runs see the whole of the privacy loss.
BUDGET = {"epsilon": 1.0, "delta": 0.3}
# Where a third of epsilon goes on secret scores and a fifth of delta on failure events, that delta would hide the rest.
STAGED = {"epsilon": 2.0, "delta": 0.1}


def create_neighbours(others, first, second):
    return tuple(np.vstack([[row], np.reshape(others, (-1, np.size(row)))]) for row in (first, second))


def create_median_audit(name, rows, runs, budget=BUDGET, function=pa.geometric_median, **options):
    def run_release(data, seed):
        return function(data, seed=seed, **budget, **options)

    return Audit(name, budget["epsilon"], budget["delta"], transcript_attack(run_release, rows), runs)


def run_table(rows, **options):
    return pa.geometric_median(rows[:, :-1], per=rows[:, -1].astype(int), **options)


class Fields(SimpleNamespace):
    def to_dict(self):
        return {name: repr(field) for name, field in vars(self).items()}


@np.errstate(all="ignore")
def run_weighted(rows, **options):
    """The last two columns are the key and the weight. The weights reach the kernel as they are, with no cap."""
    weighted = replace(create_rows(rows[:, :-2].copy(), rows[:, -2], key_count=2), weights=rows[:, -1].copy())

    def search(budget):
        return search_medians(Oracle(weighted, budget), Ball(np.zeros(weighted.column_count)), None, False, None)

    estimates, _ = Release.from_arguments(**options).run_mechanism(
        Gaussian(), search, unit="group", subject="audit", keys=Keys(2, 1, private=False)
    )
    return Fields(**vars(estimates))


def record_releases(release, transcript=None):
    """Each Gaussian release's keys, statistic, noisy value and declared scale. A transcript's values are replayed."""
    entries, keys = [], []
    release_statistics, add_gaussian = KeyedFilter.release_statistics, Noise.add_gaussian

    def note_keys(budget, statistics, sensitivity, share, indexes=None):
        keys.append(np.arange(len(statistics)) if indexes is None else indexes)
        return release_statistics(budget, statistics, sensitivity, share, indexes)

    def record_release(noise, statistic, sensitivity, mu):
        noisy = add_gaussian(noise, statistic, sensitivity, mu)
        noisy = noisy if transcript is None else transcript[len(entries)][2]
        scale = np.reshape(sensitivity / mu, (-1, *[1] * (noisy.ndim - 1)))
        entries.append((keys.pop() if keys else None, np.array(statistic, float), noisy.copy(), scale))
        return noisy

    with (
        patch.object(KeyedFilter, "release_statistics", note_keys),
        patch.object(Noise, "add_gaussian", record_release),
    ):
        release()
    return entries


def attack_keys(side, seeds, weakened, noise_factor=1.0):
    """One call has a key for each run, so thousands of runs are cheap. The score is each key's likelihood ratio."""
    factor, add_gaussian = 4 if weakened else 1 / noise_factor, Noise.add_gaussian
    per, scores = np.repeat(np.arange(len(seeds)), KEY_ROWS), np.zeros(len(seeds))

    def release(rows):
        table = np.tile(rows[:KEY_ROWS], (len(seeds), 1))
        return lambda: pa.geometric_median(table, per=per, keys=range(len(seeds)), seed=seeds.start, **BUDGET)

    with patch.object(Noise, "add_gaussian", lambda noise, *query: add_gaussian(noise, *query[:2], query[2] * factor)):
        transcript = record_releases(release(OPPOSITE[side]))
        replayed = record_releases(release(OPPOSITE[not side]), transcript)
    for (keys, statistic, noisy, scale), (_, other, _, _) in zip(transcript, replayed, strict=True):
        if keys is not None:  # a pooled release sees every key's changed row
            terms = (noisy - (statistic + other) / 2) * (statistic - other) / scale**2
            scores[keys] += terms.reshape(len(keys), -1).sum(axis=1)
    return scores if side else -scores


def create_radius_audit(name, method):
    """One pair of rows, together or else apart until the last radius, so that every score differs but the last."""

    def score_radius(rows, seed):
        result = pa.private_radius(rows, epsilon=2, radius=256, min_radius=1, method=method, seed=seed)
        return result.value if result.found else 0

    return Audit(name, 2.0, 0.0, output_attack(score_radius, create_neighbours([0.0], 0.0, 500.0)), runs=2000)


KEY_ROWS = 60
CLUSTER = np.random.default_rng(0).normal(size=(399, 2))
# From anywhere in the cluster, the changed row's unit vector turns right round.
OPPOSITE = create_neighbours(CLUSTER, [30.0, 0.0], [-30.0, 0.0])
# The same holds once the narrow second column is magnified.
NARROW = create_neighbours(CLUSTER * [1, 1e-6], [0.0, 30.0], [0.0, -30.0])
# The counts differ too. Every unit vector toward the added row has the full norm.
ADDED = OPPOSITE[0], OPPOSITE[0][1:]
# The last column is the key. The pooled fit sees the row turn round, and both keys see it come or go.
MOVED = create_neighbours(np.c_[CLUSTER, np.arange(399) % 2], [30.0, 0.0, 0], [-30.0, 0.0, 1])
# No other row pulls two walks back together, and only one can be picked more often, so they drift nearly as far
# apart as the proof allows.
SINGLE_USABLE = create_neighbours([np.nan], 1e9, -1e9)
# Most rows have a weight between 0 and 1, which the changed row raises or doesn't.
ON_THE_RAMP = create_neighbours([0.0] * 89 + [np.nan] * 10, 0.0, np.nan)
# One unit has 256 rows of weight 1/256. Seven eighths of them are in one key, and all turn round.
WEIGHTED = tuple(
    np.r_[
        np.c_[np.tile([position, 0.0], (256, 1)), np.arange(256) % 8 == 0, np.full(256, 1 / 256)],
        np.c_[CLUSTER, np.arange(399) % 2, 1 - np.arange(399) % 3 / 4],
    ]
    for position in (30.0, -30.0)
)
BOUNDS = {"radius": 1, "min_radius": 1}

ADAPTIVE_CASES = {
    "adaptive median": (OPPOSITE, {}),
    "adaptive median, a row added": (ADDED, {"neighbors": "add-remove"}),
    "adaptive median, a row moved between keys": (MOVED, {"function": run_table, "keys": [0, 1]}),
    "adaptive median, in a ball": (OPPOSITE, {"center": [0, 0], "radius": 10}),
    "adaptive median, a narrow column": (NARROW, {}),
    "adaptive median, a unit with many weighted rows": (WEIGHTED, {"function": run_weighted}),
}

AUDITS = [
    *(create_median_audit(name, rows, 70, **options) for name, (rows, options) in ADAPTIVE_CASES.items()),
    Audit("adaptive median, a run in each key", *BUDGET.values(), attack_keys, 5000),
    create_median_audit("dpgd", SINGLE_USABLE, 80, method="dpgd", radius=1),
    create_median_audit("localized", SINGLE_USABLE, 80, STAGED, method="localized", **BOUNDS),
    create_median_audit("nearly-linear", SINGLE_USABLE, 200, STAGED, method="nearly-linear", **BOUNDS),
    create_median_audit(
        "nearly-linear-fixed-order", SINGLE_USABLE, 200, STAGED, method="nearly-linear-fixed-order", **BOUNDS
    ),
    create_radius_audit("private radius, fast", "fast"),
    create_radius_audit("private radius, all pairs", "all-pairs"),
    create_median_audit("private centre", ON_THE_RAMP, 700, STAGED, pa.private_center, **BOUNDS),
]
