"""Time and memory of the private median on frames, large files and a Dask cluster."""

import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import run_cli
from benchmarks.median import generate_normal, median
from benchmarks.timing import Measure, measure_interleaved, measure_seconds, read_memory_mb, run_in_subprocess
from privagg.data.loading import load_rows
from privagg.data.rows import Rows, RowsWrapper

WIDTH = 50


def normal_rows(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(10, 1, (count, WIDTH))


def create_container(kind: str, cells: np.ndarray) -> object:
    import pandas
    import polars
    import pyarrow

    columns = {f"x{column}": values for column, values in enumerate(cells.T)}
    return {
        "Fortran order": lambda: np.asfortranarray(cells),
        "pandas, one block": lambda: pandas.DataFrame(columns),
        "pandas, a block a column": lambda: pandas.DataFrame({k: v.copy() for k, v in columns.items()}, copy=False),
        "Polars": lambda: polars.DataFrame(columns),
        "Polars, 40 chunks": lambda: polars.concat(map(polars.DataFrame, np.array_split(cells, 40)), rechunk=False),
        "Arrow": lambda: pyarrow.table(columns),
        "pandas, nullable": lambda: pandas.DataFrame(columns, dtype="Float64"),
        "strided": lambda: np.repeat(cells, 2, axis=1)[:, ::2],
        "uint8": lambda: cells.astype(np.uint8),
        "float16": lambda: cells.astype(np.float16),
        "big-endian": lambda: cells.astype(">f8"),
    }[kind]()


def time_and_extra_memory(kind: str, count: int) -> tuple[float, float]:
    cells = normal_rows(count)
    data = create_container(kind, cells)
    median(data[:5000])
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = read_memory_mb("VmRSS")
    median(data)
    extra = read_memory_mb("VmHWM") - before
    elapsed, baseline = measure_interleaved(partial(median, data), partial(median, cells))
    return elapsed / baseline, extra


def measure_frames(gigabytes: float) -> Iterator[Measure]:
    count = int(250_000 * gigabytes)
    timed = ("Fortran order", "pandas, one block", "pandas, a block a column", "Polars", "Polars, 40 chunks")
    for kind in (*timed, "Arrow", "pandas, nullable", "strided", "uint8", "float16", "big-endian"):
        ratio, extra = run_in_subprocess(time_and_extra_memory, kind, count)
        if kind in timed:
            yield Measure(f"{count:,}×{WIDTH}, {kind}", ratio, "× the array", 2)
        size = count * WIDTH * {"uint8": 1, "float16": 2}.get(kind, 8) / 1e6
        yield Measure(f"{count:,}×{WIDTH}, {kind}", extra, "MB extra", size / 10 + 100)


def measure_wide_frames(quick: bool) -> Iterator[Measure]:
    for shape in [(2000, 100)] if quick else [(60_000, 784), (30_000, 2500, np.float32)]:
        cells = generate_normal(*shape)
        kinds = "Fortran order", "pandas, one block", "pandas, a block a column", "Polars"
        baseline, *times = measure_interleaved(
            *(partial(median, data) for data in (cells, *(create_container(k, cells) for k in kinds)))
        )
        for kind, elapsed in zip(kinds, times, strict=True):
            job = f"{len(cells):,}×{cells.shape[1]:,} {cells.dtype}, {kind}"
            yield Measure(job, elapsed / baseline, "× the array", 2.5)


def measure_csv(directory: Path, gigabytes: float) -> Iterator[Measure]:
    import polars

    def run_command(path: Path) -> None:
        run_cli("median", path, "--epsilon", 1, "--delta", 1e-6)

    small, large = directory / "small.csv", directory / "large.csv"
    polars.DataFrame(normal_rows(2000)).write_csv(small)
    for name, bytes_a_row, options in (("17 digits", 930, {}), ("4 decimals", 375, {"float_precision": 4})):
        polars.DataFrame(normal_rows(int(5e7 * gigabytes / bytes_a_row))).write_csv(large, **options)
        jobs = partial(run_command, large), partial(run_command, small), partial(polars.read_csv, large)
        elapsed, start_up, baseline = measure_interleaved(*jobs)
        job = f"{large.stat().st_size / 1e6:.0f} MB CSV, {name}, command line less start-up"
        yield Measure(job, (elapsed - start_up) / baseline, "× Polars' read", 2)


def write_large(path: Path, count: int) -> None:
    """A million rows at a time, which is also the row group that pandas and Arrow write."""
    import pyarrow.parquet

    starts = range(0, count, 1 << 20)
    chunks = (normal_rows(min(1 << 20, count - start), start) for start in starts)
    if path.suffix == ".npy":
        cells = np.lib.format.open_memmap(path, "w+", np.float64, (count, WIDTH))
        for start, chunk in zip(starts, chunks, strict=True):
            cells[start : start + len(chunk)] = chunk
        cells.flush()
        return
    schema = pyarrow.schema([(f"x{column}", pyarrow.float64()) for column in range(WIDTH)])
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for chunk in chunks:
            writer.write_table(pyarrow.table(list(chunk.T), schema=schema))


def time_and_peak_memory(path: Path) -> tuple[float, float]:
    import polars  # noqa: F401  (start-up isn't timed, as it would flatter the scaling)

    median(np.asfortranarray(normal_rows(20_000)))
    return measure_seconds(partial(median, path), 3), read_memory_mb("VmHWM")


def measure_disk(directory: Path, gigabytes: float) -> Iterator[Measure]:
    for path in (directory / "rows.npy", directory / "rows.parquet"):
        times = []
        for share in (0.1, 1):
            run_in_subprocess(write_large, path, int(share * gigabytes * 1e9 / (8 * WIDTH)))
            os.sync()  # or the run would share the disk with the writing of its input
            elapsed, peak = run_in_subprocess(time_and_peak_memory, path)
            times.append(elapsed)
        job = f"{path.stat().st_size / 1e9:.1f} GB {path.suffix}, {times[1]:.1f} s"
        yield Measure(f"{job}, with mapped pages", peak, "MB at peak", 500)
        yield Measure(job, times[1] / times[0], "× a tenth of it", 12)
        path.unlink()


@dataclass(eq=False, repr=False)
class InstrumentedRows(RowsWrapper):
    """Times the full passes, and counts what comes back from the workers."""

    times: list[float] = field(default_factory=list)
    summary_bytes: int = 0
    sampled: int = 0

    def sum_batches(self, summarise: Any, advance: Any = None) -> np.ndarray:
        start = time.perf_counter()
        total = self.rows.sum_batches(summarise, advance)
        self.times.append(time.perf_counter() - start)
        self.summary_bytes += total.nbytes
        return total

    def sample_rows(self, rate: float, noise: Any) -> Rows:
        sample = self.rows.sample_rows(rate, noise)
        self.sampled += sample.row_count
        return sample


def measure_dask(gigabytes: float) -> Iterator[Measure | str]:
    import dask.array
    from distributed import Client, LocalCluster, wait

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        count = int(gigabytes * 1e9 / (8 * WIDTH))
        data = dask.array.random.default_rng(0).normal(10, 1, (count, WIDTH), chunks=(250_000, WIDTH)).persist()
        wait(data)
        median(data)
        rows = InstrumentedRows(load_rows(data))
        median(rows)
        ratio = float(np.mean(rows.times)) / measure_seconds(data.mean(axis=0).compute, 3)
    yield Measure(f"Dask, {count:,}×{WIDTH}, a full pass of {np.mean(rows.times):.2f} s", ratio, "× the mean", 3)
    yield f"  {len(rows.times)} full passes; {rows.summary_bytes:,} bytes a partition; {rows.sampled:,} rows sampled"


def run(quick: bool) -> Iterator[Measure | str]:
    gigabytes = 0.04 if quick else 4  # of the largest input; the others scale with it
    yield from measure_frames(gigabytes)
    yield from measure_wide_frames(quick)
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_csv(Path(directory), gigabytes)
        yield from measure_disk(Path(directory), gigabytes)
    yield from measure_dask(gigabytes)
