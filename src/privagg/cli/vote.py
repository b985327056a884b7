"""`privagg vote`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

lazy import numpy as np

import privagg
from privagg.cli import ensemble, options
from privagg.cli.files import FileOptions, parse_file_options
from privagg.cli.output import check_target, emit_release
from privagg.cli.parameters import Option, expand_groups
from privagg.cli.release import resolve_budget
from privagg.cli.terminal import format_report, print_note
from privagg.display import escape_unprintable
from privagg.errors import InvalidInput
lazy from privagg.aggregation.columns import Column
lazy from privagg.aggregation.files import Document
lazy from privagg.data.files import Files
lazy from privagg.voting.inputs.files import load_file_votes
lazy from privagg.voting.inputs.labels import Undeclared, create_matcher


@expand_groups(declaration=ensemble.parse_declaration, tuning=ensemble.parse_tuning, reading=parse_file_options)
def run_vote(
    files: options.Files,
    classes: options.Classes = None,
    free_text: options.FreeText = False,
    counts: Annotated[
        bool, Option(help="Each column counts the votes for one class. It needs --teachers or --plan.")
    ] = False,
    undeclared: Annotated[
        str, Option(metavar="refuse|abstain", help="What to do with a vote that isn't among the classes.")
    ] = "refuse",
    epsilon: options.VotingEpsilon = None,
    delta: options.ReleaseDelta = None,
    plan: Annotated[
        Path | None, Option(metavar="PATH", help="Answer by a saved plan, which holds the budget and the teachers.")
    ] = None,
    teachers: Annotated[
        int | None, Option(metavar="K", help="The number of teachers, to check the file against.")
    ] = None,
    *,
    declaration: dict[str, Any],
    method: options.Method = None,
    tuning: dict[str, Any],
    features: Annotated[
        Path | None,
        Option(metavar="FILE", help="Public numbers, a row for each query. Votes are averaged over similar rows."),
    ] = None,
    reading: FileOptions,
    ledger: options.LedgerPath = None,
    series: options.Series = None,
    purpose: options.Purpose = None,
    json: options.Json = False,
    out: options.Out = None,
    plot: options.Plot = None,
    seed: options.Seed = None,
) -> None:
    """Release the majority label for each row of votes.

    FILE is CSV, TSV, xlsx, Parquet, JSON Lines or .npy, or - for standard input. A row is a query, and every column is
    a teacher, so --exclude any other. Give --classes or --free-text, with --epsilon and --delta or with --series; or
    else --plan. A ledger also needs --name and --neighbors.
    """
    choices = ensemble.drop_omitted(epsilon=epsilon, delta=delta, method=method) | tuning
    check_target("--out", out, [*files, ledger, plan, features, ensemble.get_class_file(classes)])
    check_target("--plot", plot, [*files, ledger, plan, features])
    budget = None if ledger is None else privagg.Ledger(ledger)
    source = Files(files, reading, print_note)
    votes: object = privagg.VoteCounts(source) if counts else source
    common: dict[str, Any] = {"undeclared": undeclared, "features": features, "purpose": purpose, "seed": seed}

    if plan is not None:
        ensemble.reject_plan_conflicts(
            classes=classes, free_text=free_text or None, **choices, series=series, teachers=teachers, **declaration
        )
        saved = privagg.Plan.load(plan, ledger=budget)
        if saved.queries is not None and budget is None:
            raise InvalidInput(
                f"this plan's guarantee is for {saved.queries} queries in all, and its file can't count them "
                "from run to run: add --ledger"
            )
        declared = saved.teachers
        result = saved.answer(votes, **common)
    elif (classes is None and not free_text) or (series is None and None in (epsilon, delta)):
        missing = "--classes" if classes is None and not free_text else "--epsilon" if epsilon is None else "--delta"
        raise InvalidInput(
            f"{missing} is missing: a vote needs --classes or --free-text, with --epsilon and --delta, or else --plan"
        )
    else:
        labels, budget_arguments = ensemble.parse_labels(classes, free_text), resolve_budget(budget, series)
        if not counts:
            votes = loaded = load_file_votes(source, create_matcher(labels, cast(Undeclared, undeclared)))
            if teachers not in (None, loaded.teachers):
                raise InvalidInput(
                    f"the file has {loaded.teachers} columns of votes, and --teachers is {teachers}: "
                    "choose the teachers with --columns or --exclude, or add --counts if the columns are classes"
                )
            teachers = loaded.teachers
        elif teachers is None:
            raise InvalidInput("counts don't say how many teachers there are: add --teachers")
        declared = ensemble.create_teachers(teachers, declaration)
        result = privagg.majority(votes, declared, classes=labels, **common, **budget_arguments, **choices)
    output = _prepare_output(result, declared)
    emit_release(result, *output, json=json, out=out, plot=plot, ledger=budget, series=series)


def _prepare_output(
    result: privagg.MajorityResult, teachers: privagg.Teachers
) -> tuple[Callable[[bool], str], Callable[[], Document]]:
    def decode_answers[T](names: list[T]) -> list[T]:
        """The last entry of `names` is for an abstention, whose code is -1."""
        return [names[code] for code in result.codes.tolist()]

    def format_text(include_answers: bool) -> str:
        names = [*(escape_unprintable(str(label)) for label in result.classes), "(abstained)"]
        summary = format_report(result, ("teachers", str(teachers)))
        return "\n".join([*decode_answers(names), "", summary]) if include_answers else summary

    def build_columns() -> list[Column]:
        return [Column("answer", decode_answers([*result.classes, None]))]

    def build_array() -> np.ndarray:
        labels = np.array(result.classes)
        if result.codes.min(initial=0) < 0:
            labels = np.append(labels, "" if labels.dtype.kind == "U" else np.nan)
        return labels.take(result.codes)

    return format_text, lambda: Document(result, build_columns, result.to_dict, build_array)
