"""The fast ways to number and count labels equal plain references."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from privagg.data import rows
from privagg.data.files.keys import KeyColumn
from privagg.data.grouping import polars_keys, unit_loops
from privagg.data.grouping.factors import factorize, factorize_pairs
from privagg.data.grouping.ordering import sort_values
from privagg.data.grouping.spellings import merge_spellings
from privagg.data.grouping.units import Units, compile_unit_loops
from privagg.privacy.noise import Noise

NUMBERS = range(300)


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(rows, "_CHUNK_ROWS", 128)


@pytest.mark.parametrize(
    ("candidates", "dtype"),
    [
        (["", "a\0", "a", *(f"a text of over 12 bytes {number}" for number in NUMBERS)], pl.String),
        (["", "a\0", "a"], pl.String),
        (list(map(str, NUMBERS)), pl.Categorical),
        (["b", "a"], pl.Enum(["a", "unused", "b"])),
        ([b"", b"\0", b"\xff"], pl.Binary),
        ([True, False], pl.Boolean),
        ([number << 40 for number in NUMBERS], pl.Int64),
        ([number << 64 for number in NUMBERS], pl.Int128),
        *(([0.0, -0.0, 0.5, np.inf, -np.inf], dtype) for dtype in (pl.Float16, pl.Float32, pl.Float64)),
        ([Decimal("1.50"), Decimal("-0.01")], pl.Decimal(10, 2)),
        ([date(2020, 1, 1), date(1, 1, 1)], pl.Date),
        ([time(0), time(23, 59)], pl.Time),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
@pytest.mark.parametrize("row_count", [0, 1, 2, 500])
def test_factors_equal_those_of_a_dict(candidates, dtype, row_count, monkeypatch):
    monkeypatch.setattr(polars_keys, "_MAX_SAMPLE_TEXTS", 50)
    cells = [[None, *candidates][index] for index in np.random.default_rng(0).integers(len(candidates) + 1, size=500)]
    cells = cells[:row_count]
    series = pl.concat([pl.Series(cells[:100], dtype=dtype), pl.Series(cells[100:], dtype=dtype)])
    indices, values = polars_keys.factorize_series(series)
    assert values == [cell for cell in dict.fromkeys(cells) if cell is not None]
    assert indices.tolist() == [-1 if cell is None else values.index(cell) for cell in cells]


def test_buffered_chunks_keep_their_order_across_types():
    column, chunks = KeyColumn([""]), [NUMBERS, ["7", " x"], [None, "x"], [3, 999], ["NA"]]
    for chunk in chunks:
        column.add_cells(pl.Series(chunk))
    assert column.has_missing_word()
    indices, values = column.to_factors()
    assert [[*values, None][index] for index in indices] == [*map(str, NUMBERS), "7", "x", None, "x", "3", "999", "NA"]


@pytest.mark.parametrize("step", [1, 3], ids=["every integer", "gaps"])
@pytest.mark.parametrize(("dtype", "minimum"), [("i1", -128), ("u1", 0), ("i8", -(2**63)), ("i8", 2**63 - 256)])
def test_dense_integers_equal_unique(dtype, minimum, step):
    numbers = np.random.default_rng(0).choice(np.array(range(minimum, minimum + 256, step), dtype), 3000)
    values, positions = np.unique(numbers, return_inverse=True)
    result = factorize(numbers)
    assert (result.values, result.indices.tolist()) == (values.tolist(), positions.tolist())


@pytest.mark.parametrize("size", [5, 2**20], ids=["dense", "sparse"])
def test_pairs_equal_unique(size):
    pairs = np.random.default_rng(0).integers(size, size=(2, 500), dtype=np.int32)
    positions, *components = factorize_pairs(*pairs)
    np.testing.assert_array_equal(components, np.unique(pairs, axis=1))
    np.testing.assert_array_equal(np.array(components)[:, positions], pairs)


def test_row_counts_skip_rows_without_a_key():
    codes = np.random.default_rng(0).integers(-1, 6, size=1000, dtype=np.int32)
    assert rows.count_rows_by_key(1000, codes, 7).tolist() == [np.sum(codes == key) for key in range(7)]


@pytest.mark.parametrize("cap", [1.0, 7.0, 5000.0])
def test_cap_without_weights_equals_that_with_ones(cap):
    codes, ids = np.random.default_rng(0).integers([[-1], [0]], [[3], [90]], size=(2, 1000), dtype=np.int32)
    result, expected = (
        Units(1000, codes, weights, ids).cap_weights(cap, Noise(0)) for weights in (None, np.ones(1000))
    )
    np.testing.assert_array_equal(result.weights, expected.weights)


def test_selected_tuples_are_in_natural_order():
    cells = [None, "ward 10", "ward 9", "May", "under 5", 3, 2.5, date(2020, 1, 1)]
    keys = [(first, second) for first in cells for second in cells]
    merged = merge_spellings(keys, None, np.arange(len(keys)), np.ones(len(keys)))
    assert merged.keys == sort_values(keys) == [keys[index] for index in merged.indices]


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_read_only_arrays_add_no_signature(step, has_weights):
    def count_signatures():
        return [len(getattr(loop, "signatures", ())) for loop in vars(unit_loops).values()]

    compile_unit_loops()
    before, integers, floats = count_signatures(), np.zeros(8, np.int32)[::step], np.ones(8)[::step]
    integers.flags.writeable = floats.flags.writeable = False
    units = Units(len(integers), integers, floats if has_weights else None, integers)
    assert units.count_by_key(1).tolist() == [1]
    assert units.cap_weights(1.0, Noise(0)).weights.sum() == 1
    assert count_signatures() == before
