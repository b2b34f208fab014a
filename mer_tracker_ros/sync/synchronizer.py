"""Turns messages, in order of arrival, into ticks. This is the one place that enforces causality."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S, Depth, EventPacket, Events, Frame, Message, Transform
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.event_intake import EventIntake
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.sync.exposures import Exposures
from mer_tracker_ros.sync.measurements import (
    SLICES_PER_S,
    TOGETHER_NS,
    DepthView,
    EventStep,
    EventView,
    FrameStep,
    FrameView,
    Tick,
    Viewpoint,
    in_order,
    pyramid_of,
)
from mer_tracker_ros.sync.slicer import phases_of, slice_start_ns
from mer_tracker_ros.sync.tick_grid import TickGrid
from mer_tracker_ros.sync.viewpoints import Viewpoints
from mer_tracker_ros.sync.vitals import Vitals

_SILENT_NS = NS_PER_S  # after this long without a message, a camera no longer sees anything
_MAX_COAST_NS = 10 * NS_PER_S  # a longer gap in the whole recording gets no ticks
_FRAMES_WITHOUT_PULSE = 10
_USUAL_FRAME_PERIOD_S = 1 / 30
_SLICE_NS = NS_PER_S // SLICES_PER_S
_JITTER_NS = 1_000_000  # a frame may be stamped this much sooner than its camera's period suggests
_MAX_EXPECTED_PERIOD_NS = NS_PER_S // 10


class Synchronizer:
    def __init__(self, rig: Rig, config: Config) -> None:
        self._rig = rig
        self._grid = TickGrid(config.rate)
        self._latency_ns = round(config.latency_ms * 1e6)
        self._viewpoints = Viewpoints(rig)
        self._phases = phases_of(rig, config)
        self._is_on_grid = SLICES_PER_S * self._phases % config.rate == 0
        self.vitals = [Vitals(camera) for camera in rig.cameras]
        self.exposures = {i: Exposures() for i, camera in enumerate(rig.cameras) if camera.exposure_trigger}
        self._intakes = {
            i: EventIntake(self.vitals[i], self._phases, self._wired_to(camera))
            for i, camera in enumerate(rig.cameras)
            if camera.has_events
        }
        self._images: list[tuple[int, int, tuple[np.ndarray, ...] | np.ndarray]] = []  # time, camera, pyramid or depth
        self._heard_ns: dict[int, int] = {}
        self._frame_ns: dict[int, int] = {}
        self._image_times_ns: dict[tuple[int, type], tuple[int, int]] = {}  # by camera and kind: latest, next expected
        self._moving_tf_ns = 0
        self._started_ns = 0
        self._newest_ns: int | None = None
        self._next_tick = 0
        self._next_tick_ns: int | None = None

    def push(self, message: Message) -> Iterator[Tick]:
        """The ticks that fell due before this message arrived."""
        message = _with_whole_times(message)
        if isinstance(message, Transform):
            if message.t_ns is not None and self._next_tick_ns is not None:
                yield from self.advance(message.arrival_ns or message.t_ns)
            self._viewpoints.add(message)
            self._moving_tf_ns = max(self._moving_tf_ns, message.t_ns or 0)
            return
        camera = self._rig.index(message.camera)
        own_ns = _own_time_ns(message)
        arrival_ns = own_ns if message.arrival_ns is None else message.arrival_ns
        if arrival_ns is None:
            return
        if self._newest_ns is None or arrival_ns - self._newest_ns > _MAX_COAST_NS:
            yield from self.finish()
            self._set_next_tick(self._grid.first_from(arrival_ns))
            self._newest_ns = self._started_ns = arrival_ns
        if self._next_tick_ns is None or arrival_ns - self._latency_ns > self._next_tick_ns:
            yield from self.advance(arrival_ns)
        self._newest_ns = max(self._newest_ns, arrival_ns)
        self._heard_ns[camera] = arrival_ns
        if isinstance(message, (Frame, Depth)):
            self._push_image(camera, message, arrival_ns)
        elif camera in self._intakes:
            self._intakes[camera].push(message, arrival_ns)
        else:
            raise InputError(f"camera {message.camera} sent events, but the rig gives it none")

    def advance(self, now_ns: int) -> Iterator[Tick]:
        """The ticks whose deadline has passed."""
        if self._newest_ns is not None:
            yield from self._ticks_before(min(now_ns - self._latency_ns, self._newest_ns + _MAX_COAST_NS))

    def ready(self, waits_for_frames: bool = True) -> Iterator[Tick]:
        """The ticks that have nothing more to wait for, ahead of their deadline. For live use."""
        # Most calls end here: a slice that begins at the tick cannot have closed yet.
        closing_ns = (self._next_tick_ns or 0) + _SLICE_NS - _SLICE_NS // self._phases * (not self._is_on_grid)
        if not self._intakes or any(
            self._heard_ns.get(i, 0) - self._rig.cameras[i].late_ns < closing_ns for i in self._intakes
        ):
            return
        if any(one.has_frames and (i, Frame) not in self._image_times_ns for i, one in enumerate(self._rig.cameras)):
            return
        self.decode_held()
        awaited_ns = [intake.sliced_until_ns - 1 for intake in self._intakes.values()]
        if waits_for_frames:
            awaited_ns += [next_ns - TOGETHER_NS - _JITTER_NS for _, next_ns in self._image_times_ns.values()]
        if self._rig.dimensions == 3 and any(camera.world_from_camera is None for camera in self._rig.cameras):
            awaited_ns.append(self._moving_tf_ns + 1)
        yield from self._ticks_before(min(awaited_ns))

    def decode_held(self) -> None:
        """Packets are otherwise decoded only when a tick or a frame needs them."""
        for intake in self._intakes.values():
            intake.decode_held()

    def event_stream(self, camera: str) -> EventStream | None:
        """It knows the camera's clock and its lost packets."""
        intake = self._intakes.get(self._rig.index(camera))
        return intake.stream if intake else None

    def finish(self) -> Iterator[Tick]:
        """The ticks up to the last message."""
        self.decode_held()
        if self._newest_ns is not None:
            yield from self._ticks_before(self._newest_ns + 1)

    def _wired_to(self, camera: Camera) -> list[Exposures]:
        return [one for i, one in self.exposures.items() if self._rig.cameras[i].exposure_trigger == camera.name]

    def _set_next_tick(self, index: int) -> None:
        self._next_tick, self._next_tick_ns = index, self._grid.time_ns(index)

    def _ticks_before(self, end_ns: int) -> Iterator[Tick]:
        while (t_ns := self._next_tick_ns) is not None and t_ns < end_ns:
            self.decode_held()
            self._set_next_tick(self._next_tick + 1)
            steps = in_order([*self._event_steps(t_ns), *self._image_steps(t_ns)])
            viewpoints = tuple(
                self._viewpoints.at(i, t_ns) if t_ns - self._heard_ns.get(i, t_ns) < _SILENT_NS else None
                for i in range(len(self._rig.cameras))
            )
            self._report_silence(t_ns)
            yield Tick(t_ns, tuple(steps), viewpoints, tuple(self._frames_ahead()))

    def _report_silence(self, t_ns: int) -> None:
        for camera, vitals in enumerate(self.vitals):
            if t_ns - (since_ns := self._heard_ns.get(camera, self._started_ns)) > _SILENT_NS + _MAX_EXPECTED_PERIOD_NS:
                at_s = max(since_ns - self._started_ns, 0) / NS_PER_S
                vitals.warn("silent", f"sends nothing for over a second from {at_s:.2f} s on")

    def _push_image(self, camera: int, message: Frame | Depth, arrival_ns: int) -> None:
        _check_image(self._rig.cameras[camera], message)
        t_ns = self._exposed_ns(camera, message.t_ns)
        if self._newest_ns is not None and t_ns > self._newest_ns + _SILENT_NS:
            raise InputError(
                f"camera {message.camera} stamps its images over a second after they arrive; set its late_ms"
            )
        if isinstance(message, Frame):
            self.vitals[camera].note_frame(t_ns, arrival_ns)
            if message.lens:
                self._viewpoints.change_lens(camera, message.lens)
        # Copied, since the caller may reuse its buffer before the tick.
        pixels = (
            pyramid_of(message.image)
            if isinstance(message, Frame)
            else np.array(message.depth_m, np.float32, order="C")
        )
        self._images.append((t_ns, camera, pixels))
        previous_ns, _ = self._image_times_ns.get((camera, type(message)), (t_ns, t_ns))
        self._image_times_ns[camera, type(message)] = t_ns, t_ns + min(t_ns - previous_ns, _MAX_EXPECTED_PERIOD_NS)

    def _exposed_ns(self, camera: int, stamp_ns: int) -> int:
        sensor = self._rig.cameras[camera]
        intake = self._intakes.get(camera)
        t_ns = (intake.stream.frame_time_ns(stamp_ns) if intake else stamp_ns) - sensor.late_ns
        if exposures := self.exposures.get(camera):
            self.decode_held()
            t_ns = exposures.frame_time_ns(t_ns)
            if exposures.late_ns is None and self.vitals[camera].frames.count >= _FRAMES_WITHOUT_PULSE:
                self.vitals[camera].warn("trigger", f"keeps its stamps: {sensor.exposure_trigger} has no pulses for it")
        return t_ns

    def _event_steps(self, tick_ns: int) -> Iterator[EventStep]:
        """A slice that a slow camera closes later makes a step of its own, so nobody waits for it."""
        views: dict[int, list[EventView]] = defaultdict(list)
        for camera, intake in self._intakes.items():
            while intake.slices and (t_ns := slice_start_ns(intake.slices[0][0], self._phases)) <= tick_ns + 1:
                index, sums, intact = intake.slices.popleft()
                if intact >= 2 and (viewpoint := self._viewpoints.at(camera, t_ns)):
                    views[index].append(EventView(camera, viewpoint, sums, intact))
        for index, together in views.items():
            yield EventStep(slice_start_ns(index, self._phases), tuple(together), is_extra=index % self._phases != 0)

    def _image_steps(self, tick_ns: int) -> Iterator[FrameStep | DepthView]:
        # Frames wait for the events that lead up to them.
        horizon_ns = tick_ns + (TOGETHER_NS if self._intakes else self._latency_ns)
        due = sorted((image for image in self._images if image[0] <= horizon_ns), key=lambda image: image[:2])
        self._images = [image for image in self._images if image[0] > horizon_ns]
        together: list[FrameView] = []
        for t_ns, camera, pixels in due:
            viewpoint = self._viewpoints.at(camera, t_ns)
            if viewpoint is None:
                continue
            if isinstance(pixels, np.ndarray):
                yield DepthView(camera, t_ns, viewpoint, pixels)
                continue
            if (view := self._frame_view(camera, t_ns, viewpoint, pixels)) is None:
                continue
            self._frame_ns[camera] = t_ns
            if together and t_ns - together[0].t_ns > TOGETHER_NS:
                yield FrameStep(together[0].t_ns, tuple(together))
                together = []
            together.append(view)
        if together:
            yield FrameStep(together[0].t_ns, tuple(together))

    def _frames_ahead(self) -> Iterator[FrameView]:
        for t_ns, camera, pixels in self._images:
            viewpoint = None if isinstance(pixels, np.ndarray) else self._viewpoints.at(camera, t_ns)
            if viewpoint and (view := self._frame_view(camera, t_ns, viewpoint, tuple(pixels))):
                yield view

    def _frame_view(
        self, camera: int, t_ns: int, viewpoint: Viewpoint, pyramid: tuple[np.ndarray, ...]
    ) -> FrameView | None:
        """None for a frame that a later one has overtaken."""
        previous_ns = self._frame_ns.get(camera)
        period_s = _USUAL_FRAME_PERIOD_S if previous_ns is None else (t_ns - previous_ns) / NS_PER_S
        return FrameView(camera, t_ns, viewpoint, pyramid, period_s) if period_s > 0 else None


def _with_whole_times(message: Message) -> Message:
    """As Python's own integers, since NumPy's unsigned ones wrap when subtracted."""
    if isinstance(message, EventPacket) and type(message.arrival_ns) is type(message.stamp_ns) is int:
        return message
    changes: dict[str, Any] = {}
    for name in ("arrival_ns", "stamp_ns" if isinstance(message, EventPacket) else "t_ns"):
        if (value := getattr(message, name)) is not None and type(value) is not int:
            if np.asarray(value).dtype.kind not in "iu" and np.size(value):
                raise InputError(f"{type(message).__name__}.{name} must be whole nanoseconds")
            if not np.ndim(value):
                changes[name] = int(value)
    return replace(message, **changes) if changes else message


def _own_time_ns(message: EventPacket | Events | Frame | Depth) -> int | None:
    if isinstance(message, Events):
        return int(message.t_ns[-1]) if len(message.t_ns) else None
    return message.stamp_ns if isinstance(message, EventPacket) else message.t_ns


def _check_image(camera: Camera, message: Frame | Depth) -> None:
    pixels = message.image if isinstance(message, Frame) else message.depth_m
    if pixels.shape[:2] != (camera.height, camera.width):
        size = "x".join(map(str, pixels.shape[1::-1]))
        raise InputError(f"camera {camera.name} is {camera.width}x{camera.height}, but sent an image of {size}")
    if isinstance(message, Frame) and (pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,))):
        raise InputError(f"frames of camera {camera.name} must be uint8, grey or BGR")
    if isinstance(message, Depth) and (pixels.dtype.kind != "f" or pixels.ndim != 2):
        raise InputError(f"depth of camera {camera.name} must be one floating-point channel, in metres")
