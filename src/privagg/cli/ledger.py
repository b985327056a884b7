"""`privagg ledger init`, `series` and `show`."""

from pathlib import Path
from typing import Annotated, Any

from click import Group

import privagg
from privagg.cli import options
from privagg.cli.parameters import Argument, Option, create_command
from privagg.cli.terminal import format_json, format_report, format_rows, print_note
from privagg.privacy.guarantee import format_cost

_SEEDED = "seeded, so NOT PRIVATE"

LedgerFile = Annotated[Path, Argument(metavar="PATH")]


def run_init(
    path: LedgerFile,
    epsilon: Annotated[float, Option(metavar="E", help="The total epsilon.")],
    delta: Annotated[float, Option(metavar="D", help="The total delta, such as 1e-6.")],
    neighbors: Annotated[str | None, Option(metavar="KIND", help="replace (default) or add-remove.")] = None,
    unit: Annotated[str | None, Option(metavar="KIND", help="row or group.  [default: the first charge's]")] = None,
    json: options.Json = False,
) -> None:
    """Create a ledger at PATH, such as budget.db. One that exists is never reset."""
    kinds: dict[str, Any] = {"neighbors": neighbors, "unit": unit}
    if privagg.Ledger(path, epsilon=epsilon, delta=delta, **kinds).charges:
        print_note(f"{path} was already there, and keeps its charges")
    run_show(path, json)


def run_series(
    path: LedgerFile,
    name: Annotated[str, Argument(metavar="NAME")],
    epsilon: Annotated[float | None, Option(metavar="E", help="The total epsilon of all its releases.")] = None,
    delta: options.ReleaseDelta = None,
    releases: Annotated[int | None, Option(metavar="N", help="How many releases share them.")] = None,
    json: options.Json = False,
) -> None:
    """Pay once for a series of releases, which then take --series NAME. With no options, show the series.

    Many releases have far less noise in a series than as separate charges. The same command never charges twice.
    """
    opened = privagg.Ledger(path).series(name, epsilon=epsilon, delta=delta, releases=releases)
    print(_format_balance(opened.to_dict()) if json else _format_series(opened))


def run_show(path: LedgerFile, json: options.Json = False) -> None:
    """Show what the ledger at PATH has spent, on what, and what is left."""
    ledger = privagg.Ledger(path)
    print(_format_balance(ledger.to_dict()) if json else _format_ledger(ledger))


def _format_balance(record: dict[str, Any]) -> str:
    return format_json({"value": record["remaining"], **record})


def _format_ledger(ledger: privagg.Ledger) -> str:
    rows = []
    for charge in ledger.charges:
        notes = [charge.purpose]
        if charge.teachers is not None:
            remaining = "any number of" if charge.queries_left is None else f"{charge.queries_left:,}"
            notes.append(f"teachers {charge.teachers}, {remaining} queries left")
        if not charge.private:
            notes.append(_SEEDED)
        rows.append((charge.time, format_cost(charge.epsilon), format_cost(charge.delta), "; ".join(notes)))
    charges = [format_rows("Charges", [("time", "epsilon", "delta", "for"), *rows])] if rows else []
    return "\n".join([format_report(ledger), *charges, *map(_format_series, ledger.all_series)])


def _format_series(series: privagg.Series) -> str:
    rows = [
        (line.time, f"{line.weight:g}", line.purpose if line.private else f"{line.purpose}; {_SEEDED}")
        for line in series.history
    ]
    releases = [format_rows(f"Releases of {series.name!r}", [("time", "weight", "for"), *rows])] if rows else []
    return "\n".join([format_report(series), *releases])


app = Group(
    "ledger",
    [create_command("init", run_init), create_command("series", run_series), create_command("show", run_show)],
    help="Create or read a ledger, which holds a total budget.",
    no_args_is_help=False,
)
