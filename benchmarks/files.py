"""Reading CSV files of several kinds, beside Polars, which checks less and leaves the keys as they are."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import Measure, measure_interleaved
from privagg.data.files import Files


def run(quick: bool) -> Iterator[Measure]:
    rng, cells = np.random.default_rng(0), 50_000 if quick else 26_000_000

    def create_numbers(width: int, fraction: float = 1) -> pl.DataFrame:
        return pl.DataFrame(rng.normal(10, 1, (int(cells * fraction) // width, width)))

    def create_with_keys() -> pl.DataFrame:
        frame = create_numbers(3, 0.75)
        return frame.with_columns(town="town " + pl.Series(rng.integers(10_000, size=len(frame))).cast(pl.String))

    def create_with_nulls() -> pl.DataFrame:
        return create_numbers(50).select(pl.when(pl.all() < 12).then(pl.all()))

    german = {"separator": ";", "decimal_comma": True}
    kinds = {
        "50 columns": (partial(create_numbers, 50), {}, {}),
        "50 columns, 17 digits": (partial(create_numbers, 50, 0.42), {"float_precision": None}, {}),
        "2 columns": (partial(create_numbers, 2), {}, {}),
        "3,000 columns": (partial(create_numbers, 3000), {}, {}),
        "decimal commas": (partial(create_numbers, 50), german, german),
        "NA for gaps": (create_with_nulls, {"null_value": "NA"}, {"null_values": "NA"}),
        "10,000 keys": (create_with_keys, {}, {}),
        "10,000 keys in quotes": (create_with_keys, {"quote_style": "non_numeric"}, {}),
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        for kind, (create_frame, write_options, read_options) in kinds.items():
            create_frame().write_csv(path, **{"float_precision": 4} | write_options)
            read_file = partial(Files(path).read_numbers, ["town"] if create_frame is create_with_keys else [])
            elapsed, baseline = measure_interleaved(read_file, partial(pl.read_csv, path, **read_options), rounds=3)
            yield Measure(f"{path.stat().st_size / 1e6:.0f} MB CSV, {kind}", elapsed / baseline, "× Polars' read", 2)
