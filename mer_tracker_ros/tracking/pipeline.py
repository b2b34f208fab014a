"""The order of work in 3D tracking: what happens at each tick, frame and query."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mer_tracker_ros.config import Config
from mer_tracker_ros.messages import NS_PER_S, PartMotion, Query, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import (
    SLICES_PER_S,
    EventStep,
    FrameStep,
    Step,
    Tick,
    Viewpoint,
)
from mer_tracker_ros.tracking.chores import Chores, Job
from mer_tracker_ros.tracking.finding.adoption import adopt
from mer_tracker_ros.tracking.finding.lifting import SAME_MOMENT_NS, Snapshot
from mer_tracker_ros.tracking.finding.query_queue import QueryQueue
from mer_tracker_ros.tracking.finding.recent_images import RecentImages
from mer_tracker_ros.tracking.finding.scouting import Lead, Scout
from mer_tracker_ros.tracking.finding.seeding import Seeder
from mer_tracker_ros.tracking.following import Follower, Stages
from mer_tracker_ros.tracking.fusion.parts import Points
from mer_tracker_ros.tracking.fusion.regrouping import parting_groups
from mer_tracker_ros.tracking.fusion.rest import settle, still_parts
from mer_tracker_ros.tracking.mer.geometry import describe
from mer_tracker_ros.tracking.mer.sightings import Describer
from mer_tracker_ros.tracking.recovery import Recovery
from mer_tracker_ros.tracking.self_calibration.corrections import SelfCalibration
from mer_tracker_ros.tracking.stopwatch import Stopwatch
from mer_tracker_ros.tracking.support import give_support, rested_at, wanting_support

# About 2 px and a degree. Without it, errors of calibration between frames a millisecond apart would read as speed.
_MISALIGNMENT_S3 = 3e-7
_SETTLED_SHARE = 0.5
_LEAST_EFFORT_FOR_SPARES = 0.6

LearnedStage = Callable[[Tick, Tracks, Describer], Tracks]


class Pipeline3D:
    def __init__(
        self,
        rig: Rig,
        config: Config,
        stopwatch: Stopwatch,
        free_ids: Iterator[int] | None,
        stages: Stages,
        learned: LearnedStage | None,
    ) -> None:
        """With `free_ids` it chooses points itself."""
        self._learned = learned
        self._stopwatch, self._latency_ns = stopwatch, round(config.latency_ms * 1e6)
        self._takes_spares = SLICES_PER_S / 2 % config.rate != 0  # some ticks fall between the usual steps
        self._has_events = any(camera.has_events for camera in rig.cameras)
        self.calibration = SelfCalibration(rig, config.self_calibration)
        self._follower = Follower(stages, len(rig.cameras), stopwatch, self.calibration, config.learned_weights)
        self._kalman, self._fusion, self._table = stages.kalman, self._follower.fusion, self._follower.table
        self._images, self._queries = RecentImages(), QueryQueue(rig)
        self._scout = Scout(is_seeding=free_ids is not None)
        self._seeder = Seeder(config.max_points, free_ids) if free_ids else None
        self._viewpoints: list[Viewpoint] = []
        self._recovery, self._regrouped_ns = Recovery(), 0
        self._chores = Chores()
        self._put_off: deque[Callable[[], None]] = deque()

    def process(self, tick: Tick, queries: Sequence[Query]) -> Tracks:
        """`queries` are those whose time has come, in time order."""
        self.do_chores()
        self._follower.effort = tick.effort
        tick = self._follower.calibrated(tick)
        self._viewpoints = list(filter(None, tick.viewpoints)) or self._viewpoints
        self._images.add(tick.steps)
        if tick.puts_off_images:
            self._take_events_first(tick)
        else:
            for step in tick.steps:
                self._take(step)
                if not (isinstance(step, EventStep) and step.is_extra):
                    self._chores.work_until(step.t_ns)
        self._queries.add(queries)
        for group in self._queries.due(tick, self._images.can_lift):
            t_ns = group[0].t_ns
            outlook = self._fusion.outlook(self._kalman.estimate(t_ns, self._latency_ns))
            self._add_points(self._queries.place(group, tick, self._images.nearest(t_ns), outlook))
        self._follower.end_parts(tick.t_ns)
        if self._takes_spares and tick.effort > _LEAST_EFFORT_FOR_SPARES:
            self._preview([step for step in tick.steps if isinstance(step, EventStep)])
        motion = self._kalman.sample(tick.t_ns, self._latency_ns)
        tracks = self._fusion.tracks(tick, motion)
        self._stopwatch.lap("3D fusion")
        if self._learned:
            tracks = self._learned(tick, tracks, partial(describe, self._fusion, motion))
            self._stopwatch.lap("learned fusion")
        return tracks

    def do_chores(self) -> None:
        """What a hurried tick put off."""
        while self._put_off:
            self._put_off.popleft()()
            self._stopwatch.lap("3D fusion")

    def remove(self, ids: Sequence[int]) -> None:
        self._queries.remove(ids)
        self._fusion.remove_points(ids)

    def part_motion(self, track_id: int, t_ns: int) -> PartMotion | None:
        return self._fusion.part_motion(track_id, self._kalman.sample(t_ns, self._latency_ns))

    def _preview(self, steps: list[EventStep]) -> None:
        if steps and steps[-1].is_spare and len(self._table.points.id) and self._kalman.remembers(steps[-1].t_ns):
            self._follower.preview(steps[-1])

    def _take_events_first(self, tick: Tick) -> None:
        for step in tick.steps:
            if isinstance(step, EventStep):
                self._take(step)
            else:
                self._put_off.append(partial(self._take, step))
        is_busy = sum(len(step.views) for step in tick.steps if isinstance(step, FrameStep)) > 1
        self._put_off.append(partial(self._chores.skip_to if is_busy else self._chores.work_until, tick.t_ns))

    def _take(self, step: Step) -> None:
        pair = None
        if isinstance(step, FrameStep):
            self._fusion.lifetime.note_frame_period(self._images.period_s)
            if not self._has_events:
                self._kalman.expect_period(self._images.period_s, _MISALIGNMENT_S3)
            if pair := self._images.last_change(step.t_ns):
                self._explore(*pair)
        if len(self._table.points.id) and self._kalman.remembers(step.t_ns):
            if isinstance(step, EventStep):
                if not step.is_spare:
                    self._follower.on_events(step)
            elif isinstance(step, FrameStep):
                self._on_frames(step, pair and pair[0])
            else:
                self._follower.on_depth(step)
        self._images.note_tracked(step)

    def _on_frames(self, step: FrameStep, before: Snapshot | None) -> None:
        """`before` comes once per period, after the scout has had its turn, and holds the last period's frames."""
        table, t_ns = self._table, step.t_ns
        still = still_parts(table, step.views, t_ns, self._kalman.estimate(t_ns))
        if before and (wanted := wanting_support(table) & rested_at(table, before.t_ns) & ~still).any():
            give_support(self._follower, wanted, before, t_ns, at_rest=True)
            still = still_parts(table, step.views, t_ns, self._kalman.estimate(t_ns))
        motion, findings = self._follower.on_frames(step, still)
        settle(table, t_ns, motion, findings.agreement > _SETTLED_SHARE)
        if before or t_ns - self._regrouped_ns > 2 * self._images.period_s * NS_PER_S:
            self._regrouped_ns, frames = t_ns, self._images.at(t_ns)
            may_recover = frames.frames and self._follower.effort == 1 and not self._chores.is_busy(Job.RECOVERY)
            if may_recover and (attempt := self._recovery.next_try(self._follower, frames)):
                self._chores.begin(Job.RECOVERY, attempt)
            if self._seeder:
                self._seeder.top_up(table, t_ns, motion)
            self._follower.regroup(parting_groups(table, motion, self._fusion.cut_gains()), t_ns)
            if (wanted := wanting_support(table) & ~table.parts.resting).any():
                give_support(self._follower, wanted, frames, t_ns, at_rest=False)
        self._stopwatch.lap("3D fusion")

    def _is_waiting_for_bodies(self) -> bool:
        """True unless something is being followed, and each moving track's body is known."""
        table = self._table
        is_moving, is_whole = ~table.parts.resting & ~table.adrift_parts(), table.whole_parts()
        is_unknown = is_moving & ~is_whole & (table.count_by_part(table.points.is_track) > 0)
        return not (is_moving & is_whole).any() or is_unknown.any() or self._queries.has_unplaced

    def _explore(self, before: Snapshot, after: Snapshot) -> None:
        """Look for new bodies in the earlier frames, which are sharp at the start of a motion."""
        table, t_ns, is_urgent = self._table, before.t_ns, self._is_waiting_for_bodies()
        has_time = self._follower.effort == 1 and not self._chores.is_busy(Job.SURVEY)
        if not (self._kalman.remembers(t_ns) and (is_urgent or has_time)):
            return
        motion = self._kalman.estimate(t_ns)
        if lead := self._scout.glance(before, after, table, motion, self._kalman.estimate(after.t_ns)):
            self._chores.drop(Job.SURVEY)
            if is_urgent:
                list(self._survey(lead))
            else:
                self._chores.begin(Job.SURVEY, self._survey(lead))
        elif self._seeder and self._seeder.wants_still_points(table, t_ns):
            self._add_points(self._seeder.still_points(table, before, motion), before)
        self._stopwatch.lap("3D fusion")

    def _survey(self, lead: Lead) -> Iterator[None]:
        table, t_ns = self._table, lead.before.t_ns
        survey = yield from self._scout.survey(lead, self._images, table, partial(self._kalman.estimate, t_ns))
        if survey.bodies:
            yield
        if survey.bodies and self._kalman.remembers(t_ns):
            motion = self._kalman.estimate(t_ns)
            first_part, groups = len(motion.mean), adopt(table, survey, motion, self._queries.place_on(survey))
            self._kalman.add(t_ns, *self._fusion.add_parts(t_ns, groups, self._viewpoints, is_scouted=True))
            self._fusion.check_sides(table.points.part >= first_part, self._kalman.estimate(t_ns), self._viewpoints)
            self._follower.take_first_pictures(lead.before.frames.values(), first_part)
            self._follower.catch_up(self._images.tracked_after(t_ns), first_part)
            self._follower.end_parts(lead.after.t_ns)

    def _add_points(self, points: Points, seen_in: Snapshot | None = None) -> None:
        if not len(points.id):
            return
        t_ns, first_part = int(points.born_ns[0]), len(self._table.parts.resting)
        poses, noise = self._fusion.add_points(points, self._kalman.estimate(t_ns, self._latency_ns), self._viewpoints)
        self._kalman.add(t_ns, poses, noise)
        new = self._table.points.born_ns == t_ns
        self._fusion.check_sides(new, self._kalman.estimate(t_ns, self._latency_ns), self._viewpoints)
        # A first picture from before the birth, unless events will carry the part to the next one.
        views = [
            view
            for view in (seen_in or self._images.nearest(t_ns)).frames.values()
            if seen_in or t_ns - view.t_ns < (SAME_MOMENT_NS if self._has_events else view.period_s * NS_PER_S / 2)
        ]
        if len(poses):
            self._follower.take_first_pictures(views, first_part)
