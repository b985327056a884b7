"""Many releases under one charge. Proof: docs/proofs/ledger.md, section 6."""

import math
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any, Self
from uuid import uuid4

from privagg.display import Report
from privagg.errors import Arg, BudgetExceeded, InvalidInput, LedgerError
from privagg.privacy.budget import Budget, compute_debit, get_timestamp, to_fraction
from privagg.privacy.filters import GDP
from privagg.privacy.gaussian import THRESHOLD_SHARE, compute_gaussian_mu
from privagg.privacy.guarantee import Guarantee, Neighbors
from privagg.privacy.ledger_file import LedgerFile, Records
from privagg.privacy.parameters import validate_integer, validate_positive, validate_probability

_MAX_RELEASES = 10**9  # far above this, a release's share of the budget underflows
MIN_WEIGHT = 1 / _MAX_RELEASES


@dataclass(frozen=True)
class SeriesTerms:
    """The fixed parameters of a series. Its fields are a record of the ledger's file.

    Attributes:
        mu, threshold_delta: The series is mu-GDP unless a threshold fails, with probability at most threshold_delta.
    """

    name: str
    epsilon: float
    delta: float
    releases: int
    mu: float
    threshold_delta: float

    @classmethod
    def from_budget(cls, name: str, epsilon: float | None, delta: float | None, releases: int | None) -> Self:
        epsilon, delta = validate_positive("epsilon", epsilon), validate_probability("delta", delta)
        if (releases := validate_integer("releases", releases)) > _MAX_RELEASES:
            raise InvalidInput(t"{Arg('releases', bare=True)} must be at most {_MAX_RELEASES:,}")
        threshold_delta = delta * THRESHOLD_SHARE
        mu = compute_gaussian_mu(epsilon, delta - threshold_delta)
        return cls(name, epsilon, delta, releases, mu, threshold_delta)


@dataclass(frozen=True)
class SeriesRelease:
    """One release of a series, and a record of the ledger's file.

    Attributes:
        time: In UTC.
        weight: How many of the series' releases it counts as.
    """

    series: str
    time: str
    purpose: str
    weight: float
    private: bool


@dataclass(frozen=True, repr=False)
class Series(Report):
    """A budget that `Ledger.series` has paid for, to pass as `budget=` to one release after another.

    All the releases together have the series' (epsilon, delta), however each is chosen from the earlier ones. The
    noise of each grows with the square root of their number, where separate charges make it grow with the number.
    The count lives in the ledger's file, so copies, pickles, other processes and restarts all draw from it.

    Examples:
        >>> ledger = pa.Ledger("budget.db", epsilon=3.0, delta=1e-5)
        >>> year = ledger.series("monthly", epsilon=1.0, delta=1e-6, releases=12)
        >>> january = pa.quantile(np.arange(5000), 0.5, budget=year)
        >>> year.remaining == 11
        True
    """

    file: LedgerFile
    terms: SeriesTerms
    weight: float = 1.0

    @property
    def name(self) -> str:
        return self.terms.name

    @property
    def releases(self) -> int:
        """The number of releases that the series was opened with."""
        return self.terms.releases

    @property
    def remaining(self) -> float:
        """The number of remaining releases. It is fractional only after a fractional weight."""
        with self.file.open_records() as records:
            remaining = self._read_remaining(records)
        return int(remaining) if remaining.denominator == 1 else float(remaining)

    @property
    def total(self) -> Guarantee:
        """The guarantee of all the releases together."""
        return self.extend_guarantee(Budget.read_file(self.file).total)

    @property
    def history(self) -> tuple[SeriesRelease, ...]:
        """The releases so far, oldest first."""
        with self.file.open_records() as records:
            stored = records.list_records("series release")
        return tuple(SeriesRelease(**record) for record in stored if record["series"] == self.name)

    @property
    def mu(self) -> float:
        """One release may be this mu-GDP, for the series' neighbours."""
        return self.terms.mu * math.sqrt(self.weight / self.releases)

    @property
    def threshold_delta(self) -> float:
        """The maximum probability that one release publishes a key or an answer that has a single contributor."""
        return self.terms.threshold_delta * self.weight / self.releases

    def weighted(self, weight: float) -> Self:
        """The same series, for a release that counts as `weight` releases. Four times the weight is half the noise."""
        if validate_positive("weight", weight) < MIN_WEIGHT:
            raise InvalidInput(t"{Arg('weight', bare=True)} must be at least {MIN_WEIGHT:g}, not {weight!r}")
        return replace(self, weight=float(weight))

    def get_release_budget(self, neighbors: Neighbors | None) -> GDP:
        """The budget of one release that is calibrated for `neighbors`."""
        if neighbors == self.file.neighbors:
            return GDP(self.mu, self.threshold_delta)
        if neighbors == "add-remove":  # replacing is two such changes, which a threshold set for one doesn't cover
            return GDP(self.mu / 2)
        raise LedgerError(
            t"the series {self.name!r} needs to know the teachers' overlap for its own kind of change: "
            t"declare them with {Arg('neighbors', self.file.neighbors)}"
        )

    def check_covers(self, cost: GDP | None, neighbors: Neighbors | None) -> None:
        allowed = self.get_release_budget(neighbors)
        if cost is None or not (cost.mu <= allowed.mu and cost.key_delta <= allowed.key_delta):
            raise BudgetExceeded(
                t"this plan costs more than a release of the series {self.name!r}: "
                t"make it again with that as {Arg('budget')}"
            )

    def extend_guarantee(self, release: Guarantee) -> Guarantee:
        """The guarantee of the entire series, with the unit and flags of `release`."""
        epsilon, delta = self.terms.epsilon, self.terms.delta
        return replace(release, epsilon=epsilon, delta=delta, neighbors=self.file.neighbors, series=self.name)

    def record_release(self, records: Records, guarantee: Guarantee, purpose: str) -> None:
        """Deduct one release from the series, before its noise is drawn."""
        remaining = self._read_remaining(records)
        debit = compute_debit(to_fraction(self.weight), remaining, self.releases)
        if debit is None:
            raise BudgetExceeded(
                f"this counts as {self.weight:g} of the {self.releases:,} releases of the series {self.name!r}, which "
                f"has {float(remaining):g} left: open a series with another name, which is a new charge"
            )
        Budget.from_records(records).with_unit(guarantee.unit).with_private(guarantee.private).write_record(records)
        records.put_record("series left", {"releases": str(remaining - debit)}, self.name)
        release = SeriesRelease(self.name, get_timestamp(), purpose, self.weight, guarantee.private)
        records.put_record("series release", asdict(release), uuid4().hex)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        terms = {name: getattr(self.terms, name) for name in ("name", "epsilon", "delta", "releases")}
        return terms | {"remaining": self.remaining, "history": [asdict(release) for release in self.history]}

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [("total", str(self.total)), ("releases", f"{self.releases:,}, with {self.remaining:,.10g} left")]
        return f"Series {self.name!r} in {self.file.path}", lines

    def _read_remaining(self, records: Records) -> Fraction:
        if records.find_record("series", self.name) != asdict(self.terms):
            raise LedgerError(f"the ledger {self.file.path} no longer has the series {self.name!r}: open it again")
        return Fraction(records.get_record("series left", self.name)["releases"])


def check_series(budget: object, epsilon: object, delta: object, ledger: object) -> Series:
    """Check the argument `budget`, and that those it replaces are absent."""
    if not isinstance(budget, Series):
        raise InvalidInput(
            t"{Arg('budget')} must be a series, as in ledger.series('monthly', epsilon=1.0, delta=1e-6, releases=12), "
            t"not a {type(budget).__name__}"
        )
    for name, value in {"epsilon": epsilon, "delta": delta or None, "ledger": ledger}.items():  # 0 is a default delta
        if value is not None:
            raise InvalidInput(t"leave out {Arg(name)}: a series already determines the budget and the ledger")
    return budget
