"""Speed of the default median compared with a plain mean, and compared with geom_median, which isn't private."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import privagg as pa
from benchmarks.timing import Measure, measure_interleaved, measure_seconds
from examples.papers import idx

median = partial(pa.geometric_median, epsilon=1.0, delta=1e-6)


def generate_normal(count: int, width: int, dtype: type = np.float64) -> np.ndarray:
    return 10 + np.random.default_rng(0).standard_normal((count, width), dtype)


def generate_skewed(count: int, width: int, dtype: type = np.float64) -> np.ndarray:
    """Log-normal columns of unlike scale, with a tenth of the rows far off."""
    rows = np.exp(generate_normal(count, width, dtype) - 10) * np.linspace(1, 20, width, dtype=dtype)
    rows[::10] += 500
    return rows


def load_fashion() -> np.ndarray:
    return idx.load_images()[0].reshape(-1, 784).astype(np.float64)


# A name, the rows, the target as a multiple of the mean's time, and whether geom_median finishes in seconds.
TABLES: list[tuple[str, Callable[[], np.ndarray], float, bool]] = [
    ("Gaussian", partial(generate_normal, 10**6, 50), 2.5, False),
    ("Fashion-MNIST", load_fashion, 3, True),
    ("Gaussian", partial(generate_normal, 10**7, 3), 2.5, False),
    ("Gaussian", partial(generate_normal, 20_000, 10_000, np.float32), 8, False),
    ("skewed", partial(generate_skewed, 60_000, 784), 3, False),
    ("Gaussian", partial(generate_normal, 16_000, 8000, np.float32), 8, False),
    ("skewed", partial(generate_skewed, 16_000, 8000, np.float32), 8, False),
    ("skewed", partial(generate_skewed, 2 * 10**6, 12), 2.5, False),
    ("skewed", partial(generate_skewed, 500_000, 128, np.float32), 2.5, False),
    ("skewed", partial(generate_skewed, 20_000, 200), 2.5, False),
    ("skewed", partial(generate_skewed, 100_000, 30), 2.5, False),
]


def run(smoke_test: bool) -> Iterator[Measure]:
    for name, rows in {"Gaussian": generate_normal(1200, 12), "skewed": generate_skewed(1200, 12)}.items():
        elapsed, plain = measure_interleaved(partial(median, rows), partial(np.median, rows, axis=0), rounds=101)
        yield Measure(f"Median of 1,200×12, {name}, {1e3 * elapsed:.1f} ms", elapsed / plain, "× np.median", 12)
    for name, make_rows, target, has_peer in TABLES[-1:] if smoke_test else TABLES:
        rows = make_rows()
        elapsed = measure_seconds(partial(median, rows), 15)
        job = f"Median of {len(rows):,}×{rows.shape[1]:,} {rows.dtype}, {name}, {1e3 * elapsed:.0f} ms"
        yield Measure(job, elapsed / measure_seconds(partial(rows.mean, axis=0), 15), "× the mean", target)
        if has_peer:
            from geom_median.numpy import compute_geometric_median

            peer = measure_seconds(partial(compute_geometric_median, rows))
            yield Measure(
                f"  geom_median takes {peer / elapsed:.0f} times as long", 100 * elapsed / peer, "% of its time", 1.25
            )
