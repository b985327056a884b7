"""Helpers shared by the commands that charge a budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from numba.core import event

from privagg.cli.terminal import print_note
from privagg.errors import InvalidInput
lazy from privagg.privacy.ledger import Ledger


def resolve_budget(ledger: Ledger | None, series: str | None) -> dict[str, Any]:
    """Convert --ledger and --series to `ledger=` or `budget=`."""
    if series is None:
        return {"ledger": ledger}
    if ledger is None:
        raise InvalidInput("--series names a series in a ledger: give --ledger too")
    return {"budget": ledger.series(series)}


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print a note when Numba first compiles an uncached function, which is after all validation."""

    class Listener(event.Listener):
        has_reported = False

        def on_start(self, _: object) -> None:
            if not self.has_reported:
                self.has_reported = True
                print_note("compiling for this computer, which takes some seconds; the result is cached if possible")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
