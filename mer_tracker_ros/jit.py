"""How kernels are compiled: on first use, cached on disk, to run without the GIL. Indices are not checked."""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba


def kernel[Function: Callable[..., Any]](function: Function, nogil: bool = True, **options: Any) -> Function:
    # No fast-math: with it, a kernel rounds differently when freshly compiled and when loaded from the cache.
    compiled = numba.njit(nogil=nogil, error_model="numpy", **options)(function)
    try:
        compiled.enable_caching()
        # Numba's own stamp is of this one file, and would miss a change in a kernel or constant from another.
        compiled._cache._cache_file._source_stamp = _digest(Path(function.__code__.co_filename))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written, as in some containers
        _warn_uncached()
    return cast(Function, compiled)


@functools.cache
def _digest(source: Path) -> str:
    """Of this file and of all in the package that it imports, directly or not."""
    files = [source]
    for file in files:
        files += [imported for imported in _read(file)[1] if imported not in files]
    return hashlib.sha256(b"".join(_read(file)[0] for file in files)).hexdigest()


@functools.cache
def _read(source: Path) -> tuple[bytes, list[Path]]:
    """Its text, and the modules that it imports from or imports whole."""
    text, package, files = source.read_text("utf-8"), Path(__file__).parent, []
    for module, names in re.findall(r"\nfrom mer_tracker_ros\.(\S+) import (.*)", text):
        path = package.joinpath(*module.split("."))
        modules = [path / name for name in re.findall(r"\w+", names)] if path.is_dir() else [path]
        files += [one.with_suffix(".py") for one in modules]
    return text.encode(), [file for file in files if file.is_file()]


@functools.cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning("every start will compile; set NUMBA_CACHE_DIR to a folder that can be written")


def lean[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Counts no references to arrays, which is slow in loops. It must neither make an array nor be returned one."""
    return kernel(function, _nrt=False, **options)


def brief[Function: Callable[..., Any]](function: Function) -> Function:
    """A lean kernel that keeps the GIL, since getting it back from another thread would take longer than it does."""
    return lean(function, nogil=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A short lean kernel, which is copied into its callers."""
    return lean(function, forceinline=True)
