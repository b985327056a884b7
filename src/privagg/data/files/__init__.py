"""File readers. How a row is parsed depends on that row, the header and the options, never on other rows.

Other rows can only cause the file to be rejected. Proof: docs/proofs/files.md.
This module is the public facade and imports from higher layers, so privagg itself imports only the submodules.
"""

from privagg.data.files.description import Description, describe
from privagg.data.files.options import DEFAULT_OPTIONS, FileOptions
from privagg.data.files.reading import LOGGER, Files
from privagg.data.files.table import Notify, Paths
from privagg.data.rows import Rows
lazy from privagg.data.loading import load_rows
lazy from privagg.voting.inputs.files import read_votes

__all__ = ["Description", "FileOptions", "Files", "describe", "read_rows", "read_votes"]


def read_rows(
    paths: Paths,
    options: FileOptions = DEFAULT_OPTIONS,
    *,
    group_by: str | None = None,
    notify: Notify = LOGGER.warning,
) -> Rows:
    """The validated rows of all the files, for `geometric_median` or `quantile`. See `Files`.

    Args:
        group_by: The column that identifies each row's group. Each group becomes one row, across all the files.
    """
    return load_rows(Files(paths, options, notify), groups=group_by)
