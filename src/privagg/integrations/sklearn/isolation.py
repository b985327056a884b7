"""Isolates a teacher's side effects. Proof: docs/proofs/shards.md."""

import contextlib
import ctypes
import io
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator

import numpy as np

_PROCESS_STATE_LOCK = threading.RLock()
_C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


@contextlib.contextmanager
def isolate_side_effects(seed: int) -> Iterator[None]:
    """Discard warnings, logs and printed text, and seed the global generators with `seed` until the block exits.

    How many numbers a teacher draws depends on its shard. Left in a shared generator, that would reach the next teacher
    and the student. All of this state belongs to the process, so a lock serializes threads.
    """
    with (
        _PROCESS_STATE_LOCK,
        contextlib.ExitStack() as stack,
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        _mute_descriptors(stack)
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        if torch := sys.modules.get("torch"):  # a classifier may wrap a network
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(seed)
        logging.disable()
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield


def _mute_descriptors(stack: contextlib.ExitStack) -> None:
    """Mute descriptors 1 and 2 until `stack` closes. Compiled code and child processes bypass `sys.stdout`."""
    _flush_streams()
    sink = os.open(os.devnull, os.O_WRONLY)
    stack.callback(os.close, sink)
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # a closed descriptor leaks nothing
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(sink, descriptor)
    stack.callback(_flush_streams)


def _flush_streams() -> None:
    """Buffered text would otherwise be written after the descriptors are switched."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    _C_LIBRARY.fflush(None)
