"""Plain text for the terminal. Nothing here is markup, and users' text can't act as an escape sequence."""

import io
import json
import os
import select
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from privagg.cli.flags import render_flags
from privagg.display import Report, escape_unprintable
from privagg.errors import PrivaggError


def print_note(message: str) -> None:
    print(f"privagg: {escape_unprintable(render_flags(message))}", file=sys.stderr, flush=True)


def check_stdout() -> None:
    """Raise if standard output isn't writable, since a charged answer would be lost."""
    try:
        descriptor = sys.stdout.fileno()
        os.write(descriptor, b"")  # fails on a full device, and on a file that is open only for reading
        if hasattr(select, "poll"):
            poller = select.poll()
            poller.register(descriptor, select.POLLOUT)
            if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
                raise BrokenPipeError
    except io.UnsupportedOperation:  # a stream in memory
        pass
    except AttributeError, ValueError, OSError:  # Python sets sys.stdout to None if it starts closed
        raise PrivaggError("standard output is closed or full: send it to a terminal, a file or a pipe") from None


def format_report(value: Report, *more: tuple[str, str]) -> str:
    title, lines = value.build_summary()
    return format_rows(title, [*lines, *more])


def format_rows(title: str, rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns under a title. On a terminal, the last column wraps."""
    cells = [[escape_unprintable(render_flags(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    screen_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = [escape_unprintable(title)]
    for *first, last in cells:
        start = "".join(f"  {cell:{width}}" for cell, width in zip(first, widths, strict=True)) + "  "
        wrapped = textwrap.wrap(last, max(screen_width - len(start), 30), break_on_hyphens=False)
        lines.append((start + f"\n{' ' * len(start)}".join(wrapped)).rstrip())
    return "\n".join(lines)


def format_json(record: dict[str, Any]) -> str:
    """Strict JSON on one line, with null for a number that isn't finite."""
    return json.dumps(json.loads(json.dumps(record), parse_constant=lambda _: None))
