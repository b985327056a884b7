"""Any scikit-learn classifier as a private ensemble, and a student to publish. Proof: docs/proofs/shards.md."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, gen_even_slices, get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from privagg.data.sources.memory import check_aligned
from privagg.errors import Arg, BudgetExceeded, InvalidInput, NotEnoughData
from privagg.integrations.shards import draw_shards
from privagg.integrations.sklearn import inputs
from privagg.integrations.sklearn.categories import loses_levels, recode_categories
from privagg.integrations.sklearn.leaks import are_equal, check_inferred_types, check_preceding_steps, list_estimators
from privagg.integrations.sklearn.plan_registry import PlanRegistry
from privagg.integrations.sklearn.query_check import QueryCheck
from privagg.integrations.sklearn.row_hashes import check_disjoint, hash_rows
from privagg.integrations.sklearn.student import check_student, preprocess_rows, train_student
from privagg.integrations.sklearn.teacher import (
    Ballot,
    IsolatedTeacher,
    collect_failures,
    train_isolated,
)
from privagg.privacy.guarantee import Neighbors, Unit
from privagg.privacy.ledger import Ledger
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer
from privagg.privacy.release import Release
from privagg.privacy.series import Series
from privagg.voting.inputs.labels import MISSING, Classes
from privagg.voting.inputs.votes import create_votes
from privagg.voting.mechanisms.gnmax import MIN_QUERIES_TO_SMOOTH
from privagg.voting.plan import Plan
from privagg.voting.planner import plan_majority
from privagg.voting.request import check_classes
from privagg.voting.result import MajorityResult
from privagg.voting.teachers import Teachers

_X, _ESTIMATOR, _STUDENT = (Arg(name, bare=True) for name in ("X", "estimator", "student"))
_MIN_SHARD_ROWS = 2  # on average


class PrivateEnsembleClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trains a copy of a classifier on each random shard of the records, and predicts by a private vote.

    Only what `predict` and `fit_student` return is private. The fitted ensemble holds the teachers: keep it secret.

    Args:
        estimator: The teachers' classifier. Preprocessing that learns from the records goes inside it, as a Pipeline,
            because a step in front of the ensemble would carry every record to every teacher.
        classes: Every possible label. They are declared because the labels that occur are private.
        epsilon: The total for everything that it answers.
        delta: The same for delta.
        queries: How many rows it may label in all. Without it, one call of `fit_student` spends the whole budget.
        method: As for `plan_majority`, and so are `threshold` and `max_answers`.
        neighbors: The guarantee holds for both relations, and is stated for this one: by default the ledger's.
        ledger: Keeps the count of queries, so that other processes and restarts draw from one budget, as clones and
            refits do. Without one, a copy in another process refuses to answer.
        budget: A series, in place of `epsilon`, `delta` and `ledger`. Each student is one of its releases. With
            `queries` or `name`, all the ensemble's answers together are one.
        name: What the ledger knows the ensemble by. A new name, or a new budget, is a new charge.
        n_jobs: How many processes train the teachers and collect their votes.
        seed: Makes everything repeatable, and nothing private.

    Attributes:
        guarantee_: What all the predictions cost together.
        plan_: The plan, with its `method` and `remaining` queries. Without `queries`, `fit_student` sets it.
        student_labels_: The labels that the last `fit_student` paid for.
        student_probabilities_: Its estimated probabilities, with a column for each of `classes`. None if the rows
            couldn't be smoothed.
    """

    def __init__(
        self,
        estimator: Any,
        n_teachers: int,
        *,
        classes: Iterable[Any],
        epsilon: float | None = None,
        delta: float | None = None,
        queries: int | None = None,
        method: str = "auto",
        threshold: float | None = None,
        max_answers: int | None = None,
        neighbors: Neighbors | None = None,
        ledger: Ledger | None = None,
        budget: Series | None = None,
        name: str | None = None,
        n_jobs: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_teachers = n_teachers
        self.classes = classes
        self.epsilon = epsilon
        self.delta = delta
        self.queries = queries
        self.method = method
        self.threshold = threshold
        self.max_answers = max_answers
        self.neighbors = neighbors
        self.ledger = ledger
        self.budget = budget
        self.name = name
        self.n_jobs = n_jobs
        self.seed = seed
        self._registry = PlanRegistry()

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the teachers on private records. It releases nothing, so it spends nothing.

        With `groups`, one key for each row, a group's rows share a shard and the guarantee is for the whole group.
        """
        _check_classifier(_ESTIMATOR, self.estimator)
        check_preceding_steps("the ensemble", "move it inside the ensemble's estimator")
        planner = self._create_planner("row" if groups is None else "group")
        # Without `queries`, planning is deferred to fit_student. A placeholder plan validates the settings now.
        plan = planner(
            queries=MIN_QUERIES_TO_SMOOTH if self.queries is None else validate_integer("queries", self.queries)
        )
        classes = Classes(plan.classes or ())
        X = inputs.to_table(X)
        codes = inputs.read_labels(y, classes, inputs.count_rows(X))
        check_aligned(X, groups)
        check_inferred_types(self.estimator, X)
        shards = draw_shards(len(codes), self.n_teachers, groups, Noise(self.seed))
        teachers = Parallel(n_jobs=self.n_jobs)(
            delayed(train_isolated)(self.estimator, inputs.take_rows(X, shard), codes[shard], classes, seed)
            for shard, seed in zip(shards, _draw_teacher_seeds(len(shards), self.seed), strict=True)
        )
        _check_trainable(self.estimator, teachers, X, classes)
        validate_data(self, X, skip_check_array=True)
        self._teachers: list[IsolatedTeacher] = teachers
        self._reads_text = inputs.may_hold_text(X)
        self._classes = classes
        self._seed = self.seed  # a later set_params must not make guarantee_ untrue
        self.classes_ = classes.decode_labels(np.arange(len(classes.labels)))
        guarantee = plan.guarantee if self.budget is None else self.budget.extend_guarantee(plan.guarantee)
        self.guarantee_ = replace(guarantee, private=self.seed is None)
        self._failures = collect_failures(teachers)
        self._row_hashes = hash_rows(X)
        self._has_scores = any(hasattr(self.estimator, name) for name in ("predict_proba", "decision_function"))
        self._budget_key = (self.name, self.epsilon, self.delta)
        self._planner, self._queries, self._has_series = planner, self.queries, self.budget is not None
        self._is_fitted_in_origin = self._registry.is_in_origin  # if not, the plan belongs to the wrong process
        self.plan_: Plan | None = None if self.queries is None else self._registry.resolve_plan(self._budget_key, plan)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """A private label for each public row, at one query each. Where confident-gnmax abstains, it is None."""
        check_is_fitted(self)
        if self._queries is None:
            raise InvalidInput(
                t"predict and score need {Arg('queries')}, the total row count: set it, "
                t"or call fit_student and predict with or score the student"
            )
        X = self._validate_queries(X)
        return self._classes.decode_labels(self._release_answers(self._select_plan(inputs.count_rows(X)), X).codes)

    def fit_student(self, X: Any, student: Any = None) -> Any:
        """Label public rows, at one query each, and return a classifier that has seen nothing else.

        It is a fresh clone of `student`, or of the teachers' estimator. It is safe to publish, and has a `guarantee_`.
        The teachers' noisy probabilities are averaged over rows that look alike to the student, so pass all the public
        rows that you have. A student that takes sample weights is fitted on those probabilities.

        Raises:
            InvalidInput: `X` holds rows that were passed to `fit`, or the student can't be fitted on it.
            NotEnoughData: The student would be near chance. The message names settings that would work.
        """
        student = self.estimator if student is None else student
        _check_classifier(_STUDENT, student)
        X = self._validate_queries(X)
        plan = self._select_plan(inputs.count_rows(X))
        self._check_shard_size(plan.teachers)
        check_disjoint(self._row_hashes, hash_rows(X))
        rows = recode_categories(X, {})[0]
        features = preprocess_rows(student, rows, self.classes_)
        if loses_levels(X, rows) and not are_equal(features, preprocess_rows(student, X, self.classes_)):
            raise InvalidInput(
                "the student would read levels of an ordered column that no row of X holds, and pandas may have taken "
                "those from private rows: if you listed the levels yourself, pass the column's .cat.codes in its place"
            )
        check_student(student, rows, self.classes_)
        result = self._release_answers(plan, X, features)
        self.student_labels_, self.student_probabilities_ = result.value, result.probabilities
        answered = np.flatnonzero(result.codes != MISSING)
        if (probabilities := result.probabilities) is None:
            probabilities = (result.codes[answered, None] == np.arange(len(self.classes_))).astype(float)
        fitted = train_student(student, inputs.take_rows(rows, answered), probabilities, self.classes_)
        fitted.guarantee_ = result.guarantee
        return fitted

    def check_queries(self, X: Any) -> QueryCheck:
        """Find the rows that teachers can't vote on, without spending anything.

        For the data holder: this is NOT private. Use it to repair the rows or the estimator, and not to pick queries.
        """
        return QueryCheck.from_ballots(self._collect_ballots(self._validate_queries(X)))

    def teacher_failures(self) -> dict[int, str]:
        """Why each teacher failed, in `fit` or on some query since. For the data holder: this is NOT private."""
        check_is_fitted(self)
        return dict(sorted(self._failures.items()))

    def __sklearn_clone__(self) -> Self:
        cloned: Self = super().__sklearn_clone__()
        cloned._registry = self._registry
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        input_tags = [get_tags(part).input_tags for part in list_estimators(self.estimator)]
        tags.input_tags.allow_nan = any(each.allow_nan for each in input_tags)
        tags.input_tags.sparse = bool(input_tags) and input_tags[0].sparse
        tags.classifier_tags.poor_score = True
        tags.non_deterministic = self.seed is None
        return tags

    def _create_planner(self, unit: Unit) -> Callable[..., Plan]:
        release = Release.from_arguments(
            epsilon=self.epsilon, delta=self.delta, neighbors=self.neighbors, ledger=self.ledger, budget=self.budget
        )
        if self.classes is None:
            raise InvalidInput(
                t"{Arg('classes', bare=True)} must list every possible label, since those in y are private"
            )
        count = validate_integer("n_teachers", self.n_teachers)
        name = f"scikit-learn ensemble of {count}" if self.name is None else self.name
        # A name makes equal settings one plan to a ledger. The plan puts no trust in the teachers, so its guarantee
        # holds even if they are retrained between its queries. A series counts unnamed students as releases.
        is_new_release = self.budget is not None and self.queries is None and self.name is None
        return partial(
            plan_majority,
            Teachers(count, overlap=1, neighbors=release.neighbors, unit=unit, name=name),
            classes=check_classes(self.classes),
            epsilon=self.epsilon,
            delta=self.delta,
            with_features=True,
            ledger=self.ledger,
            budget=self.budget,
            method=self.method,
            threshold=self.threshold,
            max_answers=self.max_answers,
            name=None if is_new_release else name,
        )

    @property
    def _has_ledger(self) -> bool:
        return self.ledger is not None or self._has_series

    def _lock_plan(self, plan: Plan) -> AbstractContextManager[Plan]:
        return nullcontext(plan) if self._has_ledger else self._registry.lock_plan(self._budget_key, plan)

    def _select_plan(self, row_count: int) -> Plan:
        """The plan for `row_count` more queries. It refuses here if a new name would help."""
        if self._queries is not None and self.plan_ is not None and (self._has_ledger or self._is_fitted_in_origin):
            plan = self.plan_
        else:
            plan = self._planner(queries=self._queries or row_count)
        with self._lock_plan(plan) as plan:
            self.plan_ = plan
        if (remaining := plan.remaining) is not None and remaining < row_count <= (plan.queries or 0):
            raise BudgetExceeded(
                t"this requests {row_count:,} answers, and the plan has {remaining:,} of its {plan.queries:,} left. "
                t"Ensembles with the same name and settings share one plan: request fewer, or give this one a new "
                t"{Arg('name')}, which spends more privacy"
            )
        return plan

    def _release_answers(self, plan: Plan, X: Any, features: Any = None) -> MajorityResult:
        ballots = self._collect_ballots(X)
        self._failures |= collect_failures(ballots)
        votes = create_votes(np.stack([ballot.votes for ballot in ballots]).T, self._classes)
        if self._has_scores:
            votes.load_probabilities = partial(self._collect_probabilities, X, ballots)
        with self._lock_plan(plan) as self.plan_:  # a clone in another thread may have answered since `_select_plan`
            result = self.plan_.answer(votes, features=features, ledger=self.ledger, seed=self._seed)
        self.guarantee_ = result.guarantee
        return result

    def _collect_ballots(self, X: Any) -> list[Ballot]:
        return self._run_teachers([partial(teacher.cast_ballot, X, self._classes) for teacher in self._teachers])

    def _collect_probabilities(self, X: Any, ballots: list[Ballot]) -> list[NDArray[np.float16]]:
        pairs = zip(self._teachers, ballots, strict=True)
        return self._run_teachers(
            [partial(each.estimate_probabilities, X, vote, self._classes) for each, vote in pairs]
        )

    def _run_teachers[T](self, methods: Sequence[Callable[[int], T]]) -> list[T]:
        """Call each teacher's method with a seed of its own."""
        seeds = _draw_teacher_seeds(len(methods), self._seed)
        calls = [partial(method, seed) for method, seed in zip(methods, seeds, strict=True)]
        # One task for each process, so that the queries are sent to it once.
        batches = Parallel(n_jobs=self.n_jobs)(
            delayed(_call_each)(calls[part]) for part in gen_even_slices(len(calls), effective_n_jobs(self.n_jobs))
        )
        return [result for batch in batches for result in batch]

    def _check_shard_size(self, teachers: Teachers) -> None:
        """Only under replacement of a row is the number of rows public, so only then may it decide a refusal."""
        is_count_public = (teachers.neighbors, teachers.unit) == ("replace", "row")
        if self.method == "auto" and is_count_public and len(self._row_hashes) < _MIN_SHARD_ROWS * teachers.count:
            raise NotEnoughData(
                t"{Arg('n_teachers', teachers.count)} leaves each teacher fewer than {_MIN_SHARD_ROWS} rows, so the "
                t"student would be near chance: use suggest_teachers, or {Arg('method', 'gnmax')} to answer anyway"
            )

    def _validate_queries(self, X: Any) -> Any:
        """Teachers' errors are suppressed, so input on which all would fail is detected from the public rows alone."""
        check_is_fitted(self)
        X = inputs.to_table(X)
        if not inputs.count_rows(X):
            raise InvalidInput(t"{_X} has no rows: pass at least one row to label")
        if hasattr(self, "n_features_in_") and len(getattr(X, "shape", None) or np.shape(X[:1])) == 1:
            raise InvalidInput(t"{_X} has one dimension. Reshape your data to one row for each query, as with X[:1]")
        try:
            validate_data(self, X, skip_check_array=True, reset=False)
        except ValueError as error:
            raise InvalidInput(" ".join(str(error).split())) from None
        if inputs.holds_text(X) and not self._reads_text:
            raise InvalidInput(t"{_X} holds text or dates, but fit was given numbers: convert it in the same way")
        if not get_tags(self).input_tags.allow_nan and len(inputs.find_complete_rows(X)) < inputs.count_rows(X):
            raise InvalidInput(t"{_X} holds NaN or inf, which the estimator rejects: drop those rows or add an imputer")
        return X


def _draw_teacher_seeds(count: int, seed: int | None) -> list[int]:
    return [int(draw) for draw in Noise(seed).sample_integers(2**32, count)]


def _call_each[T](calls: list[Callable[[], T]]) -> list[T]:
    return [call() for call in calls]


def _check_classifier(name: Arg, estimator: Any) -> None:
    if isinstance(estimator, type) or not all(hasattr(estimator, key) for key in ("fit", "predict", "get_params")):
        raise InvalidInput(t"{name} must be a scikit-learn classifier, such as RidgeClassifier(), not {estimator!r}")
    if not isinstance(estimator, BaseEstimator):
        return
    tags = get_tags(estimator)
    if tags.estimator_type not in ("classifier", None):
        raise InvalidInput(t"{name} is a {tags.estimator_type}: pass a classifier, such as RidgeClassifier()")
    if tags.input_tags.pairwise:
        raise InvalidInput(t"{name} takes a precomputed kernel, where each row describes every record: pass features")


def _check_trainable(estimator: Any, teachers: list[IsolatedTeacher], X: Any, classes: Classes) -> None:
    """Refuse an estimator that fits no shard, and can't fit synthetic rows of their schema either.

    Then the fault is in its settings or the columns' types, and every answer would be paid for and random.
    """
    if any(teacher.model is not None for teacher in teachers) or not collect_failures(teachers):
        return
    codes = np.repeat(np.arange(len(classes.labels)), max(10, 200 // len(classes.labels)))
    rows = inputs.create_synthetic_rows(X, len(codes))
    if failure := train_isolated(estimator, rows, codes, classes, seed=0).failure:
        raise InvalidInput(
            t"the {_ESTIMATOR} can't be fitted even on synthetic rows of X's schema ({failure}): "
            t"check its settings and the columns' types"
        )
