"""Hypothesis strategies for tables that differ in one row."""

import numpy as np
from hypothesis import strategies as st

HOSTILE = [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e154, 1e120, -1e119, 1e-170, 5e-324, 0.0]
entries = st.sampled_from(HOSTILE) | st.floats(-4, 4) | st.integers(-4, 4).map(float)


@st.composite
def draw_neighbours(draw, min_count=1, maximum=40):
    """Many copies of a few rows, some of them blurred: ties and clumps are what strain a count."""
    count, width = draw(st.integers(min_count, maximum)), draw(st.integers(1, 3))
    row = st.lists(entries, min_size=width, max_size=width)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    clumps = np.array([[0.0] * width, *draw(st.lists(row, min_size=1, max_size=4))])
    rows = clumps[rng.integers(1, len(clumps), count) * (rng.random(count) < draw(st.sampled_from([0.1, 0.3, 1])))]
    rows += draw(st.sampled_from([0, 0.01, 1])) * rng.normal(size=rows.shape)
    other = rows.copy()
    other[draw(st.integers(0, count - 1))] = draw(row)
    return rows, other
