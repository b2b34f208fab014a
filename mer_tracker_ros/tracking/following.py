"""Takes each measurement through the four stages, and keeps their lists of parts in step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, FrameView, Step, Tick
from mer_tracker_ros.tracking.fusion.fusion_3d import PART_DYNAMICS, Fusion3D
from mer_tracker_ros.tracking.fusion.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.fusion.regrouping import regroup
from mer_tracker_ros.tracking.fusion.rest import take_rest_looks
from mer_tracker_ros.tracking.matching.event_patch_tracker import EventPatchTracker
from mer_tracker_ros.tracking.matching.image_relocalizer import Findings, ImageRelocalizer
from mer_tracker_ros.tracking.model.motion import NOTHING, Motion
from mer_tracker_ros.tracking.self_calibration.corrections import SelfCalibration
from mer_tracker_ros.tracking.stopwatch import Stopwatch


@dataclass
class Stages:
    """The pipeline only calls their public methods, so a stand-in can forward the calls to another process."""

    events: EventPatchTracker = field(default_factory=EventPatchTracker)
    relocalizer: ImageRelocalizer = field(default_factory=ImageRelocalizer)
    kalman: KalmanFusion = field(default_factory=lambda: KalmanFusion(PART_DYNAMICS))


class Follower:
    """Given a `first_part`, a method leaves the parts before that one alone."""

    def __init__(
        self, stages: Stages, cameras: int, stopwatch: Stopwatch, calibration: SelfCalibration, weights: str | None
    ) -> None:
        self._weights = weights  # of the learned matcher, if that is chosen
        self._events, self.relocalizer, self.kalman = stages.events, stages.relocalizer, stages.kalman
        self.fusion, self._stopwatch = Fusion3D(cameras), stopwatch
        self.table, self._calibration = self.fusion.table, calibration
        self.effort = 1.0  # that of the tick in hand

    def calibrated(self, tick: Tick) -> Tick:
        for camera, error in self._calibration.adopt_changes().items():
            self.relocalizer.recalibrate(camera, error)
            self.table.looks.forget(slice(None), camera)
        tick = self._calibration.corrected(tick)
        self._stopwatch.lap("self-calibration")
        return tick

    def on_events(self, step: EventStep, first_part: int = 0) -> None:
        outlook = self.fusion.outlook(self.kalman.estimate(step.t_ns), first_part, self.effort)
        self._stopwatch.lap("Kalman fusion")
        evidence = self._events.measure(step, outlook, self._calibration.wants_velocities)
        self._stopwatch.lap("event patch tracker")
        self.kalman.update(evidence)
        self.fusion.note(evidence)
        self._stopwatch.lap("Kalman fusion")

    def preview(self, step: EventStep) -> None:
        """A spare step shares its events with the usual ones, so it serves only the ticks until the next of those."""
        wanted = ~self.table.parts.resting & (self.table.count_by_part(self.table.points.is_track) > 0)
        outlook = self.fusion.outlook(self.kalman.estimate(step.t_ns), 0, self.effort)._replace(wanted=wanted)
        self._stopwatch.lap("Kalman fusion")
        self.kalman.preview(self._events.measure(step, outlook))
        self._stopwatch.lap("event patch tracker")

    def on_frames(self, step: FrameStep, still: np.ndarray, first_part: int = 0) -> tuple[Motion, Findings]:
        """`still` are the parts that these frames show at rest."""
        self._stopwatch.lap("3D fusion")
        outlook = self.fusion.outlook(self.kalman.estimate(step.t_ns), first_part, self.effort)._replace(resting=still)
        with_residuals = self._calibration.wants_residuals() and self.effort == 1
        findings = self.relocalizer.measure(step, outlook, with_residuals, self._weights)
        self._stopwatch.lap("image relocalizer")
        self.kalman.update(findings.evidence)
        motion = self.kalman.estimate(step.t_ns)
        self._stopwatch.lap("Kalman fusion")
        self._calibration.learn_from_frames(findings.residuals)
        if self._calibration.wants_velocities:
            velocities, part_ids = self._events.take_velocities(), self.table.scene.part_ids
            self._calibration.learn_from_events(velocities, step.t_ns, part_ids, motion.mean, findings.agreement)
        self._stopwatch.lap("self-calibration")
        adrift = self.table.adrift_parts()
        self.relocalizer.remember(step, self.table.scene, motion, findings.evidence.kind, adrift, first_part)
        self._stopwatch.lap("image relocalizer")
        self.fusion.note_findings(findings)
        return motion, findings

    def on_depth(self, view: DepthView, first_part: int = 0) -> None:
        outlook = self.fusion.outlook(self.kalman.estimate(view.t_ns), first_part)
        findings = self.relocalizer.measure_depth(view, outlook)
        self._stopwatch.lap("image relocalizer")
        self.kalman.update(findings.evidence)
        self._stopwatch.lap("Kalman fusion")
        self.fusion.note_findings(findings)
        self._stopwatch.lap("3D fusion")

    def take_first_pictures(self, views: Iterable[FrameView], first_part: int) -> None:
        table, count = self.table, len(self.table.parts.resting)
        for view in views:
            then = self.kalman.estimate(view.t_ns)
            take_rest_looks(table, [view], then, table.points.part >= first_part)
            step, kind = FrameStep(view.t_ns, (view,)), np.full(count, NOTHING)
            self.relocalizer.remember(step, table.scene, then, kind, np.zeros(count, np.bool_), first_part)

    def catch_up(self, steps: Iterable[Step], first_part: int) -> None:
        """For parts that were born before steps which the others have had."""
        self._stopwatch.lap("3D fusion")
        for step in steps:
            if isinstance(step, EventStep):
                if not step.is_spare:
                    self.on_events(step, first_part)
            elif isinstance(step, FrameStep):
                self.on_frames(step, self.table.parts.resting, first_part)
            else:
                self.on_depth(step, first_part)

    def regroup(self, groups: Sequence[np.ndarray], t_ns: int) -> None:
        """Each group of rows leaves its part for a new one, which carries on that part's motion and pictures."""
        if groups:
            parents, centres = regroup(self.table, groups)
            self.kalman.hand_down(parents, centres)
            self.relocalizer.hand_down(self.table.scene, parents, centres)
            self.end_parts(t_ns)

    def end_parts(self, t_ns: int) -> None:
        if (kept := self.fusion.end_parts(t_ns)) is not None:
            self.kalman.keep(kept)
