"""Series and purposes on the command line."""

import pytest

import privagg as pa

OPEN = "ledger series budget.db monthly --epsilon 2 --delta 1e-6 --releases 3"
SERIES = "--ledger budget.db --series monthly"
TEACHERS = "--classes sandal,bag --overlap 1 --name fashion --neighbors replace --method gnmax"


def test_series_is_charged_once_until_exhausted(privagg):
    assert [privagg(f"{OPEN} --json").json["value"] for _ in range(2)] == [3, 3]
    status, _, err = privagg(f"quantile rows.csv {SERIES} --purpose 'Table 4'")
    assert (status, "has 2 of its releases left" in err) == (0, True)

    assert "series" in privagg(f"plan --teachers 11 {TEACHERS} --queries 4000 {SERIES} --save plan.json").out
    saved = "vote votes.csv --exclude truth --plan plan.json --ledger budget.db --purpose March --json"
    assert [privagg(saved).status for _ in range(3)] == [0, 0, 3]

    voting = f"vote votes.csv --exclude truth {TEACHERS} {SERIES} --json"
    assert privagg(voting).json["guarantee"]["series"] == "monthly"
    assert privagg(voting).status == 3
    assert pa.Ledger("budget.db").spent.epsilon == 2
    output = privagg("ledger show budget.db").out
    assert all(words in output for words in ("Table 4", "March", "majority (gnmax) of sandal, bag", "with 0 left"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ledger series budget.db montly", "'monthly'"),
        ("ledger series budget.db other --epsilon 1 --delta 1e-6", "--releases"),
        (f"vote votes.csv --exclude truth {TEACHERS} --series monthly", "--ledger"),
        (f"vote votes.csv --exclude truth {TEACHERS} {SERIES} --epsilon 1", "--epsilon"),
        (f"plan --teachers 11 {TEACHERS} {SERIES} --error 0.1", "--error"),
    ],
)
def test_invalid_options_name_the_fix_and_charge_nothing(privagg, line, expected):
    privagg(OPEN)
    status, out, err = privagg(line)
    assert (status != 0, out, expected in err) == (True, "", True)
    assert pa.Ledger("budget.db").series("monthly").remaining == 3
