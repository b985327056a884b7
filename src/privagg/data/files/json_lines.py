"""JSON Lines: an object or a list on each line. A list inside an object gives one column per element."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from privagg.data.files.cells import chunk_rows
from privagg.data.files.numerals import NumberParser
from privagg.data.files.table import NO_ROWS, Chunk, OpenFile, Table, number_columns
from privagg.data.files.text import iter_nonblank_lines
from privagg.data.files.typed import flatten_names, infer_list_length
from privagg.errors import Arg, InvalidInput

_DECODER = json.JSONDecoder(parse_int=str)  # A long identifier keeps every digit, and can't overflow.
_SAMPLE_RECORDS = 100


def is_json_lines(file: OpenFile) -> bool:
    """Two lines are tried, so that no one record can turn the others into delimited text."""
    has_suffix = not {".json", ".jsonl", ".ndjson"}.isdisjoint(Path(file.name).suffixes)
    lines = islice(iter_nonblank_lines(file, file.options.skip), 2)
    return has_suffix or any(isinstance(_decode_json(line), dict | list) for _, line in lines)


def open_json_lines(file: OpenFile) -> Table:
    """Names and their order are published, so no single record may decide them. Every record must have the keys that
    are used. Unless the user lists them, the first two records must agree on their order, or with privacy ids all must.
    """
    options, lines = file.options, iter_nonblank_lines(file, file.options.skip)
    if not (first := next(lines, None)):
        raise InvalidInput(NO_ROWS)
    has_names = not first[1].lstrip().startswith("[")
    records = ((line[0], _parse_record(*line, has_names, options.columns or ())) for line in chain([first], lines))
    sample = list(islice(records, _SAMPLE_RECORDS))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    lengths = {key: infer_list_length([_get_length(record.get(key)) for _, record in sample]) for key in keys}
    names, fields = flatten_names(lengths)

    def iter_rows(requested: set[str]) -> Iterator[tuple[int, list[object]]]:
        excluded = set(map(_fold_key, options.exclude)) - requested

        def is_used(key: str) -> bool:
            return _fold_key(key) in requested if options.columns else _fold_key(key) not in excluded

        used = list(filter(is_used, keys))
        for index, (number, record) in enumerate(chain(sample, records)):
            ordered = list if (index < 2 or file.id_name) and options.columns is None else sorted
            is_valid = list(record) == keys or ordered(filter(is_used, record)) == ordered(used)
            row: list[object] = []
            for key, length in lengths.items():
                if _get_length(value := record.get(key)) == length:
                    row += value if isinstance(value, list) else [value]
                else:
                    is_valid &= value is None or key not in used
                    row += [None] * (length or 1)
            if not is_valid:
                raise InvalidInput(
                    t"line {number} has other keys or lengths than the rest, or another order; "
                    t"write null for a missing value, or list the keys with {Arg('columns')}"
                )
            yield number, row

    def iter_chunks(numeric: list[int], textual: list[int]) -> Iterator[Chunk]:
        return chunk_rows(iter_rows({_fold_key(fields[column][0]) for column in numeric + textual}), numeric, textual)

    return Table(names, iter_chunks, NumberParser(options), "line", has_names)


def _decode_json(line: str) -> object:
    try:
        return _DECODER.decode(line)
    except ValueError, RecursionError:
        return None


def _parse_record(number: int, line: str, has_names: bool, selected: Sequence[str]) -> dict[str, object]:
    record = _decode_json(line)
    if not has_names and isinstance(record, list) and not any(isinstance(cell, list | dict) for cell in record):
        return dict(zip(number_columns(len(record)), record, strict=True))
    if not has_names or not isinstance(record, dict):
        raise InvalidInput(f"line {number} isn't one JSON record; write only objects, or only lists of values")
    absent = [name for name in selected if name not in record and _fold_key(name) not in map(_fold_key, record)]
    return record | dict.fromkeys(absent)


def _get_length(value: object) -> int | None:
    """0 for a scalar, and None for null or an empty list."""
    return (len(value) or None) if isinstance(value, list) else None if value is None else 0


def _fold_key(name: str) -> str:
    """The form shared by all keys that an option's `name` may match."""
    return name.strip().partition("[")[0].casefold()
