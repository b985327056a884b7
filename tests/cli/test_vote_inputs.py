"""Free text, vocabularies in files, counts and abstentions, from files of every format."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import privagg as pa

BUDGET = "--overlap 1 --epsilon 8 --delta 1e-6"
SCATTERED = [f"secret; {teacher}" for teacher in range(60)]
VOTES = [['Paris, "France"'] * 55 + SCATTERED[:5], SCATTERED, ["# Two\nlines"] * 60, [7] * 30 + [7.0] * 29 + [None]]
ANSWERS = ['Paris, "France"', None, "# Two\nlines", 7]
NAMES = [f"model_{teacher:02}" for teacher in range(60)]


def write_csv(rows, path="texts.csv"):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_free_text_from_each_format(privagg, suffix):
    frame, path = pd.DataFrame(VOTES, columns=NAMES, dtype=object), f"texts.{suffix}"
    {
        "csv": lambda: frame.to_csv(path),
        "jsonl": lambda: Path(path).write_text("".join(json.dumps(row) + "\n" for row in VOTES)),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.astype("string").to_parquet(path),
    }[suffix]()
    outcome = privagg(f"vote {path} --free-text {BUDGET} --json")
    assert outcome.json["value"] == ANSWERS
    assert "secret" not in outcome.out + outcome.err
    assert pa.majority(path, pa.Teachers(60, overlap=1), classes=None, epsilon=8, delta=1e-6).value.tolist() == ANSWERS


def test_free_text_stays_text_in_every_output(privagg):
    write_csv([NAMES, ["=1+1"] * 60, SCATTERED, ["\x1b[2Jhello"] * 60, ["unsure"] * 60])
    command = f"vote texts.csv --free-text {BUDGET} --missing unsure"
    assert "\x1b" not in privagg(command).out
    assert privagg(f"{command} --out answers.csv").status == privagg(f"{command} --out answers.npy").status == 0
    assert Path("answers.csv").read_text().splitlines()[:3] == ["answer", "'=1+1", '""']
    assert np.load("answers.npy").tolist() == ["=1+1", "", "\x1b[2Jhello", ""]


@pytest.mark.parametrize("kind", ["--free-text", "--classes a,b --undeclared abstain"])
def test_ambiguous_header_or_comment_is_rejected_when_any_text_is_a_vote(privagg, kind):
    write_csv([[f"answer {teacher * 7}" for teacher in range(60)], ["a"] * 60])
    assert "could be votes or column names" in privagg(f"vote texts.csv {kind} {BUDGET}").err
    assert len(privagg(f"vote texts.csv {kind} {BUDGET} --no-header --json").json["value"]) == 2
    assert privagg(f"vote texts.csv {kind} {BUDGET} --header --json").json["value"] == ["a"]
    write_csv([["a"] * 60, ["# a"] + ["a"] * 59])
    assert "line 2 could be votes or a comment" in privagg(f"vote texts.csv {kind} {BUDGET} --no-header").err
    write_csv([NAMES, ["# a"] + ["a"] * 59])
    assert privagg(f"vote texts.csv {kind} {BUDGET} --json").json["value"] == ["a"]


def test_a_saved_plan_for_free_text_answers_votes_and_counts(privagg):
    plan = (
        "plan --teachers 200 --free-text --overlap 1 --epsilon 2 --delta 1e-6 --queries 2 --name a --neighbors replace"
    )
    assert privagg(f"{plan} --save plan.json").status == 0
    write_csv([["yes"] * 200])
    assert privagg("vote texts.csv --no-header --plan plan.json --ledger budget.db --json").json["value"] == ["yes"]
    write_csv([["secret", "no"], [1, 199]])
    assert privagg("vote texts.csv --counts --plan plan.json --ledger budget.db --json").json["value"] == ["no"]
    assert privagg("vote texts.csv --counts --plan plan.json --ledger budget.db").status != 0


def test_counts_are_matched_by_name_and_keep_their_rows(privagg):
    write_csv([["b", "a"], [60, ""], ["", ""], [2, 58]])
    command = f"vote texts.csv --counts --classes a,b,c {BUDGET}"
    assert privagg(f"{command} --teachers 60 --json").json["value"][::2] == ["b", "a"]
    assert "add --teachers" in privagg(command).err
    assert "more votes than the 59" in privagg(f"{command} --teachers 59").err


def test_classes_are_read_from_file(privagg):
    Path("words.txt").write_text("".join(f"word, {number}\n" for number in range(5000)))
    write_csv([NAMES, ["word, 4999"] * 59 + ["no such word"]])
    assert "--undeclared" in privagg(f"vote texts.csv --classes words.txt {BUDGET}").err
    assert privagg(f"vote texts.csv --classes words.txt {BUDGET} --undeclared abstain --json").json["value"] == [
        "word, 4999"
    ]
    assert "either --classes" in privagg(f"vote texts.csv --classes words.txt --free-text {BUDGET}").err
