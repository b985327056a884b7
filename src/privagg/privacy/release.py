"""The one path from a caller's budget to a release: check, charge, run. Proof: docs/proofs/release.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast, get_args

from privagg.errors import Arg, InvalidInput
from privagg.privacy.costs import ONE_KEY, BoundedRange, FilterCost, Keys, MechanismCost, Planned
from privagg.privacy.filters import GDP, ZCDP, KeyedFilter, PureDP
from privagg.privacy.gaussian import THRESHOLD_SHARE, compute_gaussian_mu, compute_zcdp_mu
from privagg.privacy.guarantee import Guarantee, Neighbors, Unit, format_cost
from privagg.privacy.ledger import Ledger, check_ledger
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_choice, validate_label, validate_positive, validate_probability
from privagg.privacy.series import Series, check_series

_MAX_LABEL_COLUMNS = 20


@dataclass(frozen=True)
class Release:
    """One call's budget, its ledger or series, and its noise. Create it with `from_arguments`, before reading any data.

    Attributes:
        epsilon, delta: The call's, or else those of its entire series.
    """

    epsilon: float
    delta: float
    neighbors: Neighbors
    ledger: Ledger | None
    series: Series | None
    purpose: str | None
    noise: Noise

    @classmethod
    def from_arguments(
        cls,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        neighbors: Neighbors | None = None,
        ledger: Ledger | None = None,
        budget: Series | None = None,
        purpose: str | None = None,
        seed: int | None = None,
        pure: bool = False,
    ) -> Self:
        """Check a public function's arguments of the same names. With `pure`, a delta that isn't given is 0."""
        check_ledger(ledger)
        purpose, noise = validate_label("purpose", purpose), Noise(seed)
        if neighbors is not None:
            validate_choice("neighbors", neighbors, get_args(Neighbors))
        if budget is not None:
            terms, file = check_series(budget, epsilon, delta, ledger).terms, budget.file
            if neighbors not in (None, file.neighbors):
                raise InvalidInput(
                    t"this series is for {Arg('neighbors', file.neighbors)}: leave out {Arg('neighbors')}"
                )
            return cls(terms.epsilon, terms.delta, file.neighbors, Ledger.from_file(file), budget, purpose, noise)
        if epsilon is None or (delta is None and not pure):
            required = Arg("epsilon") if pure else t"{Arg('epsilon')} and {Arg('delta')}"
            raise InvalidInput(t"a release needs a budget: give {required}, or a series as {Arg('budget')}")
        epsilon = validate_positive("epsilon", epsilon)
        delta = validate_probability("delta", 0.0 if delta is None else delta)
        neighbors = neighbors or ("replace" if ledger is None else ledger.neighbors)
        return cls(epsilon, delta, neighbors, ledger, None, purpose, noise)

    def get_key_budget[PerKey: GDP | PureDP](self, cost: FilterCost[PerKey], keys: Keys = ONE_KEY) -> PerKey:
        """Each key's budget for adding or removing one row. It is public, and computing it charges nothing."""
        if keys.private and self.delta == 0:
            raise InvalidInput(
                t"choosing keys privately needs a delta above 0: "
                t"try {Arg('delta', 1e-6)}, or list them in {Arg('keys')}"
            )
        options: list[GDP | PureDP]
        if self.series is not None:
            options = [self._divide_gaussian_budget(GDP(self.series.mu, self.series.threshold_delta), keys)]
        elif not isinstance(cost, BoundedRange):
            options = [self._compute_gaussian_budget(GDP, compute_gaussian_mu, keys)]
        else:
            options = [self._compute_pure_budget(keys)]
            if self.delta > 0:
                options.append(self._compute_gaussian_budget(GDP, compute_gaussian_mu, keys))
                options.append(self._compute_gaussian_budget(ZCDP, compute_zcdp_mu, keys))
        draws = cost.draws if isinstance(cost, BoundedRange) else 1
        return cast("PerKey", max(options, key=lambda option: option.get_draw_epsilon(1.0, draws)))

    def check_public_count(self) -> None:
        """Reject a budget that a mechanism with the cost `PublicCount` can't satisfy."""
        if self.series is not None:
            raise InvalidInput(
                t"the published methods can't be part of a series: give {Arg('epsilon')} and {Arg('delta')} instead"
            )
        if self.neighbors != "replace":
            raise InvalidInput(
                t"the published methods reveal the number of rows, so they can't protect adding or removing one: "
                t"use the default method, or {Arg('neighbors', 'replace')} and a ledger for that"
            )

    def run_mechanism[Input, Output](
        self,
        cost: MechanismCost[Input],
        mechanism: Callable[[Input], Output],
        *,
        unit: Unit,
        subject: str,
        keys: Keys = ONE_KEY,
    ) -> tuple[Output, Guarantee]:
        """Charge, and only then pass the mechanism its filter or noise. Validate everything before this call.

        Args:
            subject: A public description of the release. It labels the charge unless the caller gave a purpose.
        """
        mechanism_input: Any = self.noise
        guarantee = Guarantee(self.epsilon, self.delta, self.neighbors, unit)
        if isinstance(cost, Planned):
            guarantee = cost.guarantee
        elif isinstance(cost, FilterCost):
            per_key = self.get_key_budget(cost, keys)
            mechanism_input = KeyedFilter(per_key, self.noise, keys.count, keys.max_keys)
            mechanism_input.replaces_in_one_key = self.neighbors == "replace" and keys == ONE_KEY
            if isinstance(per_key, PureDP) and not keys.private:
                guarantee = replace(guarantee, delta=0.0)
        else:
            self.check_public_count()
        guarantee = replace(guarantee, private=self.noise.private)
        self._charge_ledger(cost, guarantee, self.purpose or subject)
        try:
            output = mechanism(mechanism_input)
        except BaseException as error:  # usually Ctrl-C
            if self.ledger is not None:
                cost_text = f"epsilon {format_cost(guarantee.epsilon)}, delta {format_cost(guarantee.delta)}"
                if self.series is not None:
                    cost_text = f"one release of the series {self.series.name!r}"
                error.add_note(f"the release stopped after it was charged, and spent {cost_text}")
            raise
        return output, guarantee if self.series is None else self.series.extend_guarantee(guarantee)

    def _charge_ledger(self, cost: MechanismCost[Any], guarantee: Guarantee, purpose: str) -> None:
        if self.ledger is None:
            return
        if isinstance(cost, Planned):
            self.ledger.charge_plan(replace(cost, guarantee=guarantee), purpose, self.series)
        elif self.series is not None:
            with self.series.file.open_records(write=True) as records:
                self.series.record_release(records, guarantee, purpose)
        elif self.neighbors == "replace" and isinstance(cost, FilterCost):
            # A filter's guarantee for replacing a row holds for adding or removing one too.
            self.ledger.charge(replace(guarantee, neighbors=self.ledger.neighbors), purpose=purpose)
        else:
            self.ledger.charge(guarantee, purpose=purpose)

    @property
    def _neighbor_distance(self) -> int:
        """Replacing a row is removing one and adding one."""
        return 2 if self.neighbors == "replace" else 1

    def _compute_gaussian_budget(self, kind: type[GDP], compute_mu: Callable[[float, float], float], keys: Keys) -> GDP:
        key_delta = self.delta * THRESHOLD_SHARE * keys.private
        return self._divide_gaussian_budget(kind(compute_mu(self.epsilon, self.delta - key_delta), key_delta), keys)

    def _divide_gaussian_budget(self, total: GDP, keys: Keys) -> GDP:
        mu = total.mu / self._neighbor_distance / math.sqrt(keys.max_keys)
        return replace(total, mu=mu, key_delta=total.key_delta * keys.private / keys.max_keys)

    def _compute_pure_budget(self, keys: Keys) -> PureDP:
        return PureDP(self.epsilon / self._neighbor_distance / keys.max_keys, self.delta * keys.private / keys.max_keys)


def describe_release(statistic: str, columns: Sequence[object] | None, key_columns: Sequence[str] | None = None) -> str:
    """A charge's default label, as in "geometric median of lat, lon per country"."""
    return statistic + _format_names(" of ", columns) + _format_names(" per ", key_columns)


def _format_names(preposition: str, names: Sequence[object] | None) -> str:
    if not names:
        return ""
    more = f" and {len(names) - _MAX_LABEL_COLUMNS:,} more" if len(names) > _MAX_LABEL_COLUMNS else ""
    return preposition + ", ".join(map(str, names[:_MAX_LABEL_COLUMNS])) + more
