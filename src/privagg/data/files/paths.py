"""Expands directories and glob patterns to files, and parses the Hive partition columns in a file's path."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from urllib.parse import unquote

from privagg.data.files.table import FilePath, Paths
from privagg.errors import InvalidInput

STANDARD_INPUT = "-"
PARQUET_SIGNATURE = b"PAR1"

_HIDDEN_PREFIXES = (".", "_")  # Writers' markers and checksums, such as _SUCCESS.
_TABLE_LOGS = {"_delta_log", ".hoodie"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def get_file_sizes(paths: Paths) -> dict[FilePath, int]:
    """Each file's size, or 0. A file read twice would give each person two rows, and twice the stated privacy loss."""
    sizes, seen = {}, set()
    listed = [paths] if isinstance(paths, str | PathLike) else paths
    for path in (file for entry in listed for file in _expand_path(entry)):
        identity: object = fspath(path)
        sizes[path] = 0
        with suppress(OSError, ValueError):  # `open_file` reports the cause.
            if identity != STANDARD_INPUT and (status := Path(path).expanduser().stat()).st_ino:
                identity, sizes[path] = (status.st_dev, status.st_ino), status.st_size
        if identity in seen:
            raise InvalidInput(f"{format_path(path)} is given twice, which would count its rows twice; name it once")
        seen.add(identity)
    if not sizes:
        raise InvalidInput("no file is given; name at least one")
    return sizes


def format_path(path: FilePath) -> str:
    return "standard input" if fspath(path) == STANDARD_INPUT else fspath(path)


def parse_partitions(path: str) -> dict[str, str | None]:
    """The name and value in each directory of `path` that has the form name=value."""
    pairs = (directory.partition("=") for directory in Path(path).parent.parts)
    return {unquote(name): None if text == _HIVE_NULL else unquote(text) for name, mark, text in pairs if name and mark}


def _expand_path(path: FilePath) -> list[FilePath]:
    """An existing name is never a pattern."""
    name = os.path.expanduser(path)  # noqa: PTH111 (Path would also normalize the pattern)
    if name == STANDARD_INPUT:
        return [path]
    if os.path.isdir(name):  # noqa: PTH112 (unlike Path.is_dir, it reports no error)
        return _list_directory(Path(name))
    if os.path.lexists(name) or glob.escape(name) == name:
        return [path]
    matches = [match for match in map(Path, sorted(glob.glob(name, recursive=True))) if _is_visible(match)]  # noqa: PTH207
    # With **, a directory's files are matches too.
    files = [file for match in matches for file in ([match] if "**" in name else _expand_path(match))]
    if not (files := [file for file in files if not Path(file).is_dir()]):
        raise InvalidInput(f"{path}: no file matches this pattern; check the path")
    for directory in {parent for file in files for parent in Path(file).parents}:
        _reject_table_log(directory)
    return files


def _list_directory(directory: Path) -> list[FilePath]:
    try:
        files = list(_iter_files(directory))
        for file in files:
            with file.open("rb") as stream:
                if stream.read(len(PARQUET_SIGNATURE)) != PARQUET_SIGNATURE:
                    raise InvalidInput(
                        f"{file} isn't Parquet, and a directory is read only if all its files are; "
                        f"choose the files with a pattern, such as '{directory / '*.csv'}'"
                    )
    except OSError as error:
        raise InvalidInput(f"{error.filename} can't be read ({error.strerror}); check its permissions") from None
    if not files:
        raise InvalidInput(f"{directory}: this directory holds no Parquet file; check the path")
    return list(files)


def _iter_files(directory: Path) -> Iterator[Path]:
    _reject_table_log(directory)
    for entry in filter(_is_visible, sorted(directory.iterdir())):
        yield from _iter_files(entry) if entry.is_dir() else [entry]


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(_HIDDEN_PREFIXES) or "=" in path.name


def _reject_table_log(directory: Path) -> None:
    if any((directory / name).is_dir() for name in _TABLE_LOGS):
        raise InvalidInput(
            f"{directory} is a Delta or Hudi table, whose files also hold old versions of its rows; "
            "read it with that format's library, and pass the result"
        )
