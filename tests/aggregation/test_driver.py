"""A table costs one charge, spends exactly its budget, and shows nothing of the keys that it doesn't publish."""

import math
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import privagg as pa
from privagg.aggregation import driver
from privagg.privacy import selection
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise
from tests.aggregation.toy import release_signs

BUDGET = {"epsilon": 1.0, "delta": 1e-6, "seed": 0}
EXACT = {"epsilon": 1e5, "delta": 1e-6, "seed": 0, "pure": True}


def make_frame(**sizes):
    return pl.DataFrame({"key": np.repeat(list(sizes), list(sizes.values()))}).with_columns(x=1.0)


@pytest.mark.parametrize("release", [release_signs, partial(pa.quantile, q=0.5), pa.geometric_median])
def test_statistic_without_per_equals_table_with_one_key(release):
    data = make_frame(a=3000).with_columns(x=np.linspace(1, 2, 3000))
    result, table = release(data.drop("key"), per=None, **BUDGET), release(data, per="key", keys=["a"], **BUDGET)
    fields = result if isinstance(result, dict) else vars(result)
    for name in ("value", "noise", "status", "rows"):
        assert np.array_equal(fields[name], getattr(table, name)[0])


@pytest.mark.parametrize("options", [{"keys": ["a"]}, {"max_keys": 2}])
def test_key_options_require_per(options):
    with pytest.raises(pa.InvalidInput, match="require per="):
        release_signs(np.ones(500), per=None, **options, **BUDGET)


def test_public_keys_are_returned_in_order():
    table = release_signs(make_frame(a=30, b=20, other=50), keys=["b", "absent", "a"], **EXACT)
    assert table.keys == ["b", "absent", "a"]
    assert table.rows.tolist() == [20, 0, 30]
    assert table.threshold is None


@pytest.mark.parametrize("pure", [False, True])
def test_selection_returns_large_keys_sorted(pure):
    table = release_signs(make_frame(z=900, rare=3, a=600), pure=pure, **BUDGET)
    assert table.keys == ["a", "z"]
    assert table.value[:, 0] == pytest.approx([600, 900], abs=50)
    assert table.rows == pytest.approx([600, 900], abs=80)
    assert (table.guarantee.epsilon, table.guarantee.delta) == (1.0, 1e-6)


@pytest.mark.parametrize("sizes", [{"rare": 2}, {}])
def test_empty_selection_is_charged(sizes, tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5)
    data = make_frame(**sizes) if sizes else make_frame(a=1).clear()
    table = release_signs(data, ledger=ledger, **BUDGET)
    assert (table.keys, table.value.shape, len(table.to_frame())) == ([], (0, 1), 0)
    assert "no key has enough rows" in repr(table)
    assert ledger.remaining.epsilon == 2


def test_table_makes_one_labelled_charge(tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5)
    release_signs(make_frame(a=500, b=500).with_columns(year=2020), per=["key", "year"], ledger=ledger, **BUDGET)
    assert [entry.purpose for entry in ledger.charges] == ["signs of x per key, year"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delta": 0.0, "pure": True}, "keys=.*delta above 0"),
        ({"max_keys": 2}, "groups="),
        ({"max_keys": 0}, "max_keys.* must be"),
        ({"per": "region"}, "region"),
        ({"keys": ["a", "a"]}, "keys="),
        ({"keys": []}, "keys="),
        ({"keys": list("abcd")}, "at most 3 values"),
    ],
)
def test_invalid_options_are_not_charged(options, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "MAX_VALUES", 3)
    ledger = pa.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5)
    with pytest.raises(pa.InvalidInput, match=cause):
        release_signs(make_frame(a=500), ledger=ledger, **BUDGET | options)
    assert ledger.remaining.epsilon == 3


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(("neighbors", "steps"), [("add-remove", 1), ("replace", 2)])
@pytest.mark.parametrize("max_keys", [1, 2])
def test_noise_scale_matches_proof(pure, neighbors, steps, max_keys):
    rows = make_frame(a=1).with_columns(key=0, person=0)
    budget = BUDGET | {"delta": 0.0 if pure else 1e-6, "neighbors": neighbors, "pure": pure}
    table = release_signs(rows, keys=range(4000), groups="person", max_keys=max_keys, **budget)
    expected = steps * (max_keys * math.sqrt(2) if pure else math.sqrt(max_keys) / compute_gaussian_mu(1.0, 1e-6))
    assert table.value.std() == pytest.approx(expected, rel=0.05)


def test_selection_and_the_statistic_share_one_budget():
    data = pl.DataFrame({"key": np.arange(400_000) % 2000, "x": 1.0})
    table = release_signs(data, neighbors="add-remove", rows_needed=130, **BUDGET)
    spent = 1 / table.rows.var() + 1 / table.value.var()
    assert len(table.keys) == 2000
    assert spent == pytest.approx(compute_gaussian_mu(1.0, 0.9e-6) ** 2, rel=0.08)
    assert table.rows.std() == pytest.approx(table.rows_noise, rel=0.05)
    assert table.value.var() < table.rows.var() / 10


def test_group_contributions_are_bounded_by_max_keys():
    visits = pl.DataFrame({"person": np.arange(6000) // 20, "key": np.arange(6000) % 5, "x": 1.0})
    table = release_signs(visits, groups="person", max_keys=2, **EXACT)
    assert table.rows.sum() == 2 * 300
    assert table.rows == pytest.approx([120] * 5, abs=35)
    assert table.guarantee.unit == "group"
    assert "max_keys=2" in repr(table)


def test_max_keys_is_clamped_to_public_key_count():
    def release_with_limit(max_keys):
        return release_signs(
            make_frame(a=5).with_columns(p=0), keys=["a", "b"], groups="p", max_keys=max_keys, **BUDGET
        )

    assert release_with_limit(50).to_dict() == release_with_limit(2).to_dict()


def test_keys_dropped_by_max_keys_are_never_selected(monkeypatch):
    monkeypatch.setattr(selection, "compute_threshold", lambda *_: -np.inf)
    rows = pl.DataFrame({"person": 0, "key": range(300), "x": 1.0})
    assert len(release_signs(rows, groups="person", max_keys=2, **BUDGET).keys) == 2


@pytest.mark.parametrize("rare", [["0 first"], ["zz"], [None], ["1", "1.5"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_result_is_independent_of_unpublished_keys(rare, dtype, monkeypatch):
    monkeypatch.setattr(Noise, "add_gaussian", lambda _, statistic, *__: np.asarray(statistic, float))
    monkeypatch.setattr(selection, "_MAX_SINGLETON_KEYS", np.inf)  # the noisy count of keys is a release

    def release_keys(keys):
        return release_signs(pd.DataFrame({"key": pd.Series(keys, dtype=dtype), "x": 1.0}), **BUDGET)

    common = ["b", "a"] * 400
    without, added = release_keys(common), release_keys(rare + common[::-1])
    assert repr(vars(added)) == repr(vars(without))
    pd.testing.assert_frame_equal(added.to_frame(), without.to_frame())


def test_a_series_can_select_keys(tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5)
    series = ledger.series("quarterly", epsilon=2.0, delta=1e-6, releases=4)
    assert release_signs(make_frame(a=900, rare=1), budget=series, seed=0).keys == ["a"]
    assert ledger.remaining.epsilon == 1


@pytest.mark.parametrize("kind", ["pandas", "pyarrow", "csv", "parquet", "dask"])
def test_sources_give_equal_tables_with_matching_backend(kind, tmp_path):
    data = make_frame(b=500, rare=1, a=700)
    data.write_csv(tmp_path / "rows.csv")
    data.write_parquet(tmp_path / "rows.parquet")
    source, library = {
        "pandas": lambda: (data.to_pandas(), "pandas"),
        "pyarrow": lambda: (data.to_arrow(), "pyarrow"),
        "dask": lambda: (pytest.importorskip("dask.dataframe").from_pandas(data.to_pandas(), 3), "pandas"),
    }.get(kind, lambda: (tmp_path / f"rows.{kind}", "polars"))()
    table = release_signs(source, **BUDGET)
    assert table.to_dict() == release_signs(data, **BUDGET).to_dict()
    assert type(table.to_frame()).__module__.startswith(library)
