"""Whatever the state of Numba's cache, compiled loops give their answer."""

import ast
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching, config
from numba.extending import is_jitted

from privagg import loop_cache

LOOP = """
from privagg.compiling import compile_loop

@compile_loop()
def double_number(number):
    return 2 * number
"""


@pytest.fixture
def import_loop(tmp_path, monkeypatch):
    """Imports the same loop again on each call, as a new process would."""
    (tmp_path / "loop.py").write_text(LOOP)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))

    def load_loop():
        spec = importlib.util.spec_from_file_location("loop", tmp_path / "loop.py")
        monkeypatch.setitem(sys.modules, "loop", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double_number(21) == 42
        return module.double_number

    return load_loop


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_a_damaged_cache_is_written_again(import_loop, suffix, kept_fraction, tmp_path):
    import_loop()
    (damaged,) = tmp_path.rglob(f"*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[: int(kept_fraction * damaged.stat().st_size)])
    assert import_loop().stats.cache_misses
    assert import_loop().stats.cache_hits


def test_a_full_disk_only_costs_time(import_loop, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert import_loop().stats.cache_misses
    assert import_loop().stats.cache_misses


def test_missing_cache_directory_only_costs_time(import_loop, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert import_loop().stats.cache_path is None


def test_an_edit_to_another_compiled_file_means_compiling_again(import_loop, monkeypatch):
    import_loop()
    assert import_loop().stats.cache_hits
    monkeypatch.setattr(loop_cache, "hash_compiled_sources", lambda: {Path("called.py"): b"edited"})
    assert import_loop().stats.cache_misses


def test_code_that_was_saved_for_other_types_is_not_run(import_loop, tmp_path):
    """Two processes that compile a loop at once can choose one name for their files."""
    assert import_loop()(0.25) == 0.5
    integer_file, float_file = sorted(tmp_path.rglob("*.nbc"))
    float_file.write_bytes(integer_file.read_bytes())
    assert import_loop()(0.25) == 0.5


def test_loops_take_code_and_constants_only_from_files_that_the_cache_watches():
    watched, imported_modules = loop_cache.hash_compiled_sources(), set()
    for path in watched:
        parts = path.with_suffix("").relative_to(Path(loop_cache.__file__).parents[1]).parts
        loops = filter(is_jitted, vars(importlib.import_module(".".join(parts))).values())
        used = {name for loop in loops for name in loop.py_func.__code__.co_names}
        for line in ast.parse(path.read_bytes()).body:
            if isinstance(line, ast.ImportFrom) and used & {alias.asname or alias.name for alias in line.names}:
                imported_modules.add(line.module)
    files = {Path(sys.modules[name].__file__) for name in imported_modules if name.startswith("privagg")}
    assert files
    assert files <= watched.keys()


@pytest.mark.parametrize("attribute", ["_cache_file", "_impl"])
def test_renamed_numba_attribute_only_costs_the_cache(import_loop, monkeypatch, attribute):
    initialize = caching.Cache.__init__

    def initialize_renamed(cache, loop):
        initialize(cache, loop)
        setattr(cache, f"{attribute}_renamed", vars(cache).pop(attribute))

    monkeypatch.setattr(caching.Cache, "__init__", initialize_renamed)
    assert import_loop().stats.cache_path is None


def run_python(code, **environment):
    process = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_removed_numba_class_only_costs_the_cache():
    code = f"import numba.core.caching as caching\ndel caching.IndexDataCacheFile\n{LOOP}\nprint(double_number(21))"
    assert run_python(code) == "42\n"


RUNTIME_LOOPS = """
import numpy as np
from numba.core.runtime import rtsys
from privagg.compiling import compile_inner, compile_loop

@compile_inner
def get_first(values):
    return values[0]

@compile_loop()
def copy_values(values):
    return values.copy()

for loop in get_first, copy_values:
    print(loop(np.ones(1)), len(loop.stats.cache_hits), rtsys._init)
"""


@pytest.mark.slow
def test_runtime_is_compiled_only_for_a_cached_loop_that_needs_it(tmp_path):
    (tmp_path / "loops.py").write_text(RUNTIME_LOOPS)
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import loops"
    assert run_python(code) == "1.0 0 True\n[1.] 0 True\n"
    assert run_python(code) == "1.0 1 False\n[1.] 1 True\n"


SEEDED_RELEASES = """
import numpy as np, privagg as pa
rows, budget = np.random.default_rng(0).normal(size=(400, 10)), dict(epsilon=20.0, delta=1e-6, seed=1)
for options in ({}, {"per": np.arange(400) % 2}):
    print(pa.quantile(rows[:, :2], [0.25, 0.5], **budget, **options).value.round(9).tolist())
    print(pa.geometric_median(rows, **budget, **options).value.round(9).tolist())
"""


@pytest.mark.slow
def test_disabled_jit_gives_the_same_results():
    compiled = run_python(SEEDED_RELEASES)
    assert "nan" not in compiled
    assert run_python(SEEDED_RELEASES, NUMBA_DISABLE_JIT="1") == compiled
