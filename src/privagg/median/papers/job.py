"""The public numbers of a call to a published method, and their limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from privagg.errors import Arg, InvalidInput, Message
from privagg.privacy.gaussian import bisect_maximum
from privagg.privacy.parameters import validate_positive

Theorem = Callable[[float, float], float | None]
"""Maps a number of rows and alpha to the steps after which alpha is promised, or to None if the rows are too few."""

_LENGTHS = 1e-100, 1e100  # between them, no square that matters overflows or underflows
_ALPHAS = 1e-6, 1e6
_MIN_EPSILON = 1e-5  # AboveThreshold's noise must stay among the integers that a float64 holds
_MAX_CELLS = 10**9
_MAX_WORK = 10**12  # a few minutes of one core
_DISTANCE_OVERHEAD = 20  # what a distance costs besides its columns, in columns


@dataclass(frozen=True)
class Job:
    """The public numbers of one call."""

    method: str
    count: int
    width: int
    epsilon: float
    delta: float
    radius: float
    min_radius: float
    alpha: float | None

    @property
    def _max_distances(self) -> float:
        return _MAX_WORK / (self.width + _DISTANCE_OVERHEAD)

    def limit_work(self, distances: float, alternative: str | Arg = "the default method") -> None:
        """Refuse a job that would compute too many distances."""
        if distances > self._max_distances:
            raise InvalidInput(
                t"{self.method} would compute {distances:.2g} distances, and its limit for rows of {self.width:,} "
                t"numbers is {self._max_distances:.2g}: use fewer rows, or {alternative}"
            )

    def plan_steps(
        self, apply_theorem: Theorem, step_cost: float, promise: str = "excess"
    ) -> tuple[float, tuple[str, ...]]:
        """The minimum step count for `alpha`, and a note, for a method that computes `step_cost` distances a step."""
        alpha = self.alpha
        if alpha is None:
            return 0, ()
        needed = math.ceil(bisect_maximum(lambda count: apply_theorem(count, alpha) is None, 1, 1e30))
        steps = apply_theorem(self.count, alpha) if self.count >= needed else None
        if steps is None:
            steps, verdict = 0, "so it promises nothing here, though it is very conservative"
        elif steps * step_cost > self._max_distances / 10:
            steps, verdict = 0, f"but its {steps:.2g} steps would take too long, so it promises nothing here"
        else:
            verdict = "so it applies"
        requirement = t"For an expected {promise} of at most {alpha:g}, the theorem requires about {needed:,} rows."
        return steps, (Message(t"{requirement} There are {self.count:,}, {verdict}."),)


def create_job(
    method: str,
    count: int,
    width: int,
    epsilon: float,
    delta: float,
    radius: float | None,
    min_radius: float | None,
    alpha: float | None = None,
) -> Job:
    if radius is None:
        raise InvalidInput(t"{method} requires {Arg('radius')}, for a ball at {Arg('center')} that contains the rows")
    if min_radius is None and method != "dpgd":
        raise InvalidInput(t"{method} requires {Arg('min_radius')}, a length well below the spread of most rows")
    radius = _validate_range("radius", radius, *_LENGTHS)
    min_radius = radius if min_radius is None else _validate_range("min_radius", min_radius, *_LENGTHS)
    if min_radius > radius:
        raise InvalidInput(t"{Arg('min_radius', min_radius)} is above {Arg('radius', radius)}: reduce it, or swap them")
    if epsilon < _MIN_EPSILON:
        raise InvalidInput(t"{Arg('epsilon', epsilon)} is too small: {method} requires at least {_MIN_EPSILON:g}")
    alpha = None if alpha is None else _validate_range("alpha", alpha, *_ALPHAS)
    if count * width > _MAX_CELLS:
        raise InvalidInput(
            f"{method} holds all rows in memory, up to {_MAX_CELLS:.0e} numbers, and {count:,} rows of {width:,} "
            "are more: use fewer rows, or the median's default method"
        )
    return Job(method, count, width, epsilon, delta, radius, min_radius, alpha)


def _validate_range(name: str, value: float, minimum: float, maximum: float) -> float:
    number = validate_positive(name, value)
    if not minimum <= number <= maximum:
        raise InvalidInput(t"{Arg(name, number)} is out of range: it must be between {minimum:g} and {maximum:g}")
    return number
