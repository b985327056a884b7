"""`privagg forecast`."""

from pathlib import Path
from typing import Annotated, Any

from click import IntRange

import privagg
from privagg.cli import options
from privagg.cli.ensemble import drop_omitted
from privagg.cli.parameters import Option
from privagg.cli.quantile import parse_quantile_options
from privagg.cli.release import resolve_budget
from privagg.cli.terminal import format_json, format_report
from privagg.errors import Arg, InvalidInput


def run_forecast(
    rows: Annotated[int, Option(metavar="N", type=IntRange(1), help="The rows with a value, in each key.")],
    columns: Annotated[int, Option(metavar="N", type=IntRange(1), help="The number of value columns.")] = 1,
    epsilon: options.ReleaseEpsilon = None,
    delta: options.ReleaseDelta = None,
    neighbors: options.RowNeighbors = None,
    geometric: Annotated[bool, Option(help="Forecast the geometric median, not quantiles.")] = False,
    q: options.Levels = None,
    bounds: options.Bounds = None,
    confidence: options.Confidence = None,
    group_by: options.GroupBy = None,
    weights: options.Weights = None,
    max_weight: options.MaxWeight = None,
    per: options.Per = None,
    keys: Annotated[int | None, Option(metavar="N", help="The number of public keys, if they aren't selected.")] = None,
    max_keys: options.MaxKeys = None,
    totals: options.Totals = False,
    ledger: Annotated[Path | None, Option(metavar="PATH", help="Take the terms from this ledger.")] = None,
    series: options.Series = None,
    json: options.Json = False,
) -> None:
    """Show the error to expect from quantile or median, and the rows needed. It reads no data and spends nothing."""
    budget: dict[str, Any] = drop_omitted(epsilon=epsilon, delta=delta, neighbors=neighbors)
    layout: dict[str, Any] = drop_omitted(groups=group_by, weights=weights, max_weight=max_weight)
    layout |= drop_omitted(per=per, keys=keys, max_keys=max_keys, totals=totals or None)
    forecast: Any
    if not geometric:
        budget |= resolve_budget(None if ledger is None else privagg.Ledger(ledger), series)
        settings = parse_quantile_options(q, bounds, confidence)
        forecast = privagg.forecast_quantile(rows, columns=columns, **settings, **layout, **budget)
    elif unused := drop_omitted(q=q, bounds=bounds, confidence=confidence, ledger=ledger, budget=series) | layout:
        raise InvalidInput(t"{Arg(next(iter(unused)))} is for a forecast of quantiles: leave out it or --geometric")
    elif epsilon is None or delta is None:
        raise InvalidInput("--geometric needs --epsilon and --delta")
    else:
        forecast = privagg.forecast_median(rows, columns, **budget)
    record = forecast.to_dict()
    print(format_json({"value": record["rows_needed"], **record}) if json else format_report(forecast))
