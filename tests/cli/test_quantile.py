"""`privagg quantile`."""

from pathlib import Path

import numpy as np
import pytest

from privagg import Ledger


def test_the_median_is_the_default_and_needs_no_delta(privagg):
    record = privagg("quantile rows.csv --epsilon 1 --json --seed 0").json
    assert record["value"] == pytest.approx([10, -20, 30], abs=0.2)
    assert (record["columns"], record["guarantee"]["delta"]) == (["x", "y", "z"], 0)


def test_quantiles_are_printed_or_written(privagg):
    command = "quantile rows.csv --columns x --q 0.25,0.5 -q 0.75 --epsilon 1 --seed 0"
    assert "x p75" in privagg(command).out
    assert "x p75" not in privagg(f"{command} --out answer.csv").out
    header, *lines = Path("answer.csv").read_text().splitlines()
    assert header.startswith("quantile,x,x_noise")
    assert privagg(f"{command} --out answer.npy").status == 0
    assert np.load("answer.npy").tolist() == [[float(line.split(",")[1])] for line in lines]


def test_a_table_is_one_labelled_charge(privagg):
    Path("pay.csv").write_text("region,pay\n" + "north,10\nsouth,20\n" * 400)
    outcome = privagg("quantile pay.csv --per region --keys south,north --epsilon 1 --ledger budget.db --json --seed 0")
    assert outcome.json["value"] == [[20], [10]]
    assert Ledger("budget.db").remaining.epsilon == 2
    assert "median of pay per region" in privagg("ledger show budget.db").out


def test_series_replaces_epsilon(privagg):
    Ledger("budget.db").series("monthly", epsilon=3, delta=1e-4, releases=1)
    command = "quantile rows.csv --ledger budget.db --series monthly"
    assert [privagg(command).status for _ in range(2)] == [0, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--q 90 --epsilon 1", "write 0.9"),
        ("--q half --epsilon 1", "--q needs numbers"),
        ("--epsilon 1 --confidence 95", "--confidence"),
        ("--epsilon 1 --confidence high", "--confidence needs a number"),
        ("--epsilon 1 --bounds 5", "--bounds"),
        ("--epsilon 1 --bounds 1/1/20,1/1/21", "--bounds needs two numbers or ISO dates"),
        ("--epsilon 1 --totals --totals-by x", "give one of them"),
        ("--q 0.5", "give --epsilon"),
        ("--epsilon 1 --neighbors swap", "--neighbors must be"),
        ("--epsilon 1 --keys a,b", "--per"),
        ("--epsilon 0.01", "too few"),
    ],
)
def test_invalid_options_charge_nothing(privagg, options, message):
    outcome = privagg(f"quantile rows.csv --ledger budget.db {options}")
    assert outcome.status > 0
    assert message in outcome.err
    assert Ledger("budget.db").remaining.epsilon == 3


def test_weights_and_their_cap_change_the_median(privagg):
    Path("pay.csv").write_text("pay,w,other\n" + "10,1,0\n10,1,0\n20,8,0\n" * 400)
    command = "quantile pay.csv --columns pay --weights w --epsilon 5 --json --seed 0"
    assert privagg(command).json["value"] == [20]
    capped = privagg(f"{command} --max-weight 1").json
    assert (capped["value"], capped["max_weight"]) == ([10], 1)


def test_confidence_sets_or_omits_the_intervals(privagg):
    command = "quantile rows.csv --columns x --epsilon 1 --json --seed 0 --confidence"
    record = privagg(f"{command} 0.8").json
    assert record["confidence"] == 0.8
    assert 9 < record["lower"][0] < record["value"][0] < record["upper"][0] < 11
    assert [privagg(f"{command} none").json[name] for name in ("confidence", "lower")] == [None, [None]]


def test_bounds_give_an_empty_key_an_answer(privagg):
    Path("pay.csv").write_text("region,pay\n" + "north,10\n" * 400)
    record = privagg("quantile pay.csv --per region --keys north,south --bounds -5,20 --epsilon 1 --json --seed 0").json
    assert -5 <= record["value"][1][0] <= 20


def test_bounds_may_be_dates(privagg):
    Path("days.csv").write_text("region,day\n" + "north,2020-03-05\n" * 400)
    flags = "--per region --keys north,south --bounds 2020-01-01,2021-01-01 --epsilon 1 --json --seed 0"
    (north,), (south,) = privagg(f"quantile days.csv {flags}").json["value"]
    assert north.startswith("2020-03-05")
    assert south.startswith("2020-")
