import os
import subprocess
import sys

import numpy as np
import pytest

from privagg.data.rows import WEIGHT_QUANTUM, Batch
from privagg.median import kernel
from privagg.median.kernel import ONE_KEY, UNIT

WIDTHS = [1, 3, 8, 15, 16, 67, 2100]


def sum_by_formula(rows, point, scale, cauchy):
    offsets = rows[np.isfinite(rows).all(axis=1)] - point
    squares = (offsets**2).sum(axis=1, keepdims=True)
    lifted = squares + scale**2
    if cauchy:
        vectors = np.c_[2 * scale * offsets, scale**2 - squares] / lifted
    else:
        vectors = np.c_[offsets, np.full(len(offsets), scale)] / np.sqrt(lifted)
    return np.r_[UNIT * vectors.sum(axis=0), len(offsets)]


def create_rows_with_gaps(count, width):
    rows = np.random.default_rng(width).standard_cauchy((count, width)).astype(np.float32).astype(float)
    rows[5::7, -1], rows[6::11, 0] = np.nan, -np.inf
    return rows


def create_layouts(rows):
    return [np.asarray(rows, dtype, order) for dtype in (np.float64, np.float32) for order in "CF"]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("count", [0, 1, 530])
@pytest.mark.parametrize("cauchy", [False, True])
def test_a_pass_matches_the_formula(count, width, cauchy):
    rows, points = create_rows_with_gaps(count, width), np.linspace(-1, 1, 2 * width).reshape(1, 2, width)
    (actual,) = kernel.row_sums(Batch(rows, None), ONE_KEY, points, np.array([0.7]), cauchy)
    expected = np.array([sum_by_formula(rows, point, 0.7, cauchy) for point in points[0]])
    assert actual == pytest.approx(expected, abs=3 * count**0.5)
    assert np.array_equal(actual[:, -1], expected[:, -1])
    assert kernel.count_usable(Batch(rows, None), ONE_KEY, points) == expected[0, -1]
    assert rows.flags.writeable


@pytest.mark.parametrize("width", WIDTHS)
def test_a_row_adds_the_same_to_the_bit_in_any_type_layout_and_loop(width):
    # Each row has a point of its own that puts its first entry within an ulp or two of a rounding boundary. So another
    # order of operations shows in some of them.
    count, rng = 200, np.random.default_rng(0)
    rows = rng.normal(size=(count, width)).astype(np.float32).astype(float)
    rows[:, 0] = 0
    points, ratios = rows - rng.normal(size=rows.shape), (rng.integers(UNIT // 8, UNIT // 2, count) + 0.5) / UNIT
    points[:, 0] = -ratios * np.sqrt((((rows - points)[:, 1:] ** 2).sum(axis=1) + 1) / (1 - ratios**2))
    points, codes = points[:, None], np.arange(count, dtype=np.int32)
    slots = np.append(codes, np.int32(-1))

    each, *others = (
        kernel.row_sums(Batch(block, codes), slots, points, np.ones(count), False) for block in create_layouts(rows)
    )
    assert all(np.array_equal(other, each) for other in others)
    for row, point, alone in zip(rows, points[:, None], each[:, None], strict=True):
        for block in create_layouts(np.tile(row, (5, 1))):
            assert np.array_equal(kernel.row_sums(Batch(block, None), ONE_KEY, point, np.ones(1), False), 5 * alone)


@pytest.mark.parametrize("width", WIDTHS)
def test_sums_are_the_same_to_the_bit_in_any_order_and_split(width):
    def sum_block(block, codes=None):
        return kernel.row_sums(Batch(block, codes), ONE_KEY, np.ones((1, 2, width)), np.ones(1), cauchy=False)

    rows = create_rows_with_gaps(600, width)
    for block in create_layouts(np.random.default_rng(0).permutation(rows)):
        assert np.array_equal(sum(map(sum_block, np.split(block, [2, 5, 313]))), sum_block(rows))
        assert np.array_equal(sum_block(block, np.zeros(600, np.int32)), sum_block(rows))


@pytest.mark.parametrize("width", [2, 40])
def test_rows_and_queries_are_matched_by_key(width):
    rows, rng = create_rows_with_gaps(900, width), np.random.default_rng(1)
    codes, slots = rng.integers(-1, 4, 900, dtype=np.int32), np.array([0, -1, 1, 2, -1], np.int32)
    points, scales = rng.normal(size=(3, 2, width)), np.array([0.1, 1.0, 5.0])
    expected = [
        kernel.row_sums(Batch(rows[codes == key], None), ONE_KEY, points[[slot]], scales[[slot]], cauchy=True)[0]
        for slot, key in enumerate([0, 2, 3])
    ]
    assert all(
        np.array_equal(kernel.row_sums(Batch(b, codes), slots, points, scales, True), expected)
        for b in create_layouts(rows)
    )


def test_a_column_is_scored_as_a_table_of_that_column_alone():
    rows, columns = create_rows_with_gaps(900, 5), np.array([0, 2, 4])
    centers, scales = np.array([[0.1, -2, 0]]), np.array([[1, 0.01, 30]])
    expected = [
        kernel.row_sums(Batch(rows[:, [column]], None), ONE_KEY, centers[:, None, [at]], scales[:, at], cauchy=True)[
            0, 0, :2
        ]
        for at, column in enumerate(columns)
    ]
    for block in create_layouts(rows):
        assert np.array_equal(kernel.column_sums(Batch(block, None), ONE_KEY, columns, centers, scales)[0], expected)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("has_codes", [False, True])
def test_weighted_row_adds_its_unweighted_vector_times_its_weight(width, has_codes, monkeypatch):
    rows, rng = create_rows_with_gaps(50, width), np.random.default_rng(2)
    weights = np.r_[0, 1, 2**16, rng.integers(2**16, size=47)] * WEIGHT_QUANTUM
    codes, points = np.zeros(50, np.int32) if has_codes else None, rng.normal(size=(1, 2, width))
    monkeypatch.setattr(kernel, "_MAX_WEIGHTED_ROWS", 30)
    for entry_count, sum_batch in [
        (width + 2, lambda batch: kernel.row_sums(batch, ONE_KEY, points, np.ones(1), cauchy=False)),
        (2, lambda batch: kernel.column_sums(batch, ONE_KEY, np.arange(width), points[:, 0], np.ones((1, width)))),
    ]:
        expected = sum(weight * sum_batch(Batch(row)) for row, weight in zip(rows[:, None], weights, strict=True))
        for block in create_layouts(rows):
            assert np.array_equal(kernel.join_parts(sum_batch(Batch(block, codes, weights)), entry_count), expected)


def test_weighted_sums_stay_exact_above_2_to_the_53_quanta():
    batch = Batch(np.full((2**19 + 1, 2), [3.0, 4.0]), None, np.full(2**19 + 1, 1 - WEIGHT_QUANTUM))
    quotient, _, _, _, remainder, *_ = kernel.row_sums(batch, ONE_KEY, np.zeros((1, 1, 2)), np.full(1, 1e-9), False)[
        0, 0
    ]
    assert int(quotient) * 2**16 + int(remainder) == (2**19 + 1) * (2**16 - 1) * round(0.6 * UNIT) > 2**53


@pytest.mark.parametrize("width", [2, 40])
def test_no_pass_compiles_after_loading(width):
    loops = kernel._run_narrow_pass, kernel._run_wide_pass, kernel._transpose_columns, kernel._add_column_scores
    kernel.load_loops(width)
    before = [len(loop.signatures) for loop in loops]
    test_rows_and_queries_are_matched_by_key(width)
    test_a_column_is_scored_as_a_table_of_that_column_alone()
    assert [len(loop.signatures) for loop in loops] == before
    assert max(before) == 2  # one for each float type


PRINT_SUMS = """
import numpy as np
from privagg.data.rows import WEIGHT_QUANTUM, Batch
from privagg.median import kernel

np.seterr(all="ignore")
for width in 3, 20:
    rows = np.random.default_rng(0).standard_cauchy((40, width))
    rows[:4, 0] = np.nan, np.inf, 1e308, 1e-170
    for block in rows, np.asfortranarray(rows, np.float32):
        for codes in None, np.zeros(40, np.int32):
            batch, ones = Batch(block, codes, None if codes is None else np.arange(40) / 64), np.ones((1, 2, width))
            print([kernel.row_sums(batch, kernel.ONE_KEY, ones, np.ones(1), flag).tolist() for flag in (False, True)])
            print(kernel.column_sums(batch, kernel.ONE_KEY, np.arange(width), ones[:, 0], ones[:, 0]).tolist())
"""


@pytest.mark.slow
def test_interpreted_loops_match_compiled_loops():
    compiled, interpreted = (
        subprocess.check_output([sys.executable, "-c", PRINT_SUMS], env=os.environ | {"NUMBA_DISABLE_JIT": flag})
        for flag in "01"
    )
    assert compiled.count(b"\n") == 16
    assert interpreted == compiled
