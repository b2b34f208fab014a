"""How kernels are compiled: on first use, cached on disk, to run without the GIL. Indices are not checked."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function, nogil: bool = True, **options: Any) -> _Function:
    # No fast-math: with it, a kernel rounds differently when freshly compiled and when loaded from the cache.
    compiled = numba.njit(nogil=nogil, error_model="numpy", **options)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # neither the package's folder nor the user's cache can be written, as in some containers
        _warn_uncached()
    return cast(_Function, compiled)


@functools.cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning("every start will compile; set NUMBA_CACHE_DIR to a folder that can be written")


def lean(function: _Function, **options: Any) -> _Function:
    """Counts no references to arrays, which is slow in loops. It must neither make an array nor be returned one."""
    return kernel(function, _nrt=False, **options)


def brief(function: _Function) -> _Function:
    """A lean kernel that keeps the GIL, since getting it back from another thread would take longer than it does."""
    return lean(function, nogil=False)


def inlined(function: _Function) -> _Function:
    """A short lean kernel, which is copied into its callers."""
    return lean(function, forceinline=True)
