"""`privagg plan`."""

from pathlib import Path
from typing import Annotated, Any

import privagg
from privagg.cli import ensemble, options
from privagg.cli.output import check_target, save_plot
from privagg.cli.parameters import Option, expand_groups
from privagg.cli.release import resolve_budget
from privagg.cli.terminal import format_json, format_report, print_note
from privagg.errors import InvalidInput


@expand_groups(declaration=ensemble.parse_declaration, tuning=ensemble.parse_tuning)
def run_plan(
    teachers: Annotated[int, Option(metavar="K", help="The number of teachers.")],
    epsilon: options.VotingEpsilon = None,
    delta: options.ReleaseDelta = None,
    error: Annotated[
        float | None, Option(metavar="RATE", help="In place of --epsilon: find the least that reaches this error.")
    ] = None,
    queries: Annotated[str, Option(metavar="N", help="How many queries to answer, or unlimited.")] = "1",
    classes: options.Classes = None,
    free_text: options.FreeText = False,
    *,
    declaration: dict[str, Any],
    method: options.Method = None,
    tuning: dict[str, Any],
    ledger: Annotated[
        Path | None,
        Option(metavar="PATH", help="Show only the plan that suits what this ledger has paid for. Charges nothing."),
    ] = None,
    series: options.Series = None,
    json: options.Json = False,
    save: Annotated[Path | None, Option(metavar="PATH", help="Save the plan as .json, for vote --plan.")] = None,
    plot: options.Plot = None,
) -> None:
    """Compare the voting methods for an ensemble and a budget. Reads no data. The classes are 0,1 unless given."""
    check_target("--save", save, [ledger, ensemble.get_class_file(classes)])
    check_target("--plot", plot, [ledger])
    declared = ensemble.create_teachers(teachers, declaration)
    labels = ensemble.parse_labels("0,1" if classes is None and not free_text else classes, free_text)
    choices: dict[str, Any] = {"classes": labels, "delta": delta, "queries": _parse_queries(queries), **tuning}
    if series is not None and error is not None:
        raise InvalidInput("a series settles the budget, so there is no least epsilon to find: leave out --error")
    if series is None and delta is None:
        raise InvalidInput("--delta is missing: give the total delta, such as 1e-6, or --series")
    if series is None and (epsilon is None) == (error is None):
        raise InvalidInput("give either --epsilon, to compare the methods, or --error, to find the least epsilon")
    if error is not None:
        if "threshold" in tuning or "max_answers" in tuning:
            raise InvalidInput("--error can't be combined with --threshold or --max-answers: give --epsilon instead")
        epsilon = privagg.least_epsilon(declared, error=error, method=method or "auto", **choices)
    choices["epsilon"] = epsilon

    comparison, chosen = None, None
    if ledger is None and series is None:
        comparison = privagg.compare_majority(declared, **choices)
        plans = {"auto": comparison.best} | {option.method: option.plan for option in comparison.options}
        chosen = plans.get(method or "auto")
    if chosen is None and (method or save or comparison is None):  # if no method is feasible, this raises the reason
        budget_arguments = resolve_budget(None if ledger is None else privagg.Ledger(ledger), series)
        chosen = privagg.plan_majority(declared, method=method or "auto", **budget_arguments, **choices)
    if plot is not None and (plotted := comparison or chosen):
        save_plot(plotted.plot(), plot)
    if chosen is not None and save is not None:
        chosen.save(save)
        if chosen.queries is not None and not {"name", "neighbors"} <= declaration.keys():
            print_note(
                "vote --plan needs a ledger to count this plan's queries, and a ledger needs --name and --neighbors"
            )

    if json:
        saved, compared = chosen and chosen.to_dict(), {} if comparison is None else comparison.to_dict()
        print(format_json({"value": saved if error is None else epsilon, "plan": saved, **compared}))
        return
    if error is not None:
        print(f"The least epsilon for an expected error of {error:g} is {epsilon!r}\n")
    reports = [comparison, chosen if method or save or comparison is None else None]
    print("\n\n".join(format_report(each) for each in reports if each is not None))


def _parse_queries(text: str) -> int | None:
    if text.strip().lower() == "unlimited":
        return None
    try:
        return int(text)
    except ValueError:
        raise InvalidInput(f"--queries must be an integer or unlimited, not {text!r}") from None
