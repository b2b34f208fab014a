"""Each camera's last few frames and depth images."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import (
    SLICES_PER_S,
    DepthView,
    EventStep,
    EventView,
    FrameStep,
    FrameView,
    Step,
    in_order,
)
from mer_tracker_ros.tracking.finding.lifting import SAME_MOMENT_NS, Snapshot

_KEPT = 4
_STEPS_NS = NS_PER_S // 8
_NEAR_NS = 10_000_000
_MAX_AGE_NS = NS_PER_S // 2


class RecentImages:
    def __init__(self) -> None:
        self._frames: dict[int, deque[FrameView]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._depths: dict[int, deque[DepthView]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._compared_ns = 0
        self._tracked: deque[Step] = deque()

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, DepthView):
                self._depths[step.camera].append(step)
            elif isinstance(step, FrameStep):
                for view in step.views:
                    self._frames[view.camera].append(view)

    def note_tracked(self, step: Step) -> None:
        if isinstance(step, EventStep) and step.is_extra:
            return
        self._tracked.append(step)
        while self._tracked[0].t_ns < step.t_ns - _STEPS_NS:
            self._tracked.popleft()

    def tracked_after(self, t_ns: int) -> list[Step]:
        return in_order(step for step in self._tracked if step.t_ns > t_ns)

    def events_near(self, t_ns: int) -> dict[int, EventView]:
        steps = [step for step in self._tracked if isinstance(step, EventStep) and abs(step.t_ns - t_ns) < _NEAR_NS]
        steps.sort(key=lambda step: -abs(step.t_ns + NS_PER_S // SLICES_PER_S - t_ns))
        return {view.camera: view for step in steps for view in step.views}

    def events_between(self, camera: int, first_ns: int, last_ns: int) -> list[EventView]:
        steps = [step for step in self.tracked_after(first_ns) if isinstance(step, EventStep) and step.t_ns < last_ns]
        return [view for step in steps for view in step.views if view.camera == camera]

    def preceding(self, snapshot: Snapshot) -> Snapshot:
        return Snapshot(
            {
                camera: earlier[-1]
                for camera, view in snapshot.frames.items()
                if (earlier := [other for other in self._frames[camera] if other.t_ns < view.t_ns])
            }
        )

    @property
    def period_s(self) -> float:
        return min(views[-1].period_s for views in self._frames.values())

    @property
    def can_lift(self) -> bool:
        return len(self._frames) > 1 or bool(self._depths)

    def nearest[View: (FrameView, DepthView)](self, t_ns: int) -> Snapshot:
        return self._snapshot(t_ns, lambda after_ns: abs(after_ns) < _MAX_AGE_NS)

    def at(self, t_ns: int) -> Snapshot:
        return self._snapshot(t_ns, lambda after_ns: abs(after_ns) < SAME_MOMENT_NS)

    def last_change(self, t_ns: int) -> tuple[Snapshot, Snapshot] | None:
        """At most once a period: the earlier frames and each camera's next, when all have come."""
        period_ns = self.period_s * NS_PER_S
        if t_ns - self._compared_ns < period_ns - SAME_MOMENT_NS:
            return None
        before = self._snapshot(
            t_ns, lambda after_ns: SAME_MOMENT_NS - 2 * period_ns <= after_ns < SAME_MOMENT_NS - period_ns
        )
        after = Snapshot({camera: self._frames[camera][-1] for camera in before.frames})
        if not (before.frames and before.can_lift) or any(
            after.frames[camera] is view for camera, view in before.frames.items()
        ):
            return None
        self._compared_ns = t_ns
        return before, after

    def _snapshot(self, t_ns: int, is_usable: Callable[[int], bool]) -> Snapshot:
        def nearest[View: (FrameView, DepthView)](recent: dict[int, deque[View]]) -> dict[int, View]:
            usable = {
                camera: [view for view in views if is_usable(view.t_ns - t_ns)]
                for camera, views in sorted(recent.items())
            }
            return {
                camera: min(views, key=lambda view: abs(view.t_ns - t_ns)) for camera, views in usable.items() if views
            }

        return Snapshot(nearest(self._frames), nearest(self._depths))
