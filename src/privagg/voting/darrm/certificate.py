"""The check that every curve passes before it answers. Proof: docs/proofs/majority-curves.md, section 4.

It is independent of the solver, and checks the exact probabilities that the sampler uses: multiples of 2**-53.
"""

import math
from collections.abc import Callable

import numpy as np

from privagg.errors import Arg, InvalidInput
from privagg.privacy.composition import Cost, fits_budget
from privagg.privacy.noise import COIN_BITS
from privagg.voting.curves import is_monotone, mirror_curve
from privagg.voting.darrm import corners, monotone, shared
from privagg.voting.darrm.cases import Floats, Scan, rounding_error
from privagg.voting.teachers import Teachers

Probabilities = tuple[int, ...]
Scanner = Callable[[Floats, Teachers, float, float, int], Scan]

CERTAIN = 1 << COIN_BITS
MAX_CURVE_TEACHERS = 10_001
MAX_MONOTONE_CASES = 10**10  # only where bounds rule out few of them
MAX_CORNER_CASES = 10**9

_MAX_EPSILON = 50.0  # here any curve within [2**-53, 1 - 2**-53] passes, so a larger one gains nothing
_UNDERFLOW = 1e-250
_PLANNING_SAFETY_FACTOR = 2.0  # so that a new curve also passes under another machine's rounding
_AUTO = Arg("method", "auto")


def select_scanner(teachers: Teachers, rising: bool) -> Scanner:
    """The complete search for a curve that never falls, or for any curve. Refuses one that is too big."""
    if teachers.count > MAX_CURVE_TEACHERS:
        raise InvalidInput(t"a curve can be checked for at most {MAX_CURVE_TEACHERS:,} teachers: use {_AUTO}")
    if teachers.noise == "shared" and teachers.private:
        return shared.scan_cases
    if rising:
        if teachers.delta > teachers.cost.epsilon and monotone.count_cases(teachers) > MAX_MONOTONE_CASES:
            raise InvalidInput(
                t"with a delta above their epsilon, these teachers have over {MAX_MONOTONE_CASES:.0e} cases to check: "
                t"declare {Arg('overlap', teachers.count)}, or use {_AUTO}"
            )
        return monotone.scan_cases
    if corners.count_cases(teachers) > MAX_CORNER_CASES:
        raise InvalidInput(
            t"a curve that may fall has more than {MAX_CORNER_CASES:.0e} cases to check for these teachers: "
            t"use a curve that never falls ({Arg('monotone', True)}), or fewer teachers"
        )
    return corners.scan_cases


def get_growth(budget: Cost) -> float:
    return math.exp(min(budget.epsilon, _MAX_EPSILON))


def coin_slack(budget: Cost) -> float:
    """By how much a fair coin stays inside every constraint."""
    return math.expm1(min(budget.epsilon, _MAX_EPSILON)) / 2 + budget.delta


def votes_fit(teachers: Teachers, budget: Cost) -> bool:
    """Whether one query's votes could themselves be published, so that any curve may be."""
    return teachers.private and teachers.noise != "shared" and fits_budget(teachers.overlap, teachers.cost, budget)


def compute_excess(probs: Probabilities, teachers: Teachers, budget: Cost) -> float:
    """Not above 0 only if a symmetric curve is within the budget."""
    return _scan_curve(probs, teachers, budget, safety_factor=1.0, case_limit=0).excess


def check_curve(
    curve: Floats, teachers: Teachers, budget: Cost, coin_share: float, case_limit: int = 0
) -> Probabilities | Scan:
    """Mix a symmetric curve with a fair coin and round it. Returns it if it passes, and otherwise the failed scan."""
    lower = curve[: len(curve) // 2] * (1 - coin_share) + coin_share / 2
    on_grid = np.ceil(np.clip(lower, 0, 0.5) * CERTAIN) / CERTAIN
    probs = tuple((mirror_curve(on_grid, len(curve) - 1) * CERTAIN).astype(np.int64).tolist())
    scan = _scan_curve(probs, teachers, budget, _PLANNING_SAFETY_FACTOR, case_limit)
    return probs if scan.excess <= 0 else scan


def certify_curve(
    curve: Floats, teachers: Teachers, budget: Cost, coin_share: float = 0.0
) -> tuple[Probabilities, float]:
    """Raise `coin_share` until `check_curve` passes. Returns the certified curve, and that share."""
    boost = 1.0
    while isinstance(result := check_curve(curve, teachers, budget, coin_share), Scan):
        coin_share = min(1.0, coin_share + boost * compute_coin_share(result.excess, budget))
        boost *= 2
    return result, coin_share


def compute_coin_share(excess: float, budget: Cost) -> float:
    """The share of a fair coin that repairs a curve that is over the budget by `excess`, rounded up."""
    return min(1.0, (1 + 1e-6) * (excess / (excess + coin_slack(budget)) + 2.0**-51)) if excess > 0 else 0.0


def _scan_curve(probs: Probabilities, teachers: Teachers, budget: Cost, safety_factor: float, case_limit: int) -> Scan:
    """The excess over the budget, with up to `case_limit` violations. `safety_factor` scales the rounding margin."""
    if len(set(probs)) == 1 or votes_fit(teachers, budget):
        return Scan(0.0, [])
    curve = np.array(probs) / CERTAIN
    search = select_scanner(teachers, rising=is_monotone(curve))
    margin = 1 - safety_factor * rounding_error(teachers)
    with np.errstate(under="ignore"):
        scan = search(
            curve, teachers, get_growth(budget) * margin, budget.delta if case_limit else math.inf, case_limit
        )
    return Scan(scan.excess - budget.delta * margin + _UNDERFLOW, scan.cases)
