"""Wires the four stages together for 3D tracking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.messages import NS_PER_S, PartMotion, Query, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, Tick, Viewpoint
from mer_tracker_ros.tracking.births import QueryQueue, Seeder
from mer_tracker_ros.tracking.event_patch_tracker import EventPatchTracker
from mer_tracker_ros.tracking.fusion_3d import ADRIFT_DOUBT, PART_DYNAMICS, Fusion3D
from mer_tracker_ros.tracking.image_relocalizer import ImageRelocalizer
from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.lifting import Snapshot
from mer_tracker_ros.tracking.motion import NOTHING
from mer_tracker_ros.tracking.parts import Points, new_points
from mer_tracker_ros.tracking.points import to_part_frame, to_world
from mer_tracker_ros.tracking.prospecting import find_support
from mer_tracker_ros.tracking.recent_images import RecentImages
from mer_tracker_ros.tracking.regrouping import join_needy, needy_parts, parting_groups, regroup
from mer_tracker_ros.tracking.rest import settle, still_parts, take_rest_looks
from mer_tracker_ros.tracking.stopwatch import Stopwatch

_SAME_MOMENT_NS = 2_000_000
_JUST_STARTED_NS = 40_000_000
# About 2 px and a degree. Without it, errors of calibration between frames a millisecond apart would read as speed.
_MISALIGNMENT_S3 = 3e-7
_SETTLED_SHARE = 0.5
_SUPPORT_TRIES = 2
_REGROUP_EVERY_NS = 25_000_000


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
        """With `free_ids` it chooses points itself."""
        self._stopwatch, self._latency_ns = stopwatch, round(config.latency_ms * 1e6)
        self._has_events = any(camera.has_events for camera in rig.cameras)
        self._events, self._relocalizer, self._kalman = stages.events, stages.relocalizer, stages.kalman
        self._fusion = Fusion3D(len(rig.cameras))
        self._table = self._fusion.table
        self._images, self._queries = RecentImages(), QueryQueue(rig)
        self._seeder = Seeder(config.max_points, free_ids) if free_ids else None
        self._viewpoints: list[Viewpoint] = []
        self._regrouped_ns = 0

    def process(self, tick: Tick, queries: Sequence[Query]) -> Tracks:
        """`queries` are those whose time has come, in time order."""
        self._viewpoints = list(filter(None, tick.viewpoints)) or self._viewpoints
        self._images.add(tick.steps)
        for step in tick.steps:
            if isinstance(step, FrameStep):
                self._fusion.lifetime.note_frame_period(self._images.period_s)
                if not self._has_events:
                    self._kalman.expect_period(self._images.period_s, _MISALIGNMENT_S3)
                self._seed(step.t_ns)
            if not (len(self._table.points.id) and self._kalman.remembers(step.t_ns)):
                continue
            if isinstance(step, EventStep):
                self._on_events(step)
            elif isinstance(step, FrameStep):
                self._on_frames(step)
            else:
                self._on_depth(step)
        self._queries.add(queries)
        for group in self._queries.due(tick, self._images.can_lift):
            t_ns = group[0].t_ns
            outlook = self._fusion.outlook(self._kalman.estimate(t_ns, self._latency_ns))
            self._add_points(self._queries.place(group, tick, self._images.nearest(t_ns), outlook))
        self._end_parts(tick.t_ns)
        tracks = self._fusion.tracks(tick, self._kalman.estimate(tick.t_ns, self._latency_ns))
        self._stopwatch.lap("3D fusion")
        return tracks

    def remove(self, ids: Sequence[int]) -> None:
        self._queries.remove(ids)
        self._fusion.remove_points(ids)

    def part_motion(self, track_id: int, t_ns: int) -> PartMotion | None:
        return self._fusion.part_motion(track_id, self._kalman.estimate(t_ns, self._latency_ns))

    def _on_events(self, step: EventStep) -> None:
        outlook = self._fusion.outlook(self._kalman.estimate(step.t_ns))
        self._stopwatch.lap("Kalman fusion")
        evidence = self._events.measure(step, outlook)
        self._stopwatch.lap("event patch tracker")
        self._kalman.update(evidence)
        self._stopwatch.lap("Kalman fusion")
        if (woken := self._fusion.note(evidence)).any():
            self._support(woken, step.t_ns, at_rest=True)
        self._stopwatch.lap("3D fusion")

    def _on_frames(self, step: FrameStep) -> None:
        prior = self._kalman.estimate(step.t_ns)
        self._stopwatch.lap("Kalman fusion")
        still = still_parts(self._table, step.views, step.t_ns, prior)
        if self._support(self._table.parts.resting & ~still, step.t_ns, at_rest=True):
            prior = self._kalman.estimate(step.t_ns)
            still = still_parts(self._table, step.views, step.t_ns, prior)
        self._stopwatch.lap("3D fusion")
        outlook = self._fusion.outlook(prior)._replace(resting=still)
        findings = self._relocalizer.measure(step, outlook)
        self._stopwatch.lap("image relocalizer")
        self._kalman.update(findings.evidence)
        motion = self._kalman.estimate(step.t_ns)
        self._stopwatch.lap("Kalman fusion")
        self._relocalizer.remember(
            step, self._table.scene, motion, findings.evidence.kind, self._table.parts.doubt > ADRIFT_DOUBT
        )
        self._stopwatch.lap("image relocalizer")
        self._fusion.note_findings(findings)
        settle(self._table, step.t_ns, motion, findings.agreement > _SETTLED_SHARE)
        if step.t_ns - self._regrouped_ns >= _REGROUP_EVERY_NS:
            self._regrouped_ns = step.t_ns
            self._regroup(parting_groups(self._table, motion, self._fusion.cut_gains()), step.t_ns)
            self._support(~self._table.parts.resting, step.t_ns, at_rest=False)
        self._stopwatch.lap("3D fusion")

    def _on_depth(self, view: DepthView) -> None:
        findings = self._relocalizer.measure_depth(view, self._fusion.outlook(self._kalman.estimate(view.t_ns)))
        self._stopwatch.lap("image relocalizer")
        self._kalman.update(findings.evidence)
        self._stopwatch.lap("Kalman fusion")
        self._fusion.note_findings(findings)
        self._stopwatch.lap("3D fusion")

    def _seed(self, t_ns: int) -> None:
        """In the frames before this one: at the start of a motion they are sharp, and this one gives the first rate."""
        tracks = int(self._table.points.is_track.sum())
        if self._seeder and self._seeder.is_due(t_ns, tracks) and (pair := self._images.last_change(t_ns)):
            before_ns, before, after = pair
            taken_xyz = self._table.positions(self._kalman.estimate(before_ns))
            self._add_points(self._seeder.choose(before_ns, before, after, taken_xyz, tracks), before)
            self._stopwatch.lap("3D fusion")

    def _add_points(self, points: Points, seen_in: Snapshot | None = None) -> None:
        if not points.is_track.any():
            return
        t_ns = int(points.born_ns[0])
        motion = self._kalman.estimate(t_ns, self._latency_ns)
        poses, noise = self._fusion.add_points(points, motion, self._viewpoints)
        self._kalman.add(t_ns, poses, noise)
        self._fusion.check_sides(t_ns, self._kalman.estimate(t_ns, self._latency_ns), self._viewpoints)
        if not len(poses):
            return
        # A first picture from before the birth, unless events will carry the part to the next one.
        for view in (seen_in or self._images.nearest(t_ns)).frames.values():
            if seen_in or t_ns - view.t_ns < (_SAME_MOMENT_NS if self._has_events else view.period_s * NS_PER_S / 2):
                step, then = FrameStep(view.t_ns, (view,)), self._kalman.estimate(view.t_ns)
                still_parts(self._table, step.views, step.t_ns, then)
                self._relocalizer.remember(
                    step,
                    self._table.scene,
                    then,
                    np.full(len(then.mean), NOTHING),
                    np.zeros(len(then.mean), np.bool_),
                    len(motion.mean),
                )

    def _support(self, wanted: np.ndarray, t_ns: int, at_rest: bool) -> bool:
        """Look for more of the surface of the wanted parts that have few points, in the frames before or at `t_ns`."""
        table = self._table
        wanted = wanted & needy_parts(table) & (table.parts.support_tries < _SUPPORT_TRIES)
        if not wanted.any():
            return False
        snapshot = self._images.before(t_ns) if at_rest else self._images.at(t_ns)
        if not snapshot.can_lift:
            return False
        table.parts.support_tries[wanted] += 1

        def states() -> np.ndarray:
            return np.tile(table.parts.rest_pose, 2) if at_rest else self._kalman.estimate(t_ns).mean

        def join() -> None:
            just_started = table.parts.resting | (t_ns - table.parts.woken_ns < _JUST_STARTED_NS)
            join_needy(table, states(), just_started if at_rest else ~table.parts.resting)

        part_ids = table.scene.part_ids[wanted]
        join()
        for part_id in part_ids:
            part = int(np.searchsorted(table.scene.part_ids, part_id))
            rows = np.flatnonzero(table.scene.part_ids[table.points.part] == part_id)
            if not len(rows):
                continue
            mean = states()[part]
            found = find_support(snapshot, to_world(mean, table.points.local[rows]))
            if len(found.xyz) >= max(4, len(rows) // 2):
                added = table.add_points(new_points(t_ns, *found, None))
                table.attach(added, part, to_part_frame(mean, found.xyz))
                self._regroup([np.concatenate([rows, added])], t_ns)
                join()
        self._end_parts(t_ns)
        if at_rest:
            found_now = ~table.points.is_track & (table.points.born_ns == t_ns)
            take_rest_looks(table, snapshot.frames.values(), self._kalman.estimate(t_ns), found_now)
        return True

    def _regroup(self, groups: Sequence[np.ndarray], t_ns: int) -> None:
        if groups:
            parents, centres = regroup(self._table, groups)
            self._kalman.hand_down(parents, centres)
            self._relocalizer.hand_down(self._table.scene, parents, centres)
            self._end_parts(t_ns)

    def _end_parts(self, t_ns: int) -> None:
        if (kept := self._fusion.end_parts(t_ns)) is not None:
            self._kalman.keep(kept)
