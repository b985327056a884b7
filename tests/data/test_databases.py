"""SQL results and other streams of Arrow batches."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from adbc_driver_postgresql import dbapi

import privagg
from privagg import InvalidInput
from privagg.data import stream_records
from privagg.data.files import spool
from privagg.data.loading import load_dataset
from privagg.privacy.noise import Noise
from tests.data.containers import rows_and_codes

QUERY = """
SELECT CASE WHEN i % 2 = 0 THEN 'north' ELSE 'south' END AS region, DATE '2024-01-01' + CAST(i % 2 AS INT) AS day,
       CAST(i % 2 + 0.5 AS NUMERIC(3, 1)) AS band, CAST(md5(CAST(i % 1000 AS TEXT)) AS UUID) AS person,
       CAST(20.25 + 60 * (i % 2) AS NUMERIC(8, 2)) AS pay, INTERVAL '1 month 1 day 1 second' * (i % 2) AS wait,
       CAST(NULLIF(i % 3, 0) AS SMALLINT) AS weight
FROM generate_series(0, 2999) AS series(i)
"""
FAILING_QUERY = (
    "SELECT CAST(CASE WHEN i < 999999 THEN '1' ELSE 'cell' || i END AS INT) FROM generate_series(0, 999999) s(i)"
)


def check_query_result(execute_query):
    identifier = "00000000-0000-0000-0000-0000000000ff"
    assert load_dataset(execute_query(f"SELECT CAST('{identifier}' AS UUID) AS k, 1 AS x"), per="k").keys == (
        identifier,
    )
    roles = {"per": ["region", "day", "band"], "groups": "person", "weights": "weight"}
    dataset = load_dataset(execute_query(QUERY), **roles, merge_groups=False)
    assert dataset.keys == (("north", date(2024, 1, 1), 0.5), ("south", date(2024, 1, 2), 1.5))
    assert [value_type.kind for value_type in dataset.value_types] == ["number", "duration"]
    rows = dataset.contributions.cap_weights(4.0, Noise())
    assert (rows.unit_count, rows.sum_weights_by_key().tolist()) == (1000, [375, 375])
    assert set(rows_and_codes(rows)) == {((20.25, 0), 0), ((80.25, 31 * 86_400 + 1), 1)}
    table = privagg.quantile(
        execute_query(f"SELECT region, pay FROM ({QUERY}) q"), 0.5, per="region", epsilon=9, delta=1e-6
    )
    assert table.value.ravel().tolist() == [20.25, 80.25]


@pytest.mark.filterwarnings("ignore:Arrow output on a DB-API result")
@pytest.mark.parametrize("method", ["sql", "execute"])
def test_duckdb_result(method):
    with duckdb.connect() as connection:
        check_query_result(getattr(connection, method))


def test_duckdb_error_quotes_no_cell():
    with duckdb.connect() as connection, pytest.raises(InvalidInput, match="a cell can't be converted") as caught:
        load_dataset(connection.sql(FAILING_QUERY))
    assert "cell999999" not in str(caught.value)


@pytest.mark.parametrize("batch_rows", [1, 7, 100])
def test_stream_equals_its_table_for_any_batch_size(batch_rows, monkeypatch):
    monkeypatch.setattr(stream_records, "_BATCH_CELLS", 30)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    random = np.random.default_rng(0)
    keys = random.choice(["a", "b", "c", None], 50).tolist()
    table = pa.table({"key": keys, "who": random.integers(9, size=50), "x": random.normal(size=50), "note": [[]] * 50})
    actual, expected = (
        load_dataset(data, per="key", groups="who", columns="x") for data in (table.to_reader(batch_rows), table)
    )
    assert actual.keys == expected.keys
    assert sorted(rows_and_codes(actual.contributions.rows)) == sorted(rows_and_codes(expected.contributions.rows))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.PeriodIndex(["2024-02", None, "2024-01"], freq="M"), ("2024-01", "2024-02", None)),
        (pd.cut([7, 1, 99], [0, 5, 10, 20]), ("(0, 5]", "(5, 10]", None)),
        (pd.IntervalIndex.from_breaks([0, 5, 10]), ("(0, 5]", "(5, 10]")),
        (pd.Categorical(["b", None], categories=["unused", "b"]), ("b", None)),
        (pd.to_timedelta([1, 1], "s"), (timedelta(seconds=1),)),
        ([True, None], (1, None)),
        ([None, None], (None,)),
    ],
)
def test_arrow_key_types(column, expected):
    table = pa.table(pd.DataFrame({"key": column, "x": 1.0}))
    assert load_dataset(table, per="key").keys == load_dataset(table.to_reader(1), per="key").keys == expected


def test_arrow_dataset(tmp_path):
    pyarrow.parquet.write_table(pa.table({"x": [1, 2]}), tmp_path / "rows.parquet")
    dataset = pyarrow.dataset.dataset(tmp_path)
    for data in (dataset, dataset.scanner()):
        assert load_dataset(data).contributions.rows.to_dense().tolist() == [[1], [2]]


MEMORY_PROGRAM = """
import resource, duckdb
from privagg.data.files import spool
from privagg.data.loading import load_rows

def measure_peak(row_count):
    load_rows(duckdb.sql(f"SELECT i AS a, i + 1 AS b, i + 2 AS c, i + 3 AS d FROM range({row_count}) s(i)"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

spool.MEMORY_BYTES = 0
duckdb.execute("SET enable_progress_bar = false")
print(-measure_peak(4_000_000) + measure_peak(24_000_000))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_duckdb_result_is_read_in_bounded_memory():
    """The additional rows take 640 MB."""
    output = subprocess.run([sys.executable, "-c", MEMORY_PROGRAM], capture_output=True, text=True, check=True)
    assert int(output.stdout) < 100_000


@pytest.fixture(scope="module")
def postgres_uri():
    """Starts a server on loopback. PostgreSQL refuses to run as root."""
    search_path = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]])
    if (pg_ctl := shutil.which("pg_ctl", path=search_path)) is None:
        pytest.fail("pg_ctl isn't in /usr/lib/postgresql/*/bin or on PATH; install PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="privagg-postgres-", dir="/tmp") as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            subprocess.run([pg_ctl, "-D", f"{directory}/data", *arguments], user=user, cwd=directory, check=True)

        run_pg_ctl("initdb", "-o", "--username=analyst --auth=trust --no-sync --no-locale --encoding=UTF8")
        run_pg_ctl("start", "-l", "server.log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F")
        try:
            yield f"postgresql://analyst@127.0.0.1:{port}/postgres"
        finally:
            run_pg_ctl("stop", "-m", "immediate")


@pytest.fixture
def cursor(postgres_uri):
    with dbapi.connect(postgres_uri) as connection, connection.cursor() as cursor:
        yield cursor


@pytest.mark.database
def test_postgres_result(cursor):
    check_query_result(cursor.execute)


@pytest.mark.database
def test_postgres_special_values(cursor):
    cursor.execute("SELECT CAST(x AS NUMERIC) FROM unnest(ARRAY['NaN', '-Infinity', NULL, '-0.001', '1e30']) AS x")
    expected = [np.nan, -np.inf, np.nan, -0.001, 1e30]
    np.testing.assert_array_equal(load_dataset(cursor).contributions.rows.to_dense()[:, 0], expected)


@pytest.mark.database
def test_postgres_error_quotes_no_cell(cursor):
    with pytest.raises(InvalidInput, match="a cell can't be converted") as caught:
        load_dataset(cursor.execute(FAILING_QUERY))
    assert "cell999999" not in str(caught.value)


@pytest.mark.database
def test_postgres_result_is_read_once(cursor):
    load_dataset(cursor.execute("SELECT 1"))
    with pytest.raises(InvalidInput, match="already read"):
        load_dataset(cursor, allow_empty=True)
