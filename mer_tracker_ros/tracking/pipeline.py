"""Wires the four stages together for 3D tracking."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.messages import PartMotion, Query, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, FrameView, Tick
from mer_tracker_ros.tracking.event_patch_tracker import EventPatchTracker
from mer_tracker_ros.tracking.fusion_3d import PART_DYNAMICS, Fusion3D
from mer_tracker_ros.tracking.image_relocalizer import ImageRelocalizer
from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.stopwatch import Stopwatch

_log = logging.getLogger(__name__)

_SAME_MOMENT_NS = 2_000_000


@dataclass
class Stages:
    """The pipeline only calls their public methods, so a stand-in can forward the calls to another process."""

    events: EventPatchTracker = field(default_factory=EventPatchTracker)
    relocalizer: ImageRelocalizer = field(default_factory=ImageRelocalizer)
    kalman: KalmanFusion = field(default_factory=lambda: KalmanFusion(PART_DYNAMICS))


class Pipeline3D:
    def __init__(
        self, rig: Rig, config: Config, stopwatch: Stopwatch, free_ids: Iterator[int] | None, stages: Stages
    ) -> None:
        self._rig, self._stopwatch = rig, stopwatch
        self._latency_ns = round(config.latency_ms * 1e6)
        self._events, self._relocalizer, self._kalman = stages.events, stages.relocalizer, stages.kalman
        self._fusion = Fusion3D(len(rig.cameras))
        self._frames: dict[int, FrameView] = {}
        self._depths: dict[int, DepthView] = {}
        self._waiting: list[Query] = []

    def process(self, tick: Tick, queries: Sequence[Query]) -> Tracks:
        """`queries` are those whose time has come, in time order."""
        for step in tick.steps:
            if isinstance(step, DepthView):
                self._depths[step.camera] = step
            elif isinstance(step, FrameStep):
                self._on_frames(step)
            elif len(self._fusion.points.id) and self._kalman.remembers(step.t_ns):
                self._on_events(step)
        self._waiting += queries
        if self._waiting and any(tick.viewpoints):
            self._start_tracks(tick)
        if (kept := self._fusion.end_lost_parts(tick.t_ns)) is not None:
            self._kalman.keep(kept)
        tracks = self._fusion.tracks(tick, self._kalman.estimate(tick.t_ns, self._latency_ns))
        self._stopwatch.lap("3D fusion")
        return tracks

    def remove(self, ids: Sequence[int]) -> None:
        self._waiting = [query for query in self._waiting if query.id not in ids]
        self._fusion.remove_points(ids)

    def part_motion(self, track_id: int, t_ns: int) -> PartMotion | None:
        return self._fusion.part_motion(track_id, self._kalman.estimate(t_ns, self._latency_ns))

    def _on_events(self, step: EventStep) -> None:
        outlook = self._fusion.outlook(self._kalman.estimate(step.t_ns))
        self._stopwatch.lap("Kalman fusion")
        evidence = self._events.measure(step, outlook)
        self._stopwatch.lap("event patch tracker")
        self._kalman.update(evidence)
        self._fusion.note(evidence)

    def _on_frames(self, step: FrameStep) -> None:
        self._frames.update((view.camera, view) for view in step.views)
        self._fusion.lifetime.note_frame_period(min(view.period_s for view in self._frames.values()))
        if not (len(self._fusion.points.id) and self._kalman.remembers(step.t_ns)):
            return
        prior = self._kalman.estimate(step.t_ns)
        self._stopwatch.lap("Kalman fusion")
        outlook = self._fusion.outlook(prior)._replace(resting=self._fusion.still_parts(step, prior))
        self._stopwatch.lap("3D fusion")
        findings = self._relocalizer.measure(step, outlook)
        self._stopwatch.lap("image relocalizer")
        self._kalman.update(findings.evidence)
        motion = self._kalman.estimate(step.t_ns)
        self._stopwatch.lap("Kalman fusion")
        self._fusion.note_findings(findings)
        self._stopwatch.lap("3D fusion")
        self._relocalizer.remember(step, self._fusion.scene, motion, findings.evidence.kind)
        self._stopwatch.lap("image relocalizer")

    def _start_tracks(self, tick: Tick) -> None:
        waiting, self._waiting = self._waiting, []
        for t_ns, group in itertools.groupby(waiting, key=lambda query: query.t_ns):
            queries = list(group)
            motion = self._kalman.estimate(t_ns, self._latency_ns)
            ids, xyz = np.array([query.id for query in queries]), np.array([query.position for query in queries], float)
            poses, noise = self._fusion.add_points(t_ns, ids, xyz, motion, list(filter(None, tick.viewpoints)))
            if len(poses):
                self._kalman.add(t_ns, poses, noise)
                self._adopt_frames(t_ns, len(motion.mean))

    def _adopt_frames(self, t_ns: int, first_new_part: int) -> None:
        """Give new parts a first picture from before their birth, unless events will carry them to the next one."""
        has_events = any(camera.has_events for camera in self._rig.cameras)
        for view in self._frames.values():
            if t_ns - view.t_ns < (_SAME_MOMENT_NS if has_events else view.period_s * 0.5e9):
                step, motion = FrameStep(view.t_ns, (view,)), self._kalman.estimate(view.t_ns)
                self._fusion.still_parts(step, motion)
                self._relocalizer.adopt(step, self._fusion.scene, motion, first_new_part)
