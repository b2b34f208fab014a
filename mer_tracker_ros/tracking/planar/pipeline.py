"""Wires the matchers and the Kalman fusion together for one camera."""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S, Query, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import (
    SLICE_WIDTHS,
    SLICES_PER_S,
    EventStep,
    FrameStep,
    FrameView,
    Tick,
    pyramid_of,
)
from mer_tracker_ros.tracking.finding.corners import find_corners
from mer_tracker_ros.tracking.fusion.lifetime import Lifetime
from mer_tracker_ros.tracking.matching.event_images import slice_picture
from mer_tracker_ros.tracking.planar.classic import ClassicMatcher
from mer_tracker_ros.tracking.planar.dynamics import DYNAMICS, usual_noise
from mer_tracker_ros.tracking.planar.fusion import PointFusion
from mer_tracker_ros.tracking.planar.learned import LearnedMatcher
from mer_tracker_ros.tracking.planar.neighbours import Neighbours
from mer_tracker_ros.tracking.planar.points import Matcher, new_points
from mer_tracker_ros.tracking.planar.samples import Sampler
from mer_tracker_ros.tracking.stopwatch import Stopwatch

_LEND_EVERY_NS = 13_000_000
_SEED_EVERY_NS = NS_PER_S // 5
_MOVING_GREY_LEVELS = 12


class Pipeline2D:
    def __init__(self, rig: Rig, config: Config, stopwatch: Stopwatch, free_ids: Iterator[int] | None) -> None:
        """With `free_ids` it chooses points itself."""
        self._camera, self._config, self._stopwatch, self._free_ids = rig.cameras[0], config, stopwatch, free_ids
        camera = self._camera
        if not camera.has_events and config.follow == "events":
            raise InputError(f"camera {camera.name} has no events to follow points with")
        if not camera.has_frames and (config.follow == "frames" or config.matcher == "blinktrack"):
            needy = "follow=frames" if config.follow == "frames" else "the blinktrack matcher in 2D"
            raise InputError(f"camera {camera.name} has no frames, and {needy} needs them")
        self._uses_events = camera.has_events and config.follow != "frames"
        self._uses_frames = not (camera.has_frames and config.follow == "events")
        self._kalman, self._lifetime = PointFusion(DYNAMICS, usual_noise(camera.width)), Lifetime()
        self._points = new_points(0, np.zeros(0, np.int64))
        self._matcher: Matcher = (
            LearnedMatcher(camera, config.weights, self._uses_events)
            if config.matcher == "blinktrack"
            else ClassicMatcher(camera, self._lifetime)
        )
        spread, has_both = self._matcher.spread, camera.has_frames and self._uses_frames and self._uses_events
        scale = 1.0 if has_both else spread.events_alone if self._uses_events else spread.frames_alone
        self._sampler = Sampler(camera, config.rate, spread, scale)
        self._neighbours, self._lent_ns = Neighbours(), 0
        self._frame: FrameView | None = None
        self._seeded_ns: int | None = None

    def process(self, tick: Tick, queries: Sequence[Query]) -> Tracks:
        """`queries` are those whose time has come, in time order."""
        for t_ns, group in itertools.groupby(queries, key=lambda query: query.t_ns):
            ids, uv = zip(*((query.id, query.position) for query in group), strict=True)
            self._add(t_ns, np.array(ids), np.array(uv, float))
            # Events carry a point to its first frame; without them the nearer frame has to do.
            if self._frame and t_ns - self._frame.t_ns < (2e6 if self._uses_events else self._frame.period_s * 0.5e9):
                self._matcher.take_first_looks(self._frame, self._kalman.estimate(t_ns))
        for step in tick.steps:
            if isinstance(step, FrameStep):
                self._on_frame(step.views[0])
            elif isinstance(step, EventStep) and self._uses_events:
                self._on_events(step)
        tracks = self._tracks(tick.t_ns)
        self._stopwatch.lap("Kalman fusion")
        return tracks

    def remove(self, ids: Sequence[int]) -> None:
        self._keep(~np.isin(self._points["id"], ids))

    def _keep(self, alive: np.ndarray) -> None:
        if not alive.all():
            kept = np.flatnonzero(alive)
            self._kalman.keep(kept)
            self._matcher.keep(kept)
            self._neighbours.keep(kept)
            self._points = self._points[kept]

    def _add(self, t_ns: int, ids: np.ndarray, uv: np.ndarray) -> None:
        self._kalman.add(t_ns, uv)
        self._points = np.concatenate([self._points, new_points(t_ns, ids)])
        self._matcher.add(len(ids))
        self._neighbours.add(self._kalman.estimate(t_ns)["mean"][:, :2])

    def _on_events(self, step: EventStep) -> None:
        is_wanted = len(self._points) and self._kalman.remembers(step.t_ns)
        if is_wanted and (found := self._matcher.measure_events(step, self._points, self._kalman)):
            self._stopwatch.lap("event patch tracker")
            for evidence in found:
                self._kalman.update(evidence)
            self._ask_neighbours(found[-1].t_ns)
            self._stopwatch.lap("Kalman fusion")
        if not self._camera.has_frames and (picture := self._event_frame(step)):
            self._on_frame(picture)

    def _ask_neighbours(self, t_ns: int) -> None:
        if (since_ns := t_ns - self._lent_ns) >= _LEND_EVERY_NS:
            self._lent_ns, states, seen_ns = t_ns, self._kalman.estimate(t_ns), t_ns - self._lifetime.limits_ns[0]
            period_s = min(since_ns / NS_PER_S, 0.05)
            self._kalman.update(self._neighbours.measure(t_ns, states, self._points, seen_ns, period_s))

    def _event_frame(self, step: EventStep) -> FrameView | None:
        """For a camera without frames, a picture of its events stands in for one."""
        view, period_s = step.views[0], SLICE_WIDTHS[-1] / SLICES_PER_S
        speed = np.linalg.norm(self._kalman.estimate(step.t_ns)["mean"][:, 2:], axis=1)
        travel_px = float(np.median(speed)) / SLICES_PER_S if len(speed) else 0.0
        index = sum(width * travel_px < 5 for width in SLICE_WIDTHS[1:])
        t_ns = step.t_ns + round((1 - SLICE_WIDTHS[index] / 2) * NS_PER_S / SLICES_PER_S)
        if view.intact_slices < SLICE_WIDTHS[index] or (self._frame and t_ns - self._frame.t_ns < period_s * 0.99e9):
            return None
        inner = slice_picture(view.sums[0], view.sums[index + 1], 2, 2, self._camera.width - 4, self._camera.height - 4)
        return FrameView(0, t_ns, view.viewpoint, pyramid_of(np.pad(inner, 2, constant_values=128)), period_s)

    def _on_frame(self, view: FrameView) -> None:
        previous, self._frame = self._frame, view
        self._lifetime.note_frame_period(view.period_s)
        if not self._uses_events:
            self._kalman.expect_period(view.period_s)
        if not self._kalman.remembers(view.t_ns):
            return
        prior = self._kalman.estimate(view.t_ns)
        if self._uses_frames:
            evidence = self._matcher.measure_frame(view, self._points, prior)
            self._stopwatch.lap("image relocalizer")
            self._kalman.relocate(evidence)
            self._ask_neighbours(view.t_ns)
            self._stopwatch.lap("Kalman fusion")
        if self._free_ids and (self._seeded_ns is None or view.t_ns - self._seeded_ns >= _SEED_EVERY_NS):
            self._seed(view, previous, prior["mean"][:, :2], self._free_ids)
        self._matcher.take_first_looks(view, self._kalman.estimate(view.t_ns))
        self._stopwatch.lap("image relocalizer")

    def _seed(self, view: FrameView, previous: FrameView | None, taken_uv: np.ndarray, free_ids: Iterator[int]) -> None:
        """Moving things first, so the first frame alone chooses nothing."""
        image = view.pyramid[0]
        if previous is None:
            return
        self._seeded_ns = view.t_ns
        moving = cv2.blur(cv2.absdiff(image, previous.pyramid[0]), (5, 5)) > _MOVING_GREY_LEVELS
        # A quarter of the points stays free for things that start to move later.
        for allowed, most in ((moving, self._config.max_points), (None, -(-3 * self._config.max_points // 4))):
            if most > len(taken_uv) and len(uv := find_corners(image, taken_uv, most - len(taken_uv), allowed)):
                self._add(view.t_ns, np.fromiter(free_ids, np.int64, len(uv)), uv)
                taken_uv = np.concatenate([taken_uv, uv])

    def _tracks(self, t_ns: int) -> Tracks:
        states = self._kalman.estimate(t_ns, round(self._config.latency_ms * 1e6))
        tracked_ns, lost_ns, ended_ns = self._lifetime.limits_ns
        # A chosen point is cheap to replace, so it makes room as soon as it is lost.
        limits_ns = tracked_ns, lost_ns, lost_ns if self._free_ids else ended_ns
        tracks, alive = self._sampler.sample(t_ns, states, self._points, limits_ns)
        if len(tracks.ids) < len(alive):
            self._keep(alive)
        return tracks
