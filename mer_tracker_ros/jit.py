"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk and run without the GIL. Indices are not checked."""
    # No fast-math: with it, a kernel rounds differently when freshly compiled and when loaded from the cache.
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
