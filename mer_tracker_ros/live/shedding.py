"""What is given up as work waits for longer, from what costs the least accuracy to what costs the most."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, FrameView, Step, Tick, in_order

_EASING_S = 0.1
_FULL_EFFORT_STRAIN, MIN_EFFORT_STRAIN = 0.05, 0.4
MIN_EFFORT = 0.4
LATE_ANYWAY_STRAIN = 0.2  # past this, publishing a tick before its frames are matched is not worth the accuracy
_THIN_FRAMES_STRAIN, _THIN_FRAMES_TICK_STRAIN = 0.2, 0.3
_DROP_EVENTS_STRAIN, _RESUME_EVENTS_STRAIN = 0.7, 0.5
_IMAGE_EVERY_NS = 150_000_000  # the last of each such stretch is kept, or a lasting backlog would skip them all


def strain_of(waited_s: float, max_wait_s: float) -> float:
    """It rises from 0 to 1 over the last stretch of the longest wait."""
    return 1 - (max_wait_s - waited_s) / min(max_wait_s, _EASING_S)


def affordable_effort(strain: float) -> float:
    excess = (strain - _FULL_EFFORT_STRAIN) / (MIN_EFFORT_STRAIN - _FULL_EFFORT_STRAIN)
    return min(max(1 - excess * (1 - MIN_EFFORT), MIN_EFFORT), 1.0)


class MessageGate:
    """Chooses the messages that are dropped undecoded."""

    def __init__(self) -> None:
        self._thinned: set[str] = set()  # topics whose last frame was dropped
        self._drops_events = False

    def drops(self, topic: str, kind: str, strain: float, tick_strain: float) -> bool:
        """The strains are those of this message, and of the oldest tick that waits."""
        # Each gap spoils the slices around it, so events go in a few long stretches.
        self._drops_events = strain > (_RESUME_EVENTS_STRAIN if self._drops_events else _DROP_EVENTS_STRAIN)
        if kind != "frames":
            return self._drops_events if kind == "events" else strain > 1
        is_strained = strain > _THIN_FRAMES_STRAIN or tick_strain > _THIN_FRAMES_TICK_STRAIN
        if strain > 1 or (is_strained and topic not in self._thinned):
            self._thinned.add(topic)
            return True
        self._thinned.discard(topic)
        return False


def without_overtaken_images(tick: Tick, later: Sequence[Tick]) -> Tick:
    """Leaves out each frame or depth image whose camera has a newer one, in the tick itself or in `later`."""
    later = [one for one in later if one.t_ns // _IMAGE_EVERY_NS == tick.t_ns // _IMAGE_EVERY_NS]
    newest_ns = {_source(image): image.t_ns for one in (tick, *later) for image in _images(one)}
    steps: list[Step] = []
    for step in tick.steps:
        if isinstance(step, FrameStep):
            views = tuple(view for view in step.views if view.t_ns == newest_ns[_source(view)])
            steps += [replace(step, views=views)] if views else []
        elif isinstance(step, EventStep) or step.t_ns == newest_ns[_source(step)]:
            steps.append(step)
    return replace(tick, steps=tuple(steps))


def merged(shed: Sequence[Tick], tick: Tick, events_ns: int) -> Tick:
    """The last `events_ns` of events carry the parts over the gap, and each camera's newest images find them again."""
    earlier = [step for one in shed for step in one.steps]
    earlier = [step for step in earlier if not isinstance(step, EventStep) or tick.t_ns - step.t_ns < events_ns]
    return without_overtaken_images(replace(tick, steps=tuple(in_order([*earlier, *tick.steps]))), ())


def _images(tick: Tick) -> Iterator[FrameView | DepthView]:
    for step in tick.steps:
        if not isinstance(step, EventStep):
            yield from step.views if isinstance(step, FrameStep) else (step,)


def _source(image: FrameView | DepthView) -> tuple[type, int]:
    return type(image), image.camera
