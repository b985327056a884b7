"""The options and the steps that every command which releases a statistic of rows shares."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, overload

import privagg
from privagg.cli import options
from privagg.cli.ensemble import drop_omitted
from privagg.cli.files import FileOptions, parse_file_options
from privagg.cli.keys import get_key_files, parse_table_arguments
from privagg.cli.output import check_target, emit_release
from privagg.cli.parameters import expand_groups
from privagg.cli.release import report_compilation, resolve_budget
from privagg.cli.terminal import format_report, format_rows, print_note
from privagg.errors import InvalidInput
lazy from privagg.data.files import Files

type Job = Callable[..., Any]
"""A library function with the command's own options bound."""

type _Decorator = Callable[[Callable[..., Job]], Callable[..., None]]
type _TableParser = Callable[[list[Path]], tuple[dict[str, Any], list[Path]]]
"""From the data's files, gives the arguments for a table and the files of keys that they were read from."""


@overload
def add_release_options(build_job: Callable[..., Job]) -> Callable[..., None]: ...
@overload
def add_release_options(*, keyed: bool) -> _Decorator: ...
def add_release_options(build_job: Callable[..., Job] | None = None, *, keyed: bool = True) -> Any:
    """Make a command from a function of its own options, whose docstring becomes the help text.

    Args:
        keyed: Whether the command takes --per and the other options of a table.
    """
    if build_job is None:
        return partial(add_release_options, keyed=keyed)
    parse_table = _parse_table_options if keyed else _omit_table_options
    command = expand_groups(table=parse_table, job=build_job, reading=parse_file_options)(_run_job)
    command.__doc__ = build_job.__doc__
    return command


def _parse_table_options(
    per: options.Per = None,
    keys: options.Keys = None,
    max_keys: options.MaxKeys = None,
    totals: options.Totals = False,
    totals_by: options.TotalsBy = None,
) -> _TableParser:
    if totals and totals_by:
        raise InvalidInput("--totals adds every margin, and --totals-by only those listed: give one of them")
    listed = [options.split_names("--totals-by", [text]) if text else [] for text in totals_by or ()]
    margins = {"totals": totals or listed or None}
    return lambda files: (parse_table_arguments(per, keys, max_keys, files) | margins, get_key_files(keys))


def _omit_table_options() -> _TableParser:
    return lambda _: ({}, [])


def _run_job(
    files: options.Files,
    epsilon: options.ReleaseEpsilon = None,
    delta: options.ReleaseDelta = None,
    neighbors: options.RowNeighbors = None,
    group_by: options.GroupBy = None,
    weights: options.Weights = None,
    max_weight: options.MaxWeight = None,
    *,
    table: _TableParser,
    job: Job,
    reading: FileOptions,
    ledger: options.LedgerPath = None,
    series: options.Series = None,
    purpose: options.Purpose = None,
    json: options.Json = False,
    out: options.Out = None,
    plot: options.Plot = None,
    seed: options.Seed = None,
) -> None:
    arguments, key_files = table(files)
    check_target("--out", out, [*files, ledger, *key_files])
    check_target("--plot", plot, [*files, ledger, *key_files])
    account = None if ledger is None else privagg.Ledger(ledger)
    arguments |= {"epsilon": epsilon, "delta": delta, "neighbors": neighbors, "purpose": purpose, "seed": seed}
    arguments |= {"groups": group_by, "weights": weights, "max_weight": max_weight} | resolve_budget(account, series)
    with report_compilation():
        result = job(Files(files, reading, print_note), **drop_omitted(**arguments))
    output = partial(_format_result, result), result.build_document
    emit_release(result, *output, json=json, out=out, plot=plot, ledger=account, series=series)


def _format_result(result: Any, include_values: bool) -> str:
    if isinstance(result.reliable, bool):  # it has no keys
        # A file leaves an unreliable value blank, so it is printed even then.
        return format_rows(*result.build_summary(limit=None if include_values or not result.reliable else 0))
    title, *footer = format_report(result).split("\n")
    grid = result.to_table().build_grid(None if include_values else "the file")
    return "\n".join([title, *grid.format_lines(), "", *footer])
