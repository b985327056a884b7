"""From scores to class probabilities."""

import numpy as np

from privagg.voting.darrm.cases import Floats


def project_to_simplex(scores: Floats) -> Floats:
    """The nearest probability vector to each row. Adding a constant to a row doesn't change it."""
    scores = scores - scores.max(axis=1, keepdims=True)
    cumulative = np.cumsum(np.sort(scores, axis=1)[:, ::-1], axis=1)
    thresholds = ((cumulative - 1) / np.arange(1, scores.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.asarray(np.maximum(scores - thresholds, 0))
