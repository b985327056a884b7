"""The cost types that a mechanism declares to the release path. Proof: docs/proofs/release.md."""

from collections.abc import Callable
from dataclasses import dataclass

from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.guarantee import Guarantee
from privagg.privacy.ledger_file import Records
from privagg.privacy.noise import Noise


class MechanismCost[Input]:
    """Base of the cost types. `Input` is the type that the mechanism receives after the charge."""


class FilterCost[PerKey: GDP | PureDP](MechanismCost[KeyedFilter[PerKey]]):
    """The mechanism releases through a filter, with a budget of type `PerKey` for each key."""


@dataclass(frozen=True)
class Gaussian(FilterCost[GDP]):
    """Gaussian releases through a filter, with sensitivities for adding or removing one row. Requires delta > 0."""


@dataclass(frozen=True)
class BoundedRange(FilterCost[GDP | PureDP]):
    """Draws of a bounded-range mechanism, such as the exponential one, and noisy counts, through a filter.

    The filter is pure, Gaussian or zero-concentrated, whichever leaves each draw the larger epsilon.

    Attributes:
        draws: The number of draws that one row can affect. It guides that choice, and privacy doesn't depend on it.
    """

    draws: int


@dataclass(frozen=True)
class PublicCount(MechanismCost[Noise]):
    """A mechanism that calibrates itself to (epsilon, delta) for replacing a row, and may reveal the row count."""


@dataclass(frozen=True, kw_only=True)
class Planned(MechanismCost[Noise]):
    """Some answers of a plan that was calibrated earlier. A ledger charges the plan once, and counts its queries.

    Attributes:
        plan_id: A hash of the plan, so that no plan with other terms can use its payment.
        guarantee: For all of the plan's `queries`, which is None for any number.
        asked: The number of queries answered in this call.
        gaussian: The cost of all `queries` to a series, for the guarantee's neighbours.
        admit: Records the plan in its teachers' history or raises, and returns whether they are already paid for.
    """

    plan_id: str
    guarantee: Guarantee
    queries: int | None
    requested_queries: int
    teachers: str | None
    admit: Callable[[Records], bool]
    gaussian: GDP | None = None


@dataclass(frozen=True)
class Keys:
    """The disjoint sets of rows that each get an answer.

    Attributes:
        max_keys: The maximum number of keys in which one privacy unit has a row.
        private: The keys come from the data, so part of delta pays for a threshold.
    """

    count: int = 1
    max_keys: int = 1
    private: bool = False


ONE_KEY = Keys()
