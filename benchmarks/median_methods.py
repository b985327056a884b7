"""Excess and time of every median method on the same rows, and how the published methods scale."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

import privagg as pa
from benchmarks.timing import Measure, measure_seconds
from examples.papers.median_data import Array, compute_excess, exact_median, gaussian_cluster, heavy_tailed

METHODS = ("adaptive", "nearly-linear", "nearly-linear-fixed-order", "localized", "dpgd")
BOUNDS = {"radius": 1e4, "min_radius": 0.01}


def generate_cluster(count: int, width: int = 20) -> Array:
    return gaussian_cluster(count, width, np.random.default_rng(0))


def private_median(rows: Array, method: str, epsilon: float, seed: int) -> Array:
    bounds = {} if method == "adaptive" else BOUNDS
    return pa.geometric_median(rows, epsilon=epsilon, delta=1e-6, method=method, seed=seed, **bounds).value


def measure_excess_and_time(rows: Array, best: Array, method: str, epsilon: float, runs: int) -> tuple[float, float]:
    """The medians over several seeds; over fewer once 20 seconds have passed."""
    excesses, times = [], []
    while len(times) < runs and sum(times) < 20:
        start = time.perf_counter()
        answer = private_median(rows, method, epsilon, seed=len(times))
        times.append(time.perf_counter() - start)
        excesses.append(compute_excess(rows, answer, best))
    return median(excesses), median(times)


def compare_methods(smoke_test: bool) -> Iterator[str]:
    tables = [
        ("cluster", generate_cluster(3000, 200), 2),
        ("cluster", generate_cluster(100_000), 1),
        ("Student t(2.5)", heavy_tailed(10_000, 50, np.random.default_rng(0)), 1),
        ("UCI digits", load_digits().data, 1),
        ("UCI breast cancer", load_breast_cancer().data, 1),
    ]
    yield f"| Excess, time | {' | '.join(METHODS)} |"
    for name, rows, epsilon in tables[-1:] if smoke_test else tables:
        best = exact_median(rows)
        results = (measure_excess_and_time(rows, best, method, epsilon, 1 if smoke_test else 9) for method in METHODS)
        cells = " | ".join(f"{error:.1e}, {elapsed:.2g} s" for error, elapsed in results)
        yield f"| {name} {len(rows):,}×{rows.shape[1]}, ε = {epsilon} | {cells} |"


def measure_scaling(count: int) -> Iterator[Measure]:
    tables = generate_cluster(count), generate_cluster(10 * count)
    for method in METHODS[:3]:
        small, large = (measure_seconds(partial(private_median, rows, method, 1, seed=0), 3) for rows in tables)
        yield Measure(f"{method} on ten times {count:,}×20, {large:.2g} s", large / small, "× the time")


def measure_radius_search(count: int) -> Iterator[Measure]:
    search = partial(pa.private_radius, generate_cluster(count), epsilon=1, **BOUNDS)
    fast, slow = (measure_seconds(partial(search, method=method), 5) for method in ("fast", "all-pairs"))
    yield Measure(f"FastRadius on {count:,}×20, {1e3 * fast:.2g} ms", 100 * fast / slow, "% of RadiusFinder", 5)


def run(smoke_test: bool) -> Iterator[Measure | str]:
    for method in METHODS:  # compiles the kernels
        private_median(generate_cluster(2000), method, 1, seed=0)
    yield from compare_methods(smoke_test)
    yield from measure_scaling(1000 if smoke_test else 100_000)
    yield from measure_radius_search(1000 if smoke_test else 20_000)
