"""Worst-case teachers for each majority method, found from the plan's public curve."""

import itertools
import math
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.stats import binom

import privagg as pa
from privagg.privacy.noise import Noise
from tests.audits.harness import Audit

COUNT, EPSILON, DELTA = 11, 1.0, 0.01
NOT_PRIVATE = pa.Teachers(COUNT, overlap=1)
PRIVATE = pa.Teachers(COUNT, epsilon=0.33)

_RUNS = 40_000
_STRENGTHS = {"gnmax": ["mu"], "lnmax": ["epsilon"], "confident-gnmax": ["mu", "test_mu"]}  # each is 1 / some noise


def vote_probabilities(teachers):
    """A reached teacher's probability of voting for class 1, on each neighbour."""
    likely = 1 / (1 + math.exp(-teachers.cost.epsilon))
    return 1 - likely, likely


def worst_split(curve, teachers, queries):
    """How many teachers the record reaches, and how many others vote for class 1, to set the answers farthest apart."""
    curve, counts = np.asarray(curve), np.arange(len(curve))
    tails = binom.sf(np.arange(queries)[:, None], queries, curve)

    def compute_loss(split):
        reached, steady = split
        rare, common = (tails @ binom.pmf(counts - steady, reached, prob) for prob in vote_probabilities(teachers))
        return np.max((common - DELTA) / (rare + 0.002))  # an event that is too rare can't be measured

    splits = itertools.product(range(1, teachers.overlap + 1), counts)
    return max((split for split in splits if sum(split) < len(curve)), key=compute_loss)


def majority(name, method, teachers, *, classes=2, queries=1, **options):
    """Curves and committees have no noise to scale, so their weakened copy is planned for four times the epsilon."""

    def make_plan(method, classes, weakened, **options):
        budget = {"epsilon": EPSILON * (4 if weakened else 1), "delta": DELTA, "queries": queries}
        return pa.plan_majority(teachers, classes=range(classes), method=method, seed=0, **budget, **options)

    @cache
    def prepare_attack(weakened):
        plan = make_plan(method, classes, weakened and method not in _STRENGTHS, **options)
        mechanism = plan._mechanism
        if weakened and method in _STRENGTHS:
            mechanism = replace(mechanism, **{field: 4 * getattr(mechanism, field) for field in _STRENGTHS[method]})
        if plan.members:  # they are public, so the attacker looks at them alone
            curve = (np.sign(2 * np.arange(len(plan.members) + 1) - len(plan.members)) + 1) / 2
        elif method == "confident-gnmax":
            curve = make_plan("gnmax", 2, weakened).curve
        else:
            curve = make_plan(method, 2, weakened, **options).curve
        return mechanism, plan._request, len(curve) - 1, worst_split(curve, teachers, queries)

    def run_attack(side, seeds, weakened):
        mechanism, request, voters, (reached, steady) = prepare_attack(weakened)
        random = np.random.default_rng(seeds.start)
        counts = np.zeros((len(seeds), queries, classes), np.int64)
        draws = (len(seeds), queries if teachers.noise == "fresh" else 1)
        counts[..., 1] = steady + random.binomial(reached, vote_probabilities(teachers)[side], draws)
        counts[..., 0] = voters - counts[..., 1]
        # All runs go in one batch, past the plan's count of queries.
        answers = mechanism.decide_answers(counts.reshape(-1, classes), request, Noise(seeds.start))
        return np.sum(answers.reshape(-1, queries) == 1, axis=1)

    return Audit(name, EPSILON, DELTA, run_attack, _RUNS)


AUDITS = [
    majority("committee", "committee", PRIVATE),
    majority("committee, three classes", "committee", PRIVATE, classes=3),
    majority("darrm", "darrm", PRIVATE),
    majority("darrm, not monotone", "darrm", PRIVATE, monotone=False),
    majority("darrm, teachers not private", "darrm", NOT_PRIVATE),
    majority("darrm, fresh noise, 4 queries", "darrm", pa.Teachers(COUNT, epsilon=0.33, noise="fresh"), queries=4),
    majority("darrm-reusable, 4 queries", "darrm-reusable", pa.Teachers(COUNT, epsilon=3, overlap=1), queries=4),
    majority("subsample", "subsample", PRIVATE),
    majority("subsample, three classes", "subsample", PRIVATE, classes=3),
    majority("double-subsample", "double-subsample", PRIVATE),
    majority("randomized-response", "randomized-response", PRIVATE),
    majority("gnmax, 4 queries", "gnmax", NOT_PRIVATE, queries=4),
    majority("gnmax, three classes", "gnmax", NOT_PRIVATE, classes=3),
    majority("lnmax, 4 queries", "lnmax", NOT_PRIVATE, queries=4),
    majority("lnmax, three classes", "lnmax", NOT_PRIVATE, classes=3),
    majority("confident-gnmax", "confident-gnmax", NOT_PRIVATE, threshold=6),
]
