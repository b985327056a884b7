"""`features=`: teachers change their vote or probabilities on every row, and the attacker sees every noisy release."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

import privagg as pa
from privagg.voting.inputs.labels import Classes
from privagg.voting.inputs.votes import create_votes
from privagg.voting.smoothing import batch, rounds, soft_rounds
from privagg.voting.smoothing.regression import Estimate
from tests.audits.harness import Audit, transcript_attack

EPSILON, DELTA = 1.0, 0.01
ROWS = np.linspace(-1, 1, 30)


def make_audit(name, classes, overlap, runs):
    teachers = pa.Teachers(41, overlap=overlap)
    votes = np.random.default_rng(0).binomial(classes - 1, (ROWS[:, None] + 1) / 2, (len(ROWS), teachers.count))
    neighbours = votes.copy(), votes.copy()
    for vote, table in enumerate(neighbours):
        table[:, :overlap] = vote

    def release_labels(table, seed):
        budget = {"epsilon": EPSILON, "delta": DELTA, "method": "gnmax"}
        return pa.majority(table, teachers, classes=range(classes), features=ROWS, seed=seed, **budget)

    return Audit(name, EPSILON, DELTA, transcript_attack(release_labels, neighbours), runs)


def make_soft_audit(name, overlap, runs):
    """The other teachers are undecided, so the changed ones are clipped to opposite ends of the ball."""
    teachers = pa.Teachers(5, overlap=overlap)
    neighbours = np.full((2, teachers.count, len(ROWS), 2), 0.5, np.float16)
    neighbours[:, :overlap] = np.eye(2)[:, None, None]

    def release_labels(probabilities, seed):
        votes = create_votes(probabilities.argmax(axis=2).T, Classes(range(2)))
        votes.load_probabilities = lambda: probabilities
        budget = {"epsilon": EPSILON, "delta": DELTA, "method": "gnmax"}
        return pa.majority(votes, teachers, classes=range(2), features=ROWS, seed=seed, **budget)

    return Audit(name, EPSILON, DELTA, transcript_attack(release_labels, tuple(neighbours)), runs)


def without_regression(audit):
    """The regression only chooses rows from the releases, and takes most of the time. A plain rule allows more runs."""
    basis = batch.make_basis(ROWS[:, None])

    def estimate_shares(_, observed):
        return observed.shares, np.exp(-np.ptp(observed.shares, axis=1))

    def keep_model(model, *_):
        return model

    def build_estimate(_, __, observed):
        return Estimate(observed.shares, 0.0)

    def keep_scaled_model(model, *_):
        return model, model

    def shrink_shares(_, observed):
        """A center near uniform keeps the changed teachers at opposite ends of the ball."""
        return 0.01 * np.tanh(observed.shares), np.zeros(len(ROWS))

    def attack(*arguments):
        with (
            patch.object(batch, "make_basis", lambda _: basis),
            patch.multiple(
                rounds, refit_model=keep_model, build_estimate=build_estimate, estimate_shares=estimate_shares
            ),
            patch.multiple(
                soft_rounds,
                refit_scaled_model=keep_scaled_model,
                build_estimate=build_estimate,
                estimate_shares=shrink_shares,
            ),
        ):
            return audit.attack(*arguments)

    return replace(audit, attack=attack)


AUDITS = [
    make_audit("gnmax with features, three classes, overlap 2", 3, 2, runs=120),
    without_regression(make_audit("gnmax with features, without the regression", 2, 1, runs=2000)),
    without_regression(make_soft_audit("soft labels, overlap 2, without the regression", 2, runs=500)),
]
