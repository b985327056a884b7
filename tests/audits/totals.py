"""Attacks on a person who counts in a cell and in every margin, and on the histograms that margins are summed from."""

from itertools import product
from unittest.mock import patch

import numpy as np
import polars as pl

import privagg as pa
from privagg.quantiles import margins
from tests.aggregation.toy import release_signs
from tests.audits.harness import Audit, noise_passed_through, output_attack, transcript_attack

GAUSSIAN_BUDGET = {"epsilon": 1.0, "delta": 0.3}  # a large delta lets a hundred runs observe the full privacy loss
CELLS = list(product(range(2), range(2)))
POPULATION = pl.DataFrame({"a": np.arange(1200) % 2, "b": np.arange(1200) // 600, "x": 0.0})


def make_row(a, sign):
    return pl.DataFrame({"a": [a], "b": 0, "x": sign}, POPULATION.schema)


def audit_transcript(name, neighbours, **options):
    def release_table(data, seed):
        return release_signs(data, per=["a", "b"], totals=True, seed=seed, **GAUSSIAN_BUDGET, **options)

    frames = tuple(pl.concat([POPULATION, *rows]) for rows in neighbours)
    return Audit(name, **GAUSSIAN_BUDGET, attack=transcript_attack(release_table, frames), runs=70)


def audit_pure(name):
    def score_output(data, seed):
        table = release_signs(data, per=["a", "b"], keys=CELLS, totals=True, pure=True, epsilon=1.5, seed=seed)
        return (table.value.clip(-1, 1) / table.noise)[[0, 4, 6, 8]].sum()

    return Audit(name, 1.5, 0.0, output_attack(score_output, (make_row(0, -1.0), make_row(0, 1.0))), runs=400)


def audit_histograms(name, neighbors):
    """Each run is a margin of two cells. The attacker sees their histograms, which get under a third of epsilon = 3."""
    values, release_histograms = np.linspace(0, 1, 600), margins.release_histograms

    def run_attack(side, seeds, weakened):
        first = np.append(values, [np.inf] if side else [-np.inf] * (neighbors == "replace"))
        run = pl.DataFrame({"cell": np.repeat([0, 1], [len(first), len(values)]), "x": np.append(first, values)})
        data, released = pl.DataFrame({"run": range(len(seeds))}).join(run, how="cross"), []

        def record_histograms(*arguments):
            with noise_passed_through(*[lambda _, noisy, __: noisy] * 2, weakened):
                released.extend(release_histograms(*arguments))
            return released

        options = {"per": ["run", "cell"], "keys": {"run": range(len(seeds)), "cell": [0, 1]}, "totals": [["run"]]}
        with patch.multiple(margins, release_histograms=record_histograms, _plan_edges=lambda *_: np.array([0.1, 0.9])):
            pa.quantile(data, [0.25, 0.5, 0.75], **options, epsilon=3.0, neighbors=neighbors, seed=seeds.start)
        edges, weights = released[0].edges[::2], released[0].weights[::2]
        lowest = weights[:, 0] - np.searchsorted(values, edges[:, 0], "right")
        highest = weights[:, -1] - len(values) + np.searchsorted(values, edges[:, -1], "right")
        return highest.clip(0, 1) - lowest.clip(0, 1) * (neighbors == "replace")

    return Audit(name, 1.0, 0.0, run_attack, runs=500)


AUDITS = [
    audit_transcript("totals, a row added", ([], [make_row(0, 1.0)]), keys=CELLS, neighbors="add-remove"),
    audit_transcript("totals, a row replaced", ([make_row(0, -1.0)], [make_row(0, 1.0)])),
    audit_transcript(
        "totals, a row added to an unpublished key",
        ([make_row(9, 0.0)], [make_row(9, 0.0), make_row(9, 1.0)]),
        neighbors="add-remove",
    ),
    audit_pure("totals, a row replaced, pure"),
    audit_histograms("histograms of margins, a row added", "add-remove"),
    audit_histograms("histograms of margins, a row replaced", "replace"),
]
