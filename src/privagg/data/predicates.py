"""Type and missing-value tests that import no optional library."""

import math
import sys
from decimal import Decimal

import numpy as np


def is_instance(value: object, module: str, *names: str) -> bool:
    """`isinstance` for the classes `names` of `module`, which has no instances unless it is already imported."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def is_missing(cell: object) -> bool:
    if isinstance(cell, (float, np.floating)):  # a union would be built anew on each call
        return math.isnan(cell)
    if isinstance(cell, Decimal):
        return cell.is_nan()
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")
