"""A ledger's arithmetic: a total, and the exact sum of its charges. Proof: docs/proofs/ledger.md, sections 1, 4, 5."""

import math
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import Self, get_args

from privagg.errors import Arg, BudgetExceeded, LedgerError
from privagg.privacy.guarantee import Guarantee, Neighbors, Unit
from privagg.privacy.ledger_file import LedgerFile, Records
from privagg.privacy.parameters import validate_choice, validate_non_negative, validate_probability

_ROUNDING = Fraction(1, 2**50)  # of a total: four times the maximum rounding excess of an even split


@dataclass(frozen=True)
class Budget:
    """Its fields are a record of the ledger's file, so the sums are fractions written as text.

    Attributes:
        unit: None until it is set.
        private: False once a seeded release has been charged.
    """

    epsilon: float
    delta: float
    neighbors: Neighbors = "replace"
    unit: Unit | None = None
    spent_epsilon: str = "0"
    spent_delta: str = "0"
    private: bool = True

    @classmethod
    def from_records(cls, records: Records) -> Self:
        return cls(**records.get_record("budget"))

    @classmethod
    def read_file(cls, file: LedgerFile) -> Self:
        with file.open_records() as records:
            return cls.from_records(records)

    def write_record(self, records: Records) -> None:
        records.put_record("budget", asdict(self))

    @property
    def total(self) -> Guarantee:
        return Guarantee(self.epsilon, self.delta, self.neighbors, self.unit or "row")

    @property
    def spent(self) -> Guarantee:
        epsilon, delta = _round_up(Fraction(self.spent_epsilon)), _round_up(Fraction(self.spent_delta))
        return replace(self.total, epsilon=epsilon, delta=delta, private=self.private)

    @property
    def remaining(self) -> Guarantee:
        epsilon = _round_down(to_fraction(self.epsilon) - Fraction(self.spent_epsilon))
        delta = _round_down(to_fraction(self.delta) - Fraction(self.spent_delta))
        return replace(self.total, epsilon=epsilon, delta=delta)

    def with_unit(self, unit: Unit) -> Self:
        if self.unit not in (None, unit):
            raise LedgerError(
                f"this ledger protects one {self.unit}, and this release protects one {unit}: "
                "group the rows in every release, or in none"
            )
        return replace(self, unit=unit)

    def with_private(self, private: bool) -> Self:
        return replace(self, private=self.private and private)

    def add_cost(self, guarantee: Guarantee) -> tuple[Self, Guarantee]:
        """The budget after a cost, and that cost in this budget's neighbour relation. The unit is unchanged."""
        cost = self._convert_neighbors(_validate_guarantee(guarantee))
        epsilon = _add_debit(self.spent_epsilon, cost.epsilon, self.epsilon)
        delta = _add_debit(self.spent_delta, cost.delta, self.delta)
        if epsilon is None or delta is None:
            converted = "" if guarantee.neighbors == self.neighbors else " (converted from add-remove to replace)"
            raise BudgetExceeded(
                f"this costs {format_budget(cost)}{converted}, "
                f"and the ledger has {format_budget(self.remaining)} left: request at most that"
            )
        return replace(self.with_private(cost.private), spent_epsilon=epsilon, spent_delta=delta), cost

    def _convert_neighbors(self, guarantee: Guarantee) -> Guarantee:
        if guarantee.neighbors == self.neighbors:
            return guarantee
        if self.neighbors == "add-remove":
            raise LedgerError(
                t"this ledger is for adding or removing a record, which a guarantee for replacing one doesn't cover: "
                t"use a ledger with {Arg('neighbors', 'replace')}"
            )
        epsilon, delta = guarantee.epsilon, guarantee.delta
        if delta > 0:  # no ledger can pay a delta of 1, which therefore stands for anything larger
            growth = (1 + math.exp(epsilon)) * (1 + 2.0**-40) if epsilon < 700 else math.inf
            delta = min(1.0, math.nextafter(growth * delta, math.inf))
        return replace(guarantee, epsilon=2 * epsilon, delta=delta, neighbors="replace")


def format_budget(guarantee: Guarantee) -> str:
    """With every digit, so that the remaining budget can be passed back as an argument."""
    return f"epsilon {guarantee.epsilon!r}, delta {guarantee.delta!r}"


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def compute_debit(cost: Fraction, remaining: Fraction, total: float) -> Fraction | None:
    """The amount to deduct: `cost`, or `remaining` if cost exceeds it by rounding error only, or else None."""
    if cost <= remaining:
        return cost
    return remaining if remaining > 0 and cost - remaining <= _ROUNDING * to_fraction(total) else None


def _add_debit(spent: str, cost: float, total: float) -> str | None:
    debit = compute_debit(to_fraction(cost), to_fraction(total) - Fraction(spent), total)
    return None if debit is None else str(Fraction(spent) + debit)


def _validate_guarantee(guarantee: Guarantee) -> Guarantee:
    """Users write a guarantee by hand to pay for another tool's release."""
    if guarantee.neighbors is None:
        raise LedgerError(
            t"a ledger must know which change the teachers' guarantee is for: "
            t"declare them with {Arg('neighbors', 'replace')} or {Arg('neighbors', 'add-remove')}"
        )
    validate_choice("neighbors", guarantee.neighbors, get_args(Neighbors))
    validate_choice("unit", guarantee.unit, get_args(Unit))
    epsilon, delta = validate_non_negative("epsilon", guarantee.epsilon), validate_probability("delta", guarantee.delta)
    return replace(guarantee, epsilon=epsilon, delta=delta, private=bool(guarantee.private))


def to_fraction(number: float) -> Fraction:
    """The decimal that a float prints as, so that three times 0.1 is 0.3."""
    return Fraction(repr(number))


def _round_down(number: Fraction) -> float:
    nearest = float(number)
    return nearest if to_fraction(nearest) <= number else math.nextafter(nearest, -math.inf)


def _round_up(number: Fraction) -> float:
    return abs(_round_down(-number))
