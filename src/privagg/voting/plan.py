"""A calibrated mechanism with its guarantee, and the count of the queries that it may still answer."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from privagg import plots
from privagg.atomic import replace_atomically
from privagg.display import Report
from privagg.errors import Arg, BudgetExceeded, InvalidInput, NotEnoughData
from privagg.privacy.costs import Planned
from privagg.privacy.guarantee import Guarantee
from privagg.privacy.ledger import Ledger, check_ledger
from privagg.privacy.noise import Noise
from privagg.privacy.release import Release, describe_release
from privagg.voting import saved
from privagg.voting.admission import Use, admit_plan
from privagg.voting.choice import rebuild_objection
from privagg.voting.darrm.cases import Floats
from privagg.voting.inputs.counts import CountedVotes, VoteCounts
from privagg.voting.inputs.labels import Classes, Undeclared, create_matcher
from privagg.voting.inputs.loading import load_votes
from privagg.voting.inputs.votes import Votes
from privagg.voting.mechanisms.gnmax import MIN_QUERIES_TO_SMOOTH
from privagg.voting.process_local import ProcessLocal, find_exported
from privagg.voting.request import Label
from privagg.voting.result import MajorityResult, describe_error
from privagg.voting.saved import PlanSpec
from privagg.voting.signal import compute_min_signal, compute_signal
from privagg.voting.teachers import Teachers
lazy from privagg.voting.smoothing.batch import prepare_batch  # SciPy's solvers are slow to import


@dataclass
class _QueryCounter:
    answered: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Plan(Report):
    """Made by `plan_majority` from public numbers alone, so it is safe to share.

    Its guarantee covers `queries` answers in all. A plan keeps the ledger that it was made, loaded or last answered
    with, and that holds every copy to one count, across restarts. Without a ledger, all copies in the process that
    made it share the count, and a copy in any other process refuses to answer.
    """

    def __init__(self, spec: PlanSpec, *, ledger: Ledger | None = None) -> None:
        self._spec, self._request, self._mechanism = spec, spec.request, spec.mechanism
        self._counter, self._ledger = _QueryCounter(), ledger
        self._origin = ProcessLocal(self._counter)
        self._matchers: dict[int, Classes] = {}

    @property
    def id(self) -> str:
        """A hash of everything that determines the answers. A ledger charges each id once."""
        return self._spec.id

    @property
    def method(self) -> str:
        """The name of the method that it uses, which is never "auto"."""
        return self._spec.method

    @property
    def reason(self) -> str:
        """What the method does, and why it was chosen."""
        return self._spec.reason

    @property
    def teachers(self) -> Teachers:
        """The declaration that its guarantee rests on."""
        return self._request.teachers

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """None for free text."""
        return self._request.classes or None

    @property
    def queries(self) -> int | None:
        """How many the guarantee covers; None for any number."""
        return self._request.queries

    @property
    def remaining(self) -> int | None:
        """How many it may still answer, counting what its ledger knows; None for any number."""
        if self.queries is None:
            return None
        charge = None if self._ledger is None else self._ledger.find_plan_charge(self.id)
        unused = self.queries - self._counter.answered
        return max(0, unused if charge is None or charge.queries_left is None else min(unused, charge.queries_left))

    @property
    def members(self) -> tuple[int, ...] | None:
        """A committee's columns, counted from 0."""
        return self._mechanism.voter_indices

    @property
    def objection(self) -> str | None:
        """Why it won't answer without features, and what would help, where "auto" found little better than a guess."""
        return self._spec.objection

    @property
    def guarantee(self) -> Guarantee:
        """What all the queries together really cost, which may be less than was offered."""
        teachers = self.teachers
        return Guarantee(*self._request.budget, teachers.neighbors, teachers.unit, one_off=self._teacher_use.one_off)

    @cached_property
    def expected_error(self) -> float:
        """The probability that an answer isn't the teachers' majority, under the prior."""
        return self._mechanism.expected_error(self._request)

    @property
    def curve(self) -> Floats | None:
        """Pr[answer = classes[1] | l votes for it], for l = 0..K. None with more classes, or if it may abstain."""
        return self._mechanism.get_curve(self._request)

    def answer(
        self,
        votes: object,
        *,
        undeclared: Undeclared = "refuse",
        features: object = None,
        ledger: Ledger | None = None,
        purpose: str | None = None,
        seed: int | None = None,
    ) -> MajorityResult:
        """Answer each row of `votes`, which has a column for each teacher. A refusal uses up nothing.

        Args:
            votes: A list, an array, a frame, a file's path, or `VoteCounts`. A missing vote is an abstention.
            undeclared: With "abstain", so is a label that isn't among the classes.
            features: A public row for each query, as for `majority`. Only a "gnmax" plan uses them.
            ledger: Pays for the plan at its first answer, and counts its queries. By default, the plan's own.
            purpose: The label of that charge.
            seed: Makes the answers repeatable, and not private.

        Raises:
            NotEnoughData: The plan has an `objection`.
            BudgetExceeded: The plan has fewer queries left, or its ledger or series can't pay for it.
            InvalidInput: The plan is a copy from another process, and has no ledger.
        """
        release = self._make_release(ledger, purpose, seed)
        table = read_votes(votes, self.teachers, self._get_matcher(undeclared))
        self._mechanism.check_batch(self._request, table.queries)
        tally = table.count_votes(self.members)
        batch = None if features is None else prepare_batch(features, table.queries, self._mechanism, self._request)
        if batch is None or isinstance(batch, str):
            if self.objection is not None:
                raise NotEnoughData(self.objection)
            reason = self.reason if batch is None else f"{self.reason}. The features weren't used, as {batch}"
            decide_answers, error = partial(self._mechanism.decide_answers, tally, self._request), self.expected_error
            codes, guarantee = self._run_charged(release, table.queries, decide_answers)
            return MajorityResult(*table.publish_answers(codes), guarantee, self.method, reason, error)
        if self.objection is not None:
            batch.check_signal()
        estimate, reason = batch.prepare_estimator(table, tally)
        (probabilities, error), guarantee = self._run_charged(release, table.queries, estimate)
        answers = table.publish_answers(probabilities.argmax(axis=1))
        return MajorityResult(*answers, guarantee, self.method, reason, error, probabilities)

    def to_dict(self) -> dict[str, Any]:
        """The saved form: docs/majority.md."""
        self._origin.export_as(self.id)
        stated = {"guarantee": self.guarantee.to_dict(), "expected_error": self.expected_error}
        return saved.write_spec(self._spec, self._counter.answered) | stated

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], *, ledger: Ledger | None = None) -> Plan:
        """The inverse of `to_dict`. It certifies the plan again, so no edit can weaken its mechanism."""
        check_ledger(ledger)
        spec, answered = saved.read_spec(content)
        plan = _restore_plan(rebuild_objection(spec), answered, ledger, find_exported(spec.id))
        if content["guarantee"] != plan.guarantee.to_dict():
            raise InvalidInput("this plan's stated guarantee was edited: restore it, or make a new plan")
        return plan

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as JSON. The file is written atomically."""
        target = _validate_path(path)
        try:
            with replace_atomically(target) as temp_path:
                temp_path.write_text(json.dumps(self.to_dict(), indent=1) + "\n", "utf-8")
        except OSError as error:
            raise InvalidInput(f"can't write {target} ({error.strerror}): choose another path") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, ledger: Ledger | None = None) -> Plan:
        """Read what `save` wrote. In another process, it answers only with the ledger that counts its queries."""
        try:
            content = json.loads(_validate_path(path).read_bytes())
        except OSError as error:
            raise InvalidInput(f"can't read {path} ({error.strerror}): check the path") from error
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path} isn't a saved plan: use Plan.save or privagg plan --save") from error
        return cls.from_dict(content, ledger=ledger)

    def plot(self) -> Figure:
        """The curve, for a plan that has one."""
        if (curve := self.curve) is None:
            raise InvalidInput("this plan has no curve to plot: only two-class plans that never abstain have one")
        return plots.plot_curves({self.method: curve}, str(self.guarantee))

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        queries = "any number" if self.queries is None else f"{self.queries:,}, with {self.remaining:,} left"
        lines = [
            ("teachers", str(self.teachers)),
            ("method", f"{self.method}: {self.reason}"),
            ("guarantee", str(self.guarantee)),
            ("queries", queries),
        ]
        if self._requires_features:
            lines.append(("features", "required; each result states its own expected error"))
        else:
            lines.append(("expected error", describe_error(self.expected_error)))
        if (part := self._request.series) is not None:
            lines.append(("series", f"{part.name!r}, where it counts as {part.weight:g} of the releases"))
        if self.objection is not None and not self._requires_features:
            lines.append(("won't answer", self.objection))
        return f"Majority plan for {'free text' if self.classes is None else f'{len(self.classes):,} classes'}", lines

    def __copy__(self) -> Plan:
        return self

    def __deepcopy__(self, memo: object) -> Plan:
        return self

    def __reduce__(self) -> tuple[Callable[..., Plan], tuple[object, ...]]:
        return _restore_plan, (self._spec, self._counter.answered, self._ledger, self._origin)

    @property
    def _teacher_use(self) -> Use:
        needs_noise, paid = self._mechanism.needs_teacher_noise, self._mechanism.paid_teachers
        return Use(teachers=self.teachers, needs_teacher_noise=needs_noise, paid_teachers=paid, members=self.members)

    def _get_matcher(self, undeclared: Undeclared) -> Classes:
        """Declared classes are kept, as a large vocabulary is slow to index. The answers of free text are secret."""
        fresh = create_matcher(self.classes, undeclared)
        return fresh if self.classes is None else self._matchers.setdefault(fresh.unmatched, fresh)

    @property
    def _requires_features(self) -> bool:
        """Whether its objection holds only without features, and it was made for them or has answered with them."""
        request, cost = self._request, self._mechanism.gaussian_cost(self._request)
        if self.objection is None or self.method != "gnmax" or cost is None:
            return False
        has_signal = compute_signal(self.teachers, cost.mu) >= compute_min_signal(len(request.classes))
        is_for_features = request.with_features and request.query_count >= MIN_QUERIES_TO_SMOOTH
        return (is_for_features and has_signal) or self.remaining != self.queries

    def _make_release(self, ledger: Ledger | None, purpose: str | None, seed: int | None) -> Release:
        check_ledger(ledger)
        ledger, part = ledger or self._ledger, self._request.series
        purpose = self._spec.purpose if purpose is None else purpose
        if part is None:
            if ledger is None and self.queries is not None and self._origin.get_value() is None:
                raise InvalidInput(
                    t"{Arg('ledger')} is required, because this plan is a copy from another process and can't share "
                    t"its count of {self.queries:,} queries: pass the same ledger to every copy, answer in the "
                    t"process that made the plan, or make a new plan, which spends more privacy"
                )
            epsilon, delta = self._request.budget
            return Release.from_arguments(epsilon=epsilon, delta=delta, ledger=ledger, purpose=purpose, seed=seed)
        if ledger is None:
            raise InvalidInput(t"this plan is part of the series {part.name!r}: pass its ledger as {Arg('ledger')}")
        return Release.from_arguments(budget=ledger.series(part.name).weighted(part.weight), purpose=purpose, seed=seed)

    def _run_charged[Answer](
        self, release: Release, queries: int, decide_answers: Callable[[Noise], Answer]
    ) -> tuple[Answer, Guarantee]:
        """Take queries from the plan and from its ledger, both or neither, and only then decide."""
        cost = Planned(
            plan_id=self.id,
            guarantee=self.guarantee,
            queries=self.queries,
            requested_queries=queries,
            teachers=self.teachers.name,
            admit=partial(admit_plan, self._teacher_use),
            gaussian=self._mechanism.gaussian_cost(self._request),
        )
        self._reserve_queries(queries)
        unpaid = queries

        def decide_after_charge(noise: Noise) -> Answer:
            nonlocal unpaid
            unpaid, self._ledger = 0, release.ledger
            return decide_answers(noise)

        subject = describe_release(f"majority ({self.method})", self._request.classes)
        try:
            return release.run_mechanism(cost, decide_after_charge, unit=self.teachers.unit, subject=subject)
        except BudgetExceeded:
            self._ledger = release.ledger  # so that `remaining` agrees with the refusal
            raise
        finally:
            self._reserve_queries(-unpaid)

    def _reserve_queries(self, queries: int) -> None:
        with self._counter.lock:
            if self.queries is not None and queries > (unused := max(0, self.queries - self._counter.answered)):
                raise BudgetExceeded(
                    f"this requests {queries:,} answers, and the plan has {unused:,} of its {self.queries:,} "
                    "left: request fewer, or make a new plan, which spends more privacy"
                )
            self._counter.answered += queries


def _restore_plan(spec: PlanSpec, answered: int, ledger: Ledger | None, origin: ProcessLocal[_QueryCounter]) -> Plan:
    """A plan from a pickle or a file. It shares the original's counter if that is in this process."""
    plan = Plan(spec, ledger=ledger)
    plan._origin, plan._counter = origin, origin.get_value() or _QueryCounter(answered)
    return plan


def read_votes(votes: object, teachers: Teachers, classes: Classes) -> Votes:
    if isinstance(votes, VoteCounts):
        return CountedVotes(votes, classes, teachers.count)
    table = load_votes(votes, classes)
    if table.teachers != teachers.count:
        raise InvalidInput(
            f"the votes have {table.teachers:,} columns, and {teachers.count:,} teachers were declared: "
            "give a row for each query, and a column for each teacher and nothing else"
        )
    return table


def _validate_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise InvalidInput(f"a plan needs the path of a file, not {path!r}")
    return Path(path).expanduser()
