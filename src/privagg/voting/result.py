"""The private answers of a plan."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure

from privagg import plots
from privagg.display import Report
from privagg.privacy.guarantee import Guarantee
from privagg.voting.mechanisms import ABSTAINED
from privagg.voting.request import Label

_MAX_DISPLAYED = 8
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True, repr=False, eq=False)
class MajorityResult(Report):
    """One answer for each query. It holds nothing else that depends on the votes.

    Attributes:
        value: The labels, with None where the method abstained. Votes in a frame give a column with the same index.
        codes: Each answer's index in `classes`, or -1.
        classes: The declared ones, or for free text the answers that were published, in sorted order.
        guarantee: The total for the whole plan, including any other calls to it.
        method: The name of the method that answered.
        reason: What that method does, and why it was chosen.
        expected_error: The estimated probability that an answer isn't the teachers' majority.
        probabilities: With `features=`, each query's estimated probability for each of `classes`, to use as soft
            labels. Otherwise None.
    """

    value: Any
    codes: NDArray[np.int64]
    classes: tuple[Label, ...]
    guarantee: Guarantee
    method: str
    reason: str
    expected_error: float
    probabilities: NDArray[np.float64] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "value": [None if code == ABSTAINED else self.classes[code] for code in self.codes.tolist()],
            "classes": list(self.classes),
            "guarantee": self.guarantee.to_dict(),
            "method": self.method,
            "reason": self.reason,
            "expected_error": self.expected_error,
            **({} if self.probabilities is None else {"probabilities": self.probabilities.tolist()}),
        }

    def plot(self) -> Figure:
        """How often each label was answered."""
        return plots.plot_answer_counts(self._count_answers(), f"Private majority: {self.guarantee}")

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        first = ", ".join(_truncate_name(self._format_code(code)) for code in self.codes[:_MAX_DISPLAYED].tolist())
        totals = self._count_answers()
        common = ", ".join(f"{_truncate_name(name)}: {count:,}" for name, count in totals.most_common(_MAX_DISPLAYED))
        return f"Private majority of {len(self.codes):,} {'query' if len(self.codes) == 1 else 'queries'}", [
            ("answers", first + (", ..." if len(self.codes) > _MAX_DISPLAYED else "")),
            ("totals", common + (", ..." if len(totals) > _MAX_DISPLAYED else "")),
            ("guarantee", str(self.guarantee)),
            ("method", f"{self.method}: {self.reason}"),
            ("expected error", describe_error(self.expected_error)),
        ]

    def _format_code(self, code: int) -> str:
        return "(abstained)" if code == ABSTAINED else str(self.classes[code])

    def _count_answers(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for code, count in zip(*np.unique(self.codes, return_counts=True), strict=True):
            totals[self._format_code(code)] += int(count)
        return totals


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}..."


def describe_error(error: float) -> str:
    return f"{error:.4g} (the probability of missing the teachers' majority, under the prior)"
