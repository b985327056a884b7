import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from privagg import InvalidInput
from privagg.data import local
from privagg.data.loading import load_rows
from privagg.data.threads import map_in_threads
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes
from tests.data.containers import CONTAINERS, CONVERTED, column_sums

NAN = np.nan


def draw_digits(count, width):
    return np.random.default_rng(0).integers(0, 10, (count, width)).astype(float)


def check_contract(rows, cells):
    assert (rows.row_count, rows.column_count) == cells.shape
    done = []
    assert rows.sum_batches(column_sums, done.append).tolist() == [*cells.sum(axis=0), len(cells)]
    assert sum(done) == len(cells)
    dense = rows.to_dense()
    assert dense.dtype == np.float64
    assert dense.flags.c_contiguous
    np.testing.assert_array_equal(dense, cells)
    np.testing.assert_array_equal(
        rows.sample_rows(0.3, Noise(5)).to_dense(), cells[Noise(5).sample_poisson_subset(len(cells), 0.3)]
    )


@pytest.mark.parametrize("kind", CONTAINERS | CONVERTED)
def test_every_container_gives_the_same_rows(kind):
    cells = draw_digits(30, 4)
    check_contract(load_rows((CONTAINERS | CONVERTED)[kind](cells)), cells)


@pytest.mark.parametrize("fits_in_memory", [True, False])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_many_blocks_hold_each_row_once(kind, fits_in_memory, monkeypatch):
    for module in ("local", "sources.arrays", "sources.frame"):
        monkeypatch.setattr(f"privagg.data.{module}.BLOCK_CELLS", 16)
    monkeypatch.setattr(local, "SAMPLE_BYTES", 100_000 if fits_in_memory else 100)
    cells = draw_digits(331, 3)
    check_contract(load_rows(CONTAINERS[kind](cells)), cells)


@pytest.mark.parametrize("kind", ["f8", "f2", "u1", ">f8", "fortran", "masked", "pandas", "pandas-mixed", "arrow"])
def test_a_pass_makes_no_full_copy(kind, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)
    data = CONTAINERS[kind](np.ones((400_000, 10)))
    load_rows(data)  # loads any compiled code
    tracemalloc.start()
    try:
        assert load_rows(data).sum_batches(lambda batch: np.array([len(batch.values)]))[0] == 400_000
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["fortran", "pandas", "polars", "arrow"])
@pytest.mark.parametrize(("width", "dtype"), [(8, "f8"), (13, "f4")])
def test_large_column_major_tables(kind, width, dtype):
    cells = draw_digits(70_001, width)
    check_contract(load_rows(CONTAINERS[kind](cells.astype(dtype))), cells)


def test_sparse_matrix_is_densified_by_block():
    rows = load_rows(scipy.sparse.eye_array(3000, format="csr"))
    assert rows.sum_batches(lambda batch: np.array([batch.values.size > 1.1e6, batch.values.sum()])).tolist() == [
        0,
        3000,
    ]


def test_the_sum_does_not_depend_on_the_number_of_cores(monkeypatch):
    rows = load_rows(np.asfortranarray(np.random.default_rng(0).normal(size=(300_000, 7))))
    totals = set()
    for cores in (1, 2, 5):
        monkeypatch.setattr("os.process_cpu_count", lambda cores=cores: cores)
        with ThreadPoolExecutor(2) as pool:
            totals |= {total.tobytes() for total in pool.map(rows.sum_batches, [column_sums] * 2)}
    assert len(totals) == 1


@pytest.mark.parametrize("failing_round", range(4))
def test_first_failure_in_a_thread_reaches_the_caller(failing_round, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    in_pairs = threading.Barrier(2, timeout=30)

    def run_task(task):
        in_pairs.wait()
        if task >= 2 * failing_round:
            raise KeyError(task)

    with pytest.raises(KeyError, match=f"^{2 * failing_round}$"):
        map_in_threads(run_task, range(50))


@pytest.mark.parametrize(
    "data",
    [
        [[1, None], [0, 1]],
        [[True, pd.NA], [Decimal(0), 1.0]],
        [[1, 10**400], [0, 1]],
        np.ma.masked_array([[1, 99], [0, 1]], [[0, 1], [0, 0]]),
        list(np.ma.masked_array([[1, 99], [0, 1]], [[0, 1], [0, 0]])),
        np.ma.masked_array([[1, 99], [0, 1]], [[0, 1], [0, 0]], dtype=object),
        pd.DataFrame({"a": [True, False], "b": pd.array([None, True], "boolean")}),
        pd.DataFrame({"a": [1, 0], "b": pd.array([None, 1], "Int8")}),
        pd.DataFrame({"a": [1, 0], "b": pd.array([None, 1], "int8[pyarrow]")}),
        pl.DataFrame({"a": [True, False], "b": [None, True]}),
        pa.table({"a": [True, False], "b": [None, 1]}),
        pa.table({"a": [1, 0], "b": pa.array([None, Decimal(1)], pa.decimal256(50, 20))}),
        pa.table({"a": [Decimal(1), Decimal(0)], "b": [None, True]}),
    ],
)
def test_a_missing_cell_is_nan(data):
    np.testing.assert_array_equal(load_rows(data).to_dense(), [[1, NAN], [0, 1]])


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", "Int64", "int64[pyarrow]", object])
def test_a_late_missing_cell_is_nan_too(dtype):
    rows = load_rows(pd.Series([True] * 300_000 + [None], dtype="boolean").astype(dtype))
    assert rows.sum_batches(column_sums).tolist() == [300_000, 300_001]


@pytest.mark.parametrize("library", [pl.Series, pa.array, pd.Series])
def test_a_long_decimal_changes_no_other(library):
    cells = [Decimal(int(cents)) / 100 for cents in np.random.default_rng(0).integers(10**9, size=200)]
    actual = load_rows(library([Decimal("0.1234567890123456789012345"), *cells])).to_dense()
    assert actual[1:, 0].tolist() == list(map(float, cells))


def test_a_saved_index_is_not_data(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3]}, index=[5, 1, 1])
    frame.to_csv(path := tmp_path / "saved.csv")
    named = pa.table(frame.rename_axis("who"))
    for data in (pd.read_csv(path), pl.read_csv(path), pa.table(frame), pl.from_arrow(pa.table(frame)), named):
        assert (load_rows(data).columns, load_votes(data, [1, 2, 3]).teachers) == (("x",), 1)
    assert load_rows(named, groups="who").to_dense().tolist() == [[1], [2.5]]


@pytest.mark.parametrize("data", [[], np.empty((0, 1)), pd.DataFrame({"a": []}), pl.Series([]), pa.table({"a": []})])
def test_no_rows_can_be_allowed(data):
    rows = load_rows(data, allow_empty=True)
    assert (
        rows.sum_batches(column_sums).tolist()
        == rows.sample_rows(0.5, Noise()).sum_batches(column_sums).tolist()
        == [0, 0]
    )


def test_hostile_values_raise_no_warning_and_the_input_is_left_alone():
    signalling = np.array([[0x7FA00000, 0]], ">u4").view(">f4")
    huge = np.array([[np.finfo(np.longdouble).max, 1]], np.longdouble)
    for cells in (signalling, signalling.astype("=f4"), huge):
        before = cells.tobytes()
        with np.errstate(all="raise"):
            assert load_rows(cells).sample_rows(1, Noise()).to_dense().shape == (1, 2)
        assert cells.tobytes() == before
    masked = np.ma.masked_array([[1.0, 2.0]], [[0, 1]])
    load_rows(masked).to_dense()
    assert masked.data.tolist() == [[1, 2]]


@pytest.mark.parametrize("vector", [[1, 2], np.array([1, 2]), pd.Series([1, 2]), pl.Series([1, 2]), pa.array([1, 2])])
def test_a_vector_is_rows_of_one_number(vector):
    assert load_rows(vector).to_dense().tolist() == [[1], [2]]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_names_its_columns(library):
    assert load_rows(library({"x": [1], "y": [2.0]})).columns == ("x", "y")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3]], "row 1 of data differs in length"),
        ([1, [2, 3]], "row 0 of data differs in length from row 1"),
        ([[1, 2], [3, "secret"]], "row 1, column 1 of the data isn't a number"),
        ([[1, "7"]], "row 0, column 1"),
        (np.array([["secret"]]), "holds text"),
        (np.array([[1j]]), "complex"),
        ([np.timedelta64(1, "s")], "a time among objects"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (np.zeros((0, 2)), "no rows"),
        (np.zeros((2, 0)), "no columns"),
        ([], "no rows"),
        (pd.DataFrame({"a": []}), "no rows"),
        ({"a": [1]}, "not a dict"),
        (None, "not a NoneType"),
        (pd.DataFrame({"a": [1], "b": ["secret"]}), "column 'b'"),
        (pd.DataFrame({"a": [1, "secret"]}), "row 1 of column 'a'"),
        (pd.DataFrame({"a": pd.Categorical(["secret"])}), "column 'a'"),
        (pd.DataFrame({"a": pd.period_range("2020-01", periods=1, freq="M")}), "column 'a' has the type period"),
        (pl.DataFrame({"a": pl.Series(["secret"], dtype=pl.Enum(["secret"]))}), "column 'a' has the type Enum;"),
        (pa.table({"a": [1], "b": ["secret"]}), "column 'b' has the type string"),
    ],
)
def test_non_numeric_input_is_rejected_without_quoting_values(data, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        load_rows(data)
    assert "secret" not in str(caught.value)


def test_arrays_load_no_other_library():
    program = (
        "import sys; from privagg.data.loading import load_rows;"
        "from privagg.voting.inputs.loading import load_votes;"
        "load_rows([[1, None]], groups=['a']); load_votes([['a']], 'ab');"
        "print({'pandas', 'polars', 'pyarrow', 'torch', 'dask', 'scipy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
