"""Ctrl-C that cannot land while Numba builds a kernel's result, where an exception crashes the process."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

_SOON_S = 0.001
_IF_SWALLOWED_S = 2.0  # Numba also drops an exception that lands while it examines arguments


def _is_inside_numba(frame: FrameType | None) -> bool:
    modules = [one.f_globals.get("__name__", "") for one, _ in walk_stack(frame)]
    return modules[0].startswith("namedtuple_") or "numba.core.serialize" in modules


@contextmanager
def safe_interrupts() -> Iterator[None]:
    """A handler of the caller's own is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    retries: list[threading.Timer] = []

    def interrupt(_: int, frame: FrameType | None) -> None:
        must_wait = _is_inside_numba(frame)
        retries.append(threading.Timer(_SOON_S if must_wait else _IF_SWALLOWED_S, _thread.interrupt_main))
        retries[-1].start()
        if not must_wait:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        for retry in retries:
            retry.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
