"""No loop is first loaded after the charge. Each case needs its own process, since loaded loops stay loaded."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
import polars as pl
import privagg as pa
from privagg.privacy.release import Release
from privagg.quantiles import sorting

def count_signatures():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("privagg.")]
    loops = {value for module in modules for value in vars(module).values() if "Dispatcher" in type(value).__name__}
    return sum(len(loop.signatures) for loop in loops)

def run_checked(*arguments, run_mechanism=Release.run_mechanism, **options):
    before, result = count_signatures(), run_mechanism(*arguments, **options)
    print(0 < before == count_signatures())
    return result

Release.run_mechanism = run_checked
values, indices = np.random.default_rng(0).normal(size=(20_000, 2)), np.arange(20_000)
frame = pl.DataFrame({"x": values[:, 0], "key": ["a", "b"] * 10_000, "id": (indices % 200).astype(str)})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "pa.quantile(values, 0.5, per=indices % 5, keys=range(4), epsilon=1.0)",
        "pa.quantile(values, [0.25, 0.75], per=indices % 5, groups=indices // 3, totals=True, epsilon=1.0, delta=1e-6)",
        "sorting.MAX_COPIED = 10; pa.quantile(values, [0.25, 0.75], epsilon=1.0)",
        "pa.quantile(frame, 0.5, per='key', keys=['a', 'b'], groups='id', epsilon=1.0)",
    ],
    ids=["keys", "groups and totals", "windows", "read-only codes and ids"],
)
def test_no_loop_is_loaded_after_the_charge(call):
    process = subprocess.run([sys.executable, "-c", SCRIPT + call], capture_output=True, text=True, timeout=300)
    assert process.stdout == "True\n", process.stderr
