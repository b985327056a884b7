"""Invalid input gives a one-line error that names the relevant flag, and charges nothing."""

import os
import sys
from pathlib import Path

import pytest

from privagg import Ledger, plots

MEDIAN = "median rows.csv --epsilon 1 --delta 1e-6 --ledger budget.db"
VOTE = "vote votes.csv --exclude truth --classes sandal,bag --epsilon 1 --delta 1e-6 --ledger budget.db"
NAMED = f"{VOTE} --name fashion --neighbors replace"
PLAN = "plan --teachers 11 --delta 1e-6"

ERROR_CASES = {
    "mean": "No such command",
    "ledger": "privagg ledger --help",
    "median": "FILE",
    "median rows.csv --epsilon 1": "--delta",
    f"{MEDIAN} --epsilom 1": "--epsilon",
    f"{MEDIAN} --seed": "--seed",
    f"{MEDIAN} --epsilon much": "--epsilon",
    f"{MEDIAN} --epsilon nan": "--epsilon must",
    f"{MEDIAN} --delta 0": "--delta 1e-6",
    f"{MEDIAN} --epsilon 1e-4": "too few",
    f"{MEDIAN} --seed -1": "--seed must",
    f"{MEDIAN} missing.csv": "missing.csv",
    f"{MEDIAN} 'two\nlines\x1b[2J.csv'": r"two\nlines\x1b[2J.csv",
    f"{MEDIAN} --columns w": "'w'",
    f"{MEDIAN} --columns x,": "--columns",
    f"{MEDIAN} --skip 1": "--no-header",
    f"{MEDIAN} --method mean": "--method must",
    f"{MEDIAN} --method localized --radius 9": "--min-radius",
    f"{MEDIAN} --center 1,2": "--center must",
    f"{MEDIAN} --scale 1,,2": "--scale",
    f"{MEDIAN} --ledger typo.db": "privagg ledger init",
    f"{MEDIAN} --ledger '~no-such-user/b.db'": "no ledger",
    f"{MEDIAN} --ledger rows.csv": "isn't a privagg ledger",
    f"{MEDIAN} --out answer.txt": ".npy",
    f"{MEDIAN} --out missing/answer.csv": "directory",
    f"{MEDIAN} --out directory.csv": "directory",
    f"{MEDIAN} --out {'long' * 99}.csv": "can't write",
    f"{MEDIAN} --out ./directory.csv/../rows.csv": "overwrite",
    f"{MEDIAN} --out rows-link.csv": "overwrite",
    f"{MEDIAN} --out ledger-link.json": "overwrite",
    f"{MEDIAN} --plot trace.gif": ".png",
    f"{MEDIAN} --plot missing/trace.png": "directory",
    "median votes.csv --epsilon 1 --delta 1e-6": "--exclude",
    "vote votes.csv --classes a,b --epsilon 1": "--delta is missing",
    "vote votes.csv --plan rows.csv": "privagg plan --save",
    VOTE: "--name",
    f"{VOTE} --method gnmax --name fashion": "--neighbors replace",
    f"{NAMED} --plan plan.json": "already settles",
    f"{NAMED} --classes bag": "--classes no,yes",
    f"{NAMED} --classes bag,boot": "line 2",
    f"{NAMED} --teachers 10": "11 columns",
    f"{NAMED} --teacher-epsilon 0": "--teacher-epsilon must",
    f"{NAMED} --teacher-epsilon 0.1 --method darrm": "--method darrm is ruled out",
    f"{NAMED} --out votes.csv": "overwrite",
    PLAN: "--error",
    f"{PLAN} --epsilon 1 --error 0.1": "--error",
    f"{PLAN} --epsilon 1 --queries many": "--queries",
    f"{PLAN} --epsilon 1 --queries unlimited --save plan.json": "--queries",
    f"{PLAN} --epsilon 1 --method committee": "ruled out",
    f"{PLAN} --epsilon 1 --classes a,b,c --save plan.json --plot curves.png": "no curve",
    "audit --epsilon 1": "--curve",
    "audit --curve 0,1": "--epsilon",
    "audit --curve 0,2 --epsilon 1": "[0, 1]",
    "inspect missing.csv": "missing.csv",
    "ledger init budget.db --epsilon 9 --delta 1e-3": "can't be changed",
    "ledger init rows.csv --epsilon 9 --delta 1e-3": "isn't a privagg ledger",
}


def snapshot_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line", ERROR_CASES, ids=lambda line: line.replace(MEDIAN, "median").replace(VOTE, "vote")[:70]
)
def test_error_is_one_line_with_no_charge_or_write(privagg, line):
    Path("directory.csv").mkdir()
    os.link("rows.csv", "rows-link.csv")
    Path("ledger-link.json").symlink_to("budget.db")
    before = snapshot_files()
    status, out, err = privagg(line)
    assert (status != 0, out) == (True, "")
    assert err.startswith("privagg: error: ")
    assert err.removesuffix("\n").isprintable()
    assert ERROR_CASES[line] in err
    assert snapshot_files() == before


@pytest.mark.parametrize("kind", ["closed", "read-only", "broken pipe"])
def test_standard_output_is_checked_before_the_charge(privagg, monkeypatch, kind):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, Path("rows.csv").open() as file, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", {"closed": None, "read-only": file, "broken pipe": pipe}[kind])
        assert "standard output" in privagg(MEDIAN).err
    assert not Ledger("budget.db").charges


def test_missing_matplotlib_fails_before_charge(privagg, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    plots.import_figure_class.cache_clear()
    assert "pip install matplotlib" in privagg(f"{MEDIAN} --plot trace.png").err
    assert not Ledger("budget.db").charges
