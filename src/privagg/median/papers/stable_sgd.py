"""StableDPSGD: ever shorter walks toward random rows, with noise once a walk. Proof: docs/proofs/stable-sgd.md."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.median.ball import Ball
from privagg.median.papers.run import Budget, SearchLog
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.noise import Noise

_DECAY = 9 / 16  # of the budget from phase to phase, so that the noise shrinks threefold while the step does fourfold
_TURNS = 16  # steps for each row in the first phase: the later ones must still use the rows evenly
_BATCH = 2**16


@dataclass(frozen=True)
class Schedule:
    """Phases with half as many steps as the one before, each a quarter as long. The first has at least `min_length`."""

    count: float
    width: int
    fixed_order: bool
    min_length: float

    @cached_property
    def phase_lengths(self) -> Array:
        first = max(self.min_length, _TURNS * self.count)
        return np.ceil(first / 2.0 ** np.arange(math.floor(math.log2(first))))

    @property
    def step_sizes(self) -> Array:
        """As parts of the first."""
        return np.ldexp(1.0, -2 * np.arange(len(self.phase_lengths)))

    @property
    def phase_shares(self) -> Array:
        """They add up to a little under 1."""
        return (1 - _DECAY) * _DECAY ** np.arange(len(self.phase_lengths)) * (1 - 2.0**-20)

    def get_first_step(self, mu: float) -> float:
        """The step that minimises `get_error_bound`, as a part of the distance from the start to the median."""
        return 1 / (self.phase_lengths.item(0) * self.get_error_bound(mu))

    def get_error_bound(self, mu: float) -> float:
        """The theorem's bound on the expected extra mean distance, as a part of that distance."""
        lengths, steps, turns = self.phase_lengths, self.step_sizes, self.phase_lengths / self.count
        if self.fixed_order:
            loads, drift = turns / 2 + 1, 4.5 + 4 * turns
        else:
            loads, drift = np.minimum(0.86 * turns + math.log(self.count + 3), lengths), np.full(len(lengths), 0.5)
        noise = 2 * steps * loads * np.sqrt(self.width / self.phase_shares) / mu
        cost = drift @ steps + np.sum(noise[:-1] ** 2 / (2 * steps * lengths)[1:]) + noise[-1]
        return math.sqrt(2 * cost / lengths[0])

    def sample_indexes(self, length: int, noise: Noise) -> Iterator[NDArray[np.int64]]:
        """The rows that a phase steps toward, in batches."""
        count = int(self.count)
        if self.fixed_order:
            size = min(count, length)
            cycle = noise.sample_subset(count, size) if size < count else np.arange(count)
            cycle = cycle[noise.sample_permutation(size)]
        for start in range(0, length, _BATCH):
            end = min(start + _BATCH, length)
            yield cycle[np.arange(start, end) % size] if self.fixed_order else noise.sample_integers(count, end - start)


def stable_sgd(
    table: MarkedRows, start: Ball, spread: float, schedule: Schedule, budget: Budget, log: SearchLog
) -> tuple[Array, float]:
    """Spend the remaining budget. `spread` serves only to estimate the error, which is returned second."""
    remaining, mu = budget.remaining_share.item(), budget.per_key.mu
    point, variance = start.center, start.radius**2 / schedule.width
    steps = schedule.step_sizes * start.radius * schedule.get_first_step(mu * math.sqrt(remaining))
    for length, step, share in zip(schedule.phase_lengths, steps, schedule.phase_shares * remaining, strict=True):
        indexes = schedule.sample_indexes(int(length), budget.noise)
        shift, sensitivity = run_walk(table, point, step, int(length), indexes)
        point = point + budget.release_pooled(shift, sensitivity, share)
        # Near the median, a walk shrinks the error that it inherits at a rate of about step / spread.
        travel = length * step / spread
        variance = variance * (math.expm1(-travel) / travel) ** 2 + (sensitivity / mu) ** 2 / share
        log.record_step(budget, spread)
    return point, math.sqrt(variance)


def run_walk(
    table: MarkedRows, origin: Array, step: float, length: int, indexes: Iterable[NDArray[np.int64]]
) -> tuple[Array, float]:
    """The mean iterate's exact offset from `origin`, and its sensitivity, which depends on the picks and on no row."""
    count, width = table.rows.shape
    point, total, loads, remaining_steps = np.zeros(width), np.zeros(width), np.zeros(count), length
    for batch in indexes:
        _walk_batch(table.rows, table.usable, origin, step, batch, remaining_steps, point, total, loads)
        remaining_steps -= len(batch)
    rounding = 2.0**-50 * length * (length + width + 8)
    return total / length, step * (2 * loads.max() / length + rounding)


@compile_loop(fastmath={"reassoc", "contract"})
def _sum_squares(vector: Array) -> float:
    square = 0.0
    for column in range(len(vector)):
        square += vector[column] ** 2
    return square


@compile_loop()
def _walk_batch(
    rows: Array,
    usable: NDArray[np.bool_],
    origin: Array,
    step: float,
    indexes: NDArray[np.int64],
    remaining_steps: int,
    point: Array,
    total: Array,
    loads: Array,
) -> None:
    offset = np.empty(len(point))
    for row in indexes:
        remaining_steps -= 1
        loads[row] += remaining_steps  # the iterates that this step can still move
        for column in range(len(point)):
            total[column] += point[column]
            offset[column] = (rows[row, column] - origin[column]) - point[column]
        if usable[row]:
            # Stopping on a row that is nearer than one step means that no step ever pulls two walks apart.
            part = step / max(math.sqrt(_sum_squares(offset)), step)
            for column in range(len(point)):
                point[column] += part * offset[column]
