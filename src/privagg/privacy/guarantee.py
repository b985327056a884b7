"""The privacy guarantee of a release."""

from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any, Literal

Neighbors = Literal["replace", "add-remove"]
Unit = Literal["row", "group"]

_CHANGES = {
    "replace": "replacing one {}",
    "add-remove": "adding or removing one {}",
    None: "whichever change of one {} the teachers are declared for",
}


@dataclass(frozen=True)
class Guarantee:
    """(epsilon, delta)-differential privacy, in total, for one change to the data.

    Attributes:
        neighbors: The change. None where teachers didn't declare theirs; the guarantee then holds for whichever it is.
        unit: What the change touches: a row (a training record, for teachers), or all rows of one group.
        one_off: It holds only if nothing else is ever released from the same teachers, and doesn't add up.
        private: False after `seed=`, since whoever knows the seed can subtract the noise.
        series: The name of the series whose releases, all together, it is for.
    """

    epsilon: float
    delta: float
    neighbors: Neighbors | None
    unit: Unit = "row"
    one_off: bool = False
    private: bool = True
    series: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {name: value for name, value in asdict(self).items() if name != "series" or value is not None}

    def __str__(self) -> str:
        change = _CHANGES[self.neighbors].format(self.unit)
        text = f"({format_cost(self.epsilon)}, {format_cost(self.delta)})-DP for {change}"
        if self.series is not None:
            text += f", for the whole series {self.series!r}"
        if self.one_off:
            text += "; one-off: it holds only if these teachers are never used again"
        return text if self.private else f"NOT PRIVATE, because a seed fixed the noise; otherwise {text}"


def format_cost(cost: float) -> str:
    """Six digits that don't understate a cost. Those past the twelfth are dropped first, so 3 * 0.1 shows as 0.3."""
    return f"{float(Context(prec=6, rounding=ROUND_CEILING).plus(Decimal(f'{cost:.12g}'))):.6g}"
