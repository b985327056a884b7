"""Public beliefs about how the votes will split. They choose among private mechanisms, and never affect privacy."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from privagg.errors import Arg, InvalidInput
from privagg.privacy.parameters import validate_choice
from privagg.voting.darrm.cases import Bernoulli, Floats, compute_count_pmf


def prior_weights(prior: str | ArrayLike, size: int) -> Floats:
    """What a wrong answer costs at each count 0..size. A tie has no wrong answer."""
    if not isinstance(prior, str):
        weights = _parse_weights(to_floats(prior), size)
    elif validate_choice("prior", prior, ("uniform", "paper")) == "uniform":
        weights = np.ones(size + 1)
    else:  # DaRRM's cost, averaged in closed form over probabilities drawn from U[1/2, 1]
        pmf = compute_count_pmf([(size, Bernoulli(0.75, 0.25))], size)
        return np.abs(pmf - pmf[::-1]) / 2
    if size % 2 == 0:
        weights[size // 2] = 0
    if not weights.any():
        raise InvalidInput(t"{Arg('prior')} has no weight on a count with a majority: use {Arg('prior', 'uniform')}")
    weights /= weights.max()
    return weights / float(weights.sum())


def to_floats(values: ArrayLike) -> Floats:
    """Empty if `values` isn't numeric, so that the caller's shape check rejects it."""
    try:
        return np.array(values, np.float64)
    except TypeError, ValueError, OverflowError:
        return np.empty(0)


def _parse_weights(numbers: Floats, size: int) -> Floats:
    if numbers.shape == (size + 1,) and np.all((numbers >= 0) & (numbers < np.inf)):
        return numbers
    if numbers.shape == (size,) and np.all((numbers >= 0) & (numbers <= 1)):
        return compute_count_pmf(((n, Bernoulli(p, 1 - p)) for p, n in sorted(Counter(numbers).items())), size)
    raise InvalidInput(
        t"{Arg('prior', bare=True)} must be 'uniform', 'paper', {size + 1} finite weights of 0 or more "
        t"(for 0..{size} votes), or {size} probabilities (one for each teacher)"
    )
