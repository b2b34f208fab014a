"""The classic matcher in 2D: correlation of patches."""

import numpy as np

from mer_tracker_ros.halves import Halves
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S, EventStep, FrameView
from mer_tracker_ros.tracking.blinktrack.conventions import SLICES_PER_STEP
from mer_tracker_ros.tracking.fusion.lifetime import Lifetime
from mer_tracker_ros.tracking.matching.matcher import new_scratch
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.motion import AT_REST, MEASURED
from mer_tracker_ros.tracking.planar.event_alignment import Room, align_events, new_room
from mer_tracker_ros.tracking.planar.event_flow import (
    MIN_ACTIVITY,
    FlowRoom,
    is_at_rest,
    measure_flow,
    new_flow_room,
    width_for,
)
from mer_tracker_ros.tracking.planar.fusion import PLACE, Evidence, PointFusion
from mer_tracker_ros.tracking.planar.points import Spread
from mer_tracker_ros.tracking.planar.templates import (
    EVENT_SCORES,
    FRAME_SCORES,
    Templates,
    new_templates,
    new_warp_room,
    relocalize,
    take_missing,
)

_RECENT_NS = 7_000_000
_POINTS_FOR_TWO_THREADS = 512


class ClassicMatcher:
    spread = Spread(15.0, 0.06, 180.0, 53.0, 2.5, 12.0)

    def __init__(self, camera: Camera, lifetime: Lifetime) -> None:
        self._camera, self._lifetime, self._templates = camera, lifetime, new_templates(0)
        self._halves = Halves(_POINTS_FOR_TWO_THREADS)
        # Each half of the points has its own.
        self._event_rooms = [(new_flow_room(), new_room()) for _ in range(2)]
        self._frame_rooms = [(new_scratch(), new_warp_room()) for _ in range(2)]

    def add(self, count: int) -> None:
        self._templates = joined(self._templates, new_templates(count))

    def keep(self, rows: np.ndarray) -> None:
        self._templates = picked(self._templates, rows)

    def take_first_looks(self, view: FrameView, states: np.ndarray) -> None:
        take_missing(self._templates, view.pyramid, states, view.exposure_s)

    def measure_events(self, step: EventStep, points: np.ndarray, kalman: PointFusion) -> list[Evidence]:
        if (step.t_ns * SLICES_PER_S // NS_PER_S + 1) % SLICES_PER_STEP:
            return []
        view, prior, evidence = step.views[0], kalman.estimate(step.t_ns), Evidence.blank(step.t_ns, len(points))
        settings = self._camera.has_frames, kalman.usual_noise, self._lifetime.limits_ns[0]
        shared = view.sums, view.intact_slices, self._templates, points, prior, settings, *evidence
        self._halves.run(lambda *rows: _measure_events(*shared, rows, *self._event_rooms[rows[0] > 0]), len(points))
        return [evidence]

    def measure_frame(self, view: FrameView, points: np.ndarray, prior: np.ndarray) -> Evidence:
        evidence, evidence_ns = Evidence.blank(view.t_ns, len(points)), points["evidence_ns"]
        scores = FRAME_SCORES if self._camera.has_frames else EVENT_SCORES
        shared = self._templates, view.pyramid, view.exposure_s, scores, points, prior, evidence.rows
        self._halves.run(lambda *rows: relocalize(*shared, rows, *self._frame_rooms[rows[0] > 0]), len(points))
        looked = (self._templates.score > 0) & (points["born_ns"] < view.t_ns)
        found = evidence.rows["kind"][:, PLACE] == MEASURED
        evidence_ns[found] = np.maximum(evidence_ns[found], view.t_ns)
        # Without events nothing has covered a point, so the frame is only too noisy.
        unchanged = points["in_sight"] & ~prior["mean"][:, 2:].any(1) & (evidence_ns > view.t_ns - _RECENT_NS)
        points["in_sight"][looked] = (found | unchanged)[looked]
        points["doubt"][looked] = 1 - self._templates.score[looked]
        return evidence


@lean
def _measure_events(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    templates: Templates,
    points: np.ndarray,
    prior: np.ndarray,
    settings: tuple[bool, float, int],
    t_ns: int,
    evidence: np.ndarray,
    rows: tuple[int, int],
    flow_room: FlowRoom,
    room: Room,
) -> None:
    has_frames, usual_noise, tracked_ns = settings
    step = (t_ns + 1000) // 1000 * SLICES_PER_S // 1_000_000 // SLICES_PER_STEP
    for n in range(*rows):
        point, state, row = points[n], prior[n], evidence[n]
        point.resting = is_at_rest(sums[0], sums[-1], state)
        if point.resting:
            row.kind[PLACE], row.value[PLACE, 0], row.value[PLACE, 1] = AT_REST, state.mean[0], state.mean[1]
            templates.width_index[n] = 0
            if point.in_sight:
                point.evidence_ns = t_ns
            continue
        # Wide slices overlap from step to step, so points take turns.
        if (step + n) % max(SLICE_WIDTHS[templates.width_index[n]] // SLICES_PER_STEP, 1) == 0:
            templates.width_index[n], activity = width_for(sums, intact_slices, state)
            # The events at a covered point are its occluder's.
            if activity >= MIN_ACTIVITY and t_ns - point.evidence_ns <= tracked_ns:
                measure_flow(sums, templates.width_index[n], state, usual_noise, flow_room, row)
        index = max(templates.width_index[n], 1)
        slices = SLICE_WIDTHS[index]
        if has_frames and (step + n + 1) % (slices // SLICES_PER_STEP) == 0 and slices <= intact_slices:
            align_events(sums[0], sums[index + 1], slices, templates, n, state, point.in_sight, room, row)
            if row.kind[PLACE] == MEASURED:
                point.in_sight, point.evidence_ns = True, t_ns
