"""The compiled passes over the rows equal plain NumPy references, for any layout and any key sizes."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from cloudpickle import dumps, loads

from privagg.data import local
from privagg.data.loading import load_rows
from privagg.data.local import create_rows
from privagg.data.rows import RowsWrapper
from privagg.data.sources.cluster import ClusterRows
from privagg.privacy.noise import Noise
from privagg.quantiles import chunks, counts, sorting
from privagg.quantiles.bins import sum_bins

KEY_SIZES = [0, 700, 1, 40, 0, 40, 2, 40, 1, 300, 0]
COLUMN_COUNT = 3
MAX_FLOAT = np.finfo(float).max


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(local, "BLOCK_CELLS", 1000)
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 400)
    monkeypatch.setattr(sorting, "_TASK_VALUES", 100)


def generate_rows(has_weights, order="C", spread=1.0, has_keys=True):
    """The rows, and each cell's values and weights."""
    random = np.random.default_rng(0)
    codes = random.permutation(np.repeat(np.arange(-1, len(KEY_SIZES)), [50, *KEY_SIZES]))
    values = random.choice([1.0, -1.0], (len(codes), 1)) + spread * random.normal(size=(len(codes), COLUMN_COUNT))
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, 2.0, MAX_FLOAT]
    values.flat[random.choice(values.size, 400)] = random.choice(special, 400)
    weights = random.integers(2**16, size=len(codes)) / 2**16 if has_weights else np.ones(len(codes))
    masks = [codes == key for key in range(len(KEY_SIZES))] if has_keys else [slice(None)]
    metadata = codes if has_keys else None, len(masks), weights if has_weights else None
    rows = create_rows(np.asarray(values, order=order), *metadata)
    return rows, [(column[mask], weights[mask]) for mask in masks for column in values.T]


@pytest.mark.parametrize("spread", [1.0, 2.0**-41, 2.0**-50], ids=["distinct", "some low bits", "only low bits"])
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize(("order", "in_memory"), [("C", True), ("F", True), ("C", False)])
@pytest.mark.parametrize("has_keys", [False, True])
def test_sort_is_exact(spread, has_weights, order, in_memory, has_keys):
    rows, expected = generate_rows(has_weights, order, spread, has_keys)
    rows.in_memory = in_memory
    cells = sorting.sort_rows(rows)
    assert bool(cells.ranks.size) == has_weights
    for (column, weights), start, stop in zip(expected, cells.starts, cells.stops, strict=True):
        result = cells.values[start:stop]
        np.testing.assert_array_equal(result, np.sort(column[~np.isnan(column)]))
        if has_weights:
            ranks = cells.ranks[start:stop][np.searchsorted(result, result, "right") - 1]
            np.testing.assert_array_equal(ranks, (column <= result[:, None]) @ weights)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("max_copied", [0, 10**6], ids=["one pass", "sorted"])
def test_bins_hold_the_weight_between_their_edges(has_weights, max_copied, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_COPIED", max_copied)
    rows, expected = generate_rows(has_weights)
    random, candidates = np.random.default_rng(1), [-MAX_FLOAT, -1.0, -5e-324, -0.0, 0.0, 0.5, 2.0, MAX_FLOAT]
    groups = [
        (cells, np.sort(random.choice(candidates, (len(cells), edge_count))))
        for cells, edge_count in ((np.arange(0, len(expected), 3), 1), (np.arange(1, len(expected), 3), 12))
    ]
    for (cells, edges), result in zip(groups, sum_bins(rows, groups), strict=True):
        for cell, cell_edges, bin_weights in zip(cells, edges, result, strict=True):
            column, weights = expected[cell]
            reference = np.bincount(np.searchsorted(cell_edges, column), weights * ~np.isnan(column), len(bin_weights))
            np.testing.assert_array_equal(bin_weights, reference)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("has_keys", [False, True])
def test_counts_are_exact(has_weights, has_keys):
    rows, cells = generate_rows(has_weights, has_keys=has_keys)
    expected = np.zeros((rows.key_count + 2, COLUMN_COUNT + 1))
    for cell, (values, weights) in enumerate(cells):
        key, column = divmod(cell, COLUMN_COUNT)
        expected[key, column], expected[key, -1] = weights[np.isnan(values)].sum(), weights.sum()
        is_typed, is_integer = np.isfinite(values) & (values != 0), values == np.round(values)
        expected[-2:, column] += weights[is_typed & is_integer].sum(), weights[is_typed & ~is_integer].sum()
    np.testing.assert_array_equal(rows.sum_batches(partial(counts._sum_weights, rows.key_count)), expected)


def test_sample_that_stays_on_a_cluster_is_sorted_without_side_effects(monkeypatch):
    """Another process gets a copy of a pass's function, so writes to the client's arrays would be lost."""
    monkeypatch.setattr("privagg.data.rows.SAMPLE_BYTES", 80)
    map_batches = ClusterRows.map_batches
    monkeypatch.setattr(ClusterRows, "map_batches", lambda rows, extract, *_: map_batches(rows, loads(dumps(extract))))
    with dask.config.set(scheduler="synchronous"):
        sample = load_rows(da.from_array(-np.arange(200.0)[:, None], (100, 1))).sample_rows(0.5, Noise(0))
        assert isinstance(sample, ClusterRows)
        cells = sorting.sort_rows(RowsWrapper(sample))
        np.testing.assert_array_equal(cells.values, np.sort(sample.to_dense()[:, 0]))
