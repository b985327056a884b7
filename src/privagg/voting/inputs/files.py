"""Votes in files."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from privagg.data.files.forks import run_outside_fork
from privagg.data.files.options import DEFAULT_OPTIONS, FileOptions
from privagg.data.files.reading import LOGGER, Files
from privagg.data.files.scan import Scan
from privagg.data.files.table import NO_ROWS, Notify, Paths
from privagg.data.grouping.keys import canonicalize_text
from privagg.errors import Arg, InvalidInput, Message
from privagg.voting.inputs.labels import MISSING, UNDECLARED, Answers, Classes, Undeclared, create_matcher
from privagg.voting.inputs.votes import Votes, create_votes, make_undeclared_error


def read_votes(
    paths: Paths,
    classes: Iterable[Any] | None,
    options: FileOptions = DEFAULT_OPTIONS,
    *,
    undeclared: Undeclared = "refuse",
    notify: Notify = LOGGER.warning,
) -> Votes:
    """The votes of all the files, for a plan's `answer`. With `classes=None` they are free text. See `Files`."""
    return load_file_votes(Files(paths, options, notify), create_matcher(classes, undeclared))


def load_file_votes(files: Files, classes: Classes) -> Votes:
    return run_outside_fork(_read_votes, files, classes)


def _read_votes(files: Files, classes: Classes) -> Votes:
    blocks, markers = [], set(files.options.missing_markers).difference(classes.labels)
    normalize = canonicalize_text if isinstance(classes, Answers) else str

    def encode_text(text: str) -> int:
        return MISSING if text in markers else classes.get_code(normalize(text))

    def read_file(scan: Scan) -> None:
        for lines, codes in scan.iter_codes(encode_text, classes.encode_votes, classes.code_type):
            if codes.min() == UNDECLARED:
                row, index = divmod(int(codes.argmin()), len(scan.columns))
                hint = Message(t"{Arg('exclude')}. If it stands for no vote, give it as {Arg('missing')}")
                raise make_undeclared_error(scan.table.format_location(lines[row], scan.columns[index]), hint)
            blocks.append(codes)

    scan = files.scan_each(
        read_file, is_label=lambda x: classes.get_code(x) >= 0, accepts_any_text=classes.takes_any_text
    )
    if not blocks:
        raise InvalidInput(f"{scan.file.name}: {NO_ROWS}")
    return create_votes(np.concatenate(blocks), classes)
