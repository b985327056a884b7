"""`privagg audit`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import privagg
from privagg.cli import ensemble, options
from privagg.cli.parameters import Option
from privagg.cli.terminal import format_json, format_report
from privagg.errors import InvalidInput


def run_audit(
    curve: Annotated[
        str | None, Option(metavar="Q0,Q1", help="The probability of the second class, at 0..K votes for it.")
    ] = None,
    plan: Annotated[Path | None, Option(metavar="PATH", help="Take the curve and teachers of a saved plan.")] = None,
    epsilon: Annotated[float | None, Option(metavar="E", help="Find the worst delta at this epsilon.")] = None,
    delta: Annotated[float | None, Option(metavar="D", help="Find the worst epsilon at this delta.")] = None,
    teachers: Annotated[int | None, Option(metavar="K", help="The number of teachers.  [default: the curve's]")] = None,
    teacher_epsilon: options.TeacherEpsilon = None,
    teacher_delta: options.TeacherDelta = None,
    overlap: options.Overlap = None,
    noise: options.TeacherNoise = None,
    json: options.Json = False,
) -> None:
    """Find the worst-case privacy of one answer by a two-class curve. Reads no data."""
    declaration = ensemble.parse_declaration(teacher_epsilon, teacher_delta, overlap, noise)
    if (epsilon is None) == (delta is None):
        raise InvalidInput("give either --epsilon, to find the worst delta, or --delta, to find the worst epsilon")
    if plan is not None:
        ensemble.reject_plan_conflicts(curve=curve, teachers=teachers, **declaration)
        saved = privagg.Plan.load(plan)
        if saved.curve is None:
            raise InvalidInput(f"the plan in {plan} has no two-class curve to audit: plan for two classes")
        probabilities, declared = saved.curve.tolist(), saved.teachers
        if saved.members:  # they are public, and the plan's curve, an average over committees, would leak less
            size = len(saved.members)
            probabilities = [(2 * votes > size) + (2 * votes == size) / 2 for votes in range(size + 1)]
            declared = replace(declared, count=size, overlap=min(size, declared.overlap))
    elif curve is not None:
        probabilities = options.parse_numbers("--curve", curve)
        if len(probabilities) < 2:
            raise InvalidInput("--curve needs a probability for each count of votes from 0 to K, such as 0,0.2,0.8,1")
        declared = ensemble.create_teachers(len(probabilities) - 1 if teachers is None else teachers, declaration)
    else:
        raise InvalidInput("nothing to audit: give --curve, such as 0,0.2,0.8,1 for three teachers, or --plan")
    result = privagg.audit(probabilities, declared, epsilon=epsilon, delta=delta)
    value = result.delta if delta is None else result.epsilon
    print(format_json({**result.to_dict(), "value": value}) if json else format_report(result))
