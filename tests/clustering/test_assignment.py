"""The trusted part of k-medians: a row's key, and what a partition costs."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from privagg.clustering.assignment import Partition, PartitionOracle
from privagg.data.local import create_rows
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise


def assign_exactly(row, centers):
    """The operations that the proof specifies."""
    squares = []
    for center in centers:
        total = 0.0
        for offset in np.float64(row) - center:
            total = math.fma(offset, offset, total)
        squares.append(total)
    return int(np.argmin(squares))


@pytest.mark.parametrize("column_count", [2, 3, 4, 9, 37])
def test_key_is_independent_of_block(column_count):
    rng = np.random.default_rng(column_count)
    # These rows are equally far from a point and its reverse, so rounding alone decides their keys.
    half = rng.normal(size=(300, column_count)).astype(np.float32)
    rows, point = half + half[:, ::-1], rng.normal(size=column_count)
    partition = Partition.from_centers(np.array([point, point[::-1]]))
    expected = np.array([assign_exactly(row, partition.centers) for row in rows])
    assert 0.03 < expected.mean() < 0.6
    for block in (rows, np.asfortranarray(rows), rows.astype(float), np.asfortranarray(rows, float)):
        np.testing.assert_array_equal(partition.assign_rows(block), expected)
    for start, stop in [(0, 1), (1, 8), (3, 140), (171, 300), (5, 5)]:
        np.testing.assert_array_equal(partition.assign_rows(rows[start:stop]), expected[start:stop])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(float, (5, 3)), arrays(float, (3, 3)), arrays(float, 3), st.integers(0, 4))
def test_any_floats_give_one_key_for_each_row_alone(rows, centers, cutoffs, index):
    partition = Partition.from_centers(centers)._replace(cutoffs=cutoffs)
    keys = partition.assign_rows(rows)
    assert keys[index] == partition.assign_rows(rows[index : index + 1])[0]
    assert np.all((keys >= -1) & (keys < partition.key_count))
    assert np.all(keys[~np.isfinite(rows).all(axis=1)] == -1)


def test_rows_beyond_cutoff_share_last_key():
    partition = Partition.from_centers(np.array([[0.0], [10.0], [np.nan]]), cutoff=2)
    rows = np.array([[2.0], [9.0], [5.0], [-3.0], [np.nan], [1e200]])
    assert partition.assign_rows(rows).tolist() == [0, 1, 3, 3, -1, -1]


def test_centers_of_wrong_shape_are_rejected():
    with pytest.raises(RuntimeError, match="wrong shape"):
        Partition.from_centers(np.zeros((2, 3))).assign_rows(np.zeros((4, 2)))


def test_partition_is_paid_once_and_bounds_each_key():
    rows = create_rows(np.array([[0.0], [1.0], [9.0], [9.0]]), np.array([0, 0, 0, -1]))
    oracle = PartitionOracle(rows, KeyedFilter(GDP(1e9), Noise(0)))
    keyed = oracle.split_rows(Partition.from_centers(np.array([[0.0], [10.0]])), 0.25)
    assert oracle.remaining_share == pytest.approx(0.75)
    assert np.all(keyed.remaining_share <= 0.25)
    assert keyed.release_row_counts(keyed.remaining_share) == pytest.approx([2, 1, 0], abs=1e-6)
    assert np.all(keyed.remaining_share == 0)
