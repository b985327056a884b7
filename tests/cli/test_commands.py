"""The main use of each command."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import privagg as pa
from privagg.voting.mechanisms import METHODS

BUDGET = "--epsilon 1 --delta 1e-6"
FASHION = "--teacher-epsilon 0.0852 --teacher-delta 1e-4 --overlap 1 --classes sandal,bag --epsilon 0.0852 --delta 1e-4"


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--center 9,-19,31 --radius 5", {"center": [9, -19, 31], "radius": 5}),
        ("--center -1 --scale 1,2,4", {"center": -1, "scale": [1, 2, 4]}),
        (
            "--method localized --radius 50 --min-radius 2 --alpha 0.5",
            {"method": "localized", "radius": 50, "min_radius": 2, "alpha": 0.5},
        ),
    ],
)
def test_median_matches_library(privagg, flags, options):
    expected = pa.geometric_median("rows.csv", epsilon=1, delta=1e-6, seed=3, **options)
    assert privagg(f"median rows.csv {BUDGET} --seed 3 --json {flags}").json == expected.to_dict()


def test_median_prints_every_column_and_the_guarantee(privagg):
    np.save("wide.npy", np.random.default_rng(0).normal(size=(2000, 20)))
    out = privagg(f"median wide.npy {BUDGET}").out
    assert all(f"[{column}]" in out for column in range(20))
    assert "(1, 1e-06)-DP for replacing one row" in out
    assert "NOT PRIVATE" not in out
    assert "NOT PRIVATE" in privagg(f"median wide.npy {BUDGET} --seed 0").out


def test_unreliable_median_is_printed_and_written_as_nan(privagg):
    command = f"median rows.csv {BUDGET} --radius 5 --seed 0"  # the rows lie outside this ball
    record = privagg(f"{command} --json --out a.npy").json
    assert not record["reliable"]
    assert np.linalg.norm(record["value"]) == pytest.approx(5, abs=0.1)
    assert np.isnan(np.load("a.npy")).tolist() == [True] * 3
    assert privagg(f"{command} --out a.csv").out == privagg(command).out
    assert Path("a.csv").read_text() == "x,y,z\n,,\n"


@pytest.mark.parametrize("flags", ["--columns z,x", "--columns z --columns x", "--columns ' z , \"x\"'"])
def test_columns_option_selects_columns(privagg, flags):
    result = privagg(f"median rows.csv {BUDGET} --seed 0 --json {flags}").json
    assert dict(zip(result["columns"], result["value"], strict=True)) == pytest.approx({"z": 30, "x": 10}, abs=0.5)


def test_group_by_sets_privacy_unit(privagg):
    Path("users.csv").write_text("user,x\n" + "".join(f"u{row % 800},{5 + row % 7 / 7}\n" for row in range(2400)))
    result = privagg(f"median users.csv {BUDGET} --group-by user --ledger budget.db --json").json
    assert (result["guarantee"]["unit"], result["columns"]) == ("group", ["x"])
    assert result["rows"] < 1600  # a noisy count of the 800 privacy IDs, and not of their 2,400 rows
    assert privagg("ledger show budget.db --json").json["unit"] == "group"


def test_json_has_null_for_nonfinite_values(privagg):
    np.save("empty.npy", np.full((1000, 2), np.nan))
    assert privagg(f"median empty.npy {BUDGET} --seed 0 --json").json["value"] == [None, None]
    assert privagg("audit --curve 0,1 --delta 0 --json").json["value"] is None


def test_vote_answers_every_query(privagg):
    truth = np.loadtxt("votes.csv", str, delimiter=",", skiprows=1)[:, -1]
    result = privagg(f"vote votes.csv --exclude truth {FASHION} --json").json
    assert np.mean(result["value"] == truth) == 0.9225
    assert (result["guarantee"]["epsilon"], result["guarantee"]["delta"]) == (0.0852, 1e-4)
    answers, report = privagg(f"vote votes.csv --exclude truth {FASHION}").out.split("\n\n")
    assert answers.split() == result["value"]
    assert "(0.0852, 0.0001)-DP" in report
    assert "11, each" in report


def test_exhausted_ledger_exits_3_and_lists_charges(privagg):
    assert privagg("ledger init small.db --epsilon 1.5 --delta 1e-5").status == 0
    assert privagg(f"median rows.csv {BUDGET} --ledger small.db").status == 0
    assert "keeps its charges" in privagg("ledger init small.db --epsilon 1.5 --delta 1e-5").err
    status, out, err = privagg(f"median rows.csv {BUDGET} --ledger small.db")
    assert (status, out) == (3, "")
    assert "epsilon 0.5" in err
    assert privagg("ledger show small.db --json").json["value"] == {"epsilon": 0.5, "delta": 9e-6}
    assert "geometric median" in privagg("ledger show small.db").out


def test_release_reports_output_path_and_remaining_budget(privagg):
    assert privagg(f"median rows.csv {BUDGET} --ledger budget.db --out centre.csv").err.splitlines()[-2:] == [
        "privagg: wrote centre.csv and centre.csv.notes.txt",
        "privagg: the ledger has epsilon 2.0, delta 0.000999 left",
    ]


def test_near_random_answers_require_explicit_method(privagg):
    voting = f"vote votes.csv --exclude truth --classes sandal,bag {BUDGET} --json"
    status, out, err = privagg(voting)
    assert (status, out, "--overlap 1" in err) == (1, "", True)
    assert privagg(f"{voting} --method gnmax").json["expected_error"] > 0.49
    assert privagg(f"vote votes.csv --exclude truth {FASHION} --json").err == ""


def test_saved_plan_is_charged_once_until_exhausted(privagg):
    planning = (
        f"plan --teachers 11 --overlap 1 --classes sandal,bag --queries 4500 {BUDGET} --method gnmax --save plan.json"
    )
    assert "--name" in privagg(planning).err
    assert privagg(f"{planning} --name fashion --neighbors replace").err == ""
    voting = "vote votes.csv --exclude truth --plan plan.json --json"
    assert "--ledger" in privagg(voting).err
    assert [privagg(f"{voting} --ledger budget.db").status for _ in range(3)] == [0, 0, 3]
    assert pa.Ledger("budget.db").spent.epsilon == pytest.approx(1)
    assert "500 queries left" in privagg("ledger show budget.db").out


def test_an_unlimited_plan_needs_no_ledger(privagg):
    privagg(f"plan --teachers 11 {FASHION} --queries unlimited --save plan.json")
    assert len(privagg("vote votes.csv --exclude truth --plan plan.json --json").json["value"]) == 2000


def test_plan_lists_every_method_with_infeasibility_reasons(privagg):
    out = privagg(f"plan --teachers 11 --teacher-epsilon 0.1 --queries 5 {BUDGET} --plot curves.svg").out
    lines = dict(line.split(maxsplit=1) for line in out.splitlines())
    assert lines.keys() >= {*METHODS, "auto"}
    assert lines["darrm"].startswith("ruled out: ")
    assert "committee" in Path("curves.svg").read_text()


def test_plan_saves_a_named_method_and_audit_confirms_it(privagg):
    teachers = "--teachers 11 --teacher-epsilon 0.1 --teacher-delta 1e-5"
    privagg(f"plan {teachers} --epsilon 0.3 --delta 3e-5 --method darrm --prior paper --save plan.json")
    assert pa.Plan.load("plan.json").expected_error == pytest.approx(0.04143, abs=1e-5)
    assert 2.9e-5 < privagg("audit --plan plan.json --epsilon 0.3 --json").json["value"] <= 3.0001e-5


def test_saved_committee_is_audited_with_public_members(privagg):
    privagg("plan --teachers 11 --teacher-epsilon 0.5 --epsilon 0.5 --delta 0 --method committee --save plan.json")
    result = privagg("audit --plan plan.json --delta 0 --json").json
    assert result["value"] == pytest.approx(0.5)
    assert sum(teachers["count"] for teachers in result["worst_teachers"]) == 1


def test_plan_finds_the_least_epsilon(privagg):
    job = "plan --teachers 21 --overlap 1 --delta 1e-6 --json"
    min_epsilon = privagg(f"{job} --error 0.1").json["value"]
    errors = [privagg(f"{job} --epsilon {min_epsilon * part}").json["value"]["expected_error"] for part in (1, 0.99)]
    assert errors[0] <= 0.1 + 1e-9 < errors[1]


def test_audit_covers_each_output_class(privagg):
    assert privagg("audit --curve 0,1,1,1 --teacher-epsilon 0.1 --delta 0 --json").json["value"] == pytest.approx(0.3)


def test_inspect_is_marked_as_not_private(privagg):
    assert "NOT PRIVATE" in privagg("inspect rows.csv").out
    description = privagg("inspect rows.csv --json").json
    assert (description["private"], description["value"]["rows"]) == (False, 1000)


@pytest.mark.parametrize("command", ["", "median", "vote", "plan", "audit", "inspect", "ledger init", "ledger show"])
def test_help(privagg, command):
    status, out, _ = privagg(f"{command} --help")
    assert (status, out[:14]) == (0, "Usage: privagg")


def test_help_names_every_voting_method(privagg):
    assert all(method in "".join(privagg("vote --help").out.split()) for method in METHODS)


@pytest.mark.parametrize("command", ["median", "vote", "plan", "audit", "inspect"])
def test_the_example_in_the_help_runs(privagg, command):
    Path("votes.csv").write_text("a,b,c\nno,yes,yes\n")
    example = privagg(f"{command} --help").out.partition("Example:")[2].strip().removeprefix("privagg")
    assert example.split()[0] == command
    assert privagg(example).status == 0


def test_version(privagg):
    assert privagg("--version") == (0, f"privagg {version('privagg')}\n", "")


def test_help_imports_nothing_heavy():
    process = run_python("-X", "importtime", "-m", "privagg", "--help")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "polars", "scipy", "matplotlib", "highspy", "rich"}


@pytest.mark.slow
def test_stdin_pipe_with_ascii_stdout():
    arguments = f"-m privagg vote - --classes sí,no --teacher-epsilon 1 {BUDGET}".split()
    process = run_python(
        *arguments, input="a\nsí\nno\n", encoding="utf-8", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.split()[:2] == ["s\\xed", "no"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_interrupt_ends_a_blocked_read_of_stdin():
    command = [sys.executable, "-m", "privagg", "inspect", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"1\n" * 2**20)  # more than a pipe holds, so this returns only after reading has begun
        process.stdin.flush()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=10) == 130
        assert process.stderr.read().strip() == b"privagg: interrupted"


@pytest.mark.slow
def test_compile_note_is_printed_on_first_run_only(privagg):
    arguments = f"-m privagg median rows.csv {BUDGET} --json".split()
    first, second = (run_python(*arguments, env=os.environ | {"NUMBA_CACHE_DIR": "cache"}) for _ in range(2))
    assert first.stderr.startswith("privagg: compiling")
    assert first.stderr.count("\n") == 1
    assert second.stderr == ""
    assert json.loads(first.stdout)["value"] == pytest.approx([10, -20, 30], abs=1)
