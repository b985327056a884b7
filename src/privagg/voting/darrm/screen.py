"""A heuristic search for the worst cases of a monotone curve. It guides the solver, and proves nothing."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from privagg.voting.darrm.cases import (
    Case,
    Floats,
    Scan,
    honest_vote,
    independent_case,
    lean_vote,
    multiply_tiled,
    select_worst_cases,
)
from privagg.voting.darrm.monotone import Counts, Level, compute_leak_pmfs, iterate_leans, make_groups, make_level
from privagg.voting.teachers import Teachers

_SPACING = 0.5  # between the solver's first cases, in standard deviations of their counts
_FEW_LEANS = 5  # a case with fewer fits inside one jump of the curve, where any mix of leaks can be the worst
_MAX_PEAK_LEANS = 128  # with more, a case is too wide to have a peak of its own at each jump
_BLOCK_BASES = 64  # evaluated by one matrix product, over the union of their ranges of noes
_LEAK_TAIL = 1e-14  # far below the solver's tolerance


class _Run(NamedTuple):
    """The excess of some cases. The nth has a base of `base` + n, and `noes[n]` teachers that leak a no."""

    excess: Floats
    leans: int
    base: int
    noes: Counts


def generate_initial_cases(teachers: Teachers) -> Iterator[Case]:
    """Cases whose counts cover the lower half. Without them, the solver would find its constraints one by one."""
    size, overlap, lean = teachers.count, teachers.overlap, lean_vote(teachers)
    deviation = math.sqrt(lean.yes * lean.no)
    if deviation > 0:
        for root in np.arange(1, math.sqrt(overlap), max(deviation * _SPACING, 0.1)):
            yield independent_case(make_groups(teachers, round(root**2), 0, 0), size)
    for base in range(0, min(size - overlap, size // 2) + 1, max(1, int(deviation * math.sqrt(overlap) * _SPACING))):
        yield independent_case(make_groups(teachers, overlap, base, 0), size)


def screen_cases(curve: Floats, teachers: Teachers, growth: float, floor: float, limit: int) -> Scan:
    """Like `monotone.scan_cases`, over the families that are usually worst, with one case per peak of excess."""
    leaks, unreached = compute_leak_pmfs(teachers, _LEAK_TAIL), teachers.count - teachers.overlap
    first, last = (make_level(curve, teachers, leans, leaks) for leans in (0, teachers.overlap))
    leaning = last.ahead[:, 0] - growth * last.behind[:, 0]
    families = [_unreached_agree(first, shift, growth) for shift in {0, unreached}]
    if teachers.delta > 0 and unreached:
        few = (make_level(curve, teachers, leans, leaks) for leans in range(min(_FEW_LEANS, teachers.overlap)))
        families += [_leaks_agree(curve, teachers, leaks, growth), (_any_leaks(level, growth, floor) for level in few)]
    by_leans, by_count = _worst_spots(chain(*families), teachers, floor)
    spots = [(leaning[base], teachers.overlap, base, 0) for base in find_peaks(leaning, floor)]
    spots += [tuple(spot) for worst in (by_leans, by_count) for spot in worst[find_peaks(worst[:, 0], floor)]]
    violations = [(excess, make_groups(teachers, *map(int, case))) for excess, *case in spots]
    return Scan(float(max(leaning.max(), by_leans[:, 0].max())), select_worst_cases(violations, teachers.count, limit))


def find_peaks(values: Floats, floor: float) -> Counts:
    """The local maxima above the floor. A plateau counts once."""
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    return np.flatnonzero((values > floor) & (values > padded[:-2]) & (values >= padded[2:]))


def _unreached_agree(first: Level, shift: int, growth: float) -> Iterator[_Run]:
    """The cases in which the teachers that the record doesn't reach cast this many votes."""
    noes = np.arange(first.teachers.overlap + 1)
    here, there = first.mean_here(shift + noes, noes), growth * first.mean_there(shift + noes, noes)
    for leans, (near, far) in enumerate(iterate_leans(here, there, honest_vote(first.teachers))):
        yield _Run(near - far, leans, shift, noes)


def _leaks_agree(curve: Floats, teachers: Teachers, leaks: Floats, growth: float) -> Iterator[_Run]:
    """The cases in which some teachers lean, and the others all leak a yes, or all a no."""
    shifts, sides = teachers.count - teachers.overlap + 1, iterate_leans(curve, growth * curve, lean_vote(teachers))
    none = np.zeros(shifts, np.intp)
    for leans, (here, there) in enumerate(islice(sides, min(_MAX_PEAK_LEANS, teachers.overlap))):
        rest = teachers.overlap - leans
        pmf = leaks[rest, : rest + 1]
        span = shifts + len(pmf) - 1
        yield _Run(np.correlate(here[:span], pmf) - there[:shifts], leans, 0, none)
        yield _Run(here[rest:] - np.convolve(there[-span:], pmf, "valid"), leans, rest, none + rest)


def _any_leaks(level: Level, growth: float, floor: float) -> _Run:
    """The worst case at each base, where that can be above the floor."""
    bases, rest = np.arange(len(level.ahead)), level.teachers.overlap - level.leans
    min_noes, max_noes = level.range_of_noes(bases)
    worst, noes = np.full(len(bases), -np.inf), min_noes.copy()
    pmfs = np.hstack([level.leaks[rest::-1], -growth * level.leaks[: rest + 1]])
    probs = np.hstack([level.ahead, level.behind])
    bounds = level.mean_here(bases, min_noes) - growth * level.mean_there(bases, max_noes)
    open_bases = np.flatnonzero(bounds > floor)
    for start in range(0, len(open_bases), _BLOCK_BASES):
        block = open_bases[start : start + _BLOCK_BASES]
        low, high = min_noes[block, None], max_noes[block, None]
        span = np.arange(low.min(), high.max() + 1)
        excess = multiply_tiled(probs[block], pmfs[span[0] : span[-1] + 1].T)
        excess[(span < low) | (span > high)] = -np.inf
        worst[block], noes[block] = excess.max(axis=1), span[excess.argmax(axis=1)]
    return _Run(worst, level.leans, 0, noes)


def _worst_spots(runs: Iterable[_Run], teachers: Teachers, floor: float) -> tuple[Floats, Floats]:
    """The worst case for each number of leans, and for each mean count, as rows of (excess, leans, base, noes)."""
    by_leans, by_count = np.full((teachers.overlap + 1, 4), -np.inf), np.full((teachers.count + 1, 4), -np.inf)
    for excess, leans, base, noes in runs:
        top = excess.argmax()
        if excess[top] > by_leans[leans, 0]:
            by_leans[leans] = excess[top], leans, base + top, noes[top]
        if excess[top] > floor and leans < _MAX_PEAK_LEANS:
            spots = by_count[base + leans // 2 :][: len(excess)]
            worse = np.flatnonzero(excess > np.maximum(spots[:, 0], floor))
            for column, values in enumerate([excess[worse], leans, base + worse, noes[worse]]):
                spots[worse, column] = values
    return by_leans, by_count
