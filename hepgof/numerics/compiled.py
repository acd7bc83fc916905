"""Loops compiled by numba, whose machine code is kept on disk where that is possible."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """numba's cache, for which a full disk or another user's file only costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` without the GIL, as `@compiled` or `@compiled(fastmath=...)`.

    On a read-only installation with no writable home, each process compiles for itself.
    """
    if function is None:
        return functools.partial(compiled, **options)
    loop: Any = numba.njit(nogil=True, **options)(function)
    if loop is not function:  # it is, under NUMBA_DISABLE_JIT
        with contextlib.suppress(RuntimeError):  # no folder can be written
            loop._cache = _OptionalCache(function)
    return loop
