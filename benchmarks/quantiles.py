"""Quantiles: speed against NumPy, and error against the exponential mechanism with public bounds."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import privagg as pa
from benchmarks.timing import Measure, measure_interleaved, measure_seconds

DECILES = np.arange(1, 10) / 10
MAX_ERROR = 2  # interquartile ranges, which is also what a NaN counts as

quantile = partial(pa.quantile, epsilon=1.0, neighbors="add-remove")
random = np.random.default_rng(0)


def generate_columns() -> Iterator[tuple[str, np.ndarray, tuple[float, float]]]:
    census = pl.read_csv(Path(__file__).parents[1] / "examples/data/census.csv.gz")
    yield "census ages", census["age"].to_numpy(), (0, 100)
    yield "census hours", census["hours"].to_numpy(), (0, 100)
    yield "log-normal", random.lognormal(10, 1, 50_000), (0, 1e7)
    yield "standard normal", random.normal(size=50_000), (-10, 10)
    yield "a year's timestamps", random.integers(1.70e9, 1.73e9, 50_000), (1.5e9, 2e9)


def sample_bounded_quantile(rows: np.ndarray, level: float, epsilon: float, bounds: tuple[float, float]) -> float:
    """The textbook method: a uniform prior between public bounds."""
    edges = np.concatenate([bounds[:1], np.sort(rows).clip(*bounds), bounds[1:]])
    rank_errors = np.abs(np.arange(len(rows) + 1) - level * len(rows))
    weights = np.diff(edges) * np.exp(np.maximum(-epsilon * rank_errors / (2 * max(level, 1 - level)), -700))
    gap = random.choice(len(weights), p=weights / weights.sum())
    return random.uniform(edges[gap], edges[gap + 1])


def measure_error_ratio(
    column: np.ndarray, bounds: tuple[float, float], count: int, levels: np.ndarray, trials: int
) -> float:
    max_error, totals = MAX_ERROR * np.ptp(np.quantile(column, [0.25, 0.75])), np.zeros(2)
    for _ in range(trials):
        rows = random.choice(column, count)
        low, high = (np.quantile(rows, levels, method=side) for side in ("lower", "higher"))
        estimates = np.array(
            [
                quantile(rows, levels).value[:, 0],
                [sample_bounded_quantile(rows, q, 1 / len(levels), bounds) for q in levels],
            ]
        )
        totals += np.fmin(np.abs(estimates - estimates.clip(low, high)), max_error).sum(axis=1)
    return totals[0] / totals[1]


def run(smoke_test: bool) -> Iterator[Measure]:
    small = partial(quantile, random.normal(size=(1000, 10)), 0.5)
    yield Measure("Medians of 1,000×10, warm", 1e3 * measure_seconds(small, 101), "ms", 5)
    values = random.lognormal(size=50_000 if smoke_test else 5_000_000)
    for name, levels in (("Median", 0.5), ("Deciles", DECILES)):
        private_seconds, baseline_seconds = measure_interleaved(
            partial(quantile, values, levels), partial(np.quantile, values, levels)
        )
        yield Measure(
            f"{name} of {len(values):,} values, {1e3 * private_seconds:.0f} ms",
            private_seconds / baseline_seconds,
            "× np.quantile",
            2,
        )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "values.npy")
        np.save(path, random.lognormal(size=4 * len(values)))
        private_seconds, baseline_seconds = measure_interleaved(
            partial(quantile, path, 0.5), lambda: np.quantile(np.load(path), 0.5), rounds=3
        )
        yield Measure(
            f"Median of a file of {4 * len(values):,} values, {private_seconds:.1f} s",
            private_seconds / baseline_seconds,
            "× loading it whole",
        )

    jobs = [("Median", count, np.array([0.5]), 1000) for count in (50, 200, 2000)] + [("Deciles", 3000, DECILES, 200)]
    for name, column, bounds in generate_columns():
        for job, count, levels, trials in jobs[:1] if smoke_test else jobs:
            ratio = measure_error_ratio(column, bounds, count, levels, 20 if smoke_test else trials)
            yield Measure(f"{job} of {count:,} rows, {name}", ratio, "× the bounded error")
