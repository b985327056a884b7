"""Which plan may follow the earlier plans of its teachers. Proof: docs/proofs/ledger.md, section 3."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from privagg.errors import Arg, LedgerError
from privagg.privacy.budget import Budget
from privagg.privacy.composition import Cost
from privagg.privacy.ledger import Ledger
from privagg.privacy.ledger_file import Records
from privagg.voting.teachers import Teachers

_ZERO_COST = Cost(0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class Use:
    """How a plan uses its teachers.

    Attributes:
        needs_teacher_noise: Its guarantee relies on their own noise. False where it treats them as not private.
        paid_teachers: Its guarantee would hold even if this many of the trained teachers were published.
        members: Which those are, where they are drawn in advance.
    """

    teachers: Teachers
    needs_teacher_noise: bool
    paid_teachers: int = 0
    members: tuple[int, ...] | None = None

    @property
    def one_off(self) -> bool:
        """Whether it reveals part of a noise that was drawn once, without paying for all that this protects."""
        return self.needs_teacher_noise and self.teachers.noise != "fresh" and not self.paid_teachers


@dataclass(frozen=True)
class LedgerState:
    """The state of a ledger that planning depends on. The defaults represent no ledger.

    Attributes:
        paid: The teachers whose votes are free.
        exposed: No further teacher can be paid for.
    """

    paid: tuple[int, ...] = ()
    exposed: bool = False
    spent: Cost = _ZERO_COST
    remaining_delta: float = math.inf


Stage = Literal["open", "one-off", "covered", "exposed"]


@dataclass(frozen=True)
class History:
    """A ledger's history of named teachers. Its fields are a record of the ledger's file.

    Attributes:
        stage: "one-off" after such a plan. For fixed teachers, "covered" once all of them are paid for, and "exposed"
            once a plan has treated them as not private. Otherwise "open". Only "open" ever changes.
    """

    declaration: dict[str, Any]
    stage: Stage


def read_ledger_state(ledger: Ledger, teachers: Teachers) -> LedgerState:
    with ledger.file.open_records() as records:
        budget, history = Budget.from_records(records), _read_history(records, teachers)
        paid = _read_paid_members(records, teachers, history)
    spent, exposed = budget.spent, history is not None and history.stage == "exposed"
    return LedgerState(tuple(sorted(paid)), exposed, Cost(spent.epsilon, spent.delta), budget.remaining.delta)


def admit_plan(use: Use, records: Records) -> bool:
    """Add a new plan to its teachers' history, if it may be. Returns whether all that it uses is already paid for."""
    teachers, previous = use.teachers, _read_history(records, use.teachers)
    name, paid = str(teachers.name), _read_paid_members(records, teachers, previous)
    is_free = paid.issuperset(use.members or range(teachers.count))
    if previous is not None:
        _check_reuse(previous, use, is_free)
    if use.members and teachers.noise == "fixed" and not is_free:
        paid.update(use.members)
        records.put_record("committee", {"members": sorted(paid)}, name)
    if previous is None or previous.stage == "open":
        stage = "covered" if len(paid) == teachers.count else _get_stage(use, is_free)
        declaration = _get_declaration(teachers) if previous is None else previous.declaration
        records.put_record("teachers", asdict(History(declaration, stage)), name)
    return is_free


def _get_declaration(teachers: Teachers) -> dict[str, Any]:
    return {key: value for key, value in teachers.to_dict().items() if key != "name"}


def _read_history(records: Records, teachers: Teachers) -> History | None:
    """None for a new name. A name is tied to its declaration from its first use."""
    if not teachers.name:
        raise LedgerError(t"a ledger tracks teachers by name: declare one, such as {Arg('name', 'models-v1')}")
    if (record := records.find_record("teachers", teachers.name)) is None:
        return None
    history, declared = History(**record), _get_declaration(teachers)
    if teachers.training not in (None, history.declaration.get("training")):
        raise LedgerError(
            f"the ledger knows another training of the teachers {teachers.name!r}: give retrained ones a new name, "
            "or declare the earlier ones with Teachers(...)"
        )
    if any(history.declaration.get(key) != value for key, value in declared.items()):
        changes = [f"{key} {was}" for key, was in history.declaration.items() if declared.get(key, was) != was]
        raise LedgerError(
            f"the ledger knows the teachers {teachers.name!r} with another declaration ({', '.join(changes)}): "
            "declare them the same way, or use a new name only if they were trained anew"
        )
    return history


def _read_paid_members(records: Records, teachers: Teachers, history: History | None) -> set[int]:
    if history is not None and history.stage == "covered":
        return set(range(teachers.count))
    committee = records.find_record("committee", str(teachers.name))
    return set() if committee is None else set(committee["members"])


def _get_stage(use: Use, is_free: bool) -> Stage:
    if use.one_off:
        return "one-off"
    if use.teachers.noise != "fixed":
        return "open"
    if use.paid_teachers >= use.teachers.overlap and not is_free:  # a free committee pays for nobody
        return "covered"
    return "open" if use.needs_teacher_noise else "exposed"


def _check_reuse(previous: History, use: Use, is_free: bool) -> None:
    name = use.teachers.name
    if previous.stage == "one-off":
        raise LedgerError(
            f"the teachers {name!r} have answered a one-off plan, which must be their only one: train new teachers"
        )
    if use.one_off:
        raise LedgerError(
            t"a one-off plan must be its teachers' first, and {name!r} have answered: use {Arg('method', 'auto')}"
        )
    if previous.stage == "exposed" and use.needs_teacher_noise and not is_free:
        raise LedgerError(
            t"this plan relies on the training noise of the teachers {name!r}, which an earlier plan has partly "
            t"revealed without paying for it: use a method that adds its own noise, such as {Arg('method', 'gnmax')}"
        )
