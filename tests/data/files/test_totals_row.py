import tracemalloc

import numpy as np
import pytest

from privagg import InvalidInput
from privagg.data.files.totals import reject_totals
from privagg.data.local import create_array_part


def test_totals_check_copies_only_the_last_rows():
    """A file has a part for each chunk, so a copy of each part's tail would grow with the file."""
    parts = [create_array_part(np.ones((1000, 50)))] * 200 + [create_array_part(np.full((5, 50), np.nan))]
    tracemalloc.start()
    try:
        reject_totals(parts)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * 1000 * 50 * 8
    with pytest.raises(InvalidInput, match="last row holds totals"):
        reject_totals([*parts, create_array_part(np.full((1, 50), 200_000.0)), parts[-1]])
