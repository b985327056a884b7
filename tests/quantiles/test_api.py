"""`quantile` as its callers see it."""

import json
from datetime import UTC, date, datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

import privagg as pa
from privagg.data.local import create_rows
from privagg.data.rows import Rows
from privagg.quantiles import bins, counts, estimate, mechanism, pivots, prior, sorting, windows
from tests.quantiles.helpers import get_rank_errors

RANDOM = np.random.default_rng(0)
PAY = RANDOM.lognormal(10, 0.6, 4000)
AGE = RANDOM.integers(30, 45, 4000)
FRAME = pd.DataFrame({"pay": PAY, "age": AGE})
QUARTILES = [0.25, 0.5, 0.75]

quantile = partial(pa.quantile, epsilon=1.0, seed=0)
add_remove = partial(quantile, neighbors="add-remove")


def repeat_release(column, q, runs, **options):
    """Independent releases, as the keys of a table."""
    return add_remove(
        np.tile(column, runs), q, per=np.repeat(np.arange(runs), len(column)), keys=range(runs), **options
    )


def test_shapes_and_order_follow_q():
    assert quantile(FRAME, 0.5).value.shape == (2,)
    assert quantile(FRAME, [0.5]).value.shape == (1, 2)
    result = quantile(FRAME, [0.75, 0.25, 0.75])
    assert result.value[0, 0] == result.value[2, 0] > result.value[1, 0]
    assert result.quantiles == result.levels == (0.75, 0.25, 0.75)
    assert (result.columns, result.guarantee.delta, result.guarantee.neighbors) == (("pay", "age"), 0, "replace")


@pytest.mark.parametrize(
    "column",
    [PAY, -PAY, PAY * 1e-200, PAY * 1e200, 1.7e18 + PAY * 1e6, PAY - 22_000, PAY * (AGE > 36)],
    ids=["plain", "negative", "tiny", "huge", "timestamps", "around zero", "half zero"],
)
def test_no_bounds_are_needed(column):
    result = add_remove(column, QUARTILES)
    assert result.reliable
    assert get_rank_errors(column, result.value[:, 0], QUARTILES).max() < 5 * result.rank_noise


@pytest.mark.parametrize("tie", [0.0, 12.0, -0.07, 522.32, 1 / 3, np.pi * 1e-80, np.float32(19.99)])
def test_tied_rows_give_their_exact_value(tie):
    column = np.concatenate([np.full(300, tie), tie + RANDOM.normal(size=200).astype(type(tie))])
    assert quantile(column, 0.5).value[0] == tie


def test_one_tie_may_hold_many_quantiles():
    assert quantile(np.repeat([0, 5], [3000, 1000]), [0.1, 0.3, 0.5, 0.6, 0.9]).value[:, 0].tolist() == [0, 0, 0, 0, 5]


def test_median_of_fifty_rows_has_small_rank_error():
    errors = [get_rank_errors(PAY[:50], add_remove(PAY[:50], 0.5, seed=seed).value, 0.5) for seed in range(60)]
    assert np.mean(errors) < 2


def test_missing_cells_are_skipped_column_by_column():
    result = quantile(FRAME.assign(age=np.where(np.median(PAY) < PAY, np.nan, AGE)), 0.5)
    assert get_rank_errors(PAY, result.value[0], 0.5) < 30
    assert result.value[1] == 37
    assert result.rows == pytest.approx(4000, abs=6 * result.rows_noise)


def test_infinite_cells_count_as_large_values():
    assert get_rank_errors(PAY, quantile(np.where(PAY > 30_000, np.inf, PAY), 0.5).value, 0.5) < 20


def test_an_empty_column_is_nan_and_named():
    result = quantile(FRAME.assign(bonus=np.nan), 0.5)
    assert np.isnan(result.value).tolist() == [False, False, True]
    assert result.status.tolist() == ["ok", "ok", "too_few_rows"]
    assert not result.reliable
    assert not result.to_table().reliable.any()
    assert "bonus" in result.notes[0]


def test_extreme_levels_move_inward_with_note():
    result = add_remove(PAY, [0, 0.5, 1])
    assert result.reliable
    assert 0 < result.levels[0] <= 0.05 < 0.95 <= result.levels[2] < 1
    assert PAY.min() < result.value[0, 0] < np.quantile(PAY, 0.06)
    assert get_rank_errors(PAY, result.value[:, 0], [0, 0.5, 1]).max() <= result.rank_error
    assert "moved inward" in result.notes[0]


def test_too_few_rows_raise_or_are_unreliable_by_neighbors(tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-5)
    with pytest.raises(pa.NotEnoughData, match=r"20 rows are too few.*at least 8"):
        quantile(PAY[:20], 0.5, ledger=ledger)
    with pytest.raises(pa.NotEnoughData, match="use per="):
        quantile(FRAME, 0.5, groups="age", ledger=ledger)
    assert ledger.remaining.epsilon == 5
    for count in (0, 5):
        result = add_remove(PAY[:count], 0.5)
        assert not result.reliable
        assert "NOT RELIABLE" in repr(result)


@pytest.mark.parametrize("count", [0, 3, 20, 45])
def test_single_value_is_never_outside_the_rows(count):
    column = 1.7e9 + PAY[:count]
    values = np.array([add_remove(column, 0.5, seed=seed).value for seed in range(25)])
    assert not ((values < column.min(initial=np.inf)) | (values > column.max(initial=-np.inf))).any()


def test_outer_level_is_nan_with_a_status_and_a_note():
    result = quantile(PAY, [0.9999, 0.5])
    assert result.status[:, 0].tolist() == ["level_too_extreme", "ok"]
    assert result.levels == (0.9999, 0.5)
    assert result.notes[0].endswith("blank: 0.9999")


@pytest.mark.slow
def test_deciles_of_1000_rows_are_answered():
    assert all(quantile(np.log(PAY[:1000]) - 10, np.arange(1, 10) / 10, seed=seed).reliable for seed in range(60))


def test_replacing_costs_a_single_outer_level_no_more_than_the_median():
    assert quantile(PAY, 0.9, confidence=None).rank_noise == quantile(PAY, 0.5, confidence=None).rank_noise


@pytest.mark.parametrize(
    "bounds",
    [
        (date(2020, 1, 1), np.datetime64("2020-01-03")),
        (datetime(2020, 1, 1, tzinfo=UTC), pd.Timestamp("2020-01-03T01:00+01:00")),
    ],
)
def test_bounds_of_a_time_column_are_times(bounds):
    result = quantile(pd.DataFrame({"time": np.full(500, np.datetime64("2020-02-01T00:00:00"))}), 0.5, bounds=bounds)
    assert result.value[0] == datetime(2020, 1, 3, tzinfo=UTC).timestamp()
    assert "bounds" in result.notes[0]


@pytest.mark.parametrize("q", [0.5, QUARTILES], ids=str)
def test_dates_are_multiples_of_a_day(q):
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(3000, size=8000)
    table = quantile(pl.DataFrame({"key": np.arange(8000) % 2, "day": days}), q, per="key", keys=[0, 1], totals=True)
    assert (np.array([table.value, table.lower, table.upper]) % 86_400 == 0).all()


def test_bounds_answer_too_few_rows():
    assert 0 <= quantile(PAY[:3], 0.5, bounds=(0, 1e5)).value[0] <= 1e5


@pytest.mark.parametrize("bounds", [5, (1, 1), (2, 1), (0, np.inf), (0, np.nan), (0, 1, 2), ("0", "1"), (0, None)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(pa.InvalidInput, match="bounds must"):
        quantile(PAY, 0.5, bounds=bounds)


@pytest.mark.parametrize("confidence", [0, 1, 95, np.nan, "0.9", True])
def test_bad_confidence_is_refused(confidence):
    with pytest.raises(pa.InvalidInput, match="confidence must"):
        quantile(PAY, 0.5, confidence=confidence)


def test_rank_bound_holds_for_worst_case_prior():
    """Adjacent floats, whose mass is the least there is, beside a gap that holds nearly all of the prior."""
    column = np.append(np.full(160, -1e300), np.pi * 1e-200 + np.arange(240) * np.spacing(np.pi * 1e-200))
    results = [add_remove(column, 0.5, confidence=None, seed=seed) for seed in range(20)]
    errors = get_rank_errors(column, [result.value[0] for result in results], 0.5)
    assert results[0].rank_error / 2 < errors.mean() <= errors.max() <= results[0].rank_error


def test_delta_is_spent_only_if_it_reduces_error():
    wide = np.tile(PAY[:, None], 60)
    assert quantile(PAY, 0.5, delta=1e-6).guarantee.delta == 0
    result = add_remove(wide, 0.5, delta=1e-6)
    assert result.guarantee.delta == 1e-6
    assert result.rank_noise < add_remove(wide, 0.5).rank_noise / 2


def test_a_ledger_and_a_series_are_charged(tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=3, delta=1e-5)
    quantile(FRAME, QUARTILES, ledger=ledger)
    year = ledger.series("monthly", epsilon=2, delta=1e-6, releases=1)
    assert pa.quantile(PAY, 0.5, budget=year).reliable
    assert ledger.remaining.epsilon == 0
    with pytest.raises(pa.BudgetExceeded, match="monthly"):
        pa.quantile(PAY, 0.5, budget=year)


@pytest.mark.parametrize("q", [-0.1, 50, np.nan, [], [[0.5]], [0.5, [0.6]], "0.5", None, True, np.linspace(0, 1, 1002)])
def test_invalid_level_is_rejected(q):
    with pytest.raises(pa.InvalidInput, match="q must"):
        quantile(PAY, q)


@pytest.mark.parametrize("epsilon", [1e-6, 1e-4, 1e9, 1e300])
def test_any_epsilon_gives_a_result(epsilon):
    result = add_remove(PAY[:101], [0.5], epsilon=epsilon)
    assert result.reliable == (epsilon > 1)
    assert epsilon < 1 or result.value[0, 0] == np.median(PAY[:101])
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert repr(result)


def test_an_epsilon_that_is_lost_in_rounding_is_refused():
    with pytest.raises(pa.InvalidInput, match="epsilon must be at least"):
        add_remove(PAY, 0.5, epsilon=1e-320)


def test_a_median_near_zero_is_not_drawn_to_tiny_numbers():
    values = repeat_release(np.linspace(-1, 1, 400) + 0.02, 0.5, 500).value
    assert np.mean(np.abs(values) < 1e-6) < 0.02


@pytest.mark.parametrize("options", [{}, {"per": AGE, "keys": [30]}])
def test_more_rows_than_the_proof_covers_are_refused(options, monkeypatch):
    monkeypatch.setattr("privagg.data.rows.MAX_ROWS", 3999)
    with pytest.raises(pa.InvalidInput, match="limit is 3,999 rows"):
        quantile(PAY, 0.5, **options)


def test_the_result_prints_converts_and_plots():
    result = quantile(FRAME, QUARTILES)
    assert all(part in repr(result) for part in ("pay p25", "age p75", "±", "from the exact rank"))
    assert json.loads(json.dumps(result.to_dict()))["value"] == result.value.tolist()
    assert result.to_frame()["pay"].tolist() == result.value[:, 0].tolist()
    assert quantile(pl.from_pandas(FRAME), 0.5).to_frame()["quantile"].to_list() == [0.5]
    assert len(result.plot().axes) == 2


def test_a_table_has_quantiles_for_each_key():
    table = add_remove(FRAME.assign(old=AGE > 36), [0.75, 0.25], per="old", delta=1e-6)
    assert table.value.shape == (2, 2, 2)
    assert table.value[:, :, 1] == pytest.approx(np.array([[35, 31], [42.5, 38.5]]), abs=0.5)


def test_files_and_dask_are_streamed(tmp_path, monkeypatch):
    import dask.dataframe as dd

    monkeypatch.setattr(Rows, "sample_limit", 10)
    monkeypatch.setattr(windows, "MAX_FETCHED", 1000)
    FRAME.to_parquet(tmp_path / "pay.parquet")
    for source in (tmp_path / "pay.parquet", dd.from_pandas(FRAME, npartitions=3)):
        result = add_remove(source, QUARTILES, epsilon=8, progress=True)
        assert get_rank_errors(PAY, result.value[:, 0], QUARTILES).max() < 5
        assert result.value[:, 1].tolist() == [33, 37, 41]


def test_a_large_sparse_matrix_is_not_made_dense(monkeypatch):
    monkeypatch.setattr(sorting, "MAX_COPIED", 1000)
    monkeypatch.setattr(sorting, "sort_rows", None)
    assert quantile(csr_array(np.c_[AGE, AGE * (AGE > 41)]), 0.5).value.tolist() == [37, 0]


def test_nothing_is_compiled_after_the_warm_up(monkeypatch):
    def count_signatures():
        loops = [loop for module in (bins, counts, mechanism, pivots, prior, sorting) for loop in vars(module).values()]
        return sum(len(getattr(loop, "signatures", ())) for loop in loops)

    readonly = np.asfortranarray(FRAME.to_numpy(np.float32))
    readonly.flags.writeable = False
    for limit in (10**6, 10):
        monkeypatch.setattr(Rows, "sample_limit", limit)
        estimate.warm_up(create_rows(PAY[:, None], weights=np.ones(len(PAY))))
        before = count_signatures()
        quantile(readonly, 0.5)
        quantile(readonly, np.arange(1, 20) / 20, groups=np.arange(len(readonly)) // 2)
        quantile(readonly, QUARTILES, per=AGE % 2, keys=[0, 1])
        assert count_signatures() == before
