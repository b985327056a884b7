"""Speed and memory of large vocabularies and free text, compared with a count of the same votes without privacy."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

import privagg as pa
from benchmarks.timing import Measure, measure_interleaved, measure_seconds, read_memory_mb, run_in_subprocess

BUDGET = {"epsilon": 1000.0, "delta": 1e-6}


def generate_votes(queries: int, teachers: int, classes: int) -> np.ndarray:
    """Most teachers agree, and the others scatter."""
    votes = np.random.default_rng(0).integers(classes, size=(queries, teachers), dtype=np.min_scalar_type(classes))
    votes[:, : teachers * 4 // 5] = votes[:, :1]
    return votes


def compare_with_counter(job: str, votes: list, classes: object) -> Measure:
    teachers = pa.Teachers(len(votes[0]), overlap=1)
    private, plain = measure_interleaved(
        lambda: pa.majority(votes, teachers, classes=classes, **BUDGET),
        lambda: [Counter(row).most_common(1) for row in votes],
        rounds=3,
    )
    return Measure(f"{job}, {private:.2f} s", private / plain, "× Counter")


def measure_vocabulary(queries: int, teachers: int, classes: int) -> list[Measure]:
    """Run in a process of its own, whose peak memory is then this job's."""
    votes, declared = generate_votes(queries, teachers, classes), pa.Teachers(teachers, overlap=1)
    elapsed = measure_seconds(lambda: pa.majority(votes, declared, classes=range(classes), method="gnmax", **BUDGET))
    job = f"{queries:,} × {teachers} votes, {classes:,} classes"
    return [Measure(job, elapsed, "s"), Measure(f"{job}, peak memory", read_memory_mb("VmHWM"), "MB", 1000)]


def run(smoke_test: bool) -> Iterator[Measure]:
    shrink = 100 if smoke_test else 1
    yield from run_in_subprocess(measure_vocabulary, 45_000 // shrink, 25, 10_000)
    yield from run_in_subprocess(measure_vocabulary, 20_000 // shrink, 250, 10**6 // shrink)
    words = [f"word {number}" for number in range(10**6 // shrink)]
    texts = [[words[vote] for vote in row] for row in generate_votes(4000 // shrink, 250, len(words)).tolist()]
    yield compare_with_counter(f"{len(texts):,} × 250 texts, classes=None", texts, None)
    yield compare_with_counter(f"{len(texts):,} × 250 texts, {len(words):,} classes", texts, words)
    plan = pa.plan_majority(pa.Teachers(250, overlap=1), classes=words, queries=100, **BUDGET)
    yield Measure(
        f"One more query, {len(words):,} classes", 1000 * measure_seconds(lambda: plan.answer(texts[0]), 99), "ms"
    )
