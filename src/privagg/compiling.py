"""How every inner loop is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from numba import njit

lazy from privagg.loop_cache import attach_cache

# A C wrapper serves only a loop that is passed as a value, and compiles the body a second time.
_DEFAULTS: frozendict[str, Any] = frozendict(nogil=True, no_cfunc_wrapper=True)


def compile_loop[Loop: Callable[..., Any]](**options: Any) -> Callable[[Loop], Loop]:
    """Numba's `njit` without the GIL, cached on disk where that works."""

    def decorate_loop(loop: Loop) -> Loop:
        dispatcher = njit(**_DEFAULTS | options)(loop)
        # This fails if no directory is writable, if NUMBA_DISABLE_JIT is set, or if Numba's private names change.
        with suppress(RuntimeError, AttributeError, ImportError, TypeError):
            attach_cache(dispatcher)
        return cast(Loop, dispatcher)

    return decorate_loop


compile_inner = compile_loop(error_model="numpy", _nrt=False)
"""For a function that allocates nothing, and so needs no reference counts on its arrays."""

compile_private = compile_loop(error_model="numpy", _nrt=False, no_cpython_wrapper=True)
"""The same for a function that only compiled code calls. It compiles faster, and a call from Python would crash."""
