"""Work that a tick's tracks need not wait for. Its order depends on the ticks alone, never on the clock."""

from collections import deque
from collections.abc import Callable, Iterator

_PIECE_EVERY_NS = 6_000_000


class Chores:
    def __init__(self) -> None:
        self._quick: deque[Callable[[], None]] = deque()
        self._slow: dict[str, Iterator[None]] = {}
        self._worked_until_ns = 0

    def add(self, chore: Callable[[], None]) -> None:
        self._quick.append(chore)

    def finish_quick(self) -> None:
        """They know parts by their index, so call this before parts are added or ended."""
        while self._quick:
            self._quick.popleft()()

    def begin(self, kind: str, job: Iterator[None], t_ns: int) -> None:
        """A slow job yields after each piece, of about as much work as a set of frames."""
        if not self._slow:
            self._worked_until_ns = t_ns
        self._slow[kind] = job

    def is_busy(self, kind: str) -> bool:
        return kind in self._slow

    def drop(self, kind: str) -> None:
        self._slow.pop(kind, None)

    def work_until(self, t_ns: int, is_loaded: bool) -> None:
        """The pieces that are due. After a tick that `is_loaded` with frames, one may wait for the next."""
        while self._slow and self._worked_until_ns + _PIECE_EVERY_NS * (1 + 2 * is_loaded) <= t_ns:
            kind, job = next(iter(self._slow.items()))
            self._worked_until_ns = min(self._worked_until_ns + 3 * _PIECE_EVERY_NS, t_ns)
            if next(job, self) is self:
                del self._slow[kind]
