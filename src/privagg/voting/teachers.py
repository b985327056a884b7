"""What the user declares about an ensemble. Every guarantee rests on it: docs/teachers.md."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from privagg.errors import Arg, InvalidInput
from privagg.privacy.composition import Cost
from privagg.privacy.guarantee import Neighbors, Unit
from privagg.privacy.parameters import (
    validate_choice,
    validate_integer,
    validate_label,
    validate_positive,
    validate_probability,
)

TeacherNoise = Literal["fixed", "fresh", "shared"]

MAX_TEACHERS = 100_000


@dataclass(frozen=True, init=False)
class Teachers:
    """An ensemble of `count` voters, each (epsilon, delta)-DP, or not private at all if there is no `epsilon`.

    Args:
        overlap: The most teachers that one record can reach; all of them unless given. Disjoint shards have 1, or 2
            where replacing a record can move it to another shard.
        noise: "fixed" if each teacher drew its own noise once, in training; "fresh" if every vote is a new run of a
            private mechanism; "shared" if teachers may have randomness in common, as when trained from one seed.
        neighbors: The change to the data that `epsilon` and `overlap` are stated for. A ledger requires it.
        unit: What that change touches: one training "row", or a "group" of them, such as all of one person's.
        name: What a ledger knows these trained teachers by. Retrained teachers need a new one.
        training: Any text that identifies this training of them. A ledger then refuses another under the same name.
    """

    count: int
    epsilon: float | None
    delta: float
    overlap: int
    noise: TeacherNoise
    neighbors: Neighbors | None
    unit: Unit
    name: str | None
    training: str | None

    def __init__(
        self,
        count: int,
        epsilon: float | None = None,
        delta: float = 0.0,
        *,
        overlap: int | None = None,
        noise: TeacherNoise = "fixed",
        neighbors: Neighbors | None = None,
        unit: Unit = "row",
        name: str | None = None,
        training: str | None = None,
    ) -> None:
        count = validate_integer("the number of teachers", count)
        if count > MAX_TEACHERS:
            raise InvalidInput(f"{count:,} teachers are more than the limit of {MAX_TEACHERS:,}: use fewer")
        vars(self).update(
            count=count,
            epsilon=None if epsilon is None else validate_positive("teachers.epsilon", epsilon),
            delta=validate_probability("teachers.delta", delta),
            overlap=count if overlap is None else validate_integer("overlap", overlap),
            noise=validate_choice("noise", noise, get_args(TeacherNoise)),
            neighbors=None if neighbors is None else validate_choice("neighbors", neighbors, get_args(Neighbors)),
            unit=validate_choice("unit", unit, get_args(Unit)),
            name=validate_label("the teachers' name", name),
            training=validate_label("training", training),
        )
        if self.overlap > count:
            raise InvalidInput(t"{Arg('overlap', self.overlap)} is more than the {count} teachers: use at most {count}")
        if epsilon is None and self.delta > 0:
            raise InvalidInput(
                t"{Arg('teachers.delta', bare=True)} needs {Arg('teachers.epsilon', bare=True)}: "
                t"give both, or neither if the teachers aren't private"
            )

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    @property
    def cost(self) -> Cost:
        """Each teacher's own guarantee, with an infinite epsilon where it has none."""
        return Cost(self.epsilon or float("inf"), self.delta)

    def without_noise(self) -> Teachers:
        """The same ensemble, taken as not private. That is true of every declaration."""
        return Teachers(self.count, overlap=self.overlap, neighbors=self.neighbors, unit=self.unit, name=self.name)

    def to_dict(self) -> dict[str, Any]:
        """The arguments that declare them again."""
        return {key: value for key, value in asdict(self).items() if key != "training" or value is not None}

    def __str__(self) -> str:
        each = f"each ({self.epsilon:.6g}, {self.delta:.6g})-DP with {self.noise} noise" if self.private else ""
        return f"{self.count:,}, {each or 'not private'}; one record reaches {self.overlap:,}"


def check_teachers(teachers: object) -> Teachers:
    if not isinstance(teachers, Teachers):
        raise InvalidInput(f"teachers must be declared, as in Teachers(11, epsilon=0.1), not {type(teachers).__name__}")
    return teachers
