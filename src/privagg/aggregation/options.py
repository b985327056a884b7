"""The parameters that every statistic shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from numpy.typing import ArrayLike

from privagg.errors import Arg, InvalidInput
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.parameters import validate_integer, validate_positive
from privagg.privacy.series import Series

type KeyColumns = ArrayLike | Iterable[object]
type Totals = bool | Sequence[Sequence[str]] | None


class Options(TypedDict, total=False):
    """The parameters of a statistic with tables, other than `per`, for its overloads."""

    epsilon: float | None
    delta: float | None
    neighbors: Neighbors | None
    columns: object
    weights: object
    groups: object
    max_weight: float | None
    keys: object
    max_keys: int | None
    totals: Totals
    ledger: Ledger | None
    budget: Series | None
    purpose: str | None
    seed: int | None
    progress: bool | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DataOptions:
    """The parameters that determine the rows, their keys and their weights. See `quantile`."""

    columns: object = None
    weights: object = None
    groups: object = None
    max_weight: float | None = None
    per: object = None
    keys: object = None
    max_keys: int | None = None
    totals: Totals = False

    def validate_options(self, delta: float) -> None:
        if self.max_weight is not None:
            validate_positive("max_weight", self.max_weight)
            if self.weights is None and self.groups is None:
                raise InvalidInput(
                    t"{Arg('max_weight')} caps each person's total weight, "
                    t"so it requires {Arg('weights')} or {Arg('groups')}"
                )
        max_keys = 1 if self.max_keys is None else validate_integer("max_keys", self.max_keys)
        if self.per is None:
            if self.totals is not None and self.totals is not False:
                raise InvalidInput(t"{Arg('totals')} requires {Arg('per')}, the names of the key columns")
            if self.keys is not None or max_keys > 1:
                raise InvalidInput(
                    t"{Arg('keys')} and {Arg('max_keys')} require {Arg('per')}, the name of the key column"
                )
        elif max_keys > 1 and self.groups is None:
            raise InvalidInput(
                t"{Arg('max_keys')} limits each person's keys: name the person column with {Arg('groups')}"
            )
        elif self.keys is None and delta == 0:
            raise InvalidInput(
                t"which keys are in the data is private too: list public ones with {Arg('keys')}, "
                t"or let them be selected privately with a delta above 0, such as {Arg('delta', 1e-6)}"
            )
