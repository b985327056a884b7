"""`privagg forecast`."""

import pytest

import privagg as pa


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("", {"q": 0.5}),
        ("--q 0.5,0.9 --columns 2 --confidence none", {"q": [0.5, 0.9], "columns": 2, "confidence": None}),
        ("--per region --delta 1e-6 --weights w", {"q": 0.5, "per": "region", "delta": 1e-6, "weights": "w"}),
        ("--per region --keys 4 --totals", {"q": 0.5, "per": "region", "keys": 4, "totals": True}),
        ("--group-by id --max-weight 3", {"q": 0.5, "groups": "id", "max_weight": 3}),
        (
            "--per k --keys 9 --group-by id --max-keys 2",
            {"q": 0.5, "per": "k", "keys": 9, "groups": "id", "max_keys": 2},
        ),
        ("--per region --keys 40 --bounds -5,5", {"q": 0.5, "per": "region", "keys": 40, "bounds": (-5, 5)}),
    ],
)
def test_quantile_forecast_matches_the_library(privagg, flags, arguments):
    expected = pa.forecast_quantile(4000, epsilon=0.5, **arguments)
    record = privagg(f"forecast --rows 4000 --epsilon 0.5 {flags} --json").json
    assert record == {"value": expected.rows_needed, **expected.to_dict()}


def test_median_forecast_matches_the_library(privagg):
    printed = privagg("forecast --geometric --rows 5000 --columns 3 --epsilon 1 --delta 1e-6").out
    assert printed == f"{pa.forecast_median(5000, 3, epsilon=1, delta=1e-6)}\n"


def test_forecast_charges_no_ledger(privagg):
    assert privagg("forecast --rows 4000 --epsilon 1 --ledger budget.db").status == 0
    assert pa.Ledger("budget.db").remaining.epsilon == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epsilon 1", "--rows"),
        ("--rows 100", "give --epsilon"),
        ("--rows 100 --geometric --epsilon 1", "needs --epsilon and --delta"),
        ("--rows 100 --geometric --group-by id", "--group-by is for a forecast of quantiles"),
    ],
)
def test_invalid_options_are_named(privagg, flags, message):
    outcome = privagg(f"forecast {flags}")
    assert outcome.status == 2
    assert message in outcome.err
