"""What is written, and what happens when it can't be."""

import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from privagg import Ledger
from privagg.aggregation.files.delimited import format_text_cell
from privagg.display import escape_unprintable

MEDIAN = "median rows.csv --epsilon 1 --delta 1e-6 --seed 0"
PRIVATE_TEACHERS = "--teacher-epsilon 1 --overlap 1 --epsilon 1 --delta 0"


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_each_format_holds_the_same_median(privagg):
    printed = [privagg(f"{MEDIAN} --json --out answer.{suffix}").json for suffix in ("json", "csv", "NPY")]
    written = json.loads(Path("answer.json").read_text())
    assert written.keys() == printed[0].keys()
    assert written["value"] == pytest.approx(printed[0]["value"], abs=min(printed[0]["noise"]) / 10)
    assert read_csv("answer.csv") == [["x", "y", "z"], list(map(repr, written["value"]))]
    assert np.load("answer.NPY").tolist() == written["value"]


@pytest.mark.parametrize(("classes", "labels"), [("0,-1", [0, -1]), ("no,yes", ["no", "yes"]), ("01,2", ["01", "2"])])
def test_each_format_holds_the_same_labels(privagg, classes, labels):
    Path("two.csv").write_text("teacher\n" + classes.replace(",", "\n"))
    for suffix in ("csv", "npy"):
        assert (
            privagg(f"vote two.csv --classes {classes} {PRIVATE_TEACHERS} --json --out a.{suffix}").json["value"]
            == labels
        )
    assert read_csv("a.csv") == [["answer"], *([str(label).replace("01", "'01")] for label in labels)]
    assert np.load("a.npy").tolist() == labels


def test_free_text_answers_stay_text(privagg):
    answers = ["007", "1/2", "=1+1"]
    Path("answers.csv").write_text("\n".join(",".join([answer] * 60) for answer in answers))
    command = "vote answers.csv --no-header --free-text --overlap 1 --epsilon 20 --delta 1e-6 --seed 0"
    assert [privagg(f"{command} --out a.{suffix}").status for suffix in ("csv", "xlsx", "parquet")] == [0] * 3
    assert read_csv("a.csv")[1:] == [[f"'{answer}"] for answer in answers]
    assert [cell.value for cell in load_workbook("a.xlsx").active["A"]] == ["answer", *answers]
    assert pl.read_parquet("a.parquet")["answer"].to_list() == answers
    assert "NOT PRIVATE" in Path("a.csv.notes.txt").read_text(encoding="utf-8")


def test_unwritable_notes_file_is_refused_before_the_charge(privagg):
    Path("a.csv.notes.txt").mkdir()
    status, _, err = privagg(f"{MEDIAN} --ledger budget.db --out a.csv")
    assert (status, len(Ledger("budget.db").charges)) == (2, 0)
    assert "a.csv.notes.txt is a directory" in err


def test_interruption_while_writing_prints_the_answer_and_its_cost(privagg, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", raise_interrupt)
    status, out, err = privagg(f"{MEDIAN} --out a.csv")
    assert (status, out) == (130, privagg(MEDIAN).out)
    assert "is spent" in err
    assert "(1, 1e-06)-DP" in err


def test_interruption_after_the_charge_reports_it(privagg, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("privagg.median.statistic.search_medians", raise_interrupt)
    status, out, err = privagg(f"{MEDIAN} --ledger budget.db")
    assert (status, out, len(Ledger("budget.db").charges)) == (130, "", 1)
    assert "charged, and spent epsilon" in err


def test_abstentions_keep_their_rows(privagg):
    np.save("split.npy", np.array([[1] * 40, [0, 1] * 20, [0] * 40, [0, 1] * 20]))
    command = "vote split.npy --classes 0,1 --overlap 1 --method confident-gnmax --epsilon 50 --delta 1e-6 --seed 0"
    assert privagg(f"{command} --json --out a.csv").json["value"] == [1, None, 0, None]
    assert read_csv("a.csv") == [["answer"], ["1"], [""], ["0"], [""]]
    privagg(f"{command} --out a.npy")
    np.testing.assert_array_equal(np.load("a.npy"), [1, np.nan, 0, np.nan])


def test_hostile_labels_are_escaped_in_every_output(privagg):
    labels = ["=1+1", "[bold]x[/]", "\x1b[2Jgone", "$\\frac$", "漢字"]
    Path("odd.csv").write_text("\n".join(["teacher", *labels]), "utf-8")
    command = f"vote odd.csv --classes '{','.join(labels)}' {PRIVATE_TEACHERS}"
    status, out, err = privagg(f"{command} --plot a.png")
    assert status == 0
    assert err.startswith("privagg: the font lacks 2 of the characters")
    assert out.splitlines()[:5] == ["=1+1", "[bold]x[/]", r"\x1b[2Jgone", "$\\frac$", "漢字"]
    assert "\x1b" not in out
    assert privagg(f"{command} --json --out a.csv").json["value"] == labels
    assert [row[0] for row in read_csv("a.csv")] == ["answer", "'=1+1", *labels[1:]]


def test_hostile_column_names_are_escaped(privagg):
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("x,y,z", "@SUM(A1),-2+3,\x1b[31mz"))
    assert r"\x1b[31mz" in privagg(MEDIAN).out
    privagg(f"{MEDIAN} --out a.csv")
    assert read_csv("a.csv")[0] == ["'@SUM(A1)", "'-2+3", "\x1b[31mz"]


@given(st.text("=+-@ \t\r\n,;\"'a1.", max_size=6), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_under_any_separator(text, separator):
    (cell,) = next(csv.reader([format_text_cell(text)], delimiter=separator))
    assert cell in (text, f"'{text}")
    if cell.lstrip().startswith(tuple("=+-@")):
        float(cell)


@given(st.text())
def test_printed_text_is_one_line_without_controls(text):
    escaped = escape_unprintable(text + "\x9b\u202e\udc80\n")
    assert len(escaped.splitlines()) == 1
    assert not any(x < " " or "\x7f" <= x <= "\x9f" or x == "\u202e" for x in escaped.encode().decode())


def test_a_failed_write_keeps_the_old_file_and_prints_the_answer(privagg, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("a.csv").write_text("old")
    before = set(Path().iterdir())
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    status, out, err = privagg(f"{MEDIAN} --ledger budget.db --out a.csv")
    assert (status, out) == (1, privagg(MEDIAN).out)
    assert "standard output" in err
    assert (Path("a.csv").read_text(), set(Path().iterdir())) == ("old", before)
    assert len(Ledger("budget.db").charges) == 1


def test_symlink_and_target_permissions_are_preserved(privagg):
    Path("real.json").touch(0o640)
    Path("link.json").symlink_to("real.json")
    printed = privagg(f"{MEDIAN} --json --out link.json").json
    assert json.loads(Path("real.json").read_text())["rows"] == printed["rows"]
    assert Path("real.json").stat().st_mode & 0o777 == 0o640


def run_vote_with_stdin(stdin, *extra_arguments, **options):
    arguments = [
        sys.executable,
        "-m",
        "privagg",
        "vote",
        "-",
        "--classes",
        "sandal,bag",
        *PRIVATE_TEACHERS.split(),
        *extra_arguments,
    ]
    with Path(stdin).open() as file:
        return subprocess.run(arguments, stdin=file, stderr=subprocess.PIPE, text=True, timeout=60, **options)


def test_redirected_input_is_not_overwritten(privagg):
    assert "overwrite" in run_vote_with_stdin("votes.csv", "--out", "votes.csv").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_stdout_fails_before_release(privagg):
    with Path("/dev/full").open("w") as full:
        process = run_vote_with_stdin("votes.csv", "--out", "labels.csv", stdout=full)
    assert (process.returncode, Path("labels.csv").exists()) == (1, False)
    assert process.stderr.startswith("privagg: error: standard output")
