"""Wires the matchers and the Kalman fusion together for one camera."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.messages import NS_PER_S, Query, Tracks, TrackState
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
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.corners import find_corners
from mer_tracker_ros.tracking.event_images import slice_picture
from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.lifetime import Lifetime
from mer_tracker_ros.tracking.motion import AT_REST, MEASURED, Dynamics, no_evidence
from mer_tracker_ros.tracking.planar.event_flow import measure_flow
from mer_tracker_ros.tracking.planar.templates import (
    EVENT_SCORES,
    FRAME_SCORES,
    new_templates,
    relocalize,
    take_missing,
)
from mer_tracker_ros.tracking.stopwatch import Stopwatch

_DYNAMICS = Dynamics(
    np.zeros(2), np.zeros(2), np.zeros(2, np.int64), np.array([1e-3]), np.array([10.0]), 1e-4, 0.1, 1.5
)
_NOISE_WIDTHS2_PER_S3 = 2.0  # in image widths, so that resolution does not matter
_SEED_EVERY_NS = NS_PER_S // 5
_FLOOR_PX = 0.3
_MOVING_GREY_LEVELS = 12


class _Points(NamedTuple):
    id: np.ndarray
    born_ns: np.ndarray
    evidence_ns: np.ndarray
    in_sight: np.ndarray  # it was found in the latest frame


def _new_points(t_ns: int, ids: np.ndarray) -> _Points:
    return _Points(
        ids, np.full(len(ids), t_ns, np.int64), np.full(len(ids), t_ns, np.int64), np.ones(len(ids), np.bool_)
    )


class Pipeline2D:
    def __init__(self, rig: Rig, config: Config, stopwatch: Stopwatch, free_ids: Iterator[int] | None) -> None:
        """With `free_ids` it chooses points itself."""
        self._camera, self._config, self._stopwatch, self._free_ids = rig.cameras[0], config, stopwatch, free_ids
        self._kalman, self._lifetime = KalmanFusion(_DYNAMICS), Lifetime()
        self._points, self._templates = _new_points(0, np.zeros(0, np.int64)), new_templates(0)
        self._frame: FrameView | None = None
        self._seeded_ns: int | None = None

    def process(self, tick: Tick, queries: Sequence[Query]) -> Tracks:
        """`queries` are those whose time has come, in time order."""
        for t_ns, group in itertools.groupby(queries, key=lambda query: query.t_ns):
            ids, uv = zip(*((query.id, query.position) for query in group), strict=True)
            self._add(t_ns, np.array(ids), np.array(uv, float))
            # Events carry a point to its first frame; without them the nearer frame has to do.
            if self._frame and t_ns - self._frame.t_ns < (
                2e6 if self._camera.has_events else self._frame.period_s * 0.5e9
            ):
                take_missing(
                    self._templates, self._frame.pyramid, self._kalman.estimate(t_ns).mean, self._frame.exposure_s
                )
        for step in tick.steps:
            if isinstance(step, FrameStep):
                self._on_frame(step.views[0])
            elif isinstance(step, EventStep):
                self._on_events(step)
        tracks = self._tracks(tick.t_ns)
        self._stopwatch.lap("Kalman fusion")
        return tracks

    def remove(self, ids: Sequence[int]) -> None:
        self._keep(~np.isin(self._points.id, ids))

    def _keep(self, alive: np.ndarray) -> None:
        if not alive.all():
            kept = np.flatnonzero(alive)
            self._kalman.keep(kept)
            self._points, self._templates = picked(self._points, kept), picked(self._templates, kept)

    def _add(self, t_ns: int, ids: np.ndarray, uv: np.ndarray) -> None:
        self._kalman.add(t_ns, uv, np.full(uv.shape, _NOISE_WIDTHS2_PER_S3 * self._camera.width**2))
        self._points = joined(self._points, _new_points(t_ns, ids))
        self._templates = joined(self._templates, new_templates(len(ids)))

    def _on_events(self, step: EventStep) -> None:
        view = step.views[0]
        if len(self._points.id) and self._kalman.remembers(step.t_ns):
            prior, evidence = self._kalman.estimate(step.t_ns), no_evidence(step.t_ns, True, len(self._points.id), 2)
            self._stopwatch.lap("Kalman fusion")
            # The events at a covered point are its occluder's.
            in_sight = self._lifetime.states(step.t_ns - self._points.evidence_ns) == TrackState.TRACKED
            measure_flow(view.sums, view.intact_slices, in_sight, not self._camera.has_frames, prior, evidence)
            self._stopwatch.lap("event patch tracker")
            self._kalman.update(evidence)
            self._points.evidence_ns[evidence.kind == AT_REST] = step.t_ns
        if not self._camera.has_frames and (picture := self._event_frame(step)):
            self._on_frame(picture)

    def _event_frame(self, step: EventStep) -> FrameView | None:
        """For a camera without frames, a picture of its events stands in for one."""
        view, period_s = step.views[0], SLICE_WIDTHS[-1] / SLICES_PER_S
        speed = np.linalg.norm(self._kalman.estimate(step.t_ns).mean[:, 2:], axis=1)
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
        if not self._camera.has_events:
            self._kalman.expect_period(view.period_s)
        if not self._kalman.remembers(view.t_ns):
            return
        prior, evidence = self._kalman.estimate(view.t_ns), no_evidence(view.t_ns, False, len(self._points.id), 2)
        self._stopwatch.lap("Kalman fusion")
        scores = FRAME_SCORES if self._camera.has_frames else EVENT_SCORES
        relocalize(self._templates, view.pyramid, view.exposure_s, scores, self._points.in_sight, prior, evidence)
        self._stopwatch.lap("image relocalizer")
        self._kalman.update(evidence)
        found, points = evidence.kind == MEASURED, self._points
        looked = (self._templates.score > 0) & (points.born_ns < view.t_ns)
        points.evidence_ns[found] = view.t_ns
        points.in_sight[looked] = (points.evidence_ns >= view.t_ns)[looked]
        if self._free_ids and (self._seeded_ns is None or view.t_ns - self._seeded_ns >= _SEED_EVERY_NS):
            self._seed(view, previous, prior.mean[:, :2], self._free_ids)
        take_missing(self._templates, view.pyramid, self._kalman.estimate(view.t_ns).mean, view.exposure_s)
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
        motion, points = self._kalman.estimate(t_ns, round(self._config.latency_ms * 1e6)), self._points
        uv, since_ns = motion.mean[:, :2], t_ns - points.evidence_ns
        inside = ((uv >= -0.5) & (uv < (self._camera.width - 0.5, self._camera.height - 0.5))).all(axis=1)
        state = self._lifetime.states(since_ns)
        state[~(inside & points.in_sight) & (state == TrackState.TRACKED)] = TrackState.PREDICTED
        # A chosen point is cheap to replace, so it makes room as soon as it is lost.
        alive = ~(self._lifetime.has_ended(since_ns) | (state == TrackState.LOST) & (self._free_ids is not None))
        self._keep(alive)
        shown = alive & (points.born_ns <= t_ns)
        mean, cov = motion.mean[shown].astype(np.float32), motion.cov[shown, :2, :2] + _FLOOR_PX**2 * np.eye(2)
        state, age_s = state[shown], ((t_ns - points.born_ns[shown]) / NS_PER_S).astype(np.float32)
        visible = state == TrackState.TRACKED
        return Tracks(t_ns, points.id[shown], mean[:, :2], mean[:, 2:], cov.astype(np.float32), visible, state, age_s)
