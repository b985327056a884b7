"""Each command on a small input, from start to exit, compared with a Python that only imports NumPy."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Measure, measure_seconds

DATA = Path(__file__).parents[1] / "examples/data"
TEACHERS = "--teacher-epsilon 0.0852 --teacher-delta 1e-4"
MEDIAN = "median digits.csv --epsilon 1 --delta 1e-6"
QUANTILE = "quantile census.csv.gz --per occupation --columns age --epsilon 1 --delta 1e-6"
COMMANDS = [
    ("--help", 0.3),
    (MEDIAN, 0.7),
    (QUANTILE, None),
    ("cluster digits.csv --k 3 --epsilon 5 --delta 1e-6", None),
    ("forecast --rows 4000 --q 0.9 --epsilon 0.5", None),
    (f"vote fashion_votes.csv --exclude truth --classes sandal,bag {TEACHERS} --epsilon 1 --delta 1e-3", 1.5),
    (f"plan --teachers 11 {TEACHERS} --epsilon 0.3 --delta 3e-4", None),
    (f"audit --curve 0,0,1,1 {TEACHERS} --epsilon 0.1", None),
    ("inspect digits.csv", None),
]


def run_cli(*arguments: object, **environment: str) -> None:
    program = [Path(sys.executable).with_name("privagg"), *map(str, arguments)]
    subprocess.run(program, check=True, capture_output=True, cwd=DATA, env=os.environ | environment)


def run(smoke_test: bool) -> Iterator[Measure]:
    repeats = 1 if smoke_test else 7
    baseline = partial(subprocess.run, [sys.executable, "-c", "import numpy"], check=True)
    yield Measure("python -c 'import numpy'", measure_seconds(baseline, repeats), "s")
    for command, target in COMMANDS:
        yield Measure(
            f"privagg {command.split()[0]}", measure_seconds(partial(run_cli, *command.split()), repeats), "s", target
        )
    for command, target in ((MEDIAN, 5), (QUANTILE, None)):
        with tempfile.TemporaryDirectory() as cache_directory:
            elapsed = measure_seconds(partial(run_cli, *command.split(), NUMBA_CACHE_DIR=cache_directory))
        yield Measure(f"privagg {command.split()[0]}, the very first run", elapsed, "s", target)
