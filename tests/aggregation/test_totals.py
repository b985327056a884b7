"""A table's margins cover all their rows, add up, and share one budget with its cells."""

import pickle
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privagg as pa
from privagg import ALL
from privagg.aggregation import counts, layout
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.selection import NoisyCounts
from tests.aggregation.toy import release_signs

BUDGET = {"epsilon": 1.0, "delta": 1e-6, "seed": 0}
EXACT = {"epsilon": 1e5, "delta": 1e-6, "seed": 0, "pure": True}
PER, QUARTILES = ["region", "sex", "school"], np.array([0.25, 0.5, 0.75])
CELLS = list(product(range(4), range(2), range(5)))


def make_counts(sizes):
    return pl.DataFrame(
        [(*key, 1.0) for key, size in sizes.items() for _ in range(size)], ["a", "b", "x"], orient="row"
    )


def make_pay(row_count=60_000, effect=0.2):
    rng = np.random.default_rng(0)
    keys = {name: rng.integers(size, size=row_count) for name, size in zip(PER, (4, 2, 5), strict=True)}
    return pl.DataFrame({**keys, "pay": rng.lognormal(10 + effect * sum(keys.values()), 0.5)})


PAY = make_pay()


def contains_key(margin, key):
    return all(value is ALL or value == other for value, other in zip(margin, key, strict=True))


def filter_rows(data, key):
    return data.filter(True, **{name: value for name, value in zip(PER, key, strict=True) if value is not ALL})


def get_rank_errors(data, table):
    """As fractions of each key's rows."""
    errors = []
    for key, values in zip(table.keys, table.value[..., 0], strict=True):
        rows = np.sort(filter_rows(data, key)["pay"])
        below, through = (np.searchsorted(rows, values, side) / len(rows) for side in ("left", "right"))
        errors.append(np.maximum(np.maximum(below - QUARTILES, QUARTILES - through), 0))
    return np.array(errors)


def assert_counts_add_up(table, row_counts):
    cells = [index for index, key in enumerate(table.keys) if ALL not in key]
    for key, count in zip(table.keys, row_counts, strict=True):
        assert np.array_equal(count, sum(row_counts[index] for index in cells if contains_key(key, table.keys[index])))


def test_margins_follow_the_cells_from_fine_to_coarse():
    data = make_counts({("s", 2): 30, ("n", 2): 20, ("s", 1): 10})
    table = release_signs(data, per=["a", "b"], totals=True, **EXACT)
    assert table.keys[3:] == [("n", ALL), ("s", ALL), (ALL, 1), (ALL, 2), (ALL, ALL)]
    assert table.rows.tolist() == np.rint(table.value[:, 0]).tolist() == [20, 10, 30, 20, 40, 10, 50, 60]
    assert pickle.loads(pickle.dumps(table)).keys[-1][0] is ALL


def test_listed_subsets_keep_the_order_of_public_keys_and_skip_other_rows():
    data = make_counts({("s", 2): 30, ("n", 2): 20, ("unlisted", 2): 99})
    table = release_signs(data, per=["a", "b"], keys=[("s", 2), ("n", 2)], totals=[[], ["a"], ["b", "a"]], **EXACT)
    assert table.keys[2:] == [("s", ALL), ("n", ALL), (ALL, ALL)]
    assert table.rows[-1] == round(table.value[-1, 0]) == 50
    assert "only the rows whose key is listed" in repr(table)


@pytest.mark.parametrize("max_remainders", [4, 100])
def test_totals_include_unpublished_keys_without_naming_them(max_remainders, monkeypatch):
    monkeypatch.setattr(layout, "_MAX_REMAINDERS", max_remainders)
    rare = {(f"rare {index}", "f"): 1 for index in range(900)}
    data = make_counts({("n", "f"): 2000, ("n", "m"): 2000, ("s", "m"): 2000} | rare)
    table = release_signs(data, per=["a", "b"], totals=True, **BUDGET)
    assert table.keys[3:] == [("n", ALL), ("s", ALL), (ALL, "f"), (ALL, "m"), (ALL, ALL)]
    assert table.value[3:, 0] == pytest.approx([4000, 2000, 2900, 4000, 6900], abs=150)
    assert table.rows[3:] == pytest.approx([4000, 2000, 2900, 4000, 6900], abs=120)
    assert table.rows[3] == table.rows[0] + table.rows[1]
    assert table.rows[-1] == table.rows[5] + table.rows[6]


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}])
@pytest.mark.parametrize("row_count", [0, 3000])
def test_grand_total_is_published_without_any_cell(row_count, options):
    data = pl.DataFrame({"key": np.arange(row_count), "x": np.ones(row_count), "weight": np.full(row_count, 3.0)})
    table = release_signs(data, totals=True, columns=["x"], **options, **BUDGET)
    assert table.keys == [ALL]
    assert table.rows[0] == pytest.approx(row_count, abs=4 * table.rows_noise)
    assert table.value[0, 0] == pytest.approx(row_count, abs=50)


def test_cells_counts_and_margins_share_one_budget():
    data = make_counts({("a", 0): 1})
    keys = list(product("ab", range(3)))
    table = release_signs(data, per=["a", "b"], keys=keys, totals=True, neighbors="add-remove", **BUDGET)
    stds = [table.rows_noise, *table.noise[[0, 6, 8, 11], 0]]
    assert sum(std**-2 for std in stds) == pytest.approx(compute_gaussian_mu(1.0, 1e-6) ** 2)


def test_margin_pays_for_a_person_in_several_of_its_cells():
    data = make_counts({("a", 0): 1}).with_columns(person=0)
    options = {"per": ["a", "b"], "keys": list(product("a", range(4))), "groups": "person", "totals": [[]]}
    table = release_signs(data, **options, max_keys=4, neighbors="add-remove", **BUDGET)
    spent = 4 * table.rows_noise**-2 + 4 * table.noise[0, 0] ** -2 + (4 / table.noise[-1, 0]) ** 2
    assert spent == pytest.approx(compute_gaussian_mu(1.0, 1e-6) ** 2)


@given(*[st.lists(st.floats(-1e4, 1e6), min_size=size, max_size=8) for size in (1, 0)], st.floats(0.1, 1e3))
def test_parts_are_non_negative_integers_that_keep_large_counts(cells, remainders, std):
    noisy = NoisyCounts(np.array(cells), std), NoisyCounts(np.array(remainders), std)
    parts = counts.round_parts(counts.denoise_parts(*noisy, np.arange(len(remainders)) % 2 == 0))
    assert np.all((parts >= 0) & (parts % 1 == 0))
    assert all(abs(part - count) <= 1 for part, count in zip(parts, cells + remainders, strict=True) if count > 7 * std)


def test_empty_cells_do_not_inflate_the_total():
    noisy = NoisyCounts(np.append(5000, np.random.default_rng(0).laplace(0, 10, 2500)), 10 * 2**0.5)
    total = counts.denoise_parts(noisy, NoisyCounts(np.empty(0), 0.0), np.empty(0, bool)).sum()
    assert total == pytest.approx(5000, abs=2000)  # clipping each count would add 12,500


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per": None, "totals": True}, "totals= requires per="),
        ({"totals": [["region"]]}, "totals= names 'region'"),
        ({"totals": "a"}, "must be True, or a list"),
        ({"per": list("abcdefg"), "totals": True}, "at most 64 subsets"),
    ],
)
def test_invalid_totals_are_not_charged(options, cause, tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5)
    data = pl.DataFrame(dict.fromkeys("abcdefgx", (1.0,)))
    with pytest.raises(pa.InvalidInput, match=cause):
        release_signs(data, ledger=ledger, **{"per": "a"} | options, **BUDGET)
    assert not ledger.charges


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"keys": CELLS}, {"delta": 1e-6}])
@pytest.mark.parametrize("effect", [0.2, 2.0])
def test_rank_error_with_totals_is_below_double(options, effect):
    data = make_pay(effect=effect)

    def measure_errors(totals):
        arguments = {"per": PER, "epsilon": 1.0, "totals": totals, **options}
        return np.mean([get_rank_errors(data, pa.quantile(data, QUARTILES, **arguments, seed=n)) for n in range(8)], 0)

    errors = measure_errors(True)
    assert max(errors[:40].mean(), errors[40:].mean()) < 2 * measure_errors(False).mean()


@pytest.mark.parametrize("levels", [0.5, [0.75, 0.25, 0.5]])
def test_margins_have_intervals_and_counts_that_add_up(levels):
    data = PAY.with_columns(bonus=pl.when(pl.col("pay") > 30_000).then(pl.col("pay")))
    table = pa.quantile(data, levels, per=PER, totals=True, **BUDGET | {"epsilon": 4.0})
    exact = np.array([np.quantile(filter_rows(PAY, key)["pay"], levels) for key in table.keys[40:]])
    assert len(table.keys) == 90
    assert np.mean((table.lower[40:, ..., 0] <= exact) & (exact <= table.upper[40:, ..., 0])) > 0.95
    assert np.median(table.upper[40:, ..., 0] / table.lower[40:, ..., 0]) < 1.5
    assert_counts_add_up(table, table.rows)
    assert_counts_add_up(table, table.counts)


@pytest.mark.parametrize(
    "values",
    [
        pl.when(pl.col("pay") > 55_000).then(49.99).otherwise(9.99),
        (pl.col("pay") // 20_000),
        pl.when(pl.col("pay") > 60_000).then("pay").otherwise(0.0),
    ],
)
def test_margins_find_tied_values(values):
    data = PAY.with_columns(pay=values)
    table = pa.quantile(data, QUARTILES, per=PER, keys=CELLS, totals=True, epsilon=1.0, seed=0)
    assert get_rank_errors(data, table)[40:].mean() < 0.008


@pytest.mark.parametrize(("step", "offset"), [(0.5, 0.5), (5.0, 4.99)])
def test_margins_are_accurate_beside_many_heavy_ties(step, offset):
    data = PAY.with_columns(pay=step * np.random.default_rng(0).binomial(9, 0.2 + 0.15 * PAY["region"]) + offset)
    table = pa.quantile(data, QUARTILES, per=PER, keys=CELLS, totals=True, epsilon=1.0, seed=0)
    assert np.nanmax(get_rank_errors(data, table)[40:]) < 0.12


@pytest.mark.parametrize("bounds", [None, (0, 1e6)])
def test_margin_of_blank_cells_is_not_interpolated_between_other_cells(bounds):
    data = PAY.with_columns(pay=np.random.default_rng(0).normal(np.array([500, 50, 50, 1000])[PAY["region"]], 5))
    data = data.filter((pl.col("region") > 0) | (pl.int_range(60_000) % 10 == 0))
    table = pa.quantile(data, QUARTILES, per=PER, keys=CELLS, totals=True, bounds=bounds, epsilon=1.0, seed=0)
    index = table.keys.index((0, ALL, ALL))
    assert np.all((table.status[index] != pa.Status.OK) | (np.abs(table.value[index] - 500) < 15))


def test_margins_keep_the_levels_of_the_cells():
    table = pa.quantile(PAY, 1, per="region", keys=range(4), columns=["pay"], totals=True, epsilon=1.0, seed=0)
    assert np.mean(PAY["pay"].to_numpy() < table.value[-1, 0]) == pytest.approx(table.levels[0], abs=0.008)


@pytest.mark.parametrize("levels", [[0, 0.5, 1, 0.5], [0.5, 0.9, 0.99]])
def test_grand_total_has_the_outer_levels_that_cells_lack(levels):
    table = pa.quantile(PAY, levels, per=PER, keys=CELLS, totals=True, epsilon=1.0, seed=0)
    ranks = np.searchsorted(np.sort(PAY["pay"]), table.value[-1, :, 0]) / len(PAY)
    assert np.isfinite(table.value[-1]).all()
    assert ranks == pytest.approx(table.levels, abs=0.008)


def test_summed_histograms_include_unpublished_rows():
    rare = pl.DataFrame({"region": np.arange(10_000) + 4, "sex": 0, "school": 0, "pay": 1e9}, PAY.schema)
    data = pl.concat([PAY, rare])
    table = pa.quantile(data, QUARTILES[:2], per=PER, totals=True, **BUDGET)
    assert np.mean(data["pay"].to_numpy() < table.value[-1, 1, 0]) == pytest.approx(0.5, abs=0.01)
    assert table.rows[-1] == pytest.approx(70_000, abs=500)


def test_totals_work_with_weights_groups_and_a_series(tmp_path):
    data = PAY.with_columns(person=pl.int_range(60_000) // 3, weight=1.0 + 3 * pl.col("sex"))
    series = pa.Ledger(tmp_path / "b.db", epsilon=4, delta=1e-6).series("s", epsilon=4, delta=1e-6, releases=2)
    options = {"groups": "person", "weights": "weight", "budget": series, "seed": 0}
    table = pa.quantile(data, QUARTILES, per=PER, totals=True, **options)
    expected = np.quantile(data["pay"], QUARTILES, weights=data["weight"], method="inverted_cdf")
    assert table.value[-1, :, 0] == pytest.approx(expected, rel=0.03)
    assert table.rows[-1] == pytest.approx(20_000, rel=0.02)
    assert series.remaining == 1
    assert_counts_add_up(table, table.rows)


@pytest.mark.parametrize("options", [{}, {"groups": "person"}, {"groups": "person", "max_keys": 2}])
def test_geometric_median_has_totals(options):
    rng = np.random.default_rng(0)
    keys = np.arange(12_000) % 3
    data = pl.DataFrame({"key": keys, "person": np.arange(12_000) // 2, "x": rng.normal(keys), "y": rng.normal(-keys)})
    table = pa.geometric_median(data, per="key", columns=["x", "y"], totals=True, **options, **BUDGET)
    assert table.keys == [0, 1, 2, ALL]
    assert table.value[-1] == pytest.approx([1, -1], abs=0.15)
    assert table.rows[-1] == table.rows[:-1].sum()


@pytest.mark.parametrize("kind", ["csv", "dask"])
def test_sources_give_equal_totals(kind, tmp_path):
    data = PAY.head(12_000).select("sex", "school", "pay")
    data.write_csv(source := tmp_path / "pay.csv")
    if kind == "dask":
        source = pytest.importorskip("dask.dataframe").from_pandas(data.to_pandas(), 3)
    tables = [pa.quantile(each, QUARTILES, per=["sex", "school"], totals=True, **BUDGET) for each in (data, source)]
    assert tables[0].keys == tables[1].keys
    assert tables[1].value == pytest.approx(tables[0].value, rel=0.15)
    assert np.array_equal(tables[0].rows, tables[1].rows)


def test_grand_total_of_small_cells_has_a_value_and_counts_people():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(4000), rng.integers(1, 40, 4000))
    keys = {"a": rng.integers(3, size=len(people)), "b": rng.integers(12, size=len(people))}
    data = pl.DataFrame({"person": people, "x": rng.normal(50, 5, len(people))} | keys)
    table = pa.quantile(data, 0.5, per=["a", "b"], groups="person", totals=True, **BUDGET)
    assert 1 < len(table.keys) < 52
    assert table.rows[-1] == pytest.approx(4000, abs=350)
    assert table.value[-1, 0] == pytest.approx(50, abs=1.5)


def test_keys_of_an_earlier_table_may_hold_margins():
    data = make_counts({("n", 1): 10})
    keys = [("n", 1), ("n", ALL)]
    assert release_signs(data, per=["a", "b"], keys=keys, totals=[["a"]], **EXACT).keys == keys


def test_other_spellings_count_towards_a_margin(tmp_path):
    rare = {("NORTH", f"rare {index}"): 1 for index in range(50)}
    make_counts({("North", "f"): 300, ("north", "m"): 100} | rare).write_csv(tmp_path / "rows.csv")
    table = release_signs(tmp_path / "rows.csv", per=["a", "b"], totals=[["a"]], **EXACT)
    assert table.keys == [("North", "f"), ("North", "m"), ("North", ALL)]
    assert table.rows.tolist() == [300, 100, 450]
