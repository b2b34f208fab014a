"""How kernels are compiled: on first use, cached on disk, to run without the GIL. Indices are not checked."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function, **options: Any) -> _Function:
    # No fast-math: with it, a kernel rounds differently when freshly compiled and when loaded from the cache.
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def lean(function: _Function, **options: Any) -> _Function:
    """Counts no references to arrays, which is slow in loops. It must neither make an array nor be returned one."""
    return kernel(function, _nrt=False, **options)


def inlined(function: _Function) -> _Function:
    """A short lean kernel, which is copied into its callers."""
    return lean(function, forceinline=True)
