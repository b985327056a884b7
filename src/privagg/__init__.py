"""Differentially private medians, quantiles and majority votes.

Each name loads on first use, so that a vote never waits for Numba, nor a median for HiGHS.
"""

from privagg.errors import BudgetExceeded, InvalidInput, LedgerError, NotEnoughData, PrivaggError
lazy from privagg.aggregation.estimates import Status
lazy from privagg.aggregation.margin import ALL
lazy from privagg.aggregation.result import TableResult
lazy from privagg.clustering.api import k_medians
lazy from privagg.clustering.result import ClusterResult
lazy from privagg.median.api import geometric_median
lazy from privagg.median.forecast import forecast_median
lazy from privagg.median.papers.api import CenterResult, RadiusResult, private_center, private_radius
lazy from privagg.median.result import MedianResult
lazy from privagg.privacy.guarantee import Guarantee
lazy from privagg.privacy.ledger import Ledger
lazy from privagg.privacy.series import Series
lazy from privagg.quantiles.api import quantile
lazy from privagg.quantiles.forecast import QuantileForecast, forecast_quantile
lazy from privagg.quantiles.result import QuantileResult
lazy from privagg.voting.auditing import Audit, audit
lazy from privagg.voting.comparison import Comparison, compare_majority, least_epsilon
lazy from privagg.voting.inputs.counts import VoteCounts
lazy from privagg.voting.plan import Plan
lazy from privagg.voting.planner import majority, plan_majority
lazy from privagg.voting.result import MajorityResult
lazy from privagg.voting.teachers import Teachers

__all__ = [
    "ALL",
    "Audit",
    "BudgetExceeded",
    "CenterResult",
    "ClusterResult",
    "Comparison",
    "Guarantee",
    "InvalidInput",
    "Ledger",
    "LedgerError",
    "MajorityResult",
    "MedianResult",
    "NotEnoughData",
    "Plan",
    "PrivaggError",
    "QuantileForecast",
    "QuantileResult",
    "RadiusResult",
    "Series",
    "Status",
    "TableResult",
    "Teachers",
    "VoteCounts",
    "audit",
    "compare_majority",
    "forecast_median",
    "forecast_quantile",
    "geometric_median",
    "k_medians",
    "least_epsilon",
    "majority",
    "plan_majority",
    "private_center",
    "private_radius",
    "quantile",
]
