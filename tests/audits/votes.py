"""One teacher's vote against free text, and against a vocabulary that is mostly without votes."""

from dataclasses import replace

import numpy as np

import privagg as pa
from privagg.privacy.noise import Noise
from privagg.voting.inputs.tallies import SparseTally
from tests.audits.harness import Audit

EPSILON, DELTA = 1.0, 0.01
_RUNS = 40_000


def one_vote(name, method, classes, others, votes, weaken):
    """The other teachers cast `others`, one more casts one of two `votes`, and the attacker looks for the second."""

    def run_attack(side, seeds, weakened):
        teachers = pa.Teachers(len(others) + 1, overlap=1)
        plan = pa.plan_majority(teachers, classes=classes, epsilon=EPSILON, delta=DELTA, method=method)
        mechanism = plan._mechanism
        if weakened:
            mechanism = replace(mechanism, **{field: getattr(mechanism, field) * by for field, by in weaken.items()})
        tally = SparseTally.from_codes(np.tile([*others, votes[side]], (len(seeds), 1)))
        return (mechanism.decide_answers(tally, plan._request, Noise(seeds.start)) == votes[1]).astype(int)

    return Audit(name, EPSILON, DELTA, run_attack, _RUNS)


FREE = "thresholded-gnmax", None
AUDITS = [
    one_vote("free text, two common answers", *FREE, [0] * 20 + [1] * 19, (0, 1), {"mu": 4}),
    one_vote("free text, an answer at the threshold", *FREE, [1] * 2, (0, 1), {"mu": 4}),
    # The threshold falls with the noise, so here it is the threshold's delta that is weakened.
    one_vote("free text, one teacher's answer", *FREE, [0] * 2, (2, 1), {"delta": 16}),
    one_vote("gnmax, 20 classes for 3 teachers", "gnmax", range(20), [0] * 2, (0, 1), {"mu": 4}),
    one_vote("lnmax, 20 classes for 3 teachers", "lnmax", range(20), [0] * 2, (0, 1), {"epsilon": 4}),
]
