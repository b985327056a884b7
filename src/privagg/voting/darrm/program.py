"""DaRRM's linear program, by cutting planes. Nothing here is trusted: the certificate checks what it finds.

The unknown is the paper's gamma: at each count below a tie, the probability of answering the majority and not a coin.
Each constraint is divided by a fair coin's slack, so that the solver's tolerance costs the same at any epsilon.
"""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

from privagg.privacy.composition import Cost
from privagg.voting.curves import mirror_curve
from privagg.voting.darrm import certificate, shared
from privagg.voting.darrm.cases import Case, Floats, Group, Scan, rounding_error
from privagg.voting.darrm.certificate import Probabilities, certify_curve, coin_slack, compute_coin_share, get_growth
from privagg.voting.darrm.screen import generate_initial_cases, screen_cases
from privagg.voting.darrm.simplex import DenseProgram, SparseProgram
from privagg.voting.teachers import Teachers

_MIN_TOLERANCE, _MAX_TOLERANCE = 2e-8, 1e-6
_TOLERANCE_GROWTH = 1e-12
_MIN_SCALE = 1e-7  # below this slack, a scaled constraint would be mostly rounding
_TIE_BREAK = 2e-6  # the uniform prior's share of the objective
_OBJECTIVE = 100.0  # lifts the tie-break above the solver's tolerance
_MIN_GAIN = 5e-7  # the steps sum to 1 at most, so the ones left out would lower the error by less than this
_CUTS = 500  # added at once
_MAX_ROUNDS = 200
_NARROW = 400  # up to this overlap, a constraint on gamma itself is sparse enough to be the faster one
_MAX_GAP = 1e-3  # relative to the least error, where the optimum is flat
_COIN_GAP_SHARE = 0.2  # of that gap, for the fair coin that ends the rounds early; the rest is for the penalty on jumps
_MAX_EXACT_TEACHERS, _MAX_EXACT_OVERLAP = 200, 20  # up to either, solving exactly is as fast
_MAX_EXACT_LEAK_RATIO = 0.05  # a teacher's delta over its epsilon


def optimize_curve(teachers: Teachers, budget: Cost, weights: Floats, rising: bool) -> Probabilities:
    """The certified symmetric curve with the least error under these weights over counts."""
    width = (teachers.count + 1) // 2
    gains = _OBJECTIVE * ((weights + weights[::-1])[:width] + _TIE_BREAK / width)
    if certificate.select_scanner(teachers, rising) is shared.scan_cases:
        curve = _gamma_to_curve(_between_lines(teachers, budget, gains, rising), teachers, rising)
        return certify_curve(curve, teachers, budget)[0]
    gap = _MAX_GAP if rising and _has_flat_optimum(teachers) else 0.0
    wide = rising and teachers.private and teachers.overlap > _NARROW
    program = _Steps(gains) if wide or gap else _over_gamma(gains, rising)
    cuts = _Cuts(program, teachers, budget)
    cuts.add_cases(generate_initial_cases(teachers))
    if gap and isinstance(program, _Steps):
        program.penalize_jumps(gap * (1 - _COIN_GAP_SHARE))
    for _ in range(_MAX_ROUNDS):
        gamma = program.find_optimum()
        curve = _gamma_to_curve(gamma, teachers, rising)
        allowed_share = _compute_allowed_share(gamma, gains, gap * _COIN_GAP_SHARE)
        coin_share, has_new_cases = cuts.screen_curve(curve)
        if has_new_cases and coin_share > allowed_share:
            continue
        coin_share = max(coin_share, allowed_share)  # the margin usually covers the cases that the screen missed
        result = certificate.check_curve(curve, teachers, budget, coin_share, _CUTS)
        if not isinstance(result, Scan):
            return result
        coin_share = min(1.0, coin_share + compute_coin_share(result.excess, budget))
        if result.excess <= cuts.tolerance or not cuts.add_cases(result.cases):
            break
    return certify_curve(curve, teachers, budget, coin_share)[0]


def _has_flat_optimum(teachers: Teachers) -> bool:
    """Whether the best curve is a long ramp with hundreds of ripples, which take many rounds and gain very little."""
    return (
        teachers.count > _MAX_EXACT_TEACHERS
        and teachers.overlap > _MAX_EXACT_OVERLAP
        and teachers.delta > _MAX_EXACT_LEAK_RATIO * teachers.cost.epsilon
    )


def _compute_allowed_share(gamma: Floats, gains: Floats, gap: float) -> float:
    """The share of a fair coin that raises the error of `gamma` by the fraction `gap`."""
    allowed, gain = gap * float(gains @ (1 - gamma)), float(gains @ gamma)
    return allowed / max(gain, allowed) if allowed > 0 else 0.0


class _Steps:
    """The program for a gamma that never rises, solved for its steps, since the optimum has few.

    A variable is the height of a jump at one count, or of a ramp over adjacent counts. Ramps add no solution, but a
    penalty on jumps makes the solver prefer them, and a smooth curve violates far fewer of the cases not yet added.
    """

    def __init__(self, gains: Floats) -> None:
        width = len(gains)
        self._gains = gains
        self._ramp_starts = np.union1d(0, np.arange(width - 1, 0, -max(1, math.isqrt(width) // 2)))
        self._ramp_lengths = np.diff(self._ramp_starts, append=width)
        self._is_jump = np.arange(width + len(self._ramp_starts)) < width
        self._program = DenseProgram(self._to_heights(gains), np.flatnonzero(~self._is_jump), _OBJECTIVE * _MIN_GAIN)
        self._program.add_rows(np.ones((1, len(self._is_jump))), np.ones(1))

    def add_rows(self, rows: Floats, limits: Floats) -> None:
        self._program.add_rows(self._to_heights(rows), limits)

    def penalize_jumps(self, gap: float) -> None:
        """Raise the optimum's error by at most about the fraction `gap`, since the heights sum to 1 at most."""
        gains, coin_error = self._to_heights(self._gains), self._gains.sum()
        self._program.set_gains(gains - gap * coin_error * self._is_jump)
        error = self._gains @ (1 - self.find_optimum())  # at most the first penalty above the least error
        self._program.set_gains(gains - gap * error * self._is_jump)

    def find_optimum(self) -> Floats:
        heights = np.maximum(self._program.find_optimum(), 0)
        steps = heights[self._is_jump] + np.repeat(heights[~self._is_jump] / self._ramp_lengths, self._ramp_lengths)
        return np.cumsum(steps[::-1])[::-1]

    def _to_heights(self, coefficients: Floats) -> Floats:
        """Convert coefficients of gamma, along the last axis, to those of the jumps and then the ramps."""
        jumps = np.cumsum(coefficients, axis=-1)
        return np.hstack([jumps, np.add.reduceat(jumps, self._ramp_starts, axis=-1) / self._ramp_lengths])


class _Cuts:
    """The cases that a program has as constraints."""

    def __init__(self, program: SparseProgram | _Steps, teachers: Teachers, budget: Cost) -> None:
        self._program, self._teachers, self._budget = program, teachers, budget
        self._growth, self._scale = get_growth(budget), _get_scale(budget)
        self.tolerance = self._scale * _get_tolerance(teachers)
        self._known: set[tuple[Group, ...]] = set()

    def add_cases(self, cases: Iterable[Case]) -> bool:
        """Add the cases that the program lacks, and return whether there were any."""
        known, width = len(self._known), (self._teachers.count + 1) // 2
        losses = (case.here - self._growth * case.there for case in cases if self._register_case(case))
        while batch := [(loss[::-1] - loss)[:width] / (2 * self._scale) for loss in islice(losses, _CUTS)]:
            self._program.add_rows(np.array(batch), np.full(len(batch), coin_slack(self._budget) / self._scale))
        return len(self._known) > known

    def screen_curve(self, curve: Floats) -> tuple[float, bool]:
        """Add the violations that the screen finds. Returns the coin share that repairs them, and if any were new."""
        scan = screen_cases(curve, self._teachers, self._growth, self._budget.delta + self.tolerance, _CUTS)
        excess = scan.excess - self._budget.delta + 3 * rounding_error(self._teachers)
        return compute_coin_share(excess, self._budget), self.add_cases(scan.cases)

    def _register_case(self, case: Case) -> bool:
        new = case.groups not in self._known
        self._known.add(case.groups)
        return new


def _over_gamma(gains: Floats, rising: bool, free: int = 0) -> SparseProgram:
    width = len(gains)
    program = SparseProgram(gains * width, free)
    if rising:
        pairs = np.arange(width - 1)[:, None] + np.arange(2)
        program.add_rows(np.tile([-1.0, 1.0], (width - 1, 1)), np.zeros(width - 1), pairs)
    return program


def _between_lines(teachers: Teachers, budget: Cost, gains: Floats, rising: bool) -> Floats:
    """The best gamma for shared noise. Four more variables are the ends of a line above the curve and one below."""
    size, width, growth, scale = teachers.count, len(gains), get_growth(budget), _get_scale(budget)
    program, counts = _over_gamma(gains, rising, free=4), np.arange(size + 1)
    values = np.column_stack([np.sign(2.0 * counts - size) / 2, counts / size - 1, -counts / size])
    for side, first in ((1, width), (-1, width + 2)):
        columns = np.column_stack(np.broadcast_arrays(np.minimum(counts, size - counts), first, first + 1))
        program.add_rows(side * values, np.full(size + 1, -side / 2), columns)
    ends = [(1 - here, here, there - 1, -there) for here, there in shared.mean_corners(teachers)]
    losses = np.array(ends, np.float64) * [1, 1, growth, growth] / scale
    program.add_rows(losses, np.full(len(losses), budget.delta / scale), width + np.arange(4))
    return program.find_optimum()[:width]


def _get_tolerance(teachers: Teachers) -> float:
    """A constraint may be missed by what this share of a fair coin repairs. A big program is allowed more."""
    return min(_MAX_TOLERANCE, max(_MIN_TOLERANCE, _TOLERANCE_GROWTH * teachers.count**2))


def _get_scale(budget: Cost) -> float:
    return max(coin_slack(budget), _MIN_SCALE)


def _gamma_to_curve(gamma: Floats, teachers: Teachers, rising: bool) -> Floats:
    gamma = np.clip(gamma, 0, 1)
    return mirror_curve((1 - (np.minimum.accumulate(gamma) if rising else gamma)) / 2, teachers.count)
