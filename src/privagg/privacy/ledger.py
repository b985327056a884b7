"""A privacy budget that outlives the process. Proof: docs/proofs/ledger.md."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args
from uuid import uuid4

from privagg.display import Report
from privagg.errors import Arg, BudgetExceeded, InvalidInput, LedgerError
from privagg.privacy.budget import Budget, format_budget, get_timestamp
from privagg.privacy.costs import Planned
from privagg.privacy.guarantee import Guarantee, Neighbors, Unit
from privagg.privacy.ledger_file import LedgerFile, Records, create_ledger_file, open_transaction
from privagg.privacy.parameters import validate_choice, validate_label, validate_positive, validate_probability
from privagg.privacy.series import Series, SeriesTerms


@dataclass(frozen=True)
class Charge:
    """One entry of a ledger, and a record of its file: what was paid, in the ledger's neighbour relation.

    Attributes:
        time: In UTC.
        purpose: What it was for.
        epsilon: What was paid.
        delta: What was paid.
        private: False for a seeded release.
        teachers: Their name, for a majority plan.
        queries_left: What that plan may still answer; None for any number.
    """

    time: str
    purpose: str
    epsilon: float
    delta: float
    private: bool
    teachers: str | None = None
    queries_left: int | None = None


class Ledger(Report):
    """A total (epsilon, delta) in a SQLite file, charged before each release.

    With `epsilon` and `delta` it creates the file or opens it, and without them it only opens it. The object holds no
    budget of its own, so threads, copies, pickles and forks all spend from the one file.

    Args:
        neighbors: "replace" for a new ledger, unless given. Add-remove guarantees are converted to it.
        unit: "row" or "group". If it isn't given, the first release sets it.

    Attributes:
        path: Absolute, so that it survives a change of working directory.

    Examples:
        >>> ledger = pa.Ledger("budget.db", epsilon=3.0, delta=1e-5)
        >>> result = pa.quantile(np.arange(5000), 0.5, epsilon=1.0, ledger=ledger, purpose="Table 4")
        >>> ledger.remaining.epsilon
        2.0
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        neighbors: Neighbors | None = None,
        unit: Unit | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
            raise InvalidInput(t"a ledger needs the {Arg('path', bare=True)} of a file, not {path!r}")
        self.path = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (pathlib's versions can raise)
        arguments: dict[str, Any] = {}
        if neighbors is not None:
            arguments["neighbors"] = validate_choice("neighbors", neighbors, get_args(Neighbors))
        if unit is not None:
            arguments["unit"] = validate_choice("unit", unit, get_args(Unit))
        if epsilon is not None or delta is not None:
            arguments |= {
                "epsilon": validate_positive("epsilon", epsilon),
                "delta": validate_probability("delta", delta),
            }
            create_ledger_file(self.path, {"identity": {"id": uuid4().hex}, "budget": asdict(Budget(**arguments))})
        with open_transaction(self.path) as records:
            records.verify_integrity()
            settings = records.get_record("budget")
            self.file = LedgerFile(self.path, records.get_record("identity")["id"], settings["neighbors"])
        self.neighbors = self.file.neighbors
        for name, value in arguments.items():
            if settings[name] not in (value, None):
                raise LedgerError(
                    t"the ledger {self.path} has {Arg(name, bare=True)} {settings[name]}, not {value}, "
                    t"and that can't be changed: open it with its own settings, or with its path alone"
                )
        if unit is not None and settings["unit"] is None:
            with self.file.open_records(write=True) as records:
                Budget.from_records(records).with_unit(unit).write_record(records)

    @classmethod
    def from_file(cls, file: LedgerFile) -> Self:
        """Wrap a file that is already open, without verifying it again."""
        ledger = cls.__new__(cls)
        ledger.path, ledger.file, ledger.neighbors = file.path, file, file.neighbors
        return ledger

    @property
    def total(self) -> Guarantee:
        """What all the releases that it pays for have together, however each is chosen from the earlier ones."""
        return Budget.read_file(self.file).total

    @property
    def spent(self) -> Guarantee:
        """The sum of all charges. Its `private` is False once a seeded release has been charged."""
        return Budget.read_file(self.file).spent

    @property
    def remaining(self) -> Guarantee:
        """Rounded down, so that a charge of exactly this much is accepted."""
        return Budget.read_file(self.file).remaining

    @property
    def charges(self) -> tuple[Charge, ...]:
        """What has been paid, oldest first."""
        return self._read_snapshot()[1]

    @property
    def all_series(self) -> tuple[Series, ...]:
        """Every series that has been opened, oldest first."""
        with self.file.open_records() as records:
            return tuple(Series(self.file, SeriesTerms(**record)) for record in records.list_records("series"))

    def charge(self, guarantee: Guarantee, *, purpose: str) -> None:
        """Pay for one release that draws its own noise. On return the charge is on the disk; else release nothing."""
        if not isinstance(guarantee, Guarantee):
            raise InvalidInput(
                t"{Arg('guarantee', bare=True)} must be a Guarantee(epsilon, delta, neighbors), not {guarantee!r}"
            )
        if guarantee.one_off:
            raise LedgerError("a one-off guarantee belongs to its teachers: answer through its plan, with this ledger")
        with self.file.open_records(write=True) as records:
            records.put_record("charge", asdict(_apply_charge(records, guarantee, purpose)), uuid4().hex)

    def series(
        self, name: str, *, epsilon: float | None = None, delta: float | None = None, releases: int | None = None
    ) -> Series:
        """Pay once for a number of releases that share (epsilon, delta), or open the series that has this name.

        The same call opens it again without a second charge, and so does the name alone. What a series doesn't use
        is not refunded. It is for the ledger's neighbours.

        Args:
            delta: Above 0.
            releases: How many equal releases it holds. `Series.weighted` makes unequal ones.

        Raises:
            BudgetExceeded: The series is new, and the ledger can't pay for it.
            LedgerError: The name is known with other numbers, or is unknown and comes alone.

        Examples:
            >>> ledger = pa.Ledger("budget.db", epsilon=3.0, delta=1e-5)
            >>> year = ledger.series("monthly", epsilon=1.0, delta=1e-6, releases=12)
            >>> ledger.series("monthly").releases, ledger.remaining.epsilon
            (12, 2.0)
        """
        validate_label("series.name", "" if name is None else name)
        is_lookup = (epsilon, delta, releases) == (None, None, None)
        requested = None if is_lookup else SeriesTerms.from_budget(name, epsilon, delta, releases)
        with self.file.open_records(write=not is_lookup) as records:
            return Series(self.file, _open_series(records, name, requested))

    def charge_plan(self, plan: Planned, purpose: str, series: Series | None = None) -> None:
        """Pay for a plan if it is new to this ledger, and deduct the requested queries. Both happen atomically."""
        with self.file.open_records(write=True) as records:
            paid = records.find_record("charge", plan.plan_id)
            charge = _pay_for_plan(records, plan, purpose, series) if paid is None else Charge(**paid)
            if (remaining := charge.queries_left) is not None:
                if plan.requested_queries > remaining:
                    raise BudgetExceeded(
                        f"this requests {plan.requested_queries:,} answers, and the plan has {remaining:,} of its "
                        f"{plan.queries:,} left in the ledger: request fewer, or make a new plan, which is a new charge"
                    )
                charge = replace(charge, queries_left=remaining - plan.requested_queries)
            if not plan.guarantee.private:
                charge = replace(charge, private=False)
                Budget.from_records(records).with_private(private=False).write_record(records)
            records.put_record("charge", asdict(charge), plan.plan_id)

    def find_plan_charge(self, plan_id: str) -> Charge | None:
        """The charge of the plan with this id, or None if it is unpaid."""
        with self.file.open_records() as records:
            paid = records.find_record("charge", plan_id)
        return None if paid is None else Charge(**paid)

    def to_dict(self) -> dict[str, Any]:
        """The totals, charges and series as plain values for JSON."""
        budget, charges = self._read_snapshot()
        amounts = {"total": budget.total, "spent": budget.spent, "remaining": budget.remaining}
        return {
            "path": str(self.path),
            **{name: {"epsilon": amount.epsilon, "delta": amount.delta} for name, amount in amounts.items()},
            "neighbors": budget.neighbors,
            "unit": budget.unit,
            "private": budget.private,
            "charges": [asdict(charge) for charge in charges],
            "series": [series.to_dict() for series in self.all_series],
        }

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        budget, charges = self._read_snapshot()
        lines = [
            ("total", f"{budget.total}" + ("" if budget.unit else " (or one group: the first release decides)")),
            ("spent", format_budget(budget.spent)),
            ("remaining", format_budget(budget.remaining)),
            ("charges", f"{len(charges):,}"),
        ]
        if not budget.private:
            lines.append(("warning", "a seeded release is NOT PRIVATE: the total holds only if it stays unpublished"))
        return f"Ledger {self.path}", lines

    def _read_snapshot(self) -> tuple[Budget, tuple[Charge, ...]]:
        with self.file.open_records() as records:
            return Budget.from_records(records), tuple(Charge(**record) for record in records.list_records("charge"))


def check_ledger(ledger: object) -> None:
    if isinstance(ledger, Series):
        raise InvalidInput(t"{Arg('ledger')} is a series: pass it as {Arg('budget')}, with no epsilon or delta")
    if not isinstance(ledger, Ledger | None):
        raise InvalidInput(
            t"{Arg('ledger', bare=True)} must be a Ledger, as in Ledger('budget.db'), not a {type(ledger).__name__}"
        )


def _apply_charge(records: Records, guarantee: Guarantee, purpose: str) -> Charge:
    budget, cost = Budget.from_records(records).add_cost(guarantee)
    budget.with_unit(cost.unit).write_record(records)
    return Charge(get_timestamp(), str(purpose), cost.epsilon, cost.delta, cost.private)


def _open_series(records: Records, name: str, requested: SeriesTerms | None) -> SeriesTerms:
    if (stored := records.find_record("series", name)) is not None:
        terms = SeriesTerms(**stored)
        if requested is not None and replace(requested, mu=terms.mu, threshold_delta=terms.threshold_delta) != terms:
            raise LedgerError(
                f"the series {name!r} has epsilon {terms.epsilon}, delta {terms.delta} and {terms.releases:,} "
                "releases, and that can't be changed: open it by its name alone, or choose another name"
            )
        return terms
    if requested is None:
        known = ", ".join(repr(record["name"]) for record in records.list_records("series")) or "none"
        raise LedgerError(
            f"the ledger has no series {name!r} (it has {known}): check the name, or open one with its budget and "
            "number of releases, as `privagg ledger series` does"
        )
    budget = Budget.from_records(records)
    budget, cost = budget.add_cost(Guarantee(requested.epsilon, requested.delta, budget.neighbors))
    budget.write_record(records)
    charge = Charge(
        get_timestamp(), f"series {name!r} of {requested.releases:,} releases", cost.epsilon, cost.delta, True
    )
    records.put_record("charge", asdict(charge), f"series {name}")
    records.put_record("series", asdict(requested), name)
    records.put_record("series left", {"releases": str(requested.releases)}, name)
    return requested


def _pay_for_plan(records: Records, plan: Planned, purpose: str, series: Series | None) -> Charge:
    cost, is_paid = plan.guarantee, plan.admit(records)
    if series is not None:
        series.check_covers(plan.gaussian, cost.neighbors)
        series.record_release(records, cost, purpose)
        cost, purpose = replace(cost, neighbors=series.file.neighbors), f"{purpose}, in the series {series.name!r}"
    if is_paid or series is not None:
        cost = replace(cost, epsilon=0.0, delta=0.0)
    return replace(_apply_charge(records, cost, purpose), teachers=plan.teachers, queries_left=plan.queries)
