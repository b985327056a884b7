"""Converts the options of `vote`, `plan` and `audit` to the library's arguments. An omitted option is None."""

import re
from pathlib import Path
from typing import Annotated, Any

import privagg
from privagg.cli import options
from privagg.cli.keys import read_list
from privagg.cli.parameters import Option
from privagg.errors import InvalidInput
lazy from privagg.voting.request import Label, check_classes


def parse_declaration(
    teacher_epsilon: options.TeacherEpsilon = None,
    teacher_delta: options.TeacherDelta = None,
    overlap: options.Overlap = None,
    noise: options.TeacherNoise = None,
    neighbors: Annotated[
        str | None, Option(metavar="KIND", help="replace or add-remove: the change that the teachers are declared for.")
    ] = None,
    unit: Annotated[
        str | None, Option(metavar="KIND", help="row (default) or group: what that change touches.")
    ] = None,
    name: Annotated[
        str | None,
        Option(metavar="NAME", help="The teachers' name in a ledger. Retrained ones need a new name."),
    ] = None,
) -> dict[str, Any]:
    return drop_omitted(**locals())


def parse_tuning(
    prior: Annotated[
        str | None,
        Option(metavar="P", help="uniform (default), paper, K+1 weights over vote counts, or K vote probabilities."),
    ] = None,
    no_monotone: Annotated[bool, Option(help="Let darrm use a curve that isn't monotone.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="VOTES", help="confident-gnmax abstains below this top count.")
    ] = None,
    max_answers: Annotated[int | None, Option(metavar="N", help="The most answers that confident-gnmax gives.")] = None,
) -> dict[str, Any]:
    weights = prior if prior is None or prior.isalpha() else options.parse_numbers("--prior", prior)
    monotone = False if no_monotone else None
    return drop_omitted(prior=weights, monotone=monotone, threshold=threshold, max_answers=max_answers)


def drop_omitted(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def reject_plan_conflicts(**values: Any) -> None:
    if extra := drop_omitted(**values):
        flags = ", ".join("--no-monotone" if name == "monotone" else f"--{name.replace('_', '-')}" for name in extra)
        raise InvalidInput(f"a saved plan already settles {flags}: leave that out, or make a new plan")


def create_teachers(count: int, declaration: dict[str, Any]) -> privagg.Teachers:
    return privagg.Teachers(count, **{name.removeprefix("teacher_"): value for name, value in declaration.items()})


def get_class_file(text: str | None) -> Path | None:
    return Path(text) if text and text.lower().endswith(".txt") and "," not in text else None


def parse_labels(text: str | None, free_text: bool) -> tuple[Label, ...] | None:
    """Labels become integers, for JSON and .npy, if every one round-trips to the same text."""
    if free_text == (text is not None):
        raise InvalidInput("give either --classes, with every label that a teacher may vote for, or --free-text")
    if text is None:
        return None
    if path := get_class_file(text):
        names = [name for line in read_list("--classes", path).split("\n") if (name := line.strip())]
    else:
        names = options.split_names("--classes", [text])
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in names)
    return check_classes(map(int, names) if are_integers else names)
