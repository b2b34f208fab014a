"""Once per frame period, everything that the networks are shown: each stream's pictures, and the geometric estimate."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import SLICES_PER_S, DepthView, EventStep, FrameStep, FrameView, Tick, Viewpoint
from mer_tracker_ros.tracking.mer.depth import DepthImage, crowding, reprojected
from mer_tracker_ros.tracking.mer.geometry import Geometry

BINS = 5
_SLICE_NS = NS_PER_S / SLICES_PER_S
_MIN_GAP_NS = 24_000_000  # faster cameras have some of their frames left out
_MAX_EVENT_AGE_NS, _MAX_DEPTH_GAP_NS = 20_000_000, 20_000_000

Rows = np.ndarray | slice
Describer = Callable[[Tracks, Sequence[Viewpoint]], Geometry]


class View(NamedTuple):
    """One camera's frames or its events."""

    stream: int
    is_events: bool
    t_ns: int
    viewpoint: Viewpoint
    images: tuple[np.ndarray, ...]  # a frame's pyramid, or the BINS + 1 running sums of polarity, newest first
    exposure_s: float
    depth: DepthImage | None
    xyz: np.ndarray  # [N, 3], the geometric estimate at `t_ns`
    velocity: np.ndarray
    crowding: np.ndarray  # [N, 6]


class Sighting(NamedTuple):
    tracks: Tracks
    geometry: Geometry
    jump: np.ndarray  # [N, 3], the geometric stage's corrections since the last sighting
    views: tuple[View, ...]
    streams: int


def matching_rows(ids: np.ndarray, wanted: np.ndarray) -> tuple[Rows, Rows]:
    """Rows of `ids`, and those of `wanted`, that hold the same tracks."""
    if ids.tobytes() == wanted.tobytes():
        return slice(None), slice(None)
    return np.intersect1d(ids, wanted, assume_unique=True, return_indices=True)[1:]


class Watcher:
    def __init__(self, rig: Rig) -> None:
        self._frame_cameras = [index for index, camera in enumerate(rig.cameras) if camera.has_frames]
        self._event_cameras = [index for index, camera in enumerate(rig.cameras) if camera.has_events]
        self._frames: dict[int, tuple[FrameView, Tracks]] = {}  # each with the tracks that it first corrected
        self._slices: dict[int, deque[tuple[int, tuple[np.ndarray, ...]]]] = defaultdict(lambda: deque(maxlen=BINS))
        self._event_viewpoints: dict[int, Viewpoint] = {}
        self._depths: dict[int, DepthImage] = {}
        self._put_off: list[FrameStep | DepthView] = []
        self._before: Tracks | None = None
        self._jump = np.zeros((0, 3))
        self._sighted_ns = self._waiting_since_ns = -(2**62)

    def watch(self, tick: Tick, tracks: Tracks, describe: Describer) -> Sighting | None:
        """One comes when every camera has given a new frame, or has had the time to."""
        self._add_jump(tracks)
        # A hurried tick's images are matched after its tracks are made, so they belong with the next tracks.
        steps: list[EventStep | FrameStep | DepthView] = [*self._put_off, *tick.steps]
        if tick.puts_off_images:
            steps = [*self._put_off, *(step for step in tick.steps if isinstance(step, EventStep))]
        self._put_off = [step for step in tick.steps if tick.puts_off_images and not isinstance(step, EventStep)]
        for step in steps:
            self._note(step, tracks)
        if not self._frames or tick.t_ns - self._sighted_ns < _MIN_GAP_NS:
            return None
        awaited = [camera for camera in self._frame_cameras if tick.viewpoints[camera] and camera not in self._frames]
        period_s = min(view.period_s for view, _ in self._frames.values())
        if awaited and tick.t_ns - self._waiting_since_ns < 0.8 * period_s * NS_PER_S:
            return None
        views = [self._frame_view(*self._frames[camera], tracks) for camera in sorted(self._frames)]
        views += filter(None, (self._event_view(camera, tracks) for camera in self._event_cameras))
        jump, self._jump, self._frames, self._sighted_ns = self._jump, np.zeros_like(self._jump), {}, tick.t_ns
        if not len(tracks.ids):
            return None
        geometry = describe(tracks, [view.viewpoint for view in views])
        return Sighting(tracks, geometry, jump, tuple(views), len(self._frame_cameras) + len(self._event_cameras))

    def _add_jump(self, tracks: Tracks) -> None:
        before, jump = self._before, np.zeros((len(tracks.ids), 3))
        if before:
            (old, new), dt_s = matching_rows(before.ids, tracks.ids), (tracks.t_ns - before.t_ns) / NS_PER_S
            steps = before.position[old], tracks.position[new], before.velocity[old], tracks.velocity[new]
            jump[new] = _with_jump(self._jump[old], *steps, dt_s)
        self._before, self._jump = tracks, jump

    def _note(self, step: EventStep | FrameStep | DepthView, tracks: Tracks) -> None:
        if isinstance(step, FrameStep):
            if not self._frames:
                self._waiting_since_ns = tracks.t_ns
            self._frames |= {view.camera: (view, tracks) for view in step.views}
        elif isinstance(step, DepthView):
            self._depths[step.camera] = DepthImage(step.t_ns, step.viewpoint, step.depth_m, 1)
        elif not step.is_extra:
            for view in step.views:
                if view.intact_slices < BINS:
                    self._slices[view.camera].clear()
                self._slices[view.camera].appendleft((step.t_ns, view.sums[:2]))
                self._event_viewpoints[view.camera] = view.viewpoint

    def _frame_view(self, frame: FrameView, then: Tracks, now: Tracks) -> View:
        t_ns, viewpoint = frame.t_ns + round(frame.dt_s * NS_PER_S), frame.viewpoint
        pose = viewpoint.camera_from_world + frame.dt_s * viewpoint.camera_from_world_per_s
        viewpoint = viewpoint._replace(camera_from_world=pose)
        xyz, velocity = _moved(now, t_ns), now.velocity.copy()
        old, new = matching_rows(then.ids, now.ids)
        xyz[new], velocity[new] = _moved(then, t_ns)[old], then.velocity[old]
        stream, depth = self._frame_cameras.index(frame.camera), self._depth(frame.camera, t_ns, viewpoint)
        crowd = crowding(viewpoint, xyz)
        return View(stream, False, t_ns, viewpoint, frame.pyramid, frame.exposure_s, depth, xyz, velocity, crowd)

    def _event_view(self, camera: int, now: Tracks) -> View | None:
        slices = self._slices[camera]
        if len(slices) < BINS:
            return None
        t_ns = slices[0][0] + round(_SLICE_NS / 2)  # the middle of the newest slice
        if now.t_ns - t_ns > _MAX_EVENT_AGE_NS or slices[0][0] - slices[-1][0] > (BINS - 0.5) * _SLICE_NS:
            return None
        stream, viewpoint = len(self._frame_cameras) + self._event_cameras.index(camera), self._event_viewpoints[camera]
        sums, xyz = (slices[0][1][0], *(pair[1] for _, pair in slices)), _moved(now, t_ns)
        depth = self._depth(camera, t_ns, viewpoint)
        return View(stream, True, t_ns, viewpoint, sums, 0.0, depth, xyz, now.velocity, crowding(viewpoint, xyz))

    def _depth(self, camera: int, t_ns: int, viewpoint: Viewpoint) -> DepthImage | None:
        """The camera's own, or else what the other cameras' depth images look like from it."""
        recent = {c: depth for c, depth in self._depths.items() if abs(depth.t_ns - t_ns) < _MAX_DEPTH_GAP_NS}
        return recent.get(camera) or (reprojected(list(recent.values()), viewpoint) if recent else None)


@kernel
def _with_jump(
    jump: np.ndarray, start: np.ndarray, end: np.ndarray, velocity: np.ndarray, end_velocity: np.ndarray, dt_s: float
) -> np.ndarray:
    return jump + (end - start - (velocity + end_velocity) * (dt_s / 2))


def _moved(tracks: Tracks, t_ns: int) -> np.ndarray:
    return tracks.position.astype(np.float64) + tracks.velocity * ((t_ns - tracks.t_ns) / NS_PER_S)
