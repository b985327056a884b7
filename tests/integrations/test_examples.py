"""The examples run as a user would run them, and print what the docs say they do."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples.papers import idx

ROOT = Path(__file__).parents[2]


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


def run_with_fixed_keys(module):
    """The examples take no seed, and their accuracy varies with the noise."""
    fixed = "import random, runpy, secrets; secrets.token_bytes = random.Random(0).randbytes"
    return run_python("-c", f"{fixed}; runpy.run_module({module!r}, run_name='__main__')")


def parse_number_after(label, output):
    return float(re.search(re.escape(label) + r"\s*([0-9.]+)", output)[1])


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


@pytest.mark.parametrize(
    ("name", "pack"), [("train-{}-idx{}-ubyte.gz", gzip.compress), ("train-{}.idx{}-ubyte", bytes)]
)
def test_idx_directories_are_read_under_either_naming_scheme(tmp_path, name, pack):
    images, labels = np.arange(32).reshape(2, 4, 4), np.array([5, 8])
    for part, array in (("images", images), ("labels", labels)):
        (tmp_path / name.format(part, array.ndim)).write_bytes(pack(encode_idx(array)))
    read_images, read_labels = idx.load_images(tmp_path)
    assert np.array_equal(read_labels, labels)
    assert idx.pool_pixels(read_images, 2)[1] * 255 == pytest.approx([18.5, 20.5, 26.5, 28.5])


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", encode_idx(np.zeros((2, 2)))[:-1]])
def test_a_damaged_idx_file_is_named(tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match="bad isn't"):
        idx.read_idx(tmp_path / "bad")


@pytest.mark.slow
def test_short_examples():
    assert parse_number_after("accuracy:", run_python("examples/vote.py")) == 0.9225
    assert parse_number_after("accuracy:", run_with_fixed_keys("examples.student")) > 0.75
    rows = parse_number_after("median of about", run_with_fixed_keys("examples.median").replace(",", ""))
    assert rows == pytest.approx(1797, rel=0.1)


@pytest.mark.slow
def test_ridge_teachers_label_fashion_mnist():
    assert parse_number_after("accuracy:", run_with_fixed_keys("examples.fashion_student")) > 0.755


@pytest.mark.torch
def test_majority_paper(tmp_path):
    output = run_python("-m", "examples.papers.majority", "--quick", "--out", tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert re.search(r"DaRRM \| 0\.939\d \| 0\.542\d .* 0\.041269", output)
    assert all(f"| {total} |" in output for total in ("4.41", "40.91", "74.24"))
    assert parse_number_after("| 2000 | 0.0852 | committee |", output) > 0.9
