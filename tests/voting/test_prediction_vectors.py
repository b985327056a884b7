import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "prediction_vectors.py"


@pytest.mark.slow
def test_the_median_of_prediction_vectors_beats_every_binned_vote():
    errors = runpy.run_path(str(EXAMPLE))["errors"]
    assert errors.pop("geometric median") < 0.75 * min(errors.values())
