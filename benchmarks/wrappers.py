"""What the ledger, `groups=`, `weights=` and the scikit-learn ensemble add to the work that they wrap."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeClassifier

import privagg as pa
from benchmarks.median import generate_normal, median
from benchmarks.timing import Measure, measure_interleaved, measure_seconds
from privagg.integrations.sklearn import PrivateEnsembleClassifier


def measure_ledger(charges: int) -> Iterator[Measure]:
    with tempfile.TemporaryDirectory() as directory, closing(sqlite3.connect(Path(directory, "bare.db"))) as bare:
        ledger = pa.Ledger(Path(directory, "budget.db"), epsilon=1.0, delta=0.0)
        elapsed = measure_seconds(
            partial(ledger.charge, pa.Guarantee(1e-6, 0.0, "replace"), purpose="benchmark"), charges
        )
        teachers = pa.Teachers(1001, overlap=1, neighbors="replace", name="shards")
        series = pa.Ledger(Path(directory, "service.db"), epsilon=1.0, delta=1e-6).series(
            "monthly", epsilon=1.0, delta=1e-6, releases=12
        )
        plan = pa.plan_majority(teachers, classes=[0, 1], queries=charges, budget=series)
        answering = measure_seconds(partial(plan.answer, np.ones(1001, int)), charges)
        bare.execute("create table charges (epsilon)")
        baseline = measure_seconds(partial(bare.executescript, "insert into charges values (1e-6)"), charges)
    yield Measure(f"A ledger's charge, {1e3 * elapsed:.2g} ms", elapsed / baseline, "× a SQLite commit")
    job = f"One query of a plan in a series, 1,001 teachers, {1e3 * answering:.2g} ms"
    yield Measure(job, answering / baseline, "× a SQLite commit")


def measure_groups(count: int) -> Iterator[Measure]:
    frame = pd.DataFrame(generate_normal(count, 20)).assign(
        user=np.random.default_rng(0).integers(count // 10, size=count)
    )
    elapsed = measure_seconds(partial(median, frame, groups="user"), 5)
    baseline = measure_seconds(lambda: frame.groupby("user").mean(), 5)
    yield Measure(
        f"Median of {count:,}×20 by user, {1e3 * elapsed:.0f} ms", elapsed / baseline, "× pandas' group means"
    )


def measure_weights(count: int) -> Iterator[Measure]:
    rng = np.random.default_rng(0)
    columns = {"key": rng.integers(50, size=count), "user": rng.integers(count // 10, size=count)}
    frame = pd.DataFrame(columns | {"weight": rng.uniform(1, 9, count), "x": rng.normal(size=count)})
    release_table = partial(pa.quantile, frame, 0.5, per="key", columns="x", epsilon=1.0, delta=1e-6)
    options = {"weights=": {"weights": "weight"}, "groups=": {"groups": "user"}}
    baseline, *times = measure_interleaved(release_table, *(partial(release_table, **o) for o in options.values()))
    for name, elapsed in zip(options, times, strict=True):
        yield Measure(f"Medians of {count:,} rows in 50 keys, with {name}", elapsed / baseline, "× the plain table")


def measure_ensemble(count: int, teachers: int) -> Iterator[Measure]:
    rows, labels = make_classification(count, 100, n_informative=30, n_classes=10, random_state=0)

    def fit_private() -> None:
        budget = {"epsilon": 4.0, "delta": 1e-6, "queries": 400}
        model = PrivateEnsembleClassifier(RidgeClassifier(), teachers, classes=range(10), **budget)
        model.fit(rows, labels).predict(rows[:400])

    def fit_baseline() -> None:
        for first in range(teachers):
            RidgeClassifier().fit(rows[first::teachers], labels[first::teachers]).predict(rows[:400])

    elapsed = measure_seconds(fit_private, 3)
    job = f"Fit {teachers} teachers on {count:,}×100 and answer 400 queries, {elapsed:.2g} s"
    yield Measure(job, elapsed / measure_seconds(fit_baseline, 3), "× a plain loop")


def run(quick: bool) -> Iterator[Measure]:
    yield from measure_ledger(5 if quick else 500)
    yield from measure_groups(10**4 if quick else 10**6)
    yield from measure_weights(10**4 if quick else 3 * 10**6)
    yield from measure_ensemble(*((10_000, 250) if quick else (60_000, 250)))
