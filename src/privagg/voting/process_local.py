"""State that all copies in one process share, and that no other process can reach. Proof: docs/proofs/shards.md."""

import os
from typing import Any, Self
from uuid import uuid4

_process_id = uuid4().hex  # unlike a PID, it is never reused
_exported: dict[str, ProcessLocal[Any]] = {}


class ProcessLocal[T]:
    """Holds a value for the process that created it.

    In that process, every copy and unpickled object is this same holder. In any other, forked or not, `get_value`
    returns None. So a count of spent budget can't be duplicated.
    """

    def __init__(self, value: T | None) -> None:
        self._value, self._process_id, self._key = value, _process_id, uuid4().hex

    def get_value(self) -> T | None:
        return self._value if self._process_id == _process_id else None

    def export_as(self, key: str) -> None:
        """Let `find_exported(key)` return this holder for the rest of the process's life."""
        if self.get_value() is not None:
            _exported[key] = self

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self.export_as(self._key)
        return find_exported, (self._key,)


def find_exported(key: str) -> ProcessLocal[Any]:
    """The holder that this process exported under `key`, or else an empty one with that key."""
    if (holder := _exported.get(key)) is None:
        holder = ProcessLocal(None)
        holder._key = key  # if it is pickled back to its own process, it resolves again
    return holder


def _reset_process_id() -> None:
    global _process_id
    _process_id = uuid4().hex


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_process_id)
