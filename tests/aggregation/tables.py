"""Tables with chosen numbers, for the tests of their forms."""

import numpy as np

from privagg import Guarantee
from privagg.aggregation.estimates import Estimates, Status
from privagg.aggregation.result import TableResult

OUTLIER = 987654.0


def make_table(keys=("a", "b", "c"), columns=("x", "y"), quantiles=None, reliable=None, **fields):
    """The second key isn't reliable, and holds an outlier. `confidence` adds intervals from 1 below to 2 above."""
    shape = (len(keys), *([len(quantiles)] if quantiles else []), len(columns))
    value = np.arange(np.prod(shape), dtype=float).reshape(shape)
    value[1:2] = OUTLIER
    reliable = np.arange(len(keys)) != 1 if reliable is None else reliable
    defaults = {
        "value": value,
        "noise": np.full(shape, 0.5),
        "rows": np.full(len(keys), 1200),
        "rows_noise": 7.2,
        "status": Estimates(value=value, noise=value, rows=value, failures={Status.TOO_FEW_ROWS: ~reliable}).status,
        "rank_error": None,
        "guarantee": Guarantee(1.0, 1e-6, "replace"),
        "statistic": "median",
        "per": ("region",),
        "threshold": None,
        "notes": (),
        "backend": "polars",
    }
    if "confidence" in fields:
        defaults |= {"lower": fields.get("value", value) - 1, "upper": fields.get("value", value) + 2}
    return TableResult(keys=list(keys), columns=columns, quantiles=quantiles, **defaults | fields)


def blank_entry(shape, index, status=Status.TOO_FEW_ROWS):
    """Statuses that are OK except at `index`."""
    statuses = np.empty(shape, object)
    statuses.fill(Status.OK)
    statuses[index] = status
    return statuses
