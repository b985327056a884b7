"""Normalizes privacy ids. A person whose id has two spellings would count twice. Proof: docs/proofs/rows.md."""

import re
from array import array
from decimal import Decimal
from uuid import UUID

import numpy as np

from privagg.data.grouping.factors import Factors, check_exact_floats, factorize
from privagg.data.grouping.keys import canonicalize, fold_text
from privagg.errors import Arg, InvalidInput

_FLOAT = re.compile(r"-?[0-9]{1,40}(,0|e[+-][0-9]{2}|\.[0-9]{1,40}(e[+-]?[0-9]{1,2})?)")
_UUID = re.compile(r"\{?[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}\}?")
_UUID_BYTES = 16


def normalize_typed_ids(ids: Factors) -> Factors:
    """Rejects missing and inexact ids, and merges each integer with its text."""
    types = {int} if isinstance(ids.values, array) else set(map(type, ids.values))
    if float in types:
        check_exact_floats(ids, "groups")
    if ids.indices.min(initial=0) < 0:
        raise InvalidInput(
            t"row {ids.indices.argmin()} has no group in {Arg('groups')}; give it a privacy id, or remove the row"
        )
    if not types <= {str, int, float}:
        ids = check_exact_floats(ids.map_values(canonicalize), "groups")
        types = set(map(type, ids.values))
    return ids.map_values(normalize_typed_id) if str in types and len(types) > 1 else ids  # Otherwise nothing merges.


def normalize_text_ids(ids: Factors) -> Factors:
    merged = factorize(np.fromiter(map(normalize_text_id, ids.values), object, len(ids.values)))
    return Factors(np.append(merged.indices, -1)[ids.indices], merged.values)


def normalize_typed_id(cell: object) -> object:
    """Converts an integer to its digits, since a loader may mix integers and text in one column."""
    return str(int(cell)) if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()) else cell


def normalize_text_id(text: str) -> str | None:
    """`fold_text`, and one spelling for 100000, 100000.0 and 1e+05, and for a UUID and its bytes."""
    text = fold_text(text)
    if _UUID.fullmatch(text):
        text = fold_text(format_bytes(UUID(text).bytes))
    if _FLOAT.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')):z.40f}".rstrip("0").rstrip(".")
    return text or None


def format_bytes(cell: bytes) -> str:
    """A binary cell as text. 16 bytes are a UUID unless they are printable, as older writers store text this way."""
    text = cell.decode(errors="surrogateescape")
    if len(cell) == _UUID_BYTES and not "".join(text.split()).isprintable():
        return str(UUID(bytes=cell))
    return cell.decode(errors="backslashreplace").strip()
