"""How every benchmark times a job and reports it."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measure:
    """A measured value and its upper target."""

    job: str
    value: float
    unit: str
    target: float | None = None

    def __str__(self) -> str:
        line = f"{self.job:76} {self.value:8.3g} {self.unit:18}"
        if self.target is None:
            return line.rstrip()
        return f"{line} target {self.target:g}: {'met' if self.value <= self.target else 'MISSED'}"


def measure_seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The median time of one call, since a private job's number of steps varies from run to run."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_interleaved(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each job's median time. Runs are interleaved, so that a load spike affects all jobs equally."""
    times = [[measure_seconds(job) for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def read_memory_mb(field: str) -> float:
    """This process's memory, on Linux: "VmRSS" now, or "VmHWM" at its peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def run_in_subprocess(job: Callable[..., Any], *arguments: object) -> Any:
    """Runs a job in a fresh process, whose peak memory is then the job's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()
