"""Weights and their cap: each unit totals at most 1, and depends on its own rows alone."""

from collections import Counter
from fractions import Fraction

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
from privagg.data.files import FileOptions, Files
from privagg.data.grouping.contributions import WEIGHT_BINS
from privagg.data.loading import load_dataset
from privagg.data.rows import WEIGHT_QUANTUM, concatenate_batches
from privagg.privacy.noise import Noise

TABLE = pd.DataFrame(
    {
        "who": [1, 1, 1, 2, 3, 3, 4, 4, 4, 4],
        "key": list("aabaabaaaa"),
        "w": [1, 3, 4, 2, 1, -1, np.nan, np.inf, -np.inf, 0],
        "x": [10, np.inf, 30, 40, 50, 60, 70, 80, 90, 100],
    }
)
ROLES = {"per": "key", "groups": "who", "weights": "w"}


def save_csv(table, directory):
    table.to_csv(directory / "rows.csv", index=False)
    return directory / "rows.csv"


FRAMES = {
    "pandas": lambda table, _: table,
    "polars": lambda table, _: pl.from_pandas(table),
    "arrow": lambda table, _: pa.table(table),
    "csv": save_csv,
    "dask frame": lambda table, _: dd.from_pandas(table, 3),
}
ARRAYS = {
    "array": np.asarray,
    "sparse": scipy.sparse.csr_array,
    "dask array": lambda cells: da.from_array(cells, (4, 1)),
}
KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * ("dask" in kind)) for kind in FRAMES | ARRAYS]


@pytest.fixture(autouse=True)
def use_one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def load_contributions(kind, directory, roles, **options):
    if kind in FRAMES:
        return load_dataset(FRAMES[kind](TABLE, directory), columns=["x"], **roles, **options).contributions
    arrays = {role: TABLE[name].to_numpy() for role, name in roles.items()}
    return load_dataset(ARRAYS[kind](TABLE[["x"]].to_numpy()), **arrays, **options).contributions


def read_batch(rows):
    return concatenate_batches(rows.map_batches(lambda batch: batch))


def get_weight_by_value(rows):
    assert rows.has_weights
    batch = read_batch(rows)
    return {value: weight for value, weight in zip(batch.values[:, 0], batch.weights, strict=True) if weight}


def get_totals(contributions):
    return np.repeat(WEIGHT_BINS, contributions.count_units_by_weight()).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_kept_rows_share_their_units_cap(kind, tmp_path):
    contributions = load_contributions(kind, tmp_path, ROLES, merge_groups=False)
    assert contributions.needs_cap
    assert get_totals(contributions) == [1, 2, 8]
    assert contributions.count_units_by_key().tolist() == [2.5, 0.5]
    rows = contributions.cap_weights(4.0, Noise())
    assert rows.unit == "group"
    assert get_weight_by_value(rows) == {10: 1 / 8, np.inf: 3 / 8, 30: 1 / 2, 40: 1 / 2, 50: 1 / 4}
    assert rows.sum_weights_by_key().tolist() == [1.25, 0.5]
    assert rows.map_keys(np.array([0, 0]), 1).sum_weights_by_key().tolist() == [1.75]
    assert get_weight_by_value(rows.sample_rows(1.0, Noise())) == get_weight_by_value(rows)


@pytest.mark.parametrize("kind", KINDS)
def test_merged_row_has_the_median_weight(kind, tmp_path):
    contributions = load_contributions(kind, tmp_path, ROLES)
    assert get_totals(contributions) == [1, 2, 6]
    assert get_weight_by_value(contributions.cap_weights(8.0, Noise())) == {10: 0.25, 30: 0.5, 40: 0.25, 50: 0.125}


@pytest.mark.parametrize("kind", KINDS)
def test_row_is_the_unit_without_groups(kind, tmp_path):
    contributions = load_contributions(kind, tmp_path, {"per": "key", "weights": "w"})
    assert get_totals(contributions) == [1, 1, 2, 3, 4]
    assert contributions.count_units_by_key().tolist() == [4, 1]
    assert get_weight_by_value(contributions.cap_weights(2.0, Noise())) == {10: 0.5, np.inf: 1, 30: 1, 40: 1, 50: 0.5}


@pytest.mark.parametrize("kind", KINDS)
def test_max_keys_drops_keys_before_the_cap(kind, tmp_path):
    contributions = load_contributions(kind, tmp_path, {"per": "key", "groups": "who"}, merge_groups=False)
    assert get_totals(contributions) == [1, 2, 3, 4]
    kept = {frozenset(get_weight_by_value(contributions.limit_keys(1, n).cap_weights(4.0, n))) for n in [Noise(1)] * 12}
    assert {values & {10, np.inf, 30} for values in kept} == {frozenset({10, np.inf}), frozenset({30})}


def test_cap_is_needed_only_if_a_unit_may_differ_from_one_row():
    assert not load_dataset(TABLE, columns="x", per="key").contributions.needs_cap
    assert not load_dataset(TABLE, columns="x", groups="who").contributions.needs_cap
    assert load_dataset(TABLE, columns="x", groups="who", per="key").contributions.needs_cap


def test_histogram_bins_are_closed_below():
    weights = np.r_[WEIGHT_BINS, np.nextafter(WEIGHT_BINS, 0), 5e-324, 1.7e308]
    expected = np.bincount(np.maximum(np.searchsorted(WEIGHT_BINS, weights, "right") - 1, 0))
    assert np.array_equal(load_dataset(weights, weights=weights).contributions.count_units_by_weight(), expected)


@pytest.mark.parametrize("cap", [1.0, 200_000.0])
def test_unit_with_more_rows_than_quanta_keeps_its_weight(cap):
    values = np.arange(200_000.0)
    dataset = load_dataset(values, groups=np.zeros(len(values), int), merge_groups=False)
    batch = read_batch(dataset.contributions.cap_weights(cap, Noise(0)))
    assert 0.98 < batch.weights.sum() <= 1
    assert np.average(batch.values[:, 0], weights=batch.weights) == pytest.approx(values.mean(), rel=0.01)


def test_units_far_below_the_cap_are_rounded_without_bias():
    dataset = load_dataset(np.zeros(30_000), groups=np.arange(30_000) // 3, merge_groups=False)
    assert dataset.contributions.cap_weights(1e6, Noise(0)).sum_weights_by_key()[0] == pytest.approx(0.03, rel=0.1)


@pytest.mark.parametrize("merge_groups", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_unit_depends_on_its_own_rows_in_any_order(seed, merge_groups):
    random = np.random.default_rng(seed)
    special = [0, -1, np.nan, np.inf, 5e-324, 1.7e308, 0.1, 1 / 3, 2.0**53]
    weights = np.where(random.random(60) < 0.2, random.choice(special, 60), random.lognormal(0, 3, 60))
    table = pd.DataFrame({"who": random.integers(6, size=60), "key": random.integers(4, size=60), "w": weights})
    table["x"], cap = table["who"], random.choice([5e-324, 0.3, 7.0, 1e4, 1e308])

    def summarise_table(table):
        options = {"keys": [0, 1, 2], "merge_groups": merge_groups}
        contributions = load_dataset(table.sample(frac=1, random_state=random), **ROLES, **options).contributions
        batch = read_batch(contributions.cap_weights(cap, Noise(seed)))
        assert np.all(batch.weights >= 0)
        assert np.all(batch.weights % WEIGHT_QUANTUM == 0)
        assert np.all(np.bincount(batch.values[:, 0].astype(int), batch.weights) <= 1)
        fixed_point = contributions.units._fixed_point
        totals = Counter(filter(None, fixed_point.totals / fixed_point.scales))
        return totals, contributions.count_units_by_weight(), contributions.count_units_by_key()

    combined, units = summarise_table(table), [summarise_table(rows) for _, rows in table.groupby("who")]
    assert combined[0] == sum((unit[0] for unit in units), Counter())
    assert np.array_equal(combined[1], sum(unit[1] for unit in units))
    assert np.array_equal(combined[2], sum(unit[2] for unit in units))
    assert all(unit[1].sum() <= 1 and sum(map(Fraction, unit[2])) <= 1 for unit in units)


def test_other_units_keep_their_capped_weights():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"who": np.arange(300) % 30, "w": random.uniform(1, 3, 300), "x": np.arange(300.0)})
    before, after = (
        get_weight_by_value(
            load_dataset(rows, groups="who", weights="w", merge_groups=False).contributions.cap_weights(20.0, Noise())
        )
        for rows in (table[table["who"] > 0], table.sample(frac=1, random_state=0))
    )
    assert before.items() < after.items()


@pytest.mark.parametrize("kind", KINDS[: len(FRAMES)])
def test_columns_are_read_in_the_listed_order(kind, tmp_path):
    data = FRAMES[kind](TABLE[["x", "w"]][:1], tmp_path)
    for weights in (None, "w"):
        dataset = load_dataset(data, columns=["w", "x"], weights=weights)
        assert (dataset.columns, dataset.contributions.rows.to_dense().tolist()) == (("w", "x"), [[1, 10]])
    assert load_dataset(data, weights="w").columns == ("x",)


def test_dict_of_keys_lists_every_combination():
    dataset = load_dataset(TABLE, per=["key", "who"], keys={"who": [1, 9], "key": ["a", "b"]}, columns="x")
    assert dataset.keys == (("a", 1), ("b", 1), ("a", 9), ("b", 9))
    assert dataset.contributions.rows.count_rows_by_key().tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "key"}, "weights=: column 'key' has the type"),
        ({"weights": "z"}, "weights='z' must name exactly one column"),
        ({"weights": ["w", "x"]}, "one number for each row"),
        ({"weights": [1.0, 2.0]}, "one number for each row"),
        ({"weights": 2.0}, "one number for each row"),
        ({"weights": TABLE["w"][::-1]}, "weights= has another index"),
        ({"weights": "who", "groups": "who"}, "weights= names a column of"),
        ({"columns": ["z"]}, "columns='z' must name exactly one column"),
        ({"columns": ["x", "x"]}, "names a column twice"),
        ({"columns": []}, "one or more column names"),
        ({"per": "key", "keys": {"z": ["a"]}}, "one entry for each key column: 'key'"),
        ({"per": ["key", "who"], "keys": {"key": range(2000), "who": range(2000)}}, "at most 1,000,000 keys"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        load_dataset(TABLE, **{"columns": ["x"]} | options)


def test_columns_of_files_are_given_once(tmp_path):
    with pytest.raises(InvalidInput, match="give it once"):
        load_dataset(Files(save_csv(TABLE, tmp_path), FileOptions(columns=["x"])), columns=["w"])
