import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_reduced_run_draws_every_figure(tmp_path):
    command = [sys.executable, "-W", "error", "-m", "examples.papers.median", "--quick", "--out", str(tmp_path)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3], encoding="utf-8")
    assert {path.stem for path in tmp_path.glob("*.png")} == {"median-radius", "median-radius-time", "median-excess"}
    assert "| FixedOrderDPSGD |" in printed
