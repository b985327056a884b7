"""`k_medians` as users call it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

import privagg as pa
from privagg.clustering.assignment import _assign_keys

BUDGET = {"epsilon": 1.0, "delta": 1e-6, "neighbors": "add-remove", "seed": 0}
CENTERS = np.array([[0.0, 0.0], [12.0, 0.0], [0.0, 12.0], [12.0, 12.0]])
SIZES = [2400, 1800, 1200, 600]
LABELS = np.repeat(np.arange(4), SIZES)
ROWS = CENTERS[LABELS] + np.random.default_rng(0).normal(size=(len(LABELS), 2))
FRAME = pl.DataFrame({"x": ROWS[:, 0], "y": ROWS[:, 1]})


def get_max_error(value, expected=CENTERS):
    """The largest distance from an expected centre to the nearest one found."""
    return np.nanmin(cdist(expected, value), axis=1).max()


@pytest.fixture(scope="module")
def result():
    return pa.k_medians(FRAME, 4, **BUDGET)


def test_centers_and_sizes_are_in_order_of_size(result):
    assert result.value == pytest.approx(CENTERS, abs=0.3)
    assert result.rows == pytest.approx(SIZES, abs=4 * result.rows_noise)
    assert result.reliable.tolist() == [True] * 4
    assert result.notes == ()


def test_predict_finds_columns_by_name(result):
    np.testing.assert_array_equal(result.predict(ROWS), LABELS)
    frame = pd.DataFrame({"name": ["a", "b"], "y": [0, np.nan], "x": [11, 0]})
    assert result.predict(frame).tolist() == [1, -1]
    assert result.predict(np.empty((0, 2))).shape == (0,)
    with pytest.raises(pa.InvalidInput, match="3 columns, but the centres have 2"):
        result.predict(np.zeros((1, 3)))


def test_result_converts_to_frame_text_and_files(result, tmp_path):
    frame = result.to_frame()
    assert frame["cluster"].to_list() == [0, 1, 2, 3]
    np.testing.assert_array_equal(frame.select("x", "y"), result.value)
    assert "k = 4" in repr(result)
    assert "<td" in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict()))["rows"] == result.rows.tolist()
    result.write(tmp_path / "centres.csv")
    assert pl.read_csv(tmp_path / "centres.csv").select("x", "y").to_numpy() == pytest.approx(CENTERS, abs=0.3)


@pytest.mark.parametrize(
    "extra",
    [
        np.full((60, 2), -9999.0),
        np.full((300, 2), 9.97e36),
        np.full((3000, 2), np.nan),
        np.c_[np.full(300, -9999.0), ROWS[:300, 1]],
        1e6 * ROWS[:300],
    ],
    ids=["fill", "huge fill", "missing", "fill in one column", "scattered"],
)
def test_outliers_are_omitted_with_note(extra):
    result = pa.k_medians(np.vstack([ROWS, extra]), 4, **BUDGET | {"epsilon": 4.0})
    assert get_max_error(result.value) < 0.3
    assert result.rows.sum() == pytest.approx(len(ROWS), abs=8 * result.rows_noise)
    assert "in no cluster" in result.notes[0]


@pytest.mark.parametrize(("offset", "factor"), [(1e6, 1e-3), (0, 1e-40), (-1e90, 1e85)])
def test_accuracy_is_independent_of_location_and_scale(offset, factor):
    result = pa.k_medians(offset + factor * ROWS, 4, **BUDGET)
    assert get_max_error((result.value - offset) / factor) < 0.3


@pytest.mark.parametrize(("point", "count"), [([0.0, -30.0], 30_000), ([1e9, 1e9], 2000)])
def test_many_duplicates_take_one_center(point, count):
    result = pa.k_medians(np.vstack([ROWS, np.tile(point, (count, 1))]), 5, **BUDGET)
    assert get_max_error(result.value, [*CENTERS, point]) < 0.3


def test_small_remote_cluster_gets_extra_center():
    result = pa.k_medians(np.vstack([ROWS, 1e5 + ROWS[:400]]), 5, **BUDGET)
    assert get_max_error(result.value, [*CENTERS, [1e5, 1e5]]) < 0.5


def test_clusters_beyond_distinct_rows_are_unreliable():
    result = pa.k_medians(CENTERS[LABELS], 7, **BUDGET)
    assert result.reliable.tolist() == [True] * 4 + [False] * 3
    assert get_max_error(result.value[:4]) < 1e-3
    assert "support 4 of 7 clusters" in result.notes[0]
    assert result.to_frame()["value_0"].null_count() == 3


@pytest.mark.parametrize("row_count", [0, 1, 20])
def test_too_few_rows_give_no_reliable_center(row_count):
    result = pa.k_medians(ROWS[:row_count], 3, **BUDGET)
    assert result.value.shape == (3, 2)
    assert not result.reliable.any()
    assert "NOT RELIABLE" in repr(result)


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(arrays(float, (6, 2)), st.integers(1, 5), st.sampled_from([1e-9, 1.0, 1e9]), st.integers(0, 99))
def test_no_value_raises_after_charge(rows, k, epsilon, seed):
    result = pa.k_medians(np.repeat(rows, 20, axis=0), k, epsilon=epsilon, delta=1e-6, seed=seed)
    assert np.isfinite(result.value[result.reliable]).all()


def test_scale_applies_to_search_and_predict():
    result = pa.k_medians(ROWS * [1, 1e4], 4, scale=[1, 1e4], **BUDGET)
    assert result.value / [1, 1e4] == pytest.approx(CENTERS, abs=0.3)
    np.testing.assert_array_equal(result.predict(ROWS * [1, 1e4]), LABELS)


def test_one_column_is_clustered():
    assert pa.k_medians(ROWS[:, 0], 2, **BUDGET).value.ravel() == pytest.approx([0, 12], abs=0.3)


def test_weights_select_rows():
    frame = FRAME.with_columns(weight=np.where(LABELS == 0, 0.0, 3.0), name=pl.lit("text"))
    result = pa.k_medians(frame, 3, weights="weight", columns=["x", "y"], **BUDGET)
    assert result.value == pytest.approx(CENTERS[1:], abs=0.4)


def test_groups_keep_their_rows_and_are_capped():
    rows = np.vstack([ROWS, np.full((5000, 2), 40.0)])
    groups = np.r_[np.arange(len(ROWS)) % 3000, np.full(5000, -1)]  # Each has rows in two clusters, but the last.
    result = pa.k_medians(rows, 4, groups=groups, **BUDGET)
    assert get_max_error(result.value) < 0.6
    assert result.guarantee.unit == "group"


def test_file_matches_frame(result, tmp_path):
    FRAME.write_parquet(path := tmp_path / "rows.parquet")
    assert pa.k_medians(path, 4, progress=True, **BUDGET).value == pytest.approx(CENTERS, abs=0.3)
    np.testing.assert_array_equal(result.predict(path), LABELS)


@pytest.mark.slow
def test_dask_array_is_clustered():
    import dask.array

    rows = dask.array.from_array(ROWS, chunks=(1000, 2))
    result = pa.k_medians(rows, 4, **BUDGET)
    np.testing.assert_array_equal(result.predict(rows), LABELS)


@pytest.mark.slow
def test_large_table_grows_on_sample():
    rows = np.tile(ROWS, (50, 1)).astype(np.float32)
    assert pa.k_medians(rows, 4, **BUDGET).rows == pytest.approx(50 * np.array(SIZES), abs=150)
    assert len(getattr(_assign_keys, "signatures", "ab")) == 2  # Those that load before the charge.


def test_ledger_and_series_are_charged(tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger", epsilon=3.0, delta=1e-5)
    pa.k_medians(ROWS[:50], 2, epsilon=1.0, delta=1e-6, ledger=ledger)
    assert ledger.spent.epsilon == pytest.approx(1.0)
    series = ledger.series("weekly", releases=1, epsilon=1.0, delta=1e-6)
    pa.k_medians(ROWS[:50], 2, budget=series)
    with pytest.raises(pa.BudgetExceeded, match="weekly"):
        pa.k_medians(ROWS[:50], 2, budget=series)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k"),
        ({"k": 2.5}, "k"),
        ({"k": 257}, "at most 256"),
        ({"k": 200, "data": np.zeros((2, 6000))}, "at most 1,000,000"),
        ({"delta": 0.0}, "delta"),
        ({"scale": [1, 2, 3]}, "scale"),
    ],
)
def test_bad_input_is_not_charged(options, message, tmp_path):
    ledger = pa.Ledger(tmp_path / "ledger", epsilon=3.0, delta=1e-5)
    with pytest.raises(pa.InvalidInput, match=message):
        pa.k_medians(**{"data": ROWS, "k": 2, "epsilon": 1.0, "delta": 1e-6, "ledger": ledger} | options)
    assert ledger.spent.epsilon == 0


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "columns"), [(6000, [0, 1]), (6000, [0, 1, 0]), (6000, [0]), (0, [0, 1])])
def test_plot_draws_reliable_centers(row_count, columns, tmp_path):
    result = pa.k_medians(ROWS[:row_count, columns], 2, **BUDGET)
    figure = result.plot()
    figure.savefig(tmp_path / "clusters.png")
    assert len(figure.axes) == (0 if not row_count else 1 if len(columns) == 2 else 2)


def test_noise_covers_distance_to_exact_median():
    rows = np.random.default_rng(1).lognormal(size=20_000)  # Skewed, so that smoothing and unfinished steps both show.
    result = pa.k_medians(rows, 3, **BUDGET | {"epsilon": 8.0})
    labels = result.predict(rows)
    medians = [np.median(rows[labels == index]) for index in range(3)]
    assert np.all(np.abs(result.value[:, 0] - medians) < 5 * result.noise[:, 0])
    assert np.all(result.noise < 0.1 * result.value)
