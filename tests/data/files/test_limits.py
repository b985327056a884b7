"""Forks and oversized files, each in a process of its own."""

import gzip
import os
import subprocess
import sys

import openpyxl
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses fork and RLIMIT_AS")]

FORK_SCRIPT = """
import multiprocessing, sys
import polars, privagg

def read(path):
    from privagg.data.files import describe, read_rows, read_votes
    try:
        read_rows(path + "-missing")
    except privagg.InvalidInput:
        return read_rows(path, group_by="a").row_count, read_votes(path, range(7)).queries, describe(path).rows

{"polars": polars.read_csv, "privagg": read}[sys.argv[2]](sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(read, sys.argv[1:2]).get(50))
"""
MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2500 << 20,) * 2)
from privagg import InvalidInput
from privagg.data.files import read_rows
try:
    print(read_rows(sys.argv[1]).row_count, "rows")
except InvalidInput as error:
    print(error)
"""


def run_script(script, *arguments):
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}  # each thread reserves address space
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60, env=environment).stdout


@pytest.mark.parametrize("parent", ["privagg", "polars"])
def test_a_forked_child_reads_after_its_parent(save_file, parent):
    path = save_file("a,b\n" + "".join(f"{n % 7},1\n" for n in range(50_000)))
    assert run_script(FORK_SCRIPT, path, parent) == "(7, 50000, 50000)\n"


@pytest.mark.parametrize(
    ("start", "filler", "millions", "expected"),
    [
        (b"a,b\n1,", b"7", 2000, "a line is longer than"),
        (b'a,b\n1,"', b"7\n", 1000, "line 2 has a quote that is never closed"),
        (b"", b"1,", 150, "a line is longer than"),
        (b"", b"a,", 5, "more than 200,000 cells"),
        (b"a,b\n3,4\n", b"\n", 20, "2 rows"),
        (b"a\n3\n", b"\r\n", 2, "line"),
    ],
)
def test_oversized_text(save_file, start, filler, millions, expected):
    path = save_file(gzip.compress(start) + gzip.compress(filler * 10**6) * millions + gzip.compress(b"1,2\n"))
    assert expected in run_script(MEMORY_LIMITED_SCRIPT, path)


@pytest.mark.parametrize(("cell", "expected"), [("B", "999999 rows"), ("CU", "span over"), ("XFD", "span over")])
def test_workbook_size_limit_counts_to_the_farthest_cell(tmp_path, cell, expected):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, 2])
    book.active["A999999"], book.active[f"{cell}1000000"] = 2, 3
    book.save(tmp_path / "far.xlsx")
    assert expected in run_script(MEMORY_LIMITED_SCRIPT, tmp_path / "far.xlsx")
