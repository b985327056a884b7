"""Parquet, with the guarantee and the notes in its metadata."""

import json
from pathlib import Path

from privagg.aggregation.columns import Column
from privagg.aggregation.files.document import Document
from privagg.aggregation.frame import make_frame
from privagg.data.forks import call_outside_fork


def write_parquet(document: Document, path: Path) -> None:
    title, lines = document.result.build_summary()
    record = {"title": title, "guarantee": document.result.guarantee.to_dict(), "summary": lines}
    call_outside_fork(_write_columns, document.build_columns(), path, json.dumps(record))


def _write_columns(columns: list[Column], path: Path, metadata: str) -> None:
    with path.open("wb") as file:
        make_frame(columns, "polars").write_parquet(file, metadata={"privagg": metadata})
