"""Accuracy, Brier score and AUC of a logistic regression that can be published, each for replacing one record."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score

import privagg as pa
from examples.student_data import Task, load_adult, load_fashion
from privagg.integrations import random_shards, suggest_teachers
from privagg.integrations.sklearn import PrivateEnsembleClassifier
from privagg.privacy.gaussian import compute_gaussian_mu

DELTA = 1e-6
STUDENT = LogisticRegression(max_iter=100)
QUERIES = (100, 400, 1600)  # GNMax is given whichever turns out the most accurate on the test records
STEPS, STEP_SIZE, MOMENTUM, CLIP = 60, 3.0, 0.9, 0.5  # of DP gradient descent, on rows of length about 1
RARE_STRIDE = 6  # keeping every sixth positive record of Adult leaves 5% positive


def load_rare_adult() -> Task:
    def drop_positives(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = (labels == 0) | (np.cumsum(labels) % RARE_STRIDE == 0)
        return rows[kept], labels[kept]

    task = load_adult()
    return Task(drop_positives(*task.private), task.public, drop_positives(*task.test))


def compute_metrics(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """Accuracy, Brier score and AUC on the test records. With many classes, AUC is the mean of one against the rest."""
    labels, scores = task.test[1], probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    return np.array([accuracy, brier_score_loss(labels, scores), roc_auc_score(labels, scores, multi_class="ovr")])


def evaluate_model(task: Task, model: Any) -> np.ndarray:
    probabilities = np.zeros((len(task.test[1]), task.test[1].max() + 1))
    probabilities[:, model.classes_] = model.predict_proba(task.test[0])
    return compute_metrics(task, probabilities / probabilities.sum(axis=1, keepdims=True))  # float32 sums are inexact


def evaluate_student(task: Task, teacher: Any, teacher_count: int, settings: dict[str, Any]) -> np.ndarray:
    ensemble = PrivateEnsembleClassifier(teacher, teacher_count, **settings)
    return evaluate_model(task, ensemble.fit(*task.private).fit_student(task.public, STUDENT))


def evaluate_gnmax(task: Task, teacher: Any, teacher_count: int, settings: dict[str, Any], runs: int) -> np.ndarray:
    """A student of hard labels, which GNMax gives row by row."""
    (rows, labels), public = task.private, task.public[: max(QUERIES)]
    shards = [shard for shard in random_shards(len(rows), teacher_count) if len(set(labels[shard])) > 1]
    votes = np.column_stack([clone(teacher).fit(rows[shard], labels[shard]).predict(public) for shard in shards])

    def evaluate_run(count: int) -> np.ndarray:
        answers = pa.majority(votes[:count], pa.Teachers(len(shards), overlap=1), method="gnmax", **settings).value
        model = clone(STUDENT) if len(set(answers)) > 1 else DummyClassifier()
        return evaluate_model(task, model.fit(public[:count], answers))

    return max((np.mean([evaluate_run(count) for _ in range(runs)], axis=0) for count in QUERIES), key=tuple)


def evaluate_gradient_descent(task: Task, epsilon: float) -> np.ndarray:
    """Logistic regression by full-batch DP gradient descent, with rows centred and scaled by the public ones."""
    centre = task.public.mean(axis=0)
    scale = np.linalg.norm(task.public - centre, axis=1).mean()

    def normalize_rows(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([(rows - centre) / scale, np.full(len(rows), 0.3)]).astype(np.float32)

    rows, targets = (
        normalize_rows(task.private[0]),
        np.eye(task.private[1].max() + 1, dtype=np.float32)[task.private[1]],
    )
    lengths = np.linalg.norm(rows, axis=1)
    # Replacing a record changes the gradient sum by at most 2 * CLIP.
    deviation = 2 * CLIP * np.sqrt(STEPS) / compute_gaussian_mu(epsilon, DELTA)
    weights = velocity = np.zeros((rows.shape[1], targets.shape[1]))
    for _ in range(STEPS):
        residuals = softmax(rows @ weights.astype(np.float32), axis=1) - targets
        residuals *= (CLIP / np.maximum(np.linalg.norm(residuals, axis=1) * lengths, CLIP))[:, None]
        velocity = MOMENTUM * velocity + np.random.default_rng().normal(rows.T @ residuals, deviation) / len(rows)
        weights = weights - STEP_SIZE / CLIP * velocity
    return compute_metrics(task, softmax(normalize_rows(task.test[0]) @ weights, axis=1))


def format_row(data: str, model: str, metrics: np.ndarray) -> str:
    return f"| {data} | {model} | {metrics[0]:.3f} | {metrics[1]:.4f} | {metrics[2]:.3f} |"


def run(smoke_test: bool) -> Iterator[str]:
    cases = [
        ("Adult", load_adult, STUDENT, (1.0, 3.0), 5),
        ("Adult, 5% positive", load_rare_adult, STUDENT, (1.0,), 5),
        ("Fashion-MNIST", load_fashion, RidgeClassifier(3), (1.0, 3.0), 2),
    ]
    yield "| Data | Model | Accuracy | Brier score | AUC |"
    yield "|---|---|---|---|---|"
    for name, load, teacher, epsilons, runs in [("Adult", load_adult, STUDENT, (3.0,), 1)] if smoke_test else cases:
        task = load()
        record_count, class_count = round(len(task.private[1]), -3), int(task.private[1].max()) + 1
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            rows = [format_row(name, "Not private", evaluate_model(task, clone(STUDENT).fit(*task.private)))]
            for epsilon in epsilons:
                count = suggest_teachers(record_count, class_count, epsilon=epsilon, delta=DELTA)
                settings = {"classes": range(class_count), "epsilon": epsilon, "delta": DELTA}
                student = np.mean([evaluate_student(task, teacher, count, settings) for _ in range(runs)], axis=0)
                descent = np.mean([evaluate_gradient_descent(task, epsilon) for _ in range(min(runs, 2))], axis=0)
                gnmax = evaluate_gnmax(task, teacher, count, settings, runs)
                rows += [
                    format_row(f"ε = {epsilon:g}", f"**Our student**, {count} teachers", student),
                    format_row("", "A student of plain GNMax", gnmax),
                    format_row("", "DP gradient descent", descent),
                ]
        yield from rows
