"""`privagg cluster`."""

from functools import partial
from typing import Annotated

import privagg
from privagg.cli import options
from privagg.cli.parameters import Option
from privagg.cli.statistic import Job, add_release_options


@add_release_options(keyed=False)
def run_cluster(
    k: Annotated[int, Option("--k", "-k", metavar="N", help="The number of clusters, at most 256.")],
    scale: Annotated[str | None, Option(metavar="S,T", help="Public units that the columns are divided by.")] = None,
) -> Job:
    """Release the centres and sizes of k clusters of a table's rows, by k-medians.

    FILE is CSV, TSV, xlsx, Parquet, JSON Lines or .npy, or - for standard input. No bounds on the values are needed.
    """
    return partial(privagg.k_medians, k=k, scale=None if scale is None else options.parse_numbers("--scale", scale))
