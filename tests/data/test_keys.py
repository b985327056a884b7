from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import permutations

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from privagg import InvalidInput
from privagg.data.loading import load_dataset
from privagg.privacy.noise import Noise
from tests.data.containers import partition_frames, rows_and_codes

COLUMNS = {"k": list("babcab"), "year": [2, 1, 1, 1, 1, 2], "who": [1, 1, 2, 2, 3, 1], "x": [1.0, 2, 3, 4, 5, 7]}


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=["pandas", "polars", "arrow", "dask", "file"])
def make_table(request, tmp_path):
    def create_table(*names):
        columns = {name: COLUMNS[name] for name in (*names, "x")}
        if request.param == "file":
            pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
            return tmp_path / "table.csv"
        if request.param == "dask":
            return partition_frames(pd.DataFrame(columns)[cut] for cut in (slice(2), slice(2, 2), slice(2, 6)))
        return {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}[request.param](columns)

    return create_table


def get_rows_by_key(dataset, max_keys=9, noise=None):
    pairs = rows_and_codes(dataset.contributions.limit_keys(max_keys, noise or Noise(0)).rows)
    return [(key, sorted(row[0] for row, code in pairs if code == index)) for index, key in enumerate(dataset.keys)]


def test_private_keys_are_sorted(make_table):
    dataset = load_dataset(make_table("k"), per="k")
    assert (dataset.names, dataset.columns, dataset.public, dataset.unit) == (("k",), ("x",), False, "row")
    assert get_rows_by_key(dataset) == [("a", [2, 5]), ("b", [1, 3, 7]), ("c", [4])]


def test_several_key_columns(make_table):
    data = make_table("k", "year")
    assert get_rows_by_key(load_dataset(data, per=["year", "k"])) == [
        ((1, "a"), [2, 5]),
        ((1, "b"), [3]),
        ((1, "c"), [4]),
        ((2, "b"), [1, 7]),
    ]
    for keys in ([("b", "2"), ("z", "1")], pd.DataFrame({"k": ["b", "z"], "year": ["2", "1"]})):
        assert get_rows_by_key(load_dataset(data, per=("k", "year"), keys=keys)) == [
            (("b", "2"), [1, 7]),
            (("z", "1"), []),
        ]


def test_public_keys_keep_their_order_and_a_subset_can_be_sampled(make_table):
    dataset = load_dataset(make_table("k"), per="k", keys=["c", "z", "a"])
    assert get_rows_by_key(dataset) == [("c", [4]), ("z", []), ("a", [2, 5])]
    sample = dataset.contributions.limit_keys(1, Noise()).rows.select_keys(np.array([2])).sample_rows(1.0, Noise())
    assert sample.key_count == 1
    assert [row for row, code in rows_and_codes(sample) if code >= 0] == [(2,), (5,)]


def test_a_persons_rows_in_one_key_become_one(make_table):
    dataset = load_dataset(make_table("k", "who"), per="k", groups="who")
    assert dataset.unit == "group"
    assert get_rows_by_key(dataset) == [("a", [2, 5]), ("b", [3, 4]), ("c", [4])]
    assert sum(len(rows) for _, rows in get_rows_by_key(dataset, 1)) == 3


def test_unlisted_key_does_not_count_toward_max_keys(make_table):
    assert get_rows_by_key(load_dataset(make_table("k", "who"), per="k", groups="who", keys=["a"]), 1) == [
        ("a", [2, 5])
    ]


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, lambda cells: da.from_array(cells, 4)])
def test_arrays_take_a_key_for_each_row(container):
    dataset = load_dataset(container(np.c_[COLUMNS["x"]]), per=COLUMNS["k"], groups=COLUMNS["who"], keys=["b", "a"])
    assert (dataset.names, get_rows_by_key(dataset)) == (("key",), [("b", [3, 4]), ("a", [2, 5])])


def test_a_list_of_series_is_several_key_columns():
    frame = pd.DataFrame(COLUMNS)[:2]
    dataset = load_dataset(frame["x"], per=[frame["k"], frame["year"]])
    assert (dataset.names, get_rows_by_key(dataset)) == (("k", "year"), [(("a", 1), [2]), (("b", 2), [1])])


def test_each_person_draws_their_keys_uniformly_and_independently():
    id_count = 6000
    dataset = load_dataset(
        np.arange(3 * id_count) // 3, per=np.arange(3 * id_count) % 3, groups=np.arange(3 * id_count) // 3
    )
    dropped = np.full(id_count, 3)
    for key, rows in get_rows_by_key(dataset, 2):
        dropped[np.array(rows, int)] -= key
    pairs = Counter(zip(dropped[::2], dropped[1::2], strict=True))
    assert len(pairs) == 9
    assert all(abs(count - id_count / 18) < 70 for count in pairs.values())


NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        ([1, 1.0, True, Decimal("1.00"), np.float32(1)], 1),
        ([0.0, -0.0, False], 0),
        ([0.5, Decimal("0.50")], 0.5),
        (["a", np.str_("a"), b"a"], "a"),
        ([None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s")], None),
        ([NOON, NOON.astimezone(timezone(timedelta(hours=2))), pd.Timestamp(NOON)], NOON),
        ([datetime(2020, 1, 1), np.datetime64("2020-01-01", "ns"), pd.Timestamp(2020, 1, 1)], datetime(2020, 1, 1)),
        ([pd.Interval(0, 10), pd.Interval(0.0, 10.0)], "(0, 10]"),
    ],
)
def test_no_row_chooses_a_keys_spelling(cells, key):
    for pair in permutations(cells, 2):
        assert repr(load_dataset([1, 2], per=pd.Series(pair, dtype=object)).keys) == repr((key,))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(["b", None, "a"], ["z", "b", "a"])),
        pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "b", "a"])),
        pl.Series(["b", None, "a"], dtype=pl.Categorical),
        pa.DictionaryArray.from_arrays(pa.array([1, None, 2]), ["z", "b", "a"]),
        np.ma.masked_array(["b", "z", "a"], [0, 1, 0]),
    ],
)
def test_unused_categories_are_no_keys_and_a_missing_key_comes_last(column):
    assert get_rows_by_key(load_dataset([1, 2, 3], per=column)) == [("a", [3]), ("b", [1]), (None, [2])]


@pytest.mark.parametrize(
    ("column", "key"),
    [
        ([2020, 7], "2020"),
        (["2020", "7"], 2020),
        ([2020.0, np.nan], 2020),
        (["007", "7"], "007"),
        ([7, 8], "007"),
        ([True, False], "true"),
        (np.array([0.1, 0.2], np.float32), 0.1),
        (pd.to_datetime(["2020-01-31", "2020-02-01"]), "2020-01-31"),
        (pd.to_datetime(["2020-01-31", "2020-02-01"]), date(2020, 1, 31)),
        (pl.Series([date(2020, 1, 31), None]), np.datetime64("2020-01-31")),
        (pd.cut([5, 15], [0, 10, 20]), pd.Interval(0, 10)),
        (pd.period_range("2020-01", periods=2, freq="M"), "2020-01"),
        (pa.array([NOON, None], pa.timestamp("s", "+05:30")), "2020-01-01T13:00+01:00"),
        (pd.array([2**60 + 1, None], "Int64"), 2**60 + 1),
        (["a", "A"], "a"),
        ([None, "a"], None),
    ],
)
def test_a_public_key_matches_across_types(column, key):
    assert get_rows_by_key(load_dataset([1, 2], per=column, keys=[key]))[0][1] == [1]


def test_a_files_numerals_are_numbers_only_if_nothing_is_lost(tmp_path):
    (path := tmp_path / "table.csv").write_text("k,x\n10,1\n007,2\n7,3\n7.0,4\n1.10,5\n1.1,6\n")
    assert dict(get_rows_by_key(load_dataset(path, per="k"))) == {1.1: [6], "1.10": [5], 7: [3, 4], "007": [2], 10: [1]}
    assert get_rows_by_key(load_dataset(path, per="k", keys=["7", "010"])) == [("7", [2, 3, 4]), ("010", [1])]


@pytest.mark.parametrize("groups", [None, "who"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, lambda d: dd.from_pandas(pd.DataFrame(d), 1)])
def test_no_rows_are_no_error(library, groups):
    data = library({name: [] for name in COLUMNS})
    assert get_rows_by_key(load_dataset(data, per=["k", "year"], groups=groups)) == []
    assert get_rows_by_key(load_dataset(data, per="k", keys=["a"], groups=groups)) == [("a", [])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "z"}, "per='z' must name exactly one column"),
        ({"per": [], "groups": "k"}, "one key for each row"),
        ({"per": "k", "groups": "k"}, "named twice"),
        ({"per": "k", "keys": "ab"}, "must be a list"),
        ({"per": "k", "keys": []}, "is empty"),
        ({"per": "k", "keys": [1, 1.0]}, "a key twice"),
        ({"per": "k", "keys": [1j]}, "the type complex"),
        ({"per": "k", "keys": range(10**12)}, "at most"),
        ({"per": ["k", "year"], "keys": ["a"]}, "one value for each key column"),
        ({"per": ["k", "year"], "keys": [("a", "first")]}, "lists text, but 'year' holds numbers"),
        ({"per": ["k", "x"], "keys": None, "groups": np.full(6, 2.0**60)}, "too large to be exact"),
        ({"per": ["k", "year", "x"]}, "at most"),
    ],
)
def test_invalid_keys_are_rejected(options, message, monkeypatch):
    monkeypatch.setattr("privagg.data.grouping.keys.MAX_KEYS", 5)
    with pytest.raises(InvalidInput, match=message):
        load_dataset(pd.DataFrame(COLUMNS), **options)


@pytest.mark.parametrize("groups", [None, "who"])
def test_dataset_without_per_has_one_public_key_and_draws_no_noise(make_table, groups):
    dataset = load_dataset(make_table("who"), groups=groups)
    assert (dataset.keys, dataset.public, dataset.names) == (((),), True, ())
    rows = dataset.contributions.limit_keys(1, None).rows
    assert (rows.row_count, rows.key_count) == (3 if groups else 6, 1)
    assert all(rows.map_batches(lambda batch: batch.codes is None))
    assert load_dataset(rows).contributions.limit_keys(1, None).rows is rows
