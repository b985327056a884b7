"""Releases noisy vote counts in rounds, each for the most uncertain rows. Proof: docs/proofs/smoothing.md."""

import math

import numpy as np

from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import FLOAT_MARGIN
from privagg.voting.darrm.cases import Floats
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import Counts
from privagg.voting.smoothing.basis import Basis
from privagg.voting.smoothing.regression import (
    Estimate,
    Model,
    Observations,
    build_estimate,
    estimate_shares,
    refit_model,
)
from privagg.voting.teachers import Teachers

_SHARES = (0.28, *[0.12] * 6)  # of mu squared; the first round queries every row
_REQUERY_RATIO = 0.7  # of the mean probability of a wrong label: below it, a row on its own is not queried again
_MIN_QUERIED = 0.05  # of the rows


def estimate_from_votes(counts: Counts, basis: Basis, teachers: Teachers, budget: KeyedFilter[GDP]) -> Estimate:
    """Each row's class probabilities, from its estimated vote shares."""
    rows, classes = counts.shape
    sums, precisions = np.zeros(counts.shape), np.zeros(rows)
    model, queried = Model.from_prior(basis, classes), np.arange(rows)
    for planned in _SHARES:
        # One record moves at most `overlap` votes on each row, from one class to another.
        sensitivity = teachers.overlap * math.sqrt(2 * len(queried)) * FLOAT_MARGIN
        share = min(planned, float(budget.remaining_share[0]))
        noisy = budget.release_pooled(counts[queried], sensitivity, share) / teachers.count
        precision = share * (budget.per_key.mu * teachers.count / sensitivity) ** 2
        sums[queried] += precision * (noisy - noisy.mean(axis=1, keepdims=True))
        precisions[queried] += precision
        observed = Observations(sums / precisions[:, None], 1 / precisions)
        model = refit_model(model, basis, observed)
        queried = _select_uncertain_rows(estimate_shares(model, observed)[1], model.uses_features)
    return build_estimate(model, basis, observed)


def _select_uncertain_rows(error_rates: Floats, uses_features: bool) -> Integers:
    """Rows that inform their neighbours can be few. Otherwise each uncertain row needs an answer of its own."""
    if uses_features:
        count = max(error_rates.sum(), _MIN_QUERIED * len(error_rates))
    else:
        count = int(np.count_nonzero(error_rates >= _REQUERY_RATIO * error_rates.mean()))
    return np.argsort(-error_rates, kind="stable")[: math.ceil(count)]
