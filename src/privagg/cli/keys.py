"""Converts --per, --keys and --max-keys to the library's arguments."""

import csv
import io
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from privagg.cli.options import split_names
from privagg.cli.output import is_same_file
from privagg.errors import InvalidInput
lazy from privagg.aggregation.files.delimited import format_text_cell
lazy from privagg.data.grouping.keys import MAX_KEYS, canonicalize_text

_SEPARATORS = {".txt": "\t,;", ".tsv": "\t", ".csv": ",;\t"}
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".gz")
_MAX_BYTES = 200_000_000


def get_key_files(keys: list[str] | None) -> list[Path]:
    """Only the suffix distinguishes a file from a list, so a mistyped path is never charged as a key."""
    return [Path(text) for text in keys or () if Path(text).suffix.lower() in (*_SEPARATORS, *_OTHER_TABLES)]


def parse_table_arguments(
    per: list[str] | None, keys: list[str] | None, max_keys: int | None, data: Sequence[Path]
) -> dict[str, Any]:
    """`per=`, `keys=` and `max_keys=` for a statistic of the files `data`."""
    columns = split_names("--per", per)
    if not columns or not keys:
        return {"per": columns or None, "keys": keys or None, "max_keys": max_keys}
    if not (files := get_key_files(keys)):
        listed = _combine_keys(keys, columns)
    elif len(keys) > 1:
        raise InvalidInput("--keys takes one file, or else lists: put all the keys in the file")
    elif any(is_same_file(files[0], source) for source in data):
        raise InvalidInput(
            "--keys names the data itself, whose keys are private: give a public list, or leave out --keys"
        )
    else:
        listed = _read_keys(files[0], columns)
    listed = [tuple(map(canonicalize_text, key)) for key in listed]  # so that 2020 is a number, listed or selected
    if files:  # A frame's table may have keys that are equal in a file, such as "" and None, or " a" and "a".
        listed = list(dict.fromkeys(listed))
    return {"per": columns, "keys": listed if len(columns) > 1 else [key for (key,) in listed], "max_keys": max_keys}


def _combine_keys(texts: list[str], columns: list[str]) -> list[tuple[str, ...]]:
    if len(columns) == 1:
        return [(key,) for key in split_names("--keys", texts)]
    lists = [split_names("--keys", [text]) for text in texts]
    if len(lists) != len(columns):
        raise InvalidInput(
            f"--per names {len(columns)} columns: give --keys once for each, in that order, or give a .csv file of keys"
        )
    if prod(map(len, lists)) > MAX_KEYS:
        raise InvalidInput(f"the --keys lists make more than {MAX_KEYS:,} combinations: shorten them")
    return list(product(*lists))


def _read_keys(path: Path, columns: list[str]) -> list[tuple[Any, ...]]:
    """The named columns of a table with a header, or else a key on each line."""
    text, separators = read_list("--keys", path), _SEPARATORS[path.suffix.lower()]
    expected = [name.casefold() for name in columns]
    for separator in separators:
        header = [name.casefold() for name in _parse_records(text.partition("\n")[0], separator)[0]]
        if set(expected) <= set(header):
            records, indices = _parse_records(text, separator)[1:], list(map(header.index, expected))
            break
    else:
        header, records, indices = expected, _parse_records(text, separators[0]), list(range(len(columns)))
    width = len(header)
    if any(len(record) != width for record in records):
        raise InvalidInput(
            f"not every line of --keys {path} has {width} cell{'s' * (width > 1)}: start the file with a header that "
            f"names {', '.join(columns)}, and put a key that holds a comma in double quotes"
        )
    # A table that we wrote has a row for each margin, which isn't a key.
    flags = [index for index, name in enumerate(header) if name.removesuffix("_is_total") in set(expected) - {name}]
    records = [record for record in records if not any(record[index].lower() == "true" for index in flags)]
    return [tuple(_parse_key_cell(record[index]) for index in indices) for record in records]


def _parse_key_cell(cell: str) -> str | None:
    """Inverts `format_text_cell`, so that our CSV output lists its own keys. An empty cell is the missing key."""
    is_marked = cell.startswith("'") and format_text_cell(cell[1:]).lstrip('"').startswith("'")
    return cell[is_marked:] or None


def read_list(flag: str, path: Path) -> str:
    """The text of a file of public keys or labels."""
    if path.suffix.lower() in _OTHER_TABLES:
        raise InvalidInput(f"{flag} can't read {path}: save it as a .csv or .txt file")
    try:
        if path.expanduser().stat().st_size > _MAX_BYTES:
            raise InvalidInput(f"{flag} {path} is larger than {_MAX_BYTES // 10**6} MB: list each one once")
        text = path.expanduser().read_text(encoding="utf-8-sig").lstrip("\n")
    except OSError as error:
        raise InvalidInput(f"can't read {flag} {path} ({error.strerror}): check the path") from error
    except UnicodeError:
        raise InvalidInput(f"{flag} {path} isn't UTF-8 text: save it as UTF-8") from None
    if not text.strip():
        raise InvalidInput(f"{flag} {path} is empty: put one on each line")
    return text


def _parse_records(text: str, separator: str) -> list[list[str]]:
    try:
        lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [cells for line in lines if any(cells := [cell.strip() for cell in line])] or [[]]
    except csv.Error as error:
        raise InvalidInput(f"can't read the --keys file ({error}): put a key on each line") from None
