"""A disk cache for compiled loops that never serves stale code. It extends Numba's private classes."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime.nrt import rtsys

_RUNTIME_PREFIX = b"NRT_"
"""Of the symbols of Numba's runtime, which machine code names if it allocates or counts references."""


@cache
def hash_compiled_sources() -> dict[Path, bytes]:
    """A digest of each of the package's files that a loop may take code or constants from."""
    sources = {path: path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))}
    return {
        path: hashlib.sha256(source).digest()
        for path, source in sources.items()
        if b"from privagg.compiling " in source or b"from numba" in source
    }


class _LabelledFiles(IndexDataCacheFile):
    """Each file stores its key. Numba's index alone can point to other code, after a race or a failed write."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == (self._version, self._source_stamp, key) else None


class _OptionalCache(FunctionCache):
    """A cache only saves time, so a damaged file or a full disk means compiling again, and never an error."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first imports the whole compiler, and SciPy, which takes a third of a short command.
            # Cached code needs neither, unless it hashes strings, which no loop does.
            data = self._cache_file.load(self._index_key(sig, target_context.codegen()))
            if _RUNTIME_PREFIX in self._cache_file._dump(data):  # the runtime is compiled anew in each process
                rtsys.initialize(target_context)
            return data and self._impl.rebuild(target_context, data)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(Exception):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def attach_cache(dispatcher: Any) -> None:
    """Each private attribute is read before it is replaced, so a renamed one raises AttributeError."""
    loop_cache = _OptionalCache(dispatcher.py_func)
    # Numba watches only the loop's own file, but the machine code includes what it calls in other files.
    stamp = loop_cache._cache_file._source_stamp, *hash_compiled_sources().values()
    loop_cache._cache_file = _LabelledFiles(loop_cache.cache_path, loop_cache._impl.filename_base, stamp)
    dispatcher._cache = loop_cache
