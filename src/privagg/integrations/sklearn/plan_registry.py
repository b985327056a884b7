"""Counts the queries of an ensemble that has no ledger, across its clones and refits."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from privagg.errors import Arg, BudgetExceeded, InvalidInput
from privagg.voting.plan import Plan
from privagg.voting.process_local import ProcessLocal


class PlanRegistry:
    """The one active plan for each budget. Copies in one process share it, and a copy in another can't answer."""

    def __init__(self) -> None:
        self._plans = ProcessLocal[dict[Hashable, Plan]]({})
        self._lock = ProcessLocal(threading.Lock())

    @property
    def is_in_origin(self) -> bool:
        """Whether this is the process that created the registry."""
        return self._plans.get_value() is not None

    def resolve_plan(self, budget: Hashable, plan: Plan) -> Plan:
        """The plan registered for `budget` if it has the same id, and otherwise `plan`."""
        registered = (self._plans.get_value() or {}).get(budget, plan)
        return registered if registered.id == plan.id else plan

    @contextmanager
    def lock_plan(self, budget: Hashable, plan: Plan) -> Iterator[Plan]:
        """The plan to answer with, which no other thread can replace until the block exits.

        Different plans have no joint guarantee, so the first to answer keeps `budget`.
        """
        plans, lock = self._plans.get_value(), self._lock.get_value()
        if plans is None or lock is None:
            raise InvalidInput(
                t"{Arg('ledger')} is required, because this ensemble is a copy from another process and can't share "
                t"its count of queries: give it a ledger, or use it only in the process that created it"
            )
        with lock:
            registered = plans.get(budget, plan)
            if registered.id != plan.id and registered.remaining != registered.queries:
                raise BudgetExceeded(
                    t"this ensemble, or a clone, has spent from this budget with other settings, groups or rows: "
                    t"restore those, or give it a new {Arg('name')}, which spends more privacy"
                )
            plans[budget] = self.resolve_plan(budget, plan)
            yield plans[budget]
