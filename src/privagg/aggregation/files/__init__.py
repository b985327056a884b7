"""Writes a result to a file, with its guarantee and its notes."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from privagg.aggregation.files.document import Document
from privagg.atomic import replace_files
from privagg.display import format_summary
from privagg.errors import Arg, InvalidInput
lazy from privagg.aggregation.files.delimited import format_csv
lazy from privagg.aggregation.files.parquet import write_parquet
lazy from privagg.aggregation.files.workbook import write_workbook

__all__ = ["SUFFIXES", "Document", "list_output_paths", "write_document"]

_WRITERS: dict[str, Callable[[Document, Path], None]] = {
    ".csv": lambda document, path: _write_text(format_csv(document), path),
    ".xlsx": lambda document, path: write_workbook(document, path),
    ".parquet": lambda document, path: write_parquet(document, path),
    ".json": lambda document, path: _write_text(_format_json(document), path),
    ".npy": lambda document, path: np.save(path, document.build_array(), allow_pickle=False),
}
SUFFIXES = tuple(_WRITERS)


def list_output_paths(path: Path) -> list[Path]:
    """The file, and then the file for its notes if the format has no room for them."""
    return [path, path.with_name(f"{path.name}.notes.txt")] if path.suffix.lower() in (".csv", ".npy") else [path]


def write_document(document: Document, path: str | os.PathLike[str]) -> None:
    """Replace `path`, in the format that its suffix names. If a write fails, no file changes."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in SUFFIXES:
        raise InvalidInput(t"{Arg('path', bare=True)} must end in one of {', '.join(SUFFIXES)}, not {str(path)!r}")
    target = Path(path).expanduser()
    with replace_files(list_output_paths(target)) as (temp_path, *notes_paths):
        _WRITERS[target.suffix.lower()](document, temp_path)
        for notes_path in notes_paths:
            _write_text(format_summary(*document.result.build_summary()), notes_path)


def _format_json(document: Document) -> str:
    """Strict JSON on one line, with null for a number that isn't finite."""
    return json.dumps(json.loads(json.dumps(document.build_record()), parse_constant=lambda _: None))


def _write_text(text: str, path: Path) -> None:
    path.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace", newline="")
