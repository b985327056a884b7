"""The worst case of a curve that never falls. Proof: docs/proofs/majority-curves.md, section 2.

Three corners dominate: teachers that leak a yes, teachers that lean, and teachers that leak a no. A case is how many
lean (`leans`), how many leak a no (`noes`), and its `base`: the votes that are certain here, from the teachers that
leak a no and from those that the record doesn't reach. The search is a branch and bound over `noes`,
or a recurrence over all cases where the bounds rule out few.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from privagg.privacy.composition import compute_binomial_pmf
from privagg.voting.darrm.cases import (
    ALWAYS,
    NEVER,
    Bernoulli,
    Floats,
    Group,
    Scan,
    add_voter,
    compute_count_pmf,
    honest_vote,
    leak_vote,
    lean_vote,
    rounding_error,
    select_worst_cases,
)
from privagg.voting.teachers import Teachers

Counts = NDArray[np.intp]

_NEGLIGIBLE = 2.0**-60  # the tail of leaks that is left out, as a share of the curve's least probability
_CACHED_CELLS = 1 << 16
_BLOCK_CASES = 1 << 15  # both sides and their scratch array fit in a core's cache
_SEARCH_COST = 40  # of searching a pair (leans, base), for each leak count, in units of evaluating one case


@dataclass(frozen=True)
class Level:
    """The cases in which `leans` teachers lean.

    Attributes:
        leaks: Row n is the distribution of how many of n teachers leak.
        ahead: Entry [base, m] is the probability of answering 1 here, if m teachers leak a yes.
        behind: Entry [base, m] is the probability of answering 1 on the neighbour, if m teachers leak a no.
    """

    teachers: Teachers
    leans: int
    leaks: Floats
    ahead: Floats
    behind: Floats

    @classmethod
    def from_sides(cls, teachers: Teachers, leans: int, leaks: Floats, here: Floats, there: Floats) -> Level:
        """`here` and `there` are the probabilities of answering 1 at each base, if no teacher leaks."""
        width, padding = leaks.shape[1], np.zeros(leaks.shape[1] - 1)
        ahead = sliding_window_view(np.concatenate([here, padding]), width)
        behind = sliding_window_view(np.concatenate([there[::-1], padding]), width)[::-1]
        return cls(teachers, leans, leaks, ahead, behind)

    def range_of_noes(self, bases: Counts) -> tuple[Counts, Counts]:
        size, overlap = self.teachers.count, self.teachers.overlap
        return np.maximum(bases - (size - overlap), 0), np.minimum(bases, overlap - self.leans)

    def mean_here(self, bases: Counts, noes: Counts) -> Floats:
        return self._compute_means(self.ahead, bases, self.teachers.overlap - self.leans - noes)

    def mean_there(self, bases: Counts, noes: Counts) -> Floats:
        return self._compute_means(self.behind, bases, noes)

    def _compute_means(self, probs: Floats, bases: Counts, leaking: Counts) -> Floats:
        means, step = np.empty(len(bases)), 1 + _CACHED_CELLS // probs.shape[1]
        for start in range(0, len(bases), step):
            part = slice(start, start + step)
            means[part] = np.einsum("ij,ij->i", probs[bases[part]], self.leaks[leaking[part]])
        return means


def count_cases(teachers: Teachers) -> int:
    overlap = teachers.overlap
    return (overlap + 1) * (overlap + 2) // 2 * (teachers.count - overlap + 1)


def scan_cases(curve: Floats, teachers: Teachers, growth: float, floor: float, limit: int) -> Scan:
    """Bound every case. Returns the worst, and others met on the way, up to `limit` with an excess above `floor`."""
    leaks = compute_leak_pmfs(teachers, _NEGLIGIBLE * curve[0])
    honest, lean = honest_vote(teachers), lean_vote(teachers)
    kept = 1 - rounding_error(teachers) / 4  # or on a plateau, rounding alone would keep every bound above the worst
    violations: list[tuple[float, list[Group]]] = []

    def search_level(level: Level, bases: Counts, worst: float) -> float:
        low, high = level.range_of_noes(bases)
        while bases.size:
            here = level.mean_here(bases, low)
            excess = here - growth * level.mean_there(bases, low)
            top = excess.argmax()
            if excess[top] > floor:
                violations.append((excess[top], make_groups(teachers, level.leans, int(bases[top]), int(low[top]))))
            worst = max(worst, float(excess[top]))
            still_open = (low < high) & (kept * here - growth * level.mean_there(bases, high) > worst)
            bases, low, high = _bisect_ranges(bases[still_open], low[still_open] + 1, high[still_open])
        return worst

    def iterate_bounds() -> Iterator[Floats]:
        """For each number of leans, a bound on the excess at each base."""
        first, bases = make_level(curve, teachers, 0, leaks), np.arange(len(curve))
        low, high = first.range_of_noes(bases)
        sides = iterate_leans(kept * first.mean_here(bases, low), growth * first.mean_there(bases, high), honest)
        return (here - there for here, there in islice(sides, teachers.overlap + 1))

    highest, worst = np.array([bound.max() for bound in iterate_bounds()]), -np.inf
    for leans in {teachers.overlap, int(highest.argmax())}:  # the worst is often here, which rules out most of the rest
        worst = search_level(make_level(curve, teachers, leans, leaks), np.arange(len(curve) - leans), worst)
    open_pairs = sum(np.count_nonzero(bound > worst) for bound in iterate_bounds()) if highest.max() > worst else 0
    if open_pairs * leaks.shape[1] * _SEARCH_COST > count_cases(teachers):
        for excess, *case in evaluate_all_cases(make_level(curve, teachers, 0, leaks), growth):
            if excess > floor:
                violations.append((excess, make_groups(teachers, *case)))
            worst = max(worst, excess)
    elif open_pairs:
        for leans, (bound, sides) in enumerate(zip(iterate_bounds(), iterate_leans(curve, curve, lean), strict=False)):
            if highest[leans] > worst:
                level = Level.from_sides(teachers, leans, leaks, *sides)
                worst = search_level(level, np.flatnonzero(bound > worst), worst)
    return Scan(worst, select_worst_cases(violations, teachers.count, limit))


def evaluate_all_cases(first: Level, growth: float) -> Iterator[tuple[float, int, int, int]]:
    """Yields the worst (excess, leans, base, noes) for each number of leans, in each block of unreached votes.

    It steps from the level with no leans by a recurrence, so a case costs a few operations and not a sum over leaks.
    """
    teachers, honest = first.teachers, honest_vote(first.teachers)
    shifts = np.arange(teachers.count - teachers.overlap + 1)
    for block in np.array_split(shifts, min(1 + len(shifts) * teachers.overlap // _BLOCK_CASES, len(shifts))):
        noes = np.arange(teachers.overlap + 1).repeat(len(block))
        bases = noes + np.resize(block, len(noes))
        here, there = first.mean_here(bases, noes), growth * first.mean_there(bases, noes)
        here, there = here.reshape(-1, len(block)), there.reshape(-1, len(block))
        scratch = np.empty_like(here)
        for leans in range(teachers.overlap + 1):
            top = np.subtract(here, there, out=scratch).argmax()
            yield scratch.item(top), leans, int(bases[top]), int(noes[top])
            scratch = scratch[:-1]
            here = _add_voter_in_place(here, honest, scratch)
            there = _add_voter_in_place(there, honest.swap_sides(), scratch)


def _add_voter_in_place(probs: Floats, voter: Bernoulli, scratch: Floats) -> Floats:
    """`add_voter` without its temporaries. It overwrites `probs` and `scratch`."""
    np.multiply(probs[1:], voter.yes, out=scratch)
    result = probs[:-1]
    result *= voter.no
    result += scratch
    return result


def make_groups(teachers: Teachers, leans: int, base: int, noes: int) -> list[Group]:
    lean, leak = lean_vote(teachers), leak_vote(teachers)
    return [
        (leans, lean, lean.swap_sides()),
        (noes, ALWAYS, leak.swap_sides()),
        (teachers.overlap - leans - noes, leak, NEVER),
        (base - noes, ALWAYS, ALWAYS),
    ]


def compute_leak_pmfs(teachers: Teachers, tail: float) -> Floats:
    """Row n is the distribution of how many of n teachers leak, without a tail of at most this probability."""
    leak = leak_vote(teachers)
    offset, pmf = compute_binomial_pmf(teachers.overlap, *leak)
    pmfs = np.zeros((teachers.overlap + 1, 1 + offset + np.count_nonzero(np.cumsum(pmf[::-1]) > tail)))
    pmfs[0, 1] = 1.0  # after a column of zeros, for minus one leak
    for count in range(teachers.overlap):
        pmfs[count + 1, 1:] = add_voter(pmfs[count], leak.swap_sides())
    return np.ascontiguousarray(pmfs[:, 1:])


def make_level(curve: Floats, teachers: Teachers, leans: int, leaks: Floats) -> Level:
    pmf = compute_count_pmf([(leans, lean_vote(teachers))], leans)
    return Level.from_sides(teachers, leans, leaks, np.correlate(curve, pmf), np.correlate(curve, pmf[::-1]))


def iterate_leans(here: Floats, there: Floats, voter: Bernoulli) -> Iterator[tuple[Floats, Floats]]:
    """The probabilities on each side as one voter after another is added, with `voter` reversed on the neighbour."""
    near, far = np.array(voter.swap_sides()), np.array(voter)  # `add_voter` as a correlation, which is twice as fast
    yield here, there
    while len(here) > 1:
        here, there = np.correlate(here, near), np.correlate(there, far)
        yield here, there


def _bisect_ranges(bases: Counts, low: Counts, high: Counts) -> tuple[Counts, Counts, Counts]:
    middle = (low + high) // 2
    wide = middle < high
    return (
        np.concatenate([bases, bases[wide]]),
        np.concatenate([low, middle[wide] + 1]),
        np.concatenate([middle, high[wide]]),
    )
