"""Files that commands write: checked before any budget is spent, and then replaced atomically."""

import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

lazy from matplotlib.figure import Figure

from privagg import atomic
from privagg.cli.terminal import format_json, print_note
from privagg.errors import InvalidInput, PrivaggError
lazy from privagg.aggregation.files import SUFFIXES, Document, list_output_paths, write_document
lazy from privagg.plots import describe_missing_glyphs, import_figure_class
lazy from privagg.privacy.budget import format_budget
lazy from privagg.privacy.guarantee import Guarantee
lazy from privagg.privacy.ledger import Ledger

_SUFFIXES = {"--plot": (".png", ".svg", ".pdf"), "--save": (".json",)}


class Result(Protocol):
    @property
    def guarantee(self) -> Guarantee: ...
    def to_dict(self) -> dict[str, Any]: ...
    def plot(self) -> Figure: ...


def check_target(flag: str, path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse a path that can't be written, or whose writing would destroy something that the command reads."""
    if path is None:
        return
    suffixes = SUFFIXES if flag == "--out" else _SUFFIXES[flag]
    if path.suffix.lower() not in suffixes:
        raise InvalidInput(f"{flag} {path} has an unknown suffix: use one of {', '.join(suffixes)}")
    if flag == "--plot":
        import_figure_class()
    sources = [source for source in inputs if source is not None]
    for target in list_output_paths(path.expanduser()) if flag == "--out" else [path]:
        _check_writable(flag, target, sources)


def _check_writable(flag: str, path: Path, sources: list[Path]) -> None:
    try:
        with suppress(FileNotFoundError):
            mode = path.stat().st_mode  # `exists` hides errors such as a name that is too long
            if any(is_same_file(each, source) for source in sources for each in (path, *path.resolve().parents)):
                raise InvalidInput(f"{flag} {path} would overwrite a file that this command reads: choose another name")
            if not (stat.S_ISREG(mode) and os.access(path, os.W_OK)):
                raise InvalidInput(f"{flag} {path} is a directory or is write-protected: choose another name")
        with atomic.create_temp_file(path) as temp_path:
            temp_path.write_bytes(b"\n")
    except OSError as error:
        raise InvalidInput(
            f"can't write {flag} {path} ({error.strerror}): choose an existing, writable directory"
        ) from error


def emit_release(
    result: Result,
    format_text: Callable[[bool], str],
    build_document: Callable[[], Document],
    *,
    json: bool,
    out: Path | None,
    plot: Path | None,
    ledger: Ledger | None,
    series: str | None = None,
) -> None:
    """Write and print a charged result. If a write fails, the answer appears somewhere else before the error does.

    Args:
        format_text: The printed form. Its argument is True if it must include every value, because no file does.
    """
    saved = False
    try:
        try:
            if out is not None:
                with _explain_write_error(out, "the answer is on standard output instead"):
                    write_document(build_document(), out)
                saved = True
        finally:
            _print_answer(format_json(result.to_dict()) if json else format_text(not saved), saved)
        if out is not None:
            print_note(f"wrote {' and '.join(map(str, list_output_paths(out)))}")
        if ledger is not None and series is not None:
            print_note(f"the series {series!r} has {ledger.series(series).remaining:,.10g} of its releases left")
        elif ledger is not None:
            print_note(f"the ledger has {format_budget(ledger.remaining)} left")
        if plot is not None:
            save_plot(result.plot(), plot)
    except KeyboardInterrupt as error:
        error.add_note(f"the release was made before the interruption, and its cost is spent: {result.guarantee}")
        raise


def save_plot(figure: Figure, path: Path) -> None:
    with (
        _explain_write_error(path, "only the picture is lost"),
        atomic.replace_atomically(path) as temp_path,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # see the note
        figure.savefig(temp_path, dpi=150)
    if note := describe_missing_glyphs(figure):
        print_note(note)


@contextmanager
def _explain_write_error(path: Path, consequence: str) -> Iterator[None]:
    try:
        yield
    except (OSError, PrivaggError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PrivaggError(f"couldn't write {path} ({cause}): {consequence}") from error


def is_same_file(path: Path, source: Path) -> bool:
    with suppress(OSError, RuntimeError):
        return os.path.samestat(path.stat(), os.fstat(0) if str(source) == "-" else source.expanduser().stat())
    return False


def _print_answer(text: str, saved: bool) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if not saved:
            print(text, file=sys.stderr)
        location = "in its file" if saved else "above, on standard error"
        raise PrivaggError(f"couldn't write to standard output ({error.strerror}): the answer is {location}") from error
