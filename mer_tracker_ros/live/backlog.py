"""The ticks that wait for the tracker."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from mer_tracker_ros.live import shedding
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick

MAX_WAITING_TICKS = 300
_MAX_MERGED_EVENTS_S = 0.2
_EFFORT_RETURN = 0.02  # per tick
_HURRIED_TICKS = 150  # after the last that had to wait


@dataclass(frozen=True)
class Run:
    """A stretch of ticks with one rig and one clock."""

    number: int
    rig: Rig
    epoch: int  # changes when time jumps, so that nothing from before still holds


@dataclass(frozen=True)
class Handover:
    run: Run | None  # None if the taker has it already
    tick: Tick
    last_input_ns: int  # on the host's clock: when the message that completed the tick was received


class Backlog:
    """One thread puts and another takes."""

    def __init__(self, max_wait_s: float) -> None:
        self.shed_ticks = self.strained_ticks = 0
        self.effort, self._hurried_ticks = 1.0, 0
        self._max_wait_s = max_wait_s
        self._waiting: deque[tuple[float, Handover]] = deque()
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_hurried(self) -> bool:
        return self._hurried_ticks > 0

    @property
    def strain(self) -> float:
        """Of the tick that has waited longest."""
        with self._changed:
            waited_s = time.monotonic() - self._waiting[0][0] if self._waiting else 0.0
        return shedding.strain_of(waited_s, self._max_wait_s)

    def put(self, run: Run, tick: Tick, last_input_ns: int) -> None:
        with self._changed:
            if self.strain > 1 or len(self) >= MAX_WAITING_TICKS:
                self.shed_ticks += len(self._waiting)
                shed = [old.tick for _, old in self._waiting if old.run is run]
                tick = shedding.merged(shed, tick, round(min(2 * self._max_wait_s, _MAX_MERGED_EVENTS_S) * NS_PER_S))
                self._waiting.clear()
            self._waiting.append((time.monotonic(), Handover(run, tick, last_input_ns)))
            self._changed.notify()

    def forget_measurements(self) -> None:
        with self._changed:
            self._waiting = deque((t_s, replace(one, tick=replace(one.tick, steps=()))) for t_s, one in self._waiting)

    def take(self, known_run: int | None, timeout_s: float) -> Handover | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, timeout_s):
                return None
            strain, (_, handover) = self.strain, self._waiting.popleft()
            tick, run = handover.tick, handover.run
            if strain > shedding.MIN_EFFORT_STRAIN:
                tick = shedding.without_overtaken_images(tick, [one.tick for _, one in self._waiting if one.run is run])
        # It falls at once, and returns over some ticks, so that a machine that is always too slow finds a level.
        self.effort = min(shedding.affordable_effort(strain), self.effort + _EFFORT_RETURN)
        self._hurried_ticks = _HURRIED_TICKS if self.effort < 1 else max(self._hurried_ticks - 1, 0)
        if self.is_hurried:
            tick = replace(tick, is_hurried=strain < shedding.LATE_ANYWAY_STRAIN, effort=self.effort)
        self.strained_ticks += self.effort == shedding.MIN_EFFORT
        return Handover(None if run and run.number == known_run else run, tick, handover.last_input_ns)
