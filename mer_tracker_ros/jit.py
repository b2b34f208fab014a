"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Sums may be reordered so that loops vectorize, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk and run without the GIL. Indices are not checked."""
    return cast(_Function, numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function))
