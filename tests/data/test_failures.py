"""Inputs on which another library fails or hangs."""

import subprocess
import sys
import traceback
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from privagg import InvalidInput
from privagg.data.loading import load_dataset, load_rows
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes

CELLS = ["1", "se" + "cret"]  # A traceback quotes source lines.


@pytest.mark.parametrize("fill_value", [pd.NA, np.nan, 0.0])
def test_sparse_column_is_readable_in_every_block(fill_value):
    expected = np.r_[np.arange(300_000.0) % 89, np.nan]
    rows = load_rows(pd.DataFrame({"a": pd.array(expected, pd.SparseDtype(float, fill_value)), "b": 2.0}))
    np.testing.assert_array_equal(rows.to_dense()[:, 0], expected)
    np.testing.assert_array_equal(rows.sample_rows(1.0, Noise()).to_dense()[:, 0], expected)


def create_failing_stream():
    def iter_batches():
        yield pa.record_batch({"x": pa.array(CELLS).cast("float64")})

    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), iter_batches())


@pytest.mark.parametrize("create_data", [lambda: pl.LazyFrame({"x": CELLS}).cast(pl.Float64), create_failing_stream])
@pytest.mark.parametrize(
    "load",
    [
        load_rows,
        lambda data: load_votes(data, [0, 1]),
        lambda data: load_dataset([1, 2], per=data),
        lambda data: load_dataset([1, 2], per=[1, 2], keys=data),
    ],
)
def test_lazy_error_names_its_cause_and_no_cell(create_data, load):
    with pytest.raises(InvalidInput, match="a cell can't be converted to its column's type") as caught:
        load(create_data())
    assert CELLS[1] not in "".join(traceback.format_exception(caught.value))


def test_lazy_scan_reports_a_missing_file(tmp_path):
    with pytest.raises(InvalidInput, match=r"a file doesn't exist|No such file"):
        load_rows(pl.scan_parquet(tmp_path / "absent.parquet"))


@pytest.mark.parametrize("role", ["per", "groups"])
@pytest.mark.parametrize(
    "labels",
    [
        np.array([2**31 - 1], "M8[D]"),
        pd.Series(np.array([2**40], "M8[s]")),
        pl.Series([2**31 - 1]).cast(pl.Date),
        pl.Series([2**62]).cast(pl.Datetime("us", "Asia/Tokyo")),
        pl.Series([253_402_300_799_000]).cast(pl.Datetime("ms", "Asia/Tokyo")),
        pa.array([2**31 - 1], pa.date32()),
        pa.array([2**62], pa.duration("s")),
        [datetime.min.replace(tzinfo=timezone(timedelta(hours=1)))],
    ],
)
def test_time_out_of_range_is_rejected(labels, role, capfd):
    with pytest.raises(InvalidInput, match=r"outside the years|out of range|a duration of"):
        load_dataset([1.0], **{role: labels})
    assert "panicked" not in capfd.readouterr().err


FORKING_PROGRAM = """
import multiprocessing, numpy, polars, pyarrow
from privagg import InvalidInput
from privagg.data.loading import load_dataset

table = pyarrow.table({"key": ["a", "b"] * 100_000, "x": numpy.arange(200_000)})
frame = polars.concat([polars.from_arrow(table)] * 2, rechunk=False).cast({"key": polars.Categorical})

def count_rows(index):
    try:
        dataset = load_dataset([table, table.to_reader(), frame, frame.lazy()][index], per="key")
    except InvalidInput as error:
        return error.message[:19]
    return dataset.library, dataset.contributions.rows.to_dense().size

count_rows(3)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(count_rows, range(4)).get(60))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="requires fork")
def test_forked_worker_does_not_hang():
    output = subprocess.run([sys.executable, "-c", FORKING_PROGRAM], capture_output=True, text=True, timeout=120)
    expected = [("pyarrow", 200_000), ("pyarrow", 200_000), ("polars", 400_000), "Polars can deadlock"]
    assert output.stdout.strip() == repr(expected), output.stderr
