"""Atomic file replacement."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def create_temp_file(path: Path) -> Iterator[Path]:
    """A new, empty file with path's suffix, which is removed unless it has been renamed.

    Created in path's parent directory, so it inherits that directory's permissions.
    """
    temp_path = Path(os.path.realpath(path)).with_name(f".privagg-{secrets.token_hex(8)}{path.suffix.lower()}")
    try:
        temp_path.touch(exist_ok=False)
    except OSError as error:
        error.filename = str(path)  # the caller knows nothing of the temporary name
        raise
    try:
        yield temp_path
    finally:
        temp_path.unlink(missing_ok=True)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """A temporary file that replaces `path`, and keeps its permissions, once it is written and synced."""
    with replace_files([path]) as (temp_path,):
        yield temp_path


@contextmanager
def replace_files(paths: list[Path]) -> Iterator[list[Path]]:
    """`replace_atomically` for several files, of which none is replaced until all are written and synced."""
    with ExitStack() as stack:
        temp_paths = [stack.enter_context(create_temp_file(path)) for path in paths]
        yield temp_paths
        for path, temp_path in zip(paths, temp_paths, strict=True):
            with temp_path.open("r+b") as file:
                os.fsync(file.fileno())
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            with suppress(FileNotFoundError):
                shutil.copymode(path, temp_path)
        for path, temp_path in zip(paths, temp_paths, strict=True):
            temp_path.replace(os.path.realpath(path))
