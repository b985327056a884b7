import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg.median.papers.ring import Ring
from privagg.median.papers.table import MarkedRows


@given(st.integers(1, 30), st.integers(1, 20), st.integers(0, 99))
def test_tally_matches_a_count_over_the_rings_pairs(count, half_width, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-6, 7, (count, 2)).astype(float)  # integers put many distances exactly on a radius
    rows[rng.random(count) < 0.2] = np.nan
    order, ring = rng.permutation(count), Ring(count, half_width)
    separation = np.abs(np.subtract.outer(range(count), range(count)))
    paired = (separation > 0) & (np.minimum(separation, count - separation) <= half_width)
    distances = np.linalg.norm(rows[order, None] - rows[order], axis=2)
    expected = np.array([(paired & (distances <= radius)).sum(axis=1) for radius in (1, 2, 4, 8, np.inf)]).T

    table = MarkedRows.from_rows(np.zeros(2), rows)
    assert np.array_equal(ring.count_close_pairs(table, order, 1.0, 4, by_slot=True), expected)
    assert np.array_equal(ring.count_close_pairs(table, order, 1.0, 4, by_slot=False), [expected.sum(axis=0)])
    assert set(paired.sum(axis=1)) == {ring.partner_count}


@pytest.mark.parametrize(("count", "half_width"), [(600, 128), (600, 129), (600, 600), (601, 300)])
def test_every_row_has_the_same_number_of_partners_across_tiles(count, half_width):
    ring = Ring(count, half_width)
    tally = ring.count_close_pairs(
        MarkedRows.from_rows(np.zeros(1), np.zeros((count, 1))), np.arange(count), 1.0, 1, by_slot=True
    )
    assert (tally == ring.partner_count).all()
