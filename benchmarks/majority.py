"""Speed of the private majority: planning, auditing and answering."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import privagg as pa
from benchmarks.timing import Measure, measure_seconds, read_memory_mb, run_in_subprocess


def plan_darrm(teachers: pa.Teachers, epsilon: float, delta: float, **options: object) -> pa.Plan:
    return pa.plan_majority(
        teachers, classes=[0, 1], epsilon=epsilon, delta=delta, queries=1, method="darrm", **options
    )


def measure_planning(size: int, settings: int) -> Iterator[Measure]:
    random = np.random.default_rng(0)
    times = []
    for _ in range(settings):
        epsilon, delta = random.choice([0.01, 0.1, 0.5, 1.0]), random.choice([1e-8, 1e-5, 1e-3])
        overlap = int(random.choice([size, size, 2 * size // 3, size // 10, 2]))
        budget = epsilon * random.choice([0.5, 1, 3, 7, 20]), delta * random.choice([0, 1, 10])
        prior = str(random.choice(["uniform", "paper"]))
        times.append(
            measure_seconds(
                partial(plan_darrm, pa.Teachers(size, epsilon, delta, overlap=overlap), *budget, prior=prior)
            )
        )
    yield Measure(f"Certified plan, K = {size:,}, median of {settings} random settings", np.median(times), "s", 1)
    yield Measure(f"Certified plan, K = {size:,}, slowest of them", max(times), "s", 1)


def measure_worst_case(smoke_test: bool) -> Iterator[Measure]:
    """A budget of one teacher's guarantee is the slowest, since the best curve then has the most jumps."""
    for size, epsilon, delta, overlap, target in [
        (1001, 0.01, 1e-3, 667, 1),
        (1001, 0.001, 0.01, 667, 2),
        (5001, 0.1, 1e-5, 2500, 10),
        (10_001, 0.1, 1e-5, 10_001, 10),
        (10_001, 0.1, 1e-5, 5000, 10),
    ][: 1 if smoke_test else None]:
        elapsed = measure_seconds(
            partial(plan_darrm, pa.Teachers(size, epsilon, delta, overlap=overlap), epsilon, delta)
        )
        yield Measure(
            f"Certified plan, K = {size:,}, ({epsilon}, {delta})-DP, overlap {overlap:,}", elapsed, "s", target
        )


def measure_non_monotone(size: int) -> list[Measure]:
    """Run in a process of its own, whose peak memory is then this job's."""
    elapsed = measure_seconds(partial(plan_darrm, pa.Teachers(size, 0.1, 1e-5), 0.3, 3e-5, monotone=False))
    job = f"monotone=False, K = {size}, all eight corners"
    return [Measure(job, elapsed, "s", 60), Measure(f"{job}, peak memory", read_memory_mb("VmHWM"), "MB", 1000)]


def check_size_limit() -> None:
    try:
        plan_darrm(pa.Teachers(50_001, 0.1, 1e-5), 0.7, 1e-4)
    except pa.InvalidInput:
        return
    raise RuntimeError("a plan past the size limit wasn't refused")


def measure_answering(queries: int, size: int = 101) -> Iterator[Measure]:
    trained, shards = pa.Teachers(size, 0.1, 1e-8), pa.Teachers(size, overlap=1)
    jobs = [
        ("committee of all", "committee", pa.Teachers(size, 0.1, overlap=1)),
        ("committee of some", "committee", trained),
        ("darrm", "darrm", shards),
        ("gnmax", "gnmax", shards),
        ("lnmax", "lnmax", shards),
    ]
    for classes in (2, 10):
        votes = np.random.default_rng(0).integers(classes, size=(queries, size))
        for name, method, teachers in (job for job in jobs if classes == 2 or job[1] != "darrm"):
            budget = {"epsilon": 2.0, "delta": 1e-5, "queries": 5 * queries}
            plan = pa.plan_majority(teachers, classes=range(classes), method=method, **budget)
            ratio = measure_seconds(partial(plan.answer, votes), 5) / measure_seconds(partial(votes.sum, axis=1), 5)
            yield Measure(f"Answer {queries:,} × {size} votes, {classes} classes, {name}", ratio, "× votes.sum", 3)


def run(smoke_test: bool) -> Iterator[Measure]:
    yield from run_in_subprocess(measure_non_monotone, 15 if smoke_test else 41)
    yield from measure_planning(101 if smoke_test else 1001, 5 if smoke_test else 40)
    yield from measure_worst_case(smoke_test)
    teachers = pa.Teachers(101 if smoke_test else 1001, 0.1, 1e-5)
    audit = partial(pa.audit, plan_darrm(teachers, 0.3, 3e-5).curve, teachers, epsilon=0.3)
    yield Measure(f"Audit of a curve, K = {teachers.count:,}", measure_seconds(audit, 3), "s")
    yield Measure("Refusal past the size limit", measure_seconds(check_size_limit), "s", 1)
    yield from measure_answering(10**4 if smoke_test else 10**6)
