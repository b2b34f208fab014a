"""Gives measurements their corrected times and poses, and keeps frames of nearly one moment in one step.

Views that are fitted together fit better, and a wrong camera among them is outvoted instead of believed.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import cv2
import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import (
    TOGETHER_NS,
    DepthView,
    EventStep,
    EventView,
    FrameStep,
    FrameView,
    Step,
    Tick,
    Viewpoint,
    in_order,
)
from mer_tracker_ros.tracking.self_calibration.residuals import LATE

_REACH_NS = 17_000_000  # a part's rate carries it this far well enough
_SAME_PERIOD_NS = 2_000_000
_NEAR_NS = 3_000_000
_PATIENCE_NS = 4_000_000


def moved_viewpoint(viewpoint: Viewpoint, turn_rad: np.ndarray, later_s: float = 0.0) -> Viewpoint:
    if not (turn_rad.any() or later_s):
        return viewpoint
    turn, per_s = np.eye(4), viewpoint.camera_from_world_per_s
    turn[:3, :3] = cv2.Rodrigues(turn_rad)[0]
    pose = viewpoint.camera_from_world + later_s * per_s
    return viewpoint._replace(camera_from_world=turn @ pose, camera_from_world_per_s=turn @ per_s)


class Retimer:
    def __init__(self) -> None:
        self._latest: dict[int, tuple[int, int]] = {}  # by camera: stamp and period
        self._shift_ns: dict[int, int] = {}  # by camera: how far its stamps lie behind the step that it joins
        self._held: list[tuple[int, FrameView]] = []  # with that step's time
        self.is_wary = False  # of some camera
        self.is_triggered = False  # all frames are stamped together
        self._early: list[EventStep] = []  # whose corrected time is still to come

    def corrected(self, tick: Tick, errors: np.ndarray, left_out: Collection[int]) -> Tick:
        frame_steps = self._frame_steps(tick, errors)
        if frame_steps is None and not (left_out or self._early):
            return tick
        if frame_steps is None:
            frame_steps = [step for step in tick.steps if isinstance(step, FrameStep)]
        steps: list[Step] = []
        for step in tick.steps:
            if isinstance(step, EventStep):
                self._early += _corrected_events(step, errors)
            elif isinstance(step, DepthView) and step.camera not in left_out:
                turn_rad, late_s = errors[step.camera, :LATE], errors[step.camera, LATE]
                viewpoint = moved_viewpoint(step.viewpoint, turn_rad, -late_s)
                steps.append(replace(step, t_ns=step.t_ns - round(late_s * NS_PER_S), viewpoint=viewpoint))
        steps += [step for step in self._early if step.t_ns <= tick.t_ns + TOGETHER_NS]
        self._early = [step for step in self._early if step.t_ns > tick.t_ns + TOGETHER_NS]
        for step in frame_steps:
            if views := tuple(view for view in step.views if view.camera not in left_out):
                steps.append(FrameStep(step.t_ns, views))
        viewpoints = (
            viewpoint and moved_viewpoint(viewpoint, error[:LATE])
            for viewpoint, error in zip(tick.viewpoints, errors, strict=True)
        )
        return replace(tick, steps=tuple(in_order(steps)), viewpoints=tuple(viewpoints), ahead=())

    def _frame_steps(self, tick: Tick, errors: np.ndarray) -> list[FrameStep] | None:
        """In place of the tick's frame steps; None if those can stay."""
        due = [view for step in tick.steps if isinstance(step, FrameStep) for view in step.views]
        ahead = [view for view in tick.ahead if self._shift_ns.get(view.camera, 0) > 0 or errors[view.camera, LATE] > 0]
        new = [view for view in (*due, *ahead) if self._take(view)]
        if new:
            self._shift_ns = self._shifts_ns(errors[:, LATE] * NS_PER_S)
        if not (self._held or self._shift_ns or self.is_wary or errors.any() or len(new) != len(due)):
            return None
        self._held += [(view.t_ns - self._shift_ns.get(view.camera, 0), view) for view in new]
        self._held.sort(key=lambda held: (held[0], held[1].camera))
        horizon_ns = max([tick.t_ns, *(view.t_ns for view in due)]) + TOGETHER_NS
        steps: list[FrameStep] = []
        while self._held:
            first_ns = self._held[0][0]
            views = [
                view for t_ns, view in self._held if t_ns - first_ns <= TOGETHER_NS + _NEAR_NS * bool(self._shift_ns)
            ]
            true_ns = [view.t_ns - round(errors[view.camera, LATE] * NS_PER_S) for view in views]
            if min(first_ns, *true_ns) > horizon_ns or self._awaits(first_ns, tick.t_ns):
                break
            del self._held[: len(views)]
            steps += _corrected_frames(views, true_ns, errors)
        return steps

    def _take(self, view: FrameView) -> bool:
        """False for a frame that was taken ahead of its tick."""
        if view.t_ns <= self._latest.get(view.camera, (view.t_ns - 1,))[0]:
            return False
        self._latest[view.camera] = view.t_ns, round(view.period_s * NS_PER_S)
        return True

    def _shifts_ns(self, late_ns: np.ndarray) -> dict[int, int]:
        """A camera joins the others if most of them fire together near it, or if its lateness explains the gap."""

        def phases_ns(reference: int) -> dict[int, int]:
            t_ns, period_ns = self._latest[reference]
            return {
                camera: (other_ns - t_ns + period_ns // 2) % period_ns - period_ns // 2
                for camera, (other_ns, other_period_ns) in self._latest.items()
                if abs(other_period_ns - period_ns) < _SAME_PERIOD_NS and abs(other_ns - t_ns) < 2 * period_ns
            }

        best = (0, 0.0), 0, {0: 0}
        for camera in sorted(self._latest):
            phases = phases_ns(camera)
            rank = sum(abs(phase) <= TOGETHER_NS for phase in phases.values()), -abs(late_ns[camera])
            self.is_triggered = rank[0] == len(self._latest)
            if self.is_triggered:
                return {}
            best = (rank, camera, phases) if rank > best[0] else best
        (count, _), reference, phases = best
        is_majority, shifts_ns = 2 * count > len(self._latest), {}
        for camera, phase_ns in phases.items():
            behind_ns, period_ns = late_ns[camera] - late_ns[reference], self._latest[reference][1]
            phase_ns += period_ns * round((behind_ns - phase_ns) / period_ns)
            reach_ns = _REACH_NS if is_majority else _NEAR_NS if behind_ns else 0
            if abs(phase_ns) > TOGETHER_NS and abs(phase_ns - behind_ns) < reach_ns:
                shifts_ns[camera] = phase_ns
        return shifts_ns

    def _awaits(self, t_ns: int, now_ns: int) -> bool:
        """While a camera is out of step or in doubt, a step waits a little for each frame that is due with it."""
        for camera in self._latest if self._shift_ns or self.is_wary else ():
            shift_ns = self._shift_ns.get(camera, 0)
            is_due = abs(sum(self._latest[camera]) - shift_ns - t_ns) < _NEAR_NS and shift_ns < _REACH_NS
            if is_due and now_ns < t_ns + max(shift_ns, 0) + _PATIENCE_NS:
                return True
        return False


def _corrected_frames(views: list[FrameView], true_ns: list[int], errors: np.ndarray) -> Iterator[FrameStep]:
    middle_ns = sorted(true_ns)[len(views) // 2]
    by_time: dict[int, list[FrameView]] = {}
    for view, t_ns in sorted(zip(views, true_ns, strict=True), key=lambda pair: pair[0].camera):
        step_ns = middle_ns if abs(t_ns - middle_ns) <= _REACH_NS else t_ns
        viewpoint = moved_viewpoint(view.viewpoint, errors[view.camera, :LATE], (step_ns - view.t_ns) / NS_PER_S)
        moved = replace(view, t_ns=step_ns, viewpoint=viewpoint, dt_s=(t_ns - step_ns) / NS_PER_S)
        by_time.setdefault(step_ns, []).append(moved)
    return (FrameStep(t_ns, tuple(together)) for t_ns, together in by_time.items())


def _corrected_events(step: EventStep, errors: np.ndarray) -> list[EventStep]:
    by_time: dict[int, list[EventView]] = {}
    for view in step.views:
        turn_rad, late_s = errors[view.camera, :LATE], errors[view.camera, LATE]
        moved = replace(view, viewpoint=moved_viewpoint(view.viewpoint, turn_rad, -late_s))
        by_time.setdefault(step.t_ns - round(late_s * NS_PER_S), []).append(moved)
    return [EventStep(t_ns, tuple(views), step.is_extra) for t_ns, views in by_time.items()]
