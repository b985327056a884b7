"""From a declaration and a budget to a plan."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from privagg.errors import Arg, InvalidInput
from privagg.privacy.gaussian import compute_gaussian_epsilon
from privagg.privacy.ledger import Ledger
from privagg.privacy.parameters import validate_choice, validate_label
from privagg.privacy.release import Release
from privagg.privacy.series import Series
from privagg.voting.admission import LedgerState, read_ledger_state
from privagg.voting.choice import choose_plan
from privagg.voting.inputs.counts import CountedVotes
from privagg.voting.inputs.labels import Undeclared, create_matcher
from privagg.voting.mechanisms import METHODS
from privagg.voting.plan import Plan, read_votes
from privagg.voting.request import Label, Request, SeriesPart, make_request
from privagg.voting.result import MajorityResult
from privagg.voting.teachers import Teachers, check_teachers


def plan_majority(
    teachers: Teachers,
    *,
    classes: Iterable[Label] | None,
    epsilon: float | None = None,
    delta: float | None = None,
    queries: int | None = 1,
    method: str = "auto",
    prior: str | ArrayLike = "uniform",
    monotone: bool = True,
    threshold: float | None = None,
    max_answers: int | None = None,
    with_features: bool = False,
    name: str | None = None,
    ledger: Ledger | None = None,
    budget: Series | None = None,
    purpose: str | None = None,
    seed: int | None = None,
) -> Plan:
    """Calibrate a private majority for these teachers. It reads no votes and spends nothing. See docs/majority.md.

    Args:
        classes: Every label that a teacher may vote for. It is public, so don't take it from the votes. None is
            for free text: an answer is then published only if enough teachers gave it, and is None otherwise.
        epsilon: The most that all the queries together may spend.
        delta: The same for delta.
        queries: How many the plan may answer. None is any number, which only a committee of trained teachers can.
        method: "auto" takes the least expected error among the methods whose guarantees add up. If that is nearly
            a guess's, the plan has an `objection` and won't answer. Naming a method overrides that.
        prior: How the votes are expected to split: "uniform", "paper", a weight for each count 0..K, or a probability
            for each teacher. It must be public.
        monotone: False lets a DaRRM curve fall as votes rise, as the paper's does.
        threshold: The noisy top count below which "confident-gnmax" abstains; 70% of the teachers unless given.
        max_answers: The most answers that "confident-gnmax" gives; half of the queries unless given.
        with_features: `answer` will be given `features=`, so "auto" prefers the method that can use them.
        name: Plans with one name and the same content are one plan to a ledger: one charge, one count of queries.
        ledger: Pays at the plan's first answer, and counts its queries. Teachers that it has already paid for vote for
            free, and the guarantee then states their whole cost, even where that is more than `epsilon`.
        budget: A series, in place of `epsilon`, `delta` and `ledger`. The plan is one of its releases.
        purpose: The label of the charge in the ledger.
        seed: Repeats the draw of a committee. The guarantee holds for every draw.
    """
    release = Release.from_arguments(
        epsilon=epsilon, delta=delta, ledger=ledger, budget=budget, purpose=purpose, seed=seed
    )
    request = _make_release_request(release, teachers, classes, queries, prior, monotone)
    request = with_options(request, method, threshold=threshold, max_answers=max_answers)
    return _make_plan(replace(request, with_features=with_features), method, release, validate_label("name", name))


def majority(
    votes: object,
    teachers: Teachers,
    *,
    classes: Iterable[Label] | None,
    epsilon: float | None = None,
    delta: float | None = None,
    method: str = "auto",
    prior: str | ArrayLike = "uniform",
    monotone: bool = True,
    threshold: float | None = None,
    max_answers: int | None = None,
    undeclared: Undeclared = "refuse",
    features: object = None,
    ledger: Ledger | None = None,
    budget: Series | None = None,
    purpose: str | None = None,
    seed: int | None = None,
) -> MajorityResult:
    """Publish the teachers' majority on each query, under (epsilon, delta)-DP for all the queries together.

    It makes a plan for exactly these queries and answers them, so the arguments are those of `plan_majority`. With two
    classes a missing vote counts as a fair coin, and with more it isn't counted. A tie is a fair draw.

    Args:
        votes: A row for each query, and a column for each teacher; or `VoteCounts`; or the teachers' probabilities,
            as an array of shape (queries, teachers, classes), which `features` can use.
        undeclared: With "abstain", a label that isn't among the classes is a missing vote.
        features: What the teachers were asked about, as one public row for each query: an array, a frame, a sparse
            matrix or a list of texts. Noisy vote counts are then averaged over similar rows, so thousands of rows get
            good labels under the same guarantee. The features get no protection. See docs/labels.md.
        seed: Makes the answers repeatable, and not private.

    Raises:
        NotEnoughData: With method="auto", the answers would be nearly guesses.
        PrivaggError: For bad input or a ledger that can't pay. Nothing is charged.

    Examples:
        >>> teachers = pa.Teachers(101, overlap=1)
        >>> pa.majority([["yes"] * 90 + ["no"] * 11], teachers, classes=["no", "yes"], epsilon=1.0, delta=1e-6).value
        array(['yes'], dtype='<U3')
    """
    release = Release.from_arguments(
        epsilon=epsilon, delta=delta, ledger=ledger, budget=budget, purpose=purpose, seed=seed
    )
    request = _make_release_request(release, teachers, classes, None, prior, monotone)
    request = with_options(request, method, threshold=threshold, max_answers=max_answers)
    table = read_votes(votes, teachers, create_matcher(request.classes or None, undeclared))
    request = replace(request, queries=table.queries, counts_only=isinstance(table, CountedVotes))
    request = replace(request, with_features=features is not None)
    return _make_plan(request, method, release).answer(table, features=features, seed=seed)


def with_options(request: Request, method: str | None, **options: Any) -> Request:
    """Add the arguments that belong to one method, each checked by its owner. None stands for all the methods."""
    if method is not None:
        validate_choice("method", method, ("auto", *METHODS))
    checked = {}
    for name, value in options.items():
        if value is None:
            continue
        owner = next(each for each in METHODS if name in METHODS[each].options)
        checked[name] = METHODS[owner].options[name](value, request.teachers)
        if method not in (None, owner):
            raise InvalidInput(t"{Arg(name)} is for {Arg('method', owner)}: add that, or drop it")
    return replace(request, options=checked)


def _make_release_request(
    release: Release,
    teachers: Teachers,
    classes: Iterable[Label] | None,
    queries: int | None,
    prior: str | ArrayLike,
    monotone: bool,
) -> Request:
    """A request for what the release may spend, with what its ledger has already paid."""
    epsilon, part, series_budget = release.epsilon, None, None
    if (series := release.series) is not None:
        # Any pair that allows the release's mu serves to calibrate. The series checks that mu again when it pays.
        series_budget = series.get_release_budget(check_teachers(teachers).neighbors)
        epsilon = compute_gaussian_epsilon(series_budget.mu, release.delta)
        part = SeriesPart(series.name, series.weight)
    request = make_request(teachers, classes, epsilon, release.delta, queries, prior, monotone)
    state = LedgerState() if release.ledger is None else read_ledger_state(release.ledger, teachers)
    return replace(request, ledger_state=state, series=part, series_budget=series_budget)


def _make_plan(request: Request, method: str, release: Release, name: str | None = None) -> Plan:
    def build_plan(request: Request) -> Plan:
        spec = choose_plan(request, method, release.noise)
        return Plan(replace(spec, name=name or spec.name, purpose=release.purpose), ledger=release.ledger)

    if name is not None and release.ledger is not None and request.ledger_state.exposed:
        # A named plan that is paid for keeps its id and its queries, though its own payment may have ruled out a
        # committee since, or it was first made without features in mind.
        for with_features in {request.with_features, False}:
            as_first_made = build_plan(replace(request, ledger_state=LedgerState(), with_features=with_features))
            if release.ledger.find_plan_charge(as_first_made.id) is not None:
                return as_first_made
    return build_plan(request)
