"""BlinkTrack in 2D: both modules measure each point's place, and say how sure they are."""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS, EventStep, EventView, FrameView
from mer_tracker_ros.sync.slicer import slice_start_ns
from mer_tracker_ros.tracking.blinktrack.conventions import (
    MAX_IMAGE_DOUBT,
    SLICES_PER_STEP,
    STEP_S,
    steered_spin,
)
from mer_tracker_ros.tracking.blinktrack.modules import EventModule, Found, ImageModule
from mer_tracker_ros.tracking.blinktrack.patches import turned_axes
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.motion import AT_REST, MEASURED
from mer_tracker_ros.tracking.planar.event_flow import at_rest, measure_flows, new_flow_room
from mer_tracker_ros.tracking.planar.fusion import PLACE, RATE, Evidence, PointFusion
from mer_tracker_ros.tracking.planar.points import Spread

_MAX_USED_DOUBT = 0.85  # a doubtful match is still the best guess at a point that turns out of sight
_MISS_AS_RATE = 0.5  # how much of a miss at a frame is put down to a wrong velocity
_EVENT_SAY = 0.2  # of each step, in whether a point is in sight


class _Looks(NamedTuple):
    has_look: np.ndarray
    anchor: np.ndarray
    latest: np.ndarray
    taken_ns: np.ndarray  # [N, 2]: the latest and the anchor
    event_reference: np.ndarray
    event_state: np.ndarray
    angle: np.ndarray  # of the patch's axes, in radians, at `angle_ns`
    angle_ns: np.ndarray
    spin: np.ndarray


class LearnedMatcher:
    spread = Spread(2.2, 0.0, 210.0, 62.0, 2.5, 12.0)

    def __init__(self, camera: Camera, weights: str, with_events: bool) -> None:
        self._camera, self._with_events = camera, with_events
        self._events, self._images = EventModule(weights), ImageModule(weights)
        self._looks = self._new_looks(0)
        self._sums = np.zeros((SUM_LAGS[-1] + 1, camera.height, camera.width), np.uint8)  # a ring, by slice
        self._next_end = 0

    def _new_looks(self, count: int) -> _Looks:
        lengths = *[self._images.reference_length] * 2, self._events.reference_length, self._events.state_length
        anchor, latest, reference, state = (np.zeros((count, length), np.float32) for length in lengths)
        taken_ns, angle_ns = np.zeros((count, 2), np.int64), np.zeros(count, np.int64)
        angle, spin = np.zeros((2, count))
        return _Looks(np.zeros(count, bool), anchor, latest, taken_ns, reference, state, angle, angle_ns, spin)

    def add(self, count: int) -> None:
        self._looks = joined(self._looks, self._new_looks(count))

    def keep(self, rows: np.ndarray) -> None:
        self._looks = picked(self._looks, rows)

    def take_first_looks(self, view: FrameView, states: np.ndarray) -> None:
        looks, uv = self._looks, states["mean"][:, :2]
        if len(rows := np.flatnonzero(~looks.has_look & self._inside(uv, 0))):
            looks.has_look[rows], looks.angle_ns[rows], looks.taken_ns[rows] = True, view.t_ns, view.t_ns
            self._take_looks(view, rows, uv[rows])
            looks.anchor[rows] = looks.latest[rows]

    def measure_events(self, step: EventStep, points: np.ndarray, kalman: PointFusion) -> list[Evidence]:
        view, looks, end = step.views[0], self._looks, step.t_ns * SLICES_PER_S // NS_PER_S + 1
        lags, results = self._remember_sums(view, end), list[Evidence]()
        if end % SLICES_PER_STEP:
            return results
        if not looks.has_look.all():  # flow carries a point to its first frame
            results.append(Evidence.blank(step.t_ns, len(points)))
            prior, room, rows = kalman.estimate(step.t_ns), new_flow_room(), results[0].rows
            measure_flows(view.sums, view.intact_slices, ~looks.has_look, prior, kalman.usual_noise, room, rows)
        t_ns = slice_start_ns(end)
        prior, evidence = kalman.estimate(t_ns), Evidence.blank(t_ns, len(points))
        mean = prior["mean"]
        wanted = looks.has_look & self._inside(mean[:, :2], 4)
        resting = wanted & at_rest(view.sums[0], view.sums[-1], prior)
        evidence.rows["kind"][resting, PLACE], evidence.rows["value"][resting, PLACE] = AT_REST, mean[resting, :2]
        looks.spin[resting], points["resting"] = 0, resting
        if len(rows := np.flatnonzero(wanted & ~resting)):
            warps, rates = turned_axes(self._angle(rows, t_ns)), np.column_stack([mean[rows, 2:], looks.spin[rows]])
            found, rate, looks.event_state[rows] = self._events.find(
                self._sums, lags, mean[rows, :2], warps, rates, looks.event_reference[rows], looks.event_state[rows]
            )
            self._record(evidence, RATE, rows, rate, _MAX_USED_DOUBT)
            used = self._record(evidence, PLACE, rows, found, _MAX_USED_DOUBT)
            self._turn(rows, t_ns, found.turn_rad, used, STEP_S)
            points["doubt"][rows] += _EVENT_SAY * (found.doubt - points["doubt"][rows])
        points["in_sight"][wanted] = points["doubt"][wanted] < MAX_IMAGE_DOUBT
        points["evidence_ns"][wanted & points["in_sight"]] = t_ns
        return [*results, evidence]

    def measure_frame(self, view: FrameView, points: np.ndarray, prior: np.ndarray) -> Evidence:
        looks, evidence, uv = self._looks, Evidence.blank(view.t_ns, len(points)), prior["mean"][:, :2]
        rows = np.flatnonzero(looks.has_look & (looks.taken_ns[:, 0] < view.t_ns) & self._inside(uv, 16))
        if not len(rows):
            return evidence
        warps, ages_s = turned_axes(self._angle(rows, view.t_ns)), (view.t_ns - looks.taken_ns[rows]) / NS_PER_S
        found = self._images.find(view.pyramid, uv[rows], warps, looks.anchor[rows], looks.latest[rows], ages_s)
        self._record(evidence, PLACE, rows, found, _MAX_USED_DOUBT if self._with_events else MAX_IMAGE_DOUBT)
        used = found.doubt < MAX_IMAGE_DOUBT
        seen, points["doubt"][rows], points["in_sight"][rows] = rows[used], found.doubt, used
        points["evidence_ns"][seen] = np.maximum(points["evidence_ns"][seen], view.t_ns)
        if self._with_events:
            # The errors of events add up from step to step, which the filter cannot know.
            miss = (found.uv - uv[rows]) * np.minimum(2 - 2 * found.doubt, 1)[:, None]
            evidence.rows["jump"][rows] = np.hstack([miss, _MISS_AS_RATE * miss / ages_s[:, :1]])
            looks.angle[seen] += found.turn_rad[used]
        else:
            self._turn(rows, view.t_ns, found.turn_rad, used, view.period_s)
        if len(seen):
            self._take_looks(view, seen, found.uv[used])
        return evidence

    def _record(self, evidence: Evidence, what: int, rows: np.ndarray, found: Found, max_doubt: float) -> np.ndarray:
        """Gives which of the rows it used."""
        used = found.doubt < max_doubt
        evidence.rows["kind"][rows[used], what], evidence.rows["value"][rows, what] = MEASURED, found.uv
        evidence.rows["cov"][rows, what] = found.cov
        return used

    def _take_looks(self, view: FrameView, rows: np.ndarray, uv: np.ndarray) -> None:
        looks, warps = self._looks, turned_axes(self._angle(rows, view.t_ns))
        looks.latest[rows], looks.taken_ns[rows, 0] = self._images.references(view.pyramid, uv, warps), view.t_ns
        if self._with_events:
            looks.event_reference[rows] = self._events.references(view.pyramid, uv, warps)

    def _angle(self, rows: np.ndarray, t_ns: int) -> np.ndarray:
        looks = self._looks
        return looks.angle[rows] + looks.spin[rows] * (t_ns - looks.angle_ns[rows]) / NS_PER_S

    def _turn(self, rows: np.ndarray, t_ns: int, turn_rad: np.ndarray, used: np.ndarray, dt_s: float) -> None:
        looks = self._looks
        looks.angle[rows], looks.angle_ns[rows] = self._angle(rows, t_ns) + used * turn_rad, t_ns
        looks.spin[rows] = steered_spin(looks.spin[rows], turn_rad, used, dt_s)

    def _inside(self, uv: np.ndarray, margin_px: float) -> np.ndarray:
        size = np.array([self._camera.width, self._camera.height])
        return (np.abs(uv + 0.5 - size / 2) <= size / 2 + margin_px).all(1)

    def _remember_sums(self, view: EventView, end: int) -> np.ndarray:
        """Gives the ring's slots, newest first."""
        slots = (end - np.arange(len(self._sums))) % len(self._sums)
        if end == self._next_end:
            self._sums[slots[0]] = view.sums[0]
        else:
            for lag, total in zip(SUM_LAGS, view.sums, strict=True):
                self._sums[slots[lag:]] = total
        self._next_end = end + 1
        return slots
