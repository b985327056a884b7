"""A type checker infers the result's type from `per=`, and the overloads accept every parameter."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import privagg as pa
from privagg.median.api import MedianOptions
from privagg.quantiles.api import _Options

PROGRAM = """
from typing import assert_type

import numpy as np

import privagg as pa


def check_types(x: np.ndarray, per: str | None) -> None:
    assert_type(pa.quantile(x, 0.5, epsilon=1).rank_noise, float)
    assert_type(pa.quantile(x, [0.5], per=["a", "b"], epsilon=1), pa.TableResult)
    assert_type(pa.quantile(x, 0.5, per=per, epsilon=1), pa.QuantileResult | pa.TableResult)
    assert_type(pa.geometric_median(x, epsilon=1, radius=2).reliable, bool)
    assert_type(pa.geometric_median(x, per=x, epsilon=1), pa.TableResult)
    pa.quantile(x, 0.5, epsilon=1, radius=2)  # type: ignore[call-overload]
"""


@pytest.mark.parametrize(("function", "options"), [(pa.quantile, _Options), (pa.geometric_median, MedianOptions)])
def test_overload_options_match_signature(function, options):
    assert set(inspect.signature(function).parameters) - {"data", "q", "per"} == options.__optional_keys__


@pytest.mark.slow
def test_mypy_infers_result_type_from_per(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--strict", program]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
