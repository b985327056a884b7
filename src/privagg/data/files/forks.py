"""Reads files in a forked process, where Polars deadlocks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from privagg.data.forks import call_outside_fork, is_forked


def run_outside_fork[T](function: Callable[..., T], files: Any, *arguments: Any) -> T:
    """Calls `function(files, *arguments)`; after a fork, in a subprocess whose warnings are forwarded."""
    if not is_forked():
        return function(files, *arguments)
    result, warnings = call_outside_fork(_collect_warnings, function, replace(files, notify=None), *arguments)
    for warning in warnings:
        files.notify(warning)
    return cast(T, result)


def _collect_warnings[T](function: Callable[..., T], files: Any, *arguments: Any) -> tuple[T, list[str]]:
    warnings: list[str] = []
    return function(replace(files, notify=warnings.append), *arguments), warnings
