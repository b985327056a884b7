import numpy as np
import pytest

import privagg as pa
from privagg.data.local import LocalRows, create_array_part, create_rows
from privagg.median import key_cache

KEYS = np.arange(100)
CODES = np.arange(2020) % 101 - 1


@pytest.fixture(autouse=True)
def cache_small_tables(monkeypatch):
    monkeypatch.setattr(key_cache, "_MIN_CELLS", 0)


def test_cache_follows_the_queried_keys():
    rows = create_rows(np.ones((2020, 2)), CODES, 100, weights=(CODES + 1) / 128)
    cache = key_cache.KeyCache(rows)
    for key_count, row_count in [(50, 2020), (10, 200), (5, 200), (1, 20), (2, 40), (30, 2020)]:
        selected = cache.select_rows(key_count > KEYS)
        assert selected.row_count == row_count
        assert np.array_equal(selected.sum_weights_by_key()[:key_count], rows.sum_weights_by_key()[:key_count])


def test_key_with_most_rows_is_not_copied():
    rows = create_rows(np.ones((2020, 2)), np.where(np.arange(2020) < 1000, 0, CODES), 100)
    assert key_cache.KeyCache(rows).select_rows(KEYS == 0) is rows


def test_cache_does_not_change_a_result(monkeypatch):
    per = np.arange(30_000) % 100
    rows, copies = np.random.default_rng(0).normal(size=(30_000, 2)) + np.exp(per / 10)[:, None], []
    monkeypatch.setattr(key_cache, "create_rows", lambda *fields: copies.append(fields) or create_rows(*fields))
    cached = pa.geometric_median(rows, per=per, keys=KEYS, epsilon=1, delta=1e-6, seed=0)
    assert copies
    monkeypatch.setattr(key_cache, "_MIN_CELLS", np.inf)
    plain = pa.geometric_median(rows, per=per, keys=KEYS, epsilon=1, delta=1e-6, seed=0)
    assert np.array_equal([cached.value, cached.noise], [plain.value, plain.noise], equal_nan=True)


@pytest.mark.filterwarnings("error")
def test_signalling_nan_in_a_float32_block_is_copied_without_a_warning():
    signalling_nans = np.full((1010, 2), 0x7F800001, np.uint32).view(np.float32)
    parts = [create_array_part(signalling_nans), create_array_part(np.ones((1010, 2)))]
    rows = LocalRows(parts, 2, codes=CODES.astype(np.int32), key_count=100)
    assert np.isnan(key_cache.KeyCache(rows).select_rows(KEYS == 0).to_dense()).sum() == 20
