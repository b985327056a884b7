import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from privagg import InvalidInput
from privagg.data.loading import load_rows

CELLS = np.array([[1.0, 2], [10, 20], [3, 6], [np.nan, 0], [np.inf, 1], [30, 20]])
KEYS = ["a", "b", "a", "a", "c", "b"]
MEDIANS = [[2, 2], [20, 20], [np.nan, 1]]


@pytest.mark.parametrize(
    "keys",
    [
        KEYS,
        np.array(KEYS),
        [1, 2, 1.0, True, "01", 2],
        [1, 2, "1", 1.0, "c", "2"],
        [2**60, 2**60 + 1, 2**60, 2**60, 0.5, 2**60 + 1],
        np.array([1, 2, 1, 1, 3, 2], "M8[D]"),
        pd.Series(KEYS),
        pd.Series(pd.Categorical(KEYS, ["unused", "a", "b", "c"])),
        pl.Series(KEYS),
        pl.Series([1, 2, 1, 1, 3, 2]),
        pa.array(KEYS).dictionary_encode(),
    ],
)
def test_a_group_is_the_median_of_each_columns_finite_cells(keys):
    rows = load_rows(CELLS, groups=keys)
    assert (rows.row_count, rows.unit) == (3, "group")
    np.testing.assert_array_equal(rows.to_dense(), MEDIANS)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d).set_index("who")])
def test_a_column_can_name_the_groups(library):
    rows = load_rows(library({"x": CELLS[:, 0], "who": KEYS, "y": CELLS[:, 1]}), groups="who")
    assert rows.columns == ("x", "y")
    np.testing.assert_array_equal(rows.to_dense(), MEDIANS)


def test_sparse_groups():
    rows = load_rows(scipy.sparse.coo_array(CELLS), groups=KEYS)
    assert rows.unit == "group"
    np.testing.assert_array_equal(rows.to_dense(), MEDIANS)


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, pl.DataFrame])
@pytest.mark.parametrize("seed", range(5))
def test_the_median_is_numpys_to_the_bit_in_any_order(container, seed, monkeypatch):
    monkeypatch.setattr("privagg.data.grouping.groups._BATCH_CELLS", 40)
    random = np.random.default_rng(seed)
    cells = random.choice([0.0, 0.0, -0.0, np.nan, np.inf, -np.inf, *random.normal(size=4)], (200, 3))
    keys, order = random.geometric(0.05, 200), random.permutation(200)
    finite = np.where(np.isfinite(cells), cells, np.nan)
    expected = np.array([np.nanmedian(finite[keys == key], axis=0) + 0.0 for key in np.unique(keys)])
    actual = load_rows(container(cells[order]), groups=keys[order]).to_dense()
    assert repr(actual.tolist()) == repr(expected.tolist())


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_extreme_groups(container):
    for cells in ([[1.7e308], [1.7e308]], [[5e-324], [5e-324]], [[0.0], [0.0]]):
        assert load_rows(container(np.array(cells)), groups=[1, 1]).to_dense().tolist() == cells[:1]
    assert load_rows(container(np.empty((0, 2))), groups=[], allow_empty=True).row_count == 0


def test_the_number_of_rows_is_not_exposed():
    def get_public_state(repeats):
        rows, done = load_rows(np.ones((3 * repeats, 2), np.float32), groups=np.arange(3 * repeats) % 3), []
        rows.sum_batches(lambda batch: np.zeros(1), done.append)
        return rows.row_count, rows.sample_limit, rows.in_memory, done

    assert get_public_state(1) == get_public_state(100_000)


FRAME = pd.DataFrame({"who": [1, 1, 2], "x": [1.0, 2, 3]})


@pytest.mark.parametrize(
    ("data", "groups", "message"),
    [
        (CELLS, KEYS[1:], "one key for each row"),
        (CELLS, "who", "only in a data frame"),
        (CELLS, [*KEYS[:5], None], "row 5 has no group in groups="),
        (CELLS, np.array([1, np.nan, 1, 1, 1, 1]), "row 1 has no group"),
        (CELLS, pl.Series([1, np.nan, 1, 1, 1, 1], dtype=pl.Float64), "row 1 has no group"),
        (CELLS, pd.Series([*KEYS[:5], None]), "row 5 has no group"),
        (CELLS, [{}] * 6, "one number or string"),
        (FRAME, "whom", "must name exactly one column"),
        (FRAME[["who"]], "who", "no columns"),
        (pd.DataFrame(CELLS), KEYS[1:], "one key for each row"),
        (FRAME, ["who", "x"], "use per="),
        (FRAME.groupby("who"), None, "with per="),
        (pl.DataFrame({"who": [1], "x": [2]}).group_by("who"), None, "with per="),
        (CELLS, np.full(6, 2.0**60), "too large to be exact"),
        (FRAME, FRAME["who"], "pass groups='who'"),
        (FRAME[["x"]], FRAME["who"][::-1], "another index"),
    ],
)
def test_invalid_groups_are_rejected(data, groups, message):
    with pytest.raises(InvalidInput, match=message):
        load_rows(data, groups=groups)
