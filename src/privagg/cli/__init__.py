"""The command line: it parses, calls the library and prints. Heavy imports are lazy, so that --help is fast."""

import gc
import io
import sys
from collections.abc import Callable, Sequence

import click

from privagg.cli import audit, cluster, forecast, inspect, ledger, median, plan, quantile, vote
from privagg.cli.flags import register_flags
from privagg.cli.parameters import create_command
from privagg.cli.terminal import check_stdout, print_note
from privagg.errors import BudgetExceeded, InvalidInput, Message, PrivaggError

_COMMANDS: list[tuple[str, Callable[..., None], str]] = [
    ("median", median.run_median, "rows.csv --epsilon 1 --delta 1e-6"),
    ("quantile", quantile.run_quantile, "pay.csv --q 0.25,0.5,0.75 --epsilon 1"),
    ("cluster", cluster.run_cluster, "rows.csv --k 4 --epsilon 1 --delta 1e-6"),
    ("forecast", forecast.run_forecast, "--rows 4000 --q 0.9 --epsilon 0.5"),
    ("vote", vote.run_vote, "votes.csv --classes no,yes --overlap 1 --epsilon 1 --delta 1e-6"),
    ("plan", plan.run_plan, "--teachers 250 --overlap 1 --queries 100 --epsilon 1 --delta 1e-6"),
    ("audit", audit.run_audit, "--curve 0,0,1,1 --teacher-epsilon 0.1 --delta 0"),
    ("inspect", inspect.run_inspect, "rows.csv"),
]


class _OrderedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them


@click.group(
    cls=_OrderedGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="privagg", message="privagg %(version)s", help="Show the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Turn many sensitive opinions into one publishable answer, under differential privacy."""
    if context.invoked_subcommand is None:
        print(context.get_help())


for name, function, example in _COMMANDS:
    epilog = f"\b\nExample:\n  privagg {name} {example}"  # \b prevents rewrapping
    app.add_command(create_command(name, function, epilog))
app.add_command(ledger.app)
register_flags(app)


def _print_failure(message: str, error: BaseException | None) -> None:
    for text in (message, *getattr(error, "__notes__", ())):
        print_note(text)


def main() -> int:
    """The `privagg` program."""
    # Imports allocate many objects and little garbage. Collection, also at exit, would take a third of a small job.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a charged answer must print in any encoding
    status = run_command()
    gc.freeze()
    return status


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without arguments, Click reads the process's own. Only then does it expand wildcards on Windows.
    """
    try:
        check_stdout()
        return app.main(arguments, "privagg", standalone_mode=False) or 0
    except click.Abort as error:
        _print_failure("interrupted", error.__cause__)  # the KeyboardInterrupt's notes say what was charged
        return 130
    except (click.UsageError, PrivaggError, OSError, MemoryError) as error:
        status, message = _describe_error(error)
        _print_failure(Message(t"error: {message}"), error)
        return status


def _describe_error(error: Exception) -> tuple[int, str]:
    """The exit status and the message."""
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "privagg"
        return 2, f"{error.format_message().rstrip('.')} (see {command} --help)"
    if isinstance(error, PrivaggError):
        return 2 if isinstance(error, InvalidInput) else 3 if isinstance(error, BudgetExceeded) else 1, error.message
    if isinstance(error, MemoryError):
        return 1, "out of memory: close other programs, or save the rows as .npy or Parquet, which stream"
    return 1, str(error)
