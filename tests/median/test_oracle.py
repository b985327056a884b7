"""Each query to the oracle keeps to the sensitivity that it declares, and gets the noise that it is paid for."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privagg.data.local import create_rows
from privagg.data.rows import WEIGHT_QUANTUM
from privagg.median.kernel import UNIT
from privagg.median.oracle import Oracle, Sensitivity
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise

HOSTILE = [0.0, 1.0, -1.0, 1e-170, -1e-162, 5e-324, 1e-144, 1e150, 3e153, 1e308, -1e308, np.inf, np.nan]
cells = st.sampled_from(HOSTILE) | st.floats(-3, 3) | st.floats()
scales = st.sampled_from([0.0, -1.0, 1e-200, 1e-3, 1.0, 1e200, np.nan]) | st.floats(0.01, 10)


class RecordingFilter(KeyedFilter):
    """Records what would have been released, in units of its declared sensitivity."""

    def __init__(self, key_count):
        super().__init__(GDP(1.0), Noise(0), key_count)
        self.seen = []

    def release_statistics(self, statistics, sensitivity, share, keys=None):
        self.seen.append(statistics / sensitivity)
        return super().release_statistics(statistics, sensitivity, share, keys)

    def release_pooled(self, statistic, sensitivity, share):
        self.seen.append(statistic / sensitivity)
        return super().release_pooled(statistic, sensitivity, share)


def record_statistics(rows, codes, point, scale, weights=None):
    recorder, width = RecordingFilter(2), len(point)
    rows = create_rows(np.reshape(rows, (-1, width)), np.array(codes, int), key_count=2)
    oracle = Oracle(replace(rows, weights=weights), recorder)
    share, scale, points = np.full(2, 0.01), np.full((2, 1), scale), np.tile(point, (2, 2, 1))
    points[:, 1, 0] += 0.25
    oracle.release_row_counts(share), oracle.release_usable_counts(points[:, 0], share)
    oracle.release_cauchy_scores(points[:, :1], scale, share)
    oracle.pool_keys().release_cauchy_scores(points[:1, :1], scale[:1], share[:1])
    oracle.release_column_scores(np.arange(width), points[:, 0, :, None], np.tile(scale, width), share)
    probe = oracle.create_probe(points, scale[:, 0], share > 0)
    probe.signs(share), probe.usable(share)
    return recorder.seen


def measure_changes(shared, row, point, scale):
    """For each query, how far adding the row to the second key moves the first key's statistic, and the last's."""
    codes = [number % 2 for number in range(len(shared))]
    pairs = zip(
        record_statistics(shared, codes, point, scale),
        record_statistics([*shared, row], [*codes, 1], point, scale),
        strict=True,
    )
    return np.array([[np.linalg.norm((a - b)[part]) for part in (slice(-1), -1)] for a, b in pairs]).T


@settings(max_examples=200)
@given(st.data(), st.sampled_from([1, 2, 3, 30]), scales, st.sampled_from([0.0, 1.0, 1e150, np.inf, np.nan]))
def test_adding_a_row_moves_only_its_key_and_within_the_sensitivity(data, width, scale, origin):
    row = st.lists(cells, min_size=min(width, 3), max_size=min(width, 3)).map(lambda entries: np.resize(entries, width))
    others, changes = measure_changes(
        data.draw(st.lists(row, max_size=3)), data.draw(row), np.full(width, origin), scale
    )
    assert not others.any()
    assert np.all(changes <= 1)


@settings(max_examples=60)
@given(st.lists(cells, min_size=3, max_size=3), st.sampled_from([2, 300]), st.integers(1, 200), st.integers(1, 300))
def test_unit_with_many_rows_moves_each_statistic_in_proportion_to_its_weight(entries, width, row_count, quanta):
    rows = np.r_[np.linspace(-1, 1, 3 * width).reshape(3, width), np.tile(np.resize(entries, width), (row_count, 1))]
    weights = np.r_[1, 0.5, 777 * WEIGHT_QUANTUM, np.full(row_count, quanta * WEIGHT_QUANTUM)]
    before, after = (
        record_statistics(rows[:size], [1] * size, np.zeros(width), 1.0, weights[:size]) for size in (3, len(rows))
    )
    changes = [np.linalg.norm(first - second) / weights[3:].sum() for first, second in zip(before, after, strict=True)]
    assert max(changes) <= 1 + 1e-9
    assert changes[0] == pytest.approx(1)  # the count


@pytest.mark.parametrize("entries", [3, 10**4, 10**6, 2 * 10**7])
@pytest.mark.parametrize("weight", [WEIGHT_QUANTUM, 0.01, 1])
def test_squared_loss_of_rounded_total_is_at_most_proportional_to_weight(entries, weight):
    sensitivity, grid_part = Sensitivity(1, entries, UNIT), 2.0**-10
    change = weight * sensitivity.row_norm + entries**0.5 + grid_part * sensitivity.l2_norm
    assert change / ((1 + grid_part) * sensitivity.l2_norm) <= weight**0.5 * (1 + 1e-15)


def test_every_sensitivity_is_reached():
    assert np.all(measure_changes([[5.0, 1.0]] * 4, [3.0, -2.0], np.zeros(2), 0.5)[1] > 0.999)


def test_noise_matches_budget():
    oracle = Oracle(create_rows(np.zeros((10, 20_000))), KeyedFilter(GDP(0.5), Noise(1)))
    share, points = np.array([0.25]), np.zeros((1, 2, 20_000))
    assert oracle.release_cauchy_scores(points[:, :1], np.ones((1, 1)), share)[..., :-1].std() == pytest.approx(
        4, rel=0.02
    )
    assert oracle.create_probe(points, np.ones(1), share > 0).signs(share)[..., :-1].std() == pytest.approx(
        32**0.5, rel=0.02
    )
    assert oracle.remaining_share == pytest.approx([0.5])


def test_a_sample_and_a_pool_draw_on_the_same_budget():
    oracle = Oracle(
        create_rows(np.zeros((100, 2)), np.arange(100) % 3, key_count=3), KeyedFilter(GDP(1.0), Noise(2), 3)
    )
    assert oracle.sample_rows(0.1).release_row_counts(np.array([0.5, 0, 0.25]))[1] == 0
    oracle.pool_keys().release_cauchy_scores(np.zeros((1, 1, 2)), np.ones((1, 1)), np.array([0.125]))
    assert oracle.remaining_share == pytest.approx([0.375, 0.875, 0.625])


def oracle_on(rows, codes=None, key_count=1):
    return Oracle(create_rows(rows, codes, key_count=key_count), KeyedFilter(GDP(1e6), Noise(3), key_count))


def test_the_layout_of_the_points_does_not_show():
    row, points, one = np.tile([0.0, 1000.0], (1, 8)), np.repeat([[[0.0], [1000.0]]], 16, axis=2), np.ones(1)
    by_row, by_column = (
        oracle_on(row).create_probe(np.array(points, order=order), one, one > 0).signs(one) for order in "CF"
    )
    assert np.array_equal(by_row, by_column)


def test_scores_at_two_centres_get_the_noise_of_two():
    scores = oracle_on(np.empty((0, 5000))).release_cauchy_scores(
        np.zeros((1, 2, 5000)), np.ones((1, 1)), np.array([1e-12])
    )
    assert scores.std() == pytest.approx(2**0.5, rel=0.03)


@pytest.mark.parametrize("shape", [(1, 1, 15), (1, 1, 17), (1, 3, 16)])
def test_query_of_invalid_shape_is_refused_whatever_the_rows(shape):
    for count in (0, 5):
        with pytest.raises(RuntimeError, match="shape"):
            oracle_on(np.ones((count, 16))).create_probe(np.zeros(shape), np.ones(1), np.ones(1, bool))
        with pytest.raises(RuntimeError, match="shape"):
            oracle_on(np.ones((count, 16))).release_column_scores(
                np.arange(4), np.zeros((1, 3, 1)), np.ones((1, 4)), np.ones(1)
            )


def test_skipped_rows_are_in_no_count_of_a_key_or_a_pool():
    oracle, share = oracle_on(np.array([[0.0, 1], [np.nan, 1]] * 6), np.arange(12) % 3 - 1, 2), np.full(2, 0.2)
    assert oracle.release_row_counts(share).round().tolist() == [4, 4]
    assert oracle.release_usable_counts(np.zeros((2, 2)), share * [0, 1]).round().tolist() == [[0, 0], [2, 2]]
    assert oracle.pool_keys().release_row_counts(share[:1]).round().tolist() == [8]
    assert oracle.pool_keys().release_usable_counts(np.zeros((1, 2)), share[:1]).round().tolist() == [[4, 4]]


def test_noise_matches_each_share_for_subset_of_keys():
    oracle = Oracle(
        create_rows(np.empty((0, 20_000)), np.empty(0, int), key_count=4), KeyedFilter(GDP(0.5), Noise(4), 4)
    )
    probe = oracle.create_probe(np.zeros((4, 1, 20_000)), np.ones(4), np.array([False, True, True, True]))
    assert probe.signs(np.array([0.5, 0.25, 0, 0.04])).std(axis=(1, 2)) == pytest.approx([0, 4, 0, 10], rel=0.02)
    assert oracle.remaining_share == pytest.approx([1, 0.75, 1, 0.96])
