"""Rows, priors and releases for the tests of the estimator."""

import numpy as np
from scipy.stats import chisquare

from privagg.data.local import create_rows
from privagg.privacy.filters import KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.quantiles.estimate import estimate_quantiles
from privagg.quantiles.plan import Request
from privagg.quantiles.prior import Prior, build_segments, get_cumulative_mass, get_mass_between

FIXED_PRIOR = Prior(build_segments([[]])[0], 1.0, 1.0, False)


def get_mass(low, high, prior=FIXED_PRIOR):
    return get_mass_between(low, high, get_cumulative_mass(low, prior), get_cumulative_mass(high, prior))


def create_keyed_rows(samples, weights=None):
    """One key for each sample, so that one call makes many draws. `weights` is those of one sample."""
    codes = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    weights = None if weights is None else np.tile(np.asarray(weights, float), len(samples))
    return create_rows(np.concatenate(list(samples)).astype(float)[:, None], codes, len(samples), weights)


def estimate_samples(samples, levels, epsilon=1.0, *, weights=None, confidence=0.95, bounds=None, seed=0):
    """The estimates of a table for adding or removing a unit, with a key for each sample."""
    budget = KeyedFilter(PureDP(epsilon), Noise(seed), len(samples))
    request = Request(np.array(levels, float), confidence, bounds)
    return estimate_quantiles(create_keyed_rows(samples, weights), budget, None, request)


def get_rank_errors(column, values, levels):
    """How many rows lie between each value and its rank."""
    below, through = (np.searchsorted(np.sort(column), values, side) for side in ("left", "right"))
    targets = np.multiply(levels, len(column))
    return np.maximum(0, np.maximum(below - targets, targets - through))


def assert_frequencies_match(outcomes, probabilities):
    expected = probabilities.ravel() * len(outcomes)
    counts, is_rare = np.bincount(outcomes, minlength=len(expected)), expected < 5
    pooled = [np.append(side[~is_rare], side[is_rare].sum() + 5) for side in (counts, expected)]
    assert len(pooled[0]) > 4
    assert chisquare(*pooled).pvalue > 1e-3
