"""The baseline: OpenCV's Lucas-Kanade in each frame camera, triangulated, and extrapolated between frames.

It is causal as the tracker is. It follows a query in every view that contains it, and drops the views that
disagree with the rest. It uses no events, gives no covariance, and never finds a lost point again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.baseline.klt_views import corners, flow, point_from_depth, point_from_stereo
from mer_tracker_ros.evaluation.baseline.triangulation import agreeing_rays, intersect
from mer_tracker_ros.evaluation.views import View, Views
from mer_tracker_ros.messages import NS_PER_S, Depth, Frame, Query, Tracks, TrackState, Transform
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.tick_grid import TickGrid

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Recording

_TOLERANCE_PX = 4.0
_SILENT_PERIODS = 2.0  # a camera whose last frame is older than this is left out
_TOP_UP_NS = NS_PER_S // 2
_MAX_COAST_NS = 10 * NS_PER_S
_VELOCITY_STEP_S = 0.005


def klt_tracks(
    recording: "Recording", queries: Iterable[Query] | None = None, config: Config | None = None
) -> Iterator[Tracks]:
    """Without queries it follows corners of its own choice."""
    config = config or Config()
    klt = _Klt(recording.rig, queries, config.max_points)
    grid, latency_ns = TickGrid(config.rate), round(config.latency_ms * 1e6)
    tick, now_ns = grid.first_from(recording.start_ns), recording.start_ns
    next_ns = grid.time_ns(tick)
    for message in recording.messages():
        previous_ns, now_ns = now_ns, max(now_ns, message.arrival_ns or now_ns)
        while next_ns + latency_ns < now_ns:
            yield klt.tracks_at(next_ns)
            is_long_gap = next_ns > previous_ns + _MAX_COAST_NS
            tick = max(tick + 1, grid.first_from(now_ns - latency_ns) if is_long_gap else 0)
            next_ns = grid.time_ns(tick)
        if isinstance(message, Transform):
            klt.poses.add(message)
        elif isinstance(message, Frame | Depth):
            klt.add(message)
    for last in range(tick, grid.first_from(now_ns + 1)):
        yield klt.tracks_at(grid.time_ns(last))


class _Klt:
    def __init__(self, rig: Rig, queries: Iterable[Query] | None, max_points: int) -> None:
        if not any(camera.has_frames for camera in rig.cameras):
            raise InputError(f"the KLT baseline needs frames, and {', '.join(rig.names)} give only events")
        self.poses = Views(rig)
        self._rig = rig
        self._waiting = deque(sorted(queries or (), key=lambda query: query.t_ns))
        self._max_chosen = max_points if queries is None else 0
        self._next_id, self._top_up_ns = 0, 0
        self._views: dict[int, View] = {}
        self._depths: dict[int, View] = {}
        self._periods_ns: dict[int, int] = {}
        self._is_solved = True
        cameras, dimensions = len(rig.cameras), rig.dimensions
        self._points = np.zeros(
            0,
            [
                ("id", np.int64),
                ("born_ns", np.int64),
                ("start", float, dimensions),
                ("solved_ns", np.int64),
                ("position", float, dimensions),
                ("velocity", float, dimensions),
                ("state", np.uint8),
                ("is_seeded", bool, (cameras,)),
                ("uv", float, (cameras, 2)),
                ("uv_per_s", float, (cameras, 2)),
                ("ray", float, (cameras, 2, 3)),
                ("ray_per_s", float, (cameras, 2, 3)),
            ],
        )
        for query in self._waiting:
            if query.camera is not None:
                rig.index(query.camera)
            elif dimensions == 2:
                raise InputError(f"query {query.id} is in 3D, but one camera without depth gives 2D tracks")

    def add(self, message: Frame | Depth) -> None:
        camera = self._rig.index(message.camera)
        t_ns = message.t_ns - self._rig.cameras[camera].late_ns
        view = self.poses.at(camera, t_ns, message.depth_m if isinstance(message, Depth) else message.image)
        before = self._views.get(camera)
        if view is None:
            return
        if isinstance(message, Depth):
            self._depths[camera] = view
        elif before is None or view.t_ns > before.t_ns:
            if before is not None:
                self._periods_ns[camera] = view.t_ns - before.t_ns
                self._start_queries(view.t_ns)
                self._follow(camera, before, view)
            self._views[camera] = view

    def tracks_at(self, t_ns: int) -> Tracks:
        if not self._is_solved:
            self._solve()
        if self._max_chosen:
            self._top_up(t_ns)
        self._start_queries(t_ns)
        points = self._points[self._points["born_ns"] <= t_ns]
        position = points["position"] + points["velocity"] * ((t_ns - points["solved_ns"]) / NS_PER_S)[:, None]
        return Tracks(
            t_ns,
            points["id"].copy(),
            position.astype(np.float32),
            points["velocity"].astype(np.float32),
            np.full((*position.shape, position.shape[1]), np.nan, np.float32),
            points["state"] == TrackState.TRACKED,
            points["state"].copy(),
            ((t_ns - points["born_ns"]) / NS_PER_S).astype(np.float32),
        )

    def _start_queries(self, t_ns: int) -> None:
        started = []
        while self._waiting and (query := self._waiting[0]).t_ns <= t_ns:
            position = np.array(query.position)
            if query.camera is not None and self._rig.dimensions == 3:
                # A pixel's depth has to wait for the frames nearest to it in time.
                if not self._periods_ns or any(
                    self._views[camera].t_ns + self._period_ns(camera) // 2 < query.t_ns for camera in self._awake()
                ):
                    break
                position = self._lift(self._rig.index(query.camera), query.t_ns, position)
            started.append((self._waiting.popleft(), position))
        started = [(query, position) for query, position in started if np.isfinite(position).all()]
        if started:
            new = np.zeros(len(started), self._points.dtype)
            new["id"] = [query.id for query, _ in started]
            new["born_ns"] = new["solved_ns"] = [query.t_ns for query, _ in started]
            new["start"] = new["position"] = [position for _, position in started]
            new["uv"], new["ray"], new["state"] = np.nan, np.nan, TrackState.TRACKED
            self._points = np.concatenate([self._points, new])

    def _lift(self, camera: int, t_ns: int, uv: np.ndarray) -> np.ndarray:
        if camera in self._depths and np.isfinite(point := point_from_depth(self._depths[camera], uv)).all():
            return point
        source = self.poses.at(camera, t_ns)
        if source is None:
            return np.full(3, np.nan)
        centre = source.world_from_camera[:3, 3]
        views = [self._views[index] for index in self._awake()]
        views.sort(key=lambda view: float(np.linalg.norm(view.world_from_camera[:3, 3] - centre)))
        return point_from_stereo(source, uv, views)

    def _top_up(self, t_ns: int) -> None:
        self._points = self._points[self._points["state"] != TrackState.LOST]
        missing = self._max_chosen - len(self._points) - len(self._waiting)
        if missing > 0 and self._periods_ns and t_ns >= self._top_up_ns:
            camera = min(self._awake())
            view, self._top_up_ns = self._views[camera], t_ns + _TOP_UP_NS
            for uv in corners(view, view.pixels(self._points["position"]), missing):
                self._waiting.append(Query(self._next_id, view.t_ns, tuple(uv), self._rig.names[camera]))
                self._next_id += 1

    def _awake(self) -> list[int]:
        newest_ns = max(view.t_ns for view in self._views.values())
        return [c for c, view in self._views.items() if newest_ns - view.t_ns <= _SILENT_PERIODS * self._period_ns(c)]

    def _period_ns(self, camera: int) -> int:
        """Until its second frame, a camera is taken to run like the others."""
        return self._periods_ns.get(camera, max(self._periods_ns.values()))

    def _follow(self, camera: int, before: View, after: View) -> None:
        points, step_s = self._points, (after.t_ns - before.t_ns) / NS_PER_S
        uv, uv_per_s = points["uv"][:, camera], points["uv_per_s"][:, camera]
        new = ~points["is_seeded"][:, camera] & (points["born_ns"] <= (before.t_ns + after.t_ns) // 2)
        if new.any():
            # A query falls between frames: its first flow says where it was in the frame before.
            seed_uv = before.pixels(points["start"][new])
            uv_per_s[new] = (flow(before, after, seed_uv, seed_uv) - seed_uv) / step_s
            since_s = (before.t_ns - points["born_ns"][new]) / NS_PER_S
            uv[new] = seed_uv + uv_per_s[new] * since_s.clip(-step_s, step_s)[:, None]
            points["is_seeded"][new, camera] = True
        found = flow(before, after, uv, uv + uv_per_s * step_s)
        if after.lens is not None:
            points["ray"][:, camera] = after.rays(found)
            points["ray_per_s"][:, camera] = (points["ray"][:, camera] - before.rays(uv)) / step_s
        uv_per_s[:], uv[:] = (found - uv) / step_s, found
        self._is_solved = False

    def _solve(self) -> None:
        cameras, points = self._awake(), self._points
        t_ns = max(self._views[camera].t_ns for camera in cameras)
        rows = np.flatnonzero(points["is_seeded"][:, cameras].any(1) & (points["state"] != TrackState.LOST))
        if self._rig.dimensions == 2:
            position, velocity = points["uv"][rows, 0], points["uv_per_s"][rows, 0]
        else:
            position, velocity = self._triangulate(rows, cameras, t_ns)
        found = np.isfinite(position).all(1)
        points["position"][rows[found]], points["solved_ns"][rows[found]] = position[found], t_ns
        points["velocity"][rows] = np.where(found[:, None], velocity, 0)
        # Cameras that run free, or are silent for now, may still come to follow a point.
        has_hope = np.isfinite(points["uv"][rows]).any((1, 2)) | ~points["is_seeded"][rows][:, cameras].all(1)
        points["state"][rows] = np.select(
            [found, has_hope], [TrackState.TRACKED, TrackState.PREDICTED], TrackState.LOST
        )
        self._is_solved = True

    def _triangulate(self, rows: np.ndarray, cameras: list[int], t_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """Each camera's rays are first carried forward to `t_ns`, as the cameras need not expose together."""
        points, views = self._points[rows], [self._views[camera] for camera in cameras]
        since_s = (t_ns - points["solved_ns"])[:, None] / NS_PER_S
        expected = points["position"] + points["velocity"] * since_s
        ray_per_s = points["ray_per_s"][:, cameras]
        lag_s = np.array([t_ns - view.t_ns for view in views]) / NS_PER_S
        rays = points["ray"][:, cameras] + ray_per_s * lag_s[:, None, None]
        use = agreeing_rays(rays, expected, np.array([_TOLERANCE_PX / view.lens.fx for view in views if view.lens]))
        position = intersect(rays, use, expected)
        earlier = intersect(rays - _VELOCITY_STEP_S * ray_per_s, use, position)
        velocity = (position - earlier) / _VELOCITY_STEP_S
        for row in np.flatnonzero(use.sum(1) == 1):
            camera = cameras[use[row].argmax()]
            if camera in self._depths:
                point = point_from_depth(self._depths[camera], points["uv"][row, camera])
                if np.isfinite(point).all():
                    position[row] = intersect(rays[[row]], use[[row]], point[None])[0]
        strays, columns = np.nonzero(~use & (use.sum(1, keepdims=True) > 1))
        self._points["uv"][rows[strays], np.array(cameras)[columns]] = np.nan
        return np.where(use.any(1, keepdims=True), position, np.nan), velocity
