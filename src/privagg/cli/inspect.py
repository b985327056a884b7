"""`privagg inspect`."""

from pathlib import Path
from typing import Annotated

from privagg.cli import options
from privagg.cli.files import FileOptions, parse_file_options
from privagg.cli.parameters import Argument, expand_groups
from privagg.cli.terminal import format_json, format_report
lazy from privagg.data.files import describe


@expand_groups(reading=parse_file_options)
def run_inspect(
    file: Annotated[Path, Argument(metavar="FILE")],
    *,
    reading: FileOptions,
    json: options.Json = False,
) -> None:
    """Show the data holder how a file is read (NOT PRIVATE)."""
    description = describe(file, reading)
    print(format_json({"value": description.to_dict(), "private": False}) if json else format_report(description))
