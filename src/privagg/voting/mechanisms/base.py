"""What every voting mechanism provides. Proof: docs/proofs/majority.md.

A plan exists only if its mechanism's `fits_request` holds, whether it was just calibrated or read from a file.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from privagg.data.threads import map_in_threads
from privagg.errors import InvalidInput
from privagg.privacy.composition import Cost
from privagg.privacy.filters import GDP
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer, validate_positive
from privagg.voting.curves import mirror_curve
from privagg.voting.darrm.cases import Floats
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import Tally, get_counts
from privagg.voting.request import Request
from privagg.voting.teachers import Teachers

ABSTAINED = -1

_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class Mechanism(ABC):
    """A calibrated way to turn tallies into private answers. Its fields, with `kind`, are its saved form."""

    kind: ClassVar[str]
    free_text: ClassVar[bool] = False
    """Whether it is for answers that weren't declared, and only for those."""

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `to_saved`. It trusts no field: by default, each must be a positive number of its type."""
        validators: dict[object, Callable[[str, object], float]] = {int: validate_integer, float: validate_positive}
        return cls(*(validators[item.type](item.name, saved[item.name]) for item in fields(cls)))

    @property
    @abstractmethod
    def needs_teacher_noise(self) -> bool:
        """Whether the guarantee relies on the teachers' own noise. A ledger's rules for reusing them rest on this."""

    @abstractmethod
    def fits_request(self, request: Request) -> bool:
        """Whether answering all of the request's queries stays within its budget."""

    @abstractmethod
    def error_probabilities(self, request: Request) -> Floats:
        """The probability of missing the majority, at each count below a tie."""

    @abstractmethod
    def describe_method(self, request: Request) -> str: ...

    @abstractmethod
    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers: ...

    def decide_answers(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        """The index of each query's answer among the classes."""
        codes = np.empty(len(tally), np.int64)
        starts = range(0, len(tally), max(1, _BLOCK_CELLS // get_counts(tally).shape[1]))
        # Each later block has a stream of its own, so that threads needn't share a lock and a seed stays reproducible.
        seeds = {start: None if noise.private else int(noise.sample_integers(1 << 62, 1)[0]) for start in starts[1:]}

        def decide_block(start: int) -> None:
            rows, stream = slice(start, start + starts.step), Noise(seeds[start]) if start else noise
            codes[rows] = self._decide_block(tally[rows], request, stream)

        map_in_threads(decide_block, starts)
        return codes

    def expected_error(self, request: Request) -> float:
        return request.expected_error(self.error_probabilities(request))

    def get_curve(self, request: Request) -> Floats | None:
        """The probability of answering the second of two classes, at each count of votes for it."""
        is_binary = len(request.classes) == 2
        return mirror_curve(self.error_probabilities(request), request.teachers.count) if is_binary else None

    @property
    def paid_teachers(self) -> int:
        """How many teachers its guarantee would let be published. Relying on fixed noise with 0 is one-off."""
        return 0

    @property
    def voter_indices(self) -> tuple[int, ...] | None:
        """The only teachers whose votes count, or None for all."""
        return None

    def gaussian_cost(self, request: Request) -> GDP | None:
        """What all the queries cost a series, for the teachers' neighbours. None if they can't be part of one."""
        return None

    def check_batch(self, request: Request, queries: int) -> None:
        """Refuse, before any charge, a number of queries that one call can't serve."""
        return

    def check_loaded(self, request: Request) -> None:
        """Repeat, for a plan from a file, any check of the calibration that is too slow for `fits_request`."""
        return

    def to_saved(self) -> dict[str, Any]:
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return {"kind": self.kind, **values}


Calibrated = tuple[Mechanism, Cost]
"""A mechanism, and what all its queries really spend."""


@dataclass(frozen=True)
class Method:
    """What a name in `method=` stands for.

    Attributes:
        calibrate: The most accurate mechanism within the request's budget.
        needs: Each is fast, and raises InvalidInput with the reason why the method is ruled out.
        options: The keyword arguments that only this method takes, each with the check of its value.
        gaussian: Its mechanism has a `gaussian_cost`, so a series can pay for it.
        free_text: As on its mechanism.
    """

    calibrate: Callable[[Request, Noise], Calibrated]
    needs: tuple[Callable[[Request], object], ...]
    options: Mapping[str, Callable[[Any, Teachers], object]] = field(default_factory=dict)
    gaussian: bool = False
    free_text: bool = False


def require_query_count(request: Request) -> int:
    return request.query_count


def require_private_teachers(request: Request) -> None:
    if not request.teachers.private:
        raise InvalidInput("it relies on the teachers' own noise, and they aren't declared private")


def require_single_use(request: Request) -> None:
    if request.teachers.private and request.teachers.noise != "fresh" and request.queries != 1:
        raise InvalidInput("it relies on noise that the teachers drew once, so it is sound for one query only")


def require_delta(request: Request) -> None:
    if request.budget.delta < 1e-300:
        raise InvalidInput("Gaussian noise needs a delta above 0")
