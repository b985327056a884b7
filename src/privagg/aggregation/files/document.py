"""A result as the file writers take it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from privagg.aggregation.columns import Column
from privagg.privacy.guarantee import Guarantee


class Summarized(Protocol):
    @property
    def guarantee(self) -> Guarantee: ...
    def build_summary(self) -> tuple[str, list[tuple[str, str]]]: ...


@dataclass(frozen=True)
class Document:
    """Each format calls only the builder that it needs.

    Attributes:
        result: Its summary, which holds the guarantee and the notes, accompanies the values.
        has_header: Whether a CSV file starts with the columns' names.
    """

    result: Summarized
    build_columns: Callable[[], list[Column]]
    build_record: Callable[[], dict[str, Any]]
    build_array: Callable[[], NDArray[Any]]
    has_header: bool = True
