"""`privagg median`."""

from functools import partial
from typing import Annotated

import privagg
from privagg.cli import options
from privagg.cli.parameters import Option
from privagg.cli.statistic import Job, add_release_options

_METHODS = "adaptive, nearly-linear, nearly-linear-fixed-order, localized or dpgd."


@add_release_options
def run_median(
    method: Annotated[str, Option(metavar="NAME", help=_METHODS)] = "adaptive",
    center: Annotated[str | None, Option(metavar="X,Y", help="A public point near the rows.")] = None,
    radius: Annotated[float | None, Option(metavar="R", help="Answer within this distance of the centre.")] = None,
    min_radius: Annotated[
        float | None, Option(metavar="R", help="The papers' methods: the least spread to look for.")
    ] = None,
    alpha: Annotated[float | None, Option(metavar="A", help="The papers' methods: the excess to aim for.")] = None,
    scale: Annotated[str | None, Option(metavar="S,T", help="Public units that the columns are divided by.")] = None,
) -> Job:
    """Release the geometric median of a table's rows: one central point. For each column's median, use quantile.

    FILE is CSV, TSV, xlsx, Parquet, JSON Lines or .npy, or - for standard input. No bounds on the values are needed.
    """
    return partial(
        privagg.geometric_median,
        method=method,
        center=None if center is None else options.parse_numbers("--center", center),
        radius=radius,
        min_radius=min_radius,
        alpha=alpha,
        scale=None if scale is None else options.parse_numbers("--scale", scale),
    )
