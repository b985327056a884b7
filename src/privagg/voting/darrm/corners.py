"""The worst case of any curve, over all eight corners. Proof: docs/proofs/majority-curves.md, section 1.

The cases are never stored. Each is the product of a PMF of the teachers that leak with the curve as smoothed by all
the others, so a block of them is one matrix product.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from privagg.voting.darrm import cases
from privagg.voting.darrm.cases import ALWAYS, NEVER, Floats, Group, Scan, add_voter, leak_vote, lean_vote
from privagg.voting.teachers import Teachers


def count_cases(teachers: Teachers) -> int:
    size, overlap = teachers.count, teachers.overlap
    total = 0
    for leaks in range(min(overlap, 200) + 1 if teachers.delta else 1):  # 200 are already far past any limit
        leans = overlap - leaks + 1
        others = (size - leaks + 1) * leans * (leans + 1) // 2 - (leans - 1) * leans * (leans + 1) // 3
        total += math.comb(leaks + 3, 3) * others
    return total


def scan_cases(curve: Floats, teachers: Teachers, growth: float, floor: float, limit: int) -> Scan:
    """Check every case, and return up to `limit` of those with an excess above `floor`."""
    overlap, lean = teachers.overlap, lean_vote(teachers)
    leaking = list(_enumerate_leaks(teachers, growth))
    worst, violations = -math.inf, []
    smoothed = curve[:, None]  # by votes so far, and by how many of the leaning teachers lean to yes here
    for leans in range(overlap + 1):
        for leaks, (choices, pmfs) in enumerate(leaking[: overlap - leans + 1]):
            here = sliding_window_view(smoothed, leaks + 1, axis=0)
            excess = cases.multiply_tiled(np.concatenate([here, here[:, ::-1]], axis=2).reshape(-1, len(pmfs)), pmfs)
            row, choice = divmod(int(excess.argmax()), len(choices))
            worst = max(worst, float(excess[row, choice]))
            if excess[row, choice] > floor:
                shift, up = divmod(row, leans + 1)
                others = [(up, lean, lean.swap_sides()), (leans - up, lean.swap_sides(), lean), (shift, ALWAYS, ALWAYS)]
                violations.append((float(excess[row, choice]), choices[choice] + others))
        smoothed = np.hstack([add_voter(smoothed[:, :1], lean.swap_sides()), add_voter(smoothed, lean)])
    return Scan(worst, cases.select_worst_cases(violations, teachers.count, limit))


def _enumerate_leaks(teachers: Teachers, growth: float) -> Iterator[tuple[list[list[Group]], Floats]]:
    """For each number of teachers that leak: their ways to do it, and a column for each way with its two PMFs."""
    leak = leak_vote(teachers)
    max_leaks = teachers.overlap if teachers.delta else 0
    pairs = [(yes, no) for yes in range(max_leaks + 1) for no in range(max_leaks + 1 - yes)]
    pmf = {(yes, no): cases.compute_count_pmf([(yes, leak), (no, leak.swap_sides())], max_leaks) for yes, no in pairs}
    for leaks in range(max_leaks + 1):
        choices, pmfs = [], np.zeros((math.comb(leaks + 3, 3), 2, leaks + 1))
        for way, (first, second, third) in enumerate(combinations_with_replacement(range(leaks + 1), 3)):
            yes_here, yes_there, no_here, no_there = first, second - first, third - second, leaks - third
            pmfs[way, 0, no_there:] = pmf[yes_here, no_here][: leaks + 1 - no_there]
            pmfs[way, 1, no_here:] = pmf[yes_there, no_there][: leaks + 1 - no_here]
            yeses = [(yes_here, leak, NEVER), (yes_there, NEVER, leak)]
            choices.append([*yeses, (no_here, leak.swap_sides(), ALWAYS), (no_there, ALWAYS, leak.swap_sides())])
        pmfs[:, 1] *= -growth
        yield choices, np.ascontiguousarray(pmfs.reshape(len(pmfs), -1).T)
