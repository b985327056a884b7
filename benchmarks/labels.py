"""The time and memory of labelling many public rows with `features=`."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import RidgeClassifier

import privagg as pa
from benchmarks.timing import Measure, measure_seconds, read_memory_mb, run_in_subprocess

TEACHERS, CLASSES = 250, 10


def measure_labelling(count: int, width: int) -> tuple[float, float, float]:
    """The seconds that it takes, those that a ridge student then takes, and the peak memory before that."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, width))
    truth = rows[:, :CLASSES].argmax(axis=1).astype(np.int8)
    random_votes = random.integers(2 * CLASSES, size=(count, TEACHERS), dtype=np.int8)
    votes, teachers = np.where(random_votes < CLASSES, random_votes, truth[:, None]), pa.Teachers(TEACHERS, overlap=1)
    elapsed = measure_seconds(
        lambda: pa.majority(votes, teachers, classes=range(CLASSES), epsilon=2.0, delta=1e-6, features=rows)
    )
    peak = read_memory_mb("VmHWM")
    return elapsed, measure_seconds(lambda: RidgeClassifier().fit(rows, truth)), peak


def run(smoke_test: bool) -> Iterator[Measure]:
    for count, width in [(1000, 20)] if smoke_test else [(5000, 50), (100_000, 500)]:
        elapsed, baseline, peak = run_in_subprocess(measure_labelling, count, width)
        yield Measure(
            f"Label {count:,}×{width} in {CLASSES} classes, {elapsed:.2g} s", elapsed / baseline, "× a ridge fit"
        )
        yield Measure("  Peak memory, with the input", peak, "MB")
