"""Time and memory of a table with many keys, compared with Polars' plain medians, which aren't private."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import privagg as pa
from benchmarks.timing import Measure, measure_interleaved, read_memory_mb, run_in_subprocess

ROWS_PER_KEY = 300
# The most that each may take, as a multiple of Polars' time.
TARGETS = {"quantile": 4, "geometric_median": None}
ROWS_PER_GROUP = 5


def generate_table(keys: int) -> pl.DataFrame:
    """Each key has a centre and a spread of its own, and its rows lie among the others'."""
    random = np.random.default_rng(0)
    key = random.permutation(keys * ROWS_PER_KEY) % keys
    centers, spreads = random.normal(100, 30, (2, keys)), random.lognormal(1, 0.5, keys)
    x, y = (center[key] + spreads[key] * random.standard_normal(len(key)) for center in centers)
    return pl.DataFrame({"key": key, "x": x, "y": y})


def make_job(name: str, frame: pl.DataFrame, keys: range | None) -> Callable[[], object]:
    function = partial(pa.quantile, q=0.5) if name == "quantile" else pa.geometric_median
    return partial(function, frame, per="key", keys=keys, epsilon=1.0, delta=1e-6, neighbors="add-remove")


def measure_extra_memory(name: str, keys: int) -> float:
    """The call's peak, over the size of its input."""
    make_job(name, generate_table(10), range(10))()
    frame = generate_table(keys)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = read_memory_mb("VmRSS")
    make_job(name, frame, range(keys))()
    return (read_memory_mb("VmHWM") - before) / (frame.estimated_size() / 1e6)


def measure_options(keys: int) -> Iterator[Measure]:
    """The time that weights, groups and totals add to the same table without them."""
    frame, random = generate_table(keys), np.random.default_rng(1)
    weighted = frame.with_columns(weight=random.lognormal(5, 0.5, len(frame)))
    grouped = frame.with_columns(person=random.integers(len(frame) // ROWS_PER_GROUP, size=len(frame)))
    release = partial(pa.quantile, q=0.5, per="key", keys=range(keys), epsilon=1.0, delta=1e-6, neighbors="add-remove")
    plain, *times = measure_interleaved(
        partial(release, frame),
        partial(release, weighted, weights="weight"),
        partial(release, grouped, groups="person"),
        rounds=5,
    )
    for name, elapsed in zip(("weights=", "groups="), times, strict=True):
        yield Measure(f"quantile of the same keys with {name}, {elapsed:.2f} s", elapsed / plain, "× the plain call", 2)

    sizes = {"region": 4, "sex": 2, "education": 5}
    for row_count in (60_000, 300 * keys):
        crosstab = pl.DataFrame({name: random.integers(size, size=row_count) for name, size in sizes.items()})
        crosstab = crosstab.with_columns(pay=random.lognormal(10, 0.6, row_count))
        release = partial(pa.quantile, crosstab, [0.25, 0.5, 0.75], per=list(sizes), epsilon=1.0, delta=1e-6)
        plain, elapsed = measure_interleaved(release, partial(release, totals=True))
        title = f"Quartiles of {row_count:,} rows in 4×2×5 keys with totals=True, {1e3 * elapsed:.0f} ms"
        yield Measure(title, elapsed / plain, "× the plain call")


def measure_shapes(row_count: int) -> Iterator[Measure]:
    """The same number of rows with other keys, which are selected privately."""
    frame = generate_table(row_count // ROWS_PER_KEY)
    random, key = np.random.default_rng(2), pl.col("key")
    shapes = {
        "text keys": frame.with_columns(key=pl.format("key {}", key)),
        "two key columns": frame.with_columns(key=key // 100, second_key=key % 100),
        "skewed key sizes": frame.with_columns(key=random.zipf(1.2, row_count) % (row_count // ROWS_PER_KEY)),
        "10 keys": frame.with_columns(key=key % 10),
    }
    for name, table in shapes.items():
        per = table.drop("x", "y").columns
        release = partial(pa.quantile, table, 0.5, per=per, epsilon=1.0, delta=1e-6, neighbors="add-remove")
        elapsed, baseline = measure_interleaved(release, table.group_by(per).median, rounds=3)
        yield Measure(f"quantile of those rows with {name}, {elapsed:.2f} s", elapsed / baseline, "× Polars' medians")

    with tempfile.TemporaryDirectory() as directory:
        path, key_count = Path(directory, "table.csv"), row_count // 12
        codes = pl.lit(pl.Series(random.integers(key_count, size=row_count)))
        frame.with_columns(key=pl.format("key {}", codes)).write_csv(path)
        release = partial(pa.quantile, path, 0.5, per="key", epsilon=1.0, delta=1e-6, neighbors="add-remove")
        elapsed, baseline = measure_interleaved(release, lambda: pl.read_csv(path).group_by("key").median(), rounds=3)
        title = f"quantile of a CSV file with {key_count:,} text keys, {elapsed:.2f} s"
        yield Measure(title, elapsed / baseline, "× Polars' read and medians")


def run(smoke_test: bool) -> Iterator[Measure]:
    keys = 200 if smoke_test else 8000
    frame = generate_table(keys)
    for name, target in TARGETS.items():
        make_job(name, generate_table(10), range(10))()
        plain = frame.group_by("key").median
        public, selected, baseline = measure_interleaved(
            make_job(name, frame, range(keys)), make_job(name, frame, None), plain, rounds=3
        )
        for key_mode, elapsed in (("public", public), ("selected", selected)):
            title = f"{name} of {keys:,} {key_mode} keys × {ROWS_PER_KEY} rows × 2 columns, {elapsed:.2f} s"
            yield Measure(title, elapsed / baseline, "× Polars' medians", target)
        yield Measure("  its extra memory", run_in_subprocess(measure_extra_memory, name, keys), "× the input", 2)
    yield from measure_options(keys)
    yield from measure_shapes(keys * ROWS_PER_KEY)
