"""Polars' threads don't survive a fork, so a forked child that calls it deadlocks. A subprocess runs instead."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, cast

from privagg.errors import PrivaggError

# A worker that is first to import this module may have inherited its parent's Polars.
_forked = [multiprocessing.parent_process() is not None and multiprocessing.get_start_method() == "fork"]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked.append(True))


def is_forked() -> bool:
    return any(_forked)


def call_outside_fork[T](function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function`. After a fork it runs in a subprocess, so it, its arguments and its result must pickle."""
    if not is_forked():
        return function(*arguments)
    command = [sys.executable, "-c", f"from {__name__} import _serve_request; _serve_request()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run(command, input=pickle.dumps((function, arguments)), stdout=subprocess.PIPE, env=environment)
    if child.returncode:
        raise PrivaggError("Polars can't run in a forked process; start workers with the method 'spawn'")
    if isinstance(result := pickle.loads(child.stdout), PrivaggError | OSError):
        raise result
    return cast(T, result)


def _serve_request() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except (PrivaggError, OSError) as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
