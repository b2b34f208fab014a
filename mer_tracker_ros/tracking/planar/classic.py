"""The classic matcher in 2D: correlation of patches."""

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, TrackState
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.measurements import SLICES_PER_S, EventStep, FrameView
from mer_tracker_ros.tracking.blinktrack.conventions import SLICES_PER_STEP
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.lifetime import Lifetime
from mer_tracker_ros.tracking.motion import AT_REST, MEASURED, NOTHING, Evidence, Motion, no_evidence
from mer_tracker_ros.tracking.planar.event_alignment import align_events
from mer_tracker_ros.tracking.planar.event_flow import at_rest, measure_flow
from mer_tracker_ros.tracking.planar.points import Points
from mer_tracker_ros.tracking.planar.templates import (
    EVENT_SCORES,
    FRAME_SCORES,
    new_templates,
    relocalize,
    take_missing,
)

_RECENT_NS = 7_000_000


class ClassicMatcher:
    def __init__(self, camera: Camera, lifetime: Lifetime) -> None:
        self._camera, self._lifetime, self._templates = camera, lifetime, new_templates(0)

    def add(self, count: int) -> None:
        self._templates = joined(self._templates, new_templates(count))

    def keep(self, rows: np.ndarray) -> None:
        self._templates = picked(self._templates, rows)

    def take_first_looks(self, view: FrameView, motion: Motion) -> None:
        take_missing(self._templates, view.pyramid, motion.mean, view.exposure_s)

    def measure_events(self, step: EventStep, points: Points, kalman: KalmanFusion) -> list[Evidence]:
        if (step.t_ns * SLICES_PER_S // NS_PER_S + 1) % SLICES_PER_STEP:
            return []
        view, prior, count = step.views[0], kalman.estimate(step.t_ns), len(points.id)
        rates, places = no_evidence(step.t_ns, True, count, 2), no_evidence(step.t_ns, False, count, 2)
        resting = at_rest(view.sums[0], view.sums[-1], prior.mean)
        # The events at a covered point are its occluder's.
        in_sight = self._lifetime.states(step.t_ns - points.evidence_ns) == TrackState.TRACKED
        measure_flow(view.sums, view.intact_slices, in_sight & ~resting, prior, rates)
        if self._camera.has_frames:
            align_events(view.sums, view.intact_slices, self._templates, points.in_sight, prior, places)
        places.kind[resting], places.around[resting] = AT_REST, prior.mean[resting, :2]
        points.evidence_ns[(places.kind != NOTHING) & points.in_sight] = step.t_ns
        return [rates, places]

    def measure_frame(self, view: FrameView, points: Points, prior: Motion) -> Evidence:
        evidence = no_evidence(view.t_ns, False, len(points.id), 2)
        scores = FRAME_SCORES if self._camera.has_frames else EVENT_SCORES
        relocalize(self._templates, view.pyramid, view.exposure_s, scores, points.in_sight, prior, evidence)
        looked = (self._templates.score > 0) & (points.born_ns < view.t_ns)
        found = evidence.kind == MEASURED
        points.evidence_ns[found] = np.maximum(points.evidence_ns[found], view.t_ns)
        # Without events nothing has covered a point, so the frame is only too noisy.
        unchanged = points.in_sight & ~prior.mean[:, 2:].any(1) & (points.evidence_ns > view.t_ns - _RECENT_NS)
        points.in_sight[looked] = (found | unchanged)[looked]
        return evidence
