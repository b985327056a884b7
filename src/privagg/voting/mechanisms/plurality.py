"""Committees and subsamples: the plain vote of as many private teachers as the budget pays for.

Proof: docs/proofs/majority.md, section 3.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from privagg.errors import InvalidInput
from privagg.privacy.composition import Cost, compose_basic, compute_total_cost, fits_budget
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer
from privagg.voting import draws
from privagg.voting.curves import subsample_curve
from privagg.voting.darrm.cases import Floats
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import SparseTally, Tally, get_counts
from privagg.voting.mechanisms.base import Calibrated, Mechanism, Method, require_private_teachers
from privagg.voting.request import Request

_MAX_DELTA_ROUNDING = 1e-6  # of delta. It covers the rounding of 1 - (1 - delta)**m down to a teachers' delta of 1e-10


@dataclass(frozen=True)
class Plurality(Mechanism):
    """The plain plurality of `size` teachers: a committee of `members`, or else a new draw for each query."""

    size: int
    members: tuple[int, ...] | None

    kind = "plurality"
    needs_teacher_noise = True

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        if (members := saved["members"]) is not None:
            members = tuple(validate_integer("a member", index, 0) for index in members)
        return cls(validate_integer("size", saved["size"]), members)

    @property
    def paid_teachers(self) -> int:
        return self.size

    @property
    def voter_indices(self) -> tuple[int, ...] | None:
        return self.members

    def fits_request(self, request: Request) -> bool:
        teachers = request.teachers
        if self.members is None:
            sound = len(request.classes) > 2 and (teachers.noise == "fresh" or request.queries == 1)
        else:
            sound = len(self.members) == self.size and max(self.members) < teachers.count
            sound = sound and len(set(self.members)) == self.size
        sound = sound and self.size <= teachers.count and teachers.private and teachers.noise != "shared"
        return sound and fits_budget(_count_steps(request, self.size), teachers.cost, request.budget)

    def error_probabilities(self, request: Request) -> Floats:
        size = request.teachers.count
        return subsample_curve(size, self.size)[: (size + 1) // 2]

    def describe_method(self, request: Request) -> str:
        size = request.teachers.count
        who = f"all {size:,} teachers" if self.size == size else f"{self.size:,} of the {size:,} teachers"
        drawn = "" if self.size == size else ", drawn once" if self.members else ", drawn for each query"
        paid = "for each query" if request.teachers.noise == "fresh" else "once, however many queries follow"
        return f"the plain vote of {who}{drawn}, whose own privacy is charged {paid}"

    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        counts = get_counts(tally)
        if self.members is None:
            counts = draws.draw_subsample(counts, request.teachers.count, self.size, noise)
        if isinstance(tally, SparseTally):
            random_classes = noise.sample_integers(len(request.classes), len(tally))  # with no vote, all classes tie
            return np.where(counts.any(axis=1), tally.code_at(draws.draw_plurality(counts, noise)), random_classes)
        if counts.shape[1] == 2:
            return draws.sign_winner(2 * draws.count_yes_votes(counts, self.size, noise) - self.size, noise)
        return draws.draw_plurality(counts, noise)


def find_max_size(size: int, is_allowed: Callable[[int], bool]) -> int:
    return bisect_left(range(1, size + 1), True, key=lambda count: not is_allowed(count))


def calibrate_plurality_sample(request: Request) -> Calibrated:
    """As many teachers as fit, drawn for each query."""
    _require_one_teacher(request)
    size = _find_affordable_size(request)
    return Plurality(size, None), _compute_cost(request, size)


def _calibrate_committee(request: Request, noise: Noise) -> Calibrated:
    paid, size = request.ledger_state.paid, _get_committee_size(request)
    if len(request.classes) == 2 and size % 2 == 0 and size < request.teachers.count:
        size -= 1  # with the coin that settles its ties, an even committee errs as often as the odd one below it
    members = paid if len(paid) >= size else tuple(noise.sample_subset(request.teachers.count, size).tolist())
    return Plurality(len(members), members), _compute_cost(request, len(members))


def _get_committee_size(request: Request) -> int:
    """The largest committee that the budget pays for, or that a ledger has paid for."""
    return max(len(request.ledger_state.paid), 0 if request.ledger_state.exposed else _find_affordable_size(request))


def _count_steps(request: Request, size: int) -> int:
    """How many private votes or trained teachers one record can affect, over all the queries."""
    return min(size, request.teachers.overlap) * (request.query_count if request.teachers.noise == "fresh" else 1)


def _find_affordable_size(request: Request) -> int:
    def is_allowed(size: int) -> bool:
        steps = _count_steps(request, size)
        return fits_budget(steps, request.teachers.cost, _add_delta_rounding(request, steps))

    return find_max_size(request.teachers.count, is_allowed)


def _add_delta_rounding(request: Request, steps: int) -> Cost:
    """The budget, with what its delta lost if it was computed in floats as 1 - (1 - delta)**steps."""
    epsilon, delta = request.budget
    meant = delta + min((steps + 2) * 2.0**-53, _MAX_DELTA_ROUNDING * delta)
    return Cost(epsilon, meant) if meant <= request.ledger_state.remaining_delta else request.budget


def _compute_cost(request: Request, size: int) -> Cost:
    """The true cost of so many teachers. It passes the budget only by rounding, or where a ledger has paid for them."""
    steps, each = _count_steps(request, size), request.teachers.cost
    for budget in request.budget, _add_delta_rounding(request, steps), request.ledger_state.spent:
        if fits_budget(steps, each, budget):
            return compute_total_cost(steps, each, budget)
    return compose_basic(steps, each)


def _require_one_teacher(request: Request) -> None:
    teachers = request.teachers
    if teachers.noise == "shared":
        raise InvalidInput("teachers that share noise aren't private together")
    if not _find_affordable_size(request):
        each = " for each query" if teachers.noise == "fresh" else ""
        raise InvalidInput(f"one teacher costs {tuple(teachers.cost)}{each}, over the budget {tuple(request.budget)}")


def _require_members(request: Request) -> None:
    if request.ledger_state.paid:
        return
    _require_one_teacher(request)
    if request.ledger_state.exposed:
        raise InvalidInput("it relies on the teachers' training noise, which an earlier plan has partly revealed")


def _require_voter_ids(request: Request) -> None:
    if request.counts_only and _get_committee_size(request) < request.teachers.count:
        raise InvalidInput("the budget pays for only some of the teachers, and counts don't say who voted")


METHODS = {"committee": Method(_calibrate_committee, (require_private_teachers, _require_members, _require_voter_ids))}
