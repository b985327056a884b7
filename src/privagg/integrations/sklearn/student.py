"""Fits a student on public rows and released probabilities. All of it is post-processing."""

import warnings
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from privagg.errors import Arg, InvalidInput
from privagg.integrations.sklearn.inputs import Indices, count_rows, take_rows, to_table
from privagg.integrations.sklearn.leaks import list_estimators
from privagg.integrations.sklearn.teacher import describe_error
from privagg.privacy.noise import Noise
from privagg.voting.darrm.cases import Floats

_STUDENT = Arg("student", bare=True)
_MIN_WEIGHT = 1e-3  # a row isn't repeated for a class with a lower probability
_MAX_CLASSES_PER_ROW = 10
_MIN_CLASS_ROWS = 5  # enough for five stratified folds
_BOOTSTRAP_REPEATS = 4  # a bootstrap samples by weight, and needs several draws from each row
_RARE_CLASS_RATIO = 0.5  # a class is rare if it is the top class on less than this fraction of its expected rows
_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS = 200, 10


class _Examples(NamedTuple):
    """Training examples, as a row's index and a class's index for each."""

    rows: Indices
    codes: Indices


def preprocess_rows(student: Any, rows: Any, classes: NDArray[Any]) -> Any:
    """Public rows after the student's own preprocessing, unless that needs labels."""
    if not isinstance(student, Pipeline) or len(student) == 1:
        return rows
    with suppress(Exception):
        return clone(student[:-1]).fit_transform(deepcopy(rows))
    try:
        clone(student[:-1]).fit(deepcopy(rows), np.resize(classes, count_rows(rows)))
    except Exception as error:
        raise InvalidInput(t"the {_STUDENT}'s preprocessing fails on X ({describe_error(error)}): fix it") from error
    return rows


def check_student(student: Any, rows: Any, classes: NDArray[Any]) -> None:
    """Refuse, before the charge, a student that fails on the public rows with synthetic labels."""

    def run_trial(indices: Indices) -> None:
        with warnings.catch_warnings(action="ignore"):
            clone(student).fit(take_rows(rows, indices), np.resize(classes, len(indices))).predict(deepcopy(rows))

    size = max(_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS * len(classes))
    order = Noise(seed=0).sample_permutation(count_rows(rows))
    with suppress(Exception):  # a sample is faster, but may be too small for the student's settings
        return run_trial(np.resize(order, size))
    try:
        run_trial(order)
    except Exception as error:
        raise InvalidInput(
            t"the {_STUDENT} can't be fitted on X ({describe_error(error)}): check its settings and the columns' types"
        ) from error


def train_student(student: Any, rows: Any, probabilities: Floats, classes: NDArray[Any]) -> Any:
    """A fitted clone of `student`. The probabilities are paid for, so if it can't be fitted, a constant classifier."""
    failure = "no row has a label"
    if len(probabilities):
        for fit in (_fit_soft_labels, _fit_hard_labels)[0 if _prefers_soft_labels(student, len(classes)) else 1 :]:
            try:
                return fit(clone(student), rows, probabilities, classes)
            except Exception as error:
                failure = describe_error(error)
    warnings.warn(
        f"the student couldn't be fitted ({failure}), so this is a DummyClassifier: "
        "fit another on student_labels_ or student_probabilities_, which are paid for",
        stacklevel=3,
    )
    return DummyClassifier().fit(classes[:, None], classes, sample_weight=probabilities.sum(axis=0) + _MIN_WEIGHT)


def _prefers_soft_labels(student: Any, class_count: int) -> bool:
    """With more than two classes, a student that has no probabilities of its own is more accurate on hard labels."""
    if isinstance(student, Pipeline):
        return _prefers_soft_labels(student[-1], class_count)
    return has_fit_parameter(student, "sample_weight") and (class_count == 2 or hasattr(student, "predict_proba"))


def _fit_soft_labels(student: Any, rows: Any, probabilities: Floats, classes: NDArray[Any]) -> Any:
    """Fit on a copy of each row for each class, weighted by that class's probability."""
    if isinstance(student, Pipeline):
        if len(student) > 1:
            # Preprocessing takes no weights, and a supervised step learns nothing from rows that have every label.
            steps, (indices, codes) = student[:-1], _select_hard_examples(probabilities)
            transformed = to_table(steps.fit_transform(take_rows(rows, indices), classes[codes]))
            student.steps[:-1], rows = steps.steps, take_rows(transformed, np.arange(len(probabilities)))
        _fit_soft_labels(student[-1], rows, probabilities, classes)
        return student
    indices, codes = _select_soft_examples(probabilities)
    repeats = _BOOTSTRAP_REPEATS if any(getattr(part, "bootstrap", False) for part in list_estimators(student)) else 1
    indices, codes = np.tile(indices, repeats), np.tile(codes, repeats)
    weights = np.maximum(probabilities[indices, codes], _MIN_WEIGHT) / repeats
    student.fit(take_rows(rows, indices), classes[codes], sample_weight=weights)
    return student


def _select_soft_examples(probabilities: Floats) -> _Examples:
    """Each row's likeliest classes, and each class's likeliest rows, so that the student knows every class."""
    selected = np.zeros(probabilities.shape, bool)
    np.put_along_axis(selected, np.argsort(-probabilities, axis=1)[:, :_MAX_CLASSES_PER_ROW], True, axis=1)
    selected &= probabilities >= np.minimum(_MIN_WEIGHT, probabilities.max(axis=1, keepdims=True))
    np.put_along_axis(selected, np.argsort(-probabilities, axis=0)[:_MIN_CLASS_ROWS], True, axis=0)
    return _Examples(*np.nonzero(selected))


def _fit_hard_labels(student: Any, rows: Any, probabilities: Floats, classes: NDArray[Any]) -> Any:
    indices, codes = _select_hard_examples(probabilities)
    student.fit(take_rows(rows, indices), classes[codes])
    return student


def _select_hard_examples(probabilities: Floats) -> _Examples:
    """First each row with its top class. Then, for a rare class, a systematic sample in proportion to probability."""
    row_count, class_count = probabilities.shape
    top_codes, expected_counts = probabilities.argmax(axis=1), probabilities.sum(axis=0)
    top_counts = np.bincount(top_codes, minlength=class_count)
    extra_counts = np.where(top_counts < _RARE_CLASS_RATIO * expected_counts, expected_counts - top_counts, 0).astype(
        int
    )
    if top_counts.max() == row_count:  # most classifiers refuse a single class
        runner_up = np.where(top_counts, -1, expected_counts).argmax()
        extra_counts[runner_up] = max(extra_counts[runner_up], 1)
    indices = [np.arange(row_count)]
    for column, count in zip(probabilities.T, extra_counts, strict=True):
        cumulative = np.cumsum(column)
        indices.append(np.searchsorted(cumulative, (np.arange(count) + 0.5) / max(count, 1) * cumulative[-1]))
    return _Examples(np.concatenate(indices), np.append(top_codes, np.repeat(np.arange(class_count), extra_counts)))
