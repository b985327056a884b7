"""Durations, timestamps and dates as values."""

from datetime import UTC, date, datetime, timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from privagg import InvalidInput
from privagg.data.loading import load_dataset
from privagg.data.value_types import NUMBER, ValueType, convert_to_seconds

TABLE = pa.table(
    {
        "wait": [timedelta(minutes=1.5), None],
        "naive": [datetime(1969, 12, 31, 23, 59, 59, 500_000), None],
        "zoned": pa.array([datetime(1970, 1, 1, 1, tzinfo=UTC), None], pa.timestamp("ms", "Asia/Tokyo")),
        "day": [date(1970, 1, 3), None],
        "count": [7, None],
    }
)
TYPES = ValueType("duration"), ValueType("timestamp"), ValueType("timestamp", "Asia/Tokyo"), ValueType("date"), NUMBER
FRAMES = {
    "arrow": lambda table: table,
    "arrow stream": lambda table: table.to_reader(1),
    "polars": pl.from_arrow,
    "polars lazy": lambda table: pl.from_arrow(table).lazy(),
    "pandas": lambda table: table.to_pandas(types_mapper={pa.date32(): pd.ArrowDtype(pa.date32())}.get),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "dask": lambda table: dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 2),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_times_are_read_as_seconds(kind):
    dataset = load_dataset(FRAMES[kind](TABLE), columns=TABLE.column_names)
    assert dataset.value_types == TYPES
    np.testing.assert_array_equal(dataset.contributions.rows.to_dense(), [[90, -0.5, 3600, 172_800, 7], [np.nan] * 5])


@pytest.mark.parametrize("kind", list(FRAMES)[:-1])
def test_value_types_are_declared_and_need_no_row(kind):
    assert load_dataset(FRAMES[kind](TABLE[:0]), columns=TABLE.column_names, allow_empty=True).value_types == TYPES
    assert load_dataset(FRAMES[kind](TABLE[:1]), groups="count", columns="day").value_types == (ValueType("date"),)


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[s]", "M8[us]", "M8[ns]", "m8[m]", "m8[us]"])
def test_array_of_times_converts_back(dtype):
    ticks = np.random.default_rng(0).integers(-(10**6), 10**6, 50) * {"us]": 2 * 10**9 + 1, "ns]": 1000}.get(
        dtype[3:], 1
    )
    times = ticks.view(dtype)
    dataset = load_dataset(np.ma.masked_array(times, np.arange(50) == 0))
    converted = dataset.value_types[0].convert(dataset.contributions.rows.to_dense()[:, 0])
    assert np.isnat(converted[0])
    assert np.array_equal(converted[1:], times[1:])


def test_seconds_do_not_depend_on_the_unit():
    times = np.random.default_rng(0).integers(-(2**42), 2**42, 1000).view("M8[ms]")
    for dtype in ("M8[us]", "M8[ns]"):
        assert np.array_equal(convert_to_seconds(times.astype(dtype)), convert_to_seconds(times))


def test_estimate_out_of_range_converts_to_nat():
    assert np.isnat(ValueType("timestamp").convert([np.inf, -1e300, np.nan])).all()


def test_date_among_other_columns_must_be_listed():
    assert load_dataset(TABLE.select(["day"])).value_types == (ValueType("date"),)
    assert load_dataset(TABLE.select(["wait", "count"])).value_types == (ValueType("duration"), NUMBER)
    with pytest.raises(InvalidInput, match="column 'day' holds dates; list the value columns in columns="):
        load_dataset(TABLE.select(["count", "day"]))


def test_times_are_not_weights():
    with pytest.raises(InvalidInput, match="weights= holds times"):
        load_dataset(TABLE, weights="day", columns="count")
