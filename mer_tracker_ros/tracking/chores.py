"""Slow jobs that no track waits for, done a piece at a time so that no tick is held up for long."""

from collections.abc import Iterator
from enum import IntEnum

_PIECE_EVERY_NS = 6_000_000


class Job(IntEnum):
    """In order of precedence."""

    SURVEY = 0
    RECOVERY = 1


class Chores:
    """They are paced by the measurements' times, never by the clock or the output rate."""

    def __init__(self) -> None:
        self._jobs: dict[Job, Iterator[None]] = {}
        self._worked_until_ns = 0

    def begin(self, job: Job, pieces: Iterator[None]) -> None:
        """It yields after each piece, of about as much work as a set of frames."""
        self._jobs[job] = pieces

    def is_busy(self, job: Job) -> bool:
        return job in self._jobs

    def drop(self, job: Job) -> None:
        self._jobs.pop(job, None)

    def skip_to(self, t_ns: int) -> None:
        """The pieces that are due until then come later instead."""
        self._worked_until_ns = t_ns

    def work_until(self, t_ns: int) -> None:
        while self._jobs and self._worked_until_ns + _PIECE_EVERY_NS <= t_ns:
            self._worked_until_ns += _PIECE_EVERY_NS
            if next(self._jobs[job := min(self._jobs)], self) is self:
                del self._jobs[job]
        if not self._jobs:
            self._worked_until_ns = t_ns
