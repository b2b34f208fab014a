"""The ticks that wait for the tracker, and what is shed when it cannot keep up."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, Tick

MAX_WAITING_TICKS = 300
_UNHURRIED_WAIT, _STRAINED_WAIT = 0.05, 0.4  # of the last stretch of the longest wait
_EASING_S = 0.1
_MIN_EFFORT, _EFFORT_RETURN = 0.4, 0.02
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

    def put(self, run: Run, tick: Tick, last_input_ns: int) -> None:
        now_s = time.monotonic()
        with self._changed:
            if self._waiting and (now_s - self._waiting[0][0] > self._max_wait_s or len(self) >= MAX_WAITING_TICKS):
                self.shed_ticks += len(self._waiting)
                tick = _with_newest_images([old.tick for _, old in self._waiting if old.run is run], tick)
                self._waiting.clear()
            self._waiting.append((now_s, Handover(run, tick, last_input_ns)))
            self._changed.notify()

    def forget_measurements(self) -> None:
        with self._changed:
            self._waiting = deque((t_s, replace(one, tick=replace(one.tick, steps=()))) for t_s, one in self._waiting)

    def take(self, known_run: int | None, timeout_s: float) -> Handover | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, timeout_s):
                return None
            put_s, handover = self._waiting.popleft()
        tick, run = handover.tick, handover.run
        waited = 1 - (put_s + self._max_wait_s - time.monotonic()) / min(self._max_wait_s, _EASING_S)
        # It falls at once, and returns over some ticks, so that a machine that is always too slow finds a level.
        affordable = 1 - (waited - _UNHURRIED_WAIT) / (_STRAINED_WAIT - _UNHURRIED_WAIT) * (1 - _MIN_EFFORT)
        self.effort = max(min(affordable, self.effort + _EFFORT_RETURN, 1.0), _MIN_EFFORT)
        self._hurried_ticks = _HURRIED_TICKS if self.effort < 1 else max(self._hurried_ticks - 1, 0)
        if self.is_hurried:
            tick = replace(tick, is_hurried=True, effort=self.effort)
        self.strained_ticks += self.effort == _MIN_EFFORT
        return Handover(None if run and run.number == known_run else run, tick, handover.last_input_ns)


def _with_newest_images(shed: list[Tick], tick: Tick) -> Tick:
    """Each camera's newest frame and depth are what lets the tracker find its parts again."""
    steps: list[EventStep | FrameStep | DepthView] = [step for step in tick.steps if isinstance(step, EventStep)]
    framed: set[int] = set()
    depths: dict[int, DepthView] = {}
    for step in reversed([step for one in (*shed, tick) for step in one.steps]):
        if isinstance(step, DepthView):
            depths.setdefault(step.camera, step)
        elif isinstance(step, FrameStep) and (views := tuple(v for v in step.views if v.camera not in framed)):
            framed.update(view.camera for view in views)
            steps.append(replace(step, views=views))
    return replace(tick, steps=tuple(sorted([*depths.values(), *steps], key=lambda step: step.t_ns)))
