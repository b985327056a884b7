"""Splits files into their values and their columns of each role."""

from dataclasses import replace

from privagg.data.files.reading import Files
from privagg.data.sources.base import Roles
from privagg.data.sources.memory import to_weights
from privagg.data.sources.records import Records
from privagg.errors import Arg, InvalidInput


def read_file_records(files: Files, roles: Roles, columns: list[str] | None) -> Records:
    """Reads a `Files`, whose key and privacy id columns are text."""
    names = roles.require_column_names("file")
    if columns is not None:
        if files.options.columns:
            raise InvalidInput(t"{Arg('columns')} is given in the call and in FileOptions; give it once")
        files = replace(files, options=replace(files.options, columns=columns))
    key_names, weight_name = tuple(names.get("per", ())), next(iter(names.get("weights", ())), None)
    id_name = next(iter(names.get("groups", ())), None)
    rows, labels = files.read_numbers(key_names, weight_name, id_name)
    if weight_name is not None:
        weights = to_weights(rows.select_columns(slice(-1, None)))
        rows = replace(rows.select_columns(slice(-1)), weights=weights)
    privacy_ids = None if id_name is None else labels[-1]
    return Records(rows, key_names, labels[: len(key_names)], privacy_ids, untyped=True)
