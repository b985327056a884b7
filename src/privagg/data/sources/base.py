"""The protocol that every kind of input implements."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple, Protocol

from privagg.data.grouping.contributions import Contributions
from privagg.data.grouping.factors import to_python_value
from privagg.data.grouping.keys import Codebook, Key
from privagg.data.value_types import ValueType
from privagg.errors import Arg, InvalidInput

MULTIPLE_ID_COLUMNS = t"{Arg('groups')} names one column of privacy ids; for one answer for each key, use {Arg('per')}"
INVALID_WEIGHTS = t"{Arg('weights')} must be the name of one column, or exactly one number for each row"


class Roles(NamedTuple):
    """The parameters that select non-value columns, by name or with one entry per row. Sources iterate over them."""

    per: Any = None
    groups: Any = None
    weights: Any = None

    def require_column_names(self, source_kind: str) -> dict[str, list[str]]:
        """Returns each role's column names, for a source whose rows can't be aligned with an array."""
        names = {role: parse_column_names(value) for role, value in self._asdict().items() if value is not None}
        for role in names:
            if not names[role]:
                raise InvalidInput(
                    t"{Arg(role)} must name a column of the {source_kind}; add it as one and pass its name"
                )
        check_role_names(names)
        return names


class Schema(NamedTuple):
    """The public properties of an input, which all its partitions share."""

    column_count: int
    columns: tuple[str, ...] | None
    key_names: tuple[str, ...] = ()
    library: str | None = None
    untyped: bool = False
    """Whether the key columns are a file's text."""
    value_types: tuple[ValueType, ...] | None = None


class Source(Protocol):
    """An input that is split by `Roles`. `load_dataset` calls each method once, in this order. Neither draws noise."""

    def scan_keys(self, public: bool) -> tuple[Schema, Sequence[Key], Sequence[set[str]]]:
        """Validates the input. Returns its distinct keys, or if `public`, only each key column's `get_key_kinds`."""

    def encode_rows(self, codebook: Codebook | None, merge_groups: bool) -> Contributions:
        """Encodes the keys. If `merge_groups`, each privacy id's rows in one key become one row."""


def parse_column_names(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return list(map(str, items)) if all(isinstance(item, str | int) for item in items) else []


def parse_value_columns(columns: Any) -> list[str] | None:
    """Parses `columns=`, which is one name or several."""
    if columns is None:
        return None
    is_collection = isinstance(columns, Iterable) and not isinstance(columns, str | Set)  # A set has no order.
    items = [to_python_value(item) for item in columns] if is_collection else [columns]
    if not (names := parse_column_names(items)):
        raise InvalidInput(t"{Arg('columns')} must be a list of one or more column names")
    if len(set(names)) < len(names):
        raise InvalidInput(t"{Arg('columns')} names a column twice; name each once")
    return names


def check_role_names(names: dict[str, list[str]]) -> None:
    if len(names.get("groups", ())) > 1:
        raise InvalidInput(MULTIPLE_ID_COLUMNS)
    if len(names.get("weights", ())) > 1:
        raise InvalidInput(INVALID_WEIGHTS)
    if len(set(labels := [*names.get("per", ()), *names.get("groups", ())])) < len(labels):
        per, groups = Arg("per"), Arg("groups")
        raise InvalidInput(t"a column is named twice in {per} and {groups}; {per} names the keys, {groups} the person")
    if set(labels) & set(names.get("weights", ())):
        raise InvalidInput(t"{Arg('weights')} names a column of {Arg('per')} or {Arg('groups')}; name another")
