"""The tracker: messages and queries in, tracks out."""

import bisect
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from numbers import Integral

from mer_tracker_ros.config import MAX_COORDINATE, MAX_POINTS, Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import Message, PartMotion, Query, Tracks
from mer_tracker_ros.read_ahead import read_ahead
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.sync.synchronizer import Synchronizer
from mer_tracker_ros.tracking.following import Stages
from mer_tracker_ros.tracking.fusion.history import HISTORY_NS
from mer_tracker_ros.tracking.fusion.smoothing import Smoother
from mer_tracker_ros.tracking.mer.fusion import MerStage
from mer_tracker_ros.tracking.pipeline import LearnedStage, Pipeline3D
from mer_tracker_ros.tracking.planar.pipeline import Pipeline2D
from mer_tracker_ros.tracking.self_calibration.corrections import CameraError
from mer_tracker_ros.tracking.stopwatch import Stopwatch

_log = logging.getLogger(__name__)

_READ_AHEAD_TICKS = 16
_INPUT = "reading and synchronizer"


class Tracker:
    """Causal and repeatable: the same messages give the same tracks, however they are fed. Use it from one thread."""

    def __init__(
        self,
        rig: Rig,
        config: Config | None = None,
        queries: Iterable[Query] | None = None,
        *,
        stages: Stages | None = None,
        learned: LearnedStage | None = None,
        first_id: int = 0,
    ) -> None:
        """With `queries` None the tracker chooses points itself; give an empty list to add them all later."""
        self.rig, self.config = rig, config or Config()
        if self.config.tracker == "gmae":
            raise InputError("the gmae tracker takes whole recordings: use track or TrackingRun")
        self.synchronizer = Synchronizer(rig, self.config)
        self._input_watch, self._stage_watch = Stopwatch(), Stopwatch()
        self._queries: list[Query] = []  # still to come, in time order
        self._query_ids: set[int] = set()
        self._first_id = self._next_id = first_id  # of those that the tracker hands out
        self._live_points = 0
        self._tick_ns = 0
        if rig.dimensions == 3 and self.config.follow != "both":
            raise InputError("follow is for 2D tracking; in 3D, choose the cameras instead")
        if rig.dimensions == 2 and (self.config.fusion.startswith("mer") or self.config.fusion_weights):
            raise InputError("the learned fusion is for 3D tracking, but one camera without depth gives 2D tracks")
        self._mer = MerStage(rig, self.config) if rig.dimensions == 3 and self.config.learns_fusion else None
        shared = rig, self.config, self._stage_watch, self._free_ids() if queries is None else None
        self._pipeline = (
            Pipeline2D(*shared)
            if rig.dimensions == 2
            else Pipeline3D(*shared, stages or Stages(), learned or self._mer)
        )
        self._smoother = Smoother() if self.config.preset == "accurate" else None
        self.add_queries(queries or ())

    @property
    def stage_seconds(self) -> dict[str, float]:
        """CPU time so far."""
        return {**self._input_watch.seconds, **self._stage_watch.seconds}

    def add_queries(self, queries: Iterable[Query]) -> None:
        """Each starts a track at its own time. If one is refused, none is added."""
        added = list(queries)
        check_queries(self.rig, added, self._live_points + len(self._queries))
        for query in added:
            if query.id in self._query_ids or self._first_id <= query.id < self._next_id:
                raise InputError(f"query {query.id}: that id is already in use")
        self._query_ids.update(query.id for query in added)
        self._queries = sorted([*self._queries, *added], key=lambda query: (query.t_ns, query.id))

    def remove_points(self, ids: Iterable[int]) -> None:
        """End these tracks, and drop their queries if they have not started. Unknown ids are ignored."""
        unwanted = set(ids)
        self._queries = [query for query in self._queries if query.id not in unwanted]
        self._pipeline.remove(list(unwanted))

    def unused_id(self) -> int:
        """An id for a new query."""
        return max(max(self._query_ids, default=-1) + 1, self._next_id)

    def part_motion(self, track_id: int) -> PartMotion | None:
        """At the latest tick; None for a track that is not live, and in 2D."""
        return self._pipeline.part_motion(track_id, self._tick_ns) if isinstance(self._pipeline, Pipeline3D) else None

    def calibration_errors(self) -> list[CameraError]:
        """What self-calibration has found so far; nothing in 2D."""
        return self._pipeline.calibration.errors() if isinstance(self._pipeline, Pipeline3D) else []

    def push(self, message: Message) -> list[Tracks]:
        """Take the next message to arrive; returns the ticks that fell due before it."""
        self._input_watch.start()
        ticks = list(self.synchronizer.push(message))
        self._input_watch.lap(_INPUT)
        return self._tracked(ticks)

    def advance(self, now_ns: int) -> list[Tracks]:
        """The ticks that are due by now, for when no message comes."""
        return self._tracked(self.synchronizer.advance(now_ns))

    def finish(self) -> list[Tracks]:
        """The ticks up to the last message."""
        return self._tracked(self.synchronizer.finish()) + self._held_back()

    def run(self, messages: Iterable[Message]) -> Iterator[Tracks]:
        """Push every message and finish, reading and decoding ahead on a second thread."""
        with closing(read_ahead(self._ticks(messages), _READ_AHEAD_TICKS)) as ticks:
            for tick in ticks:
                yield from self._tracked([tick])
        yield from self._held_back()

    def warm_up(self) -> None:
        """Load the kernels now, or compile them the first time, so that the first ticks are not late."""
        from mer_tracker_ros.warm_up import warm_up

        warm_up(self.rig, self.config)

    def _tracked(self, ticks: Iterable[Tick]) -> list[Tracks]:
        tracks = [self.process(tick) for tick in ticks]
        return self._reviewed(self._smoother.push(tracks)) if self._smoother else tracks

    def _held_back(self) -> list[Tracks]:
        return self._reviewed(self._smoother.finish()) if self._smoother else []

    def _reviewed(self, smoothed: list[Tracks]) -> list[Tracks]:
        if self._mer and smoothed:
            self._stage_watch.start()
            smoothed = self._mer.reviewed(smoothed)
            self._stage_watch.lap("learned fusion")
        return smoothed

    def _ticks(self, messages: Iterable[Message]) -> Iterator[Tick]:
        self._input_watch.start()
        for message in messages:
            for tick in self.synchronizer.push(message):
                self._input_watch.lap(_INPUT)
                yield tick
        yield from self.synchronizer.finish()

    def process(self, tick: Tick) -> Tracks:
        """Run the stages on a tick, for callers that run the synchronizer elsewhere."""
        self._tick_ns = tick.t_ns
        self._stage_watch.start()
        stale, due = (
            bisect.bisect_right(self._queries, t_ns, key=lambda query: query.t_ns)
            for t_ns in (tick.t_ns - HISTORY_NS - round(1e9 / self.config.rate), tick.t_ns)
        )
        if stale:
            _log.warning(
                "%d queries, the first with id %d, lie too far in the past to start", stale, self._queries[0].id
            )
        tracks = self._pipeline.process(tick, self._queries[stale:due])
        del self._queries[:due]
        self._live_points = len(tracks.ids)
        return tracks

    def do_chores(self) -> None:
        """Call this once a hurried tick's tracks have been sent on, or the next tick has to do them first."""
        if isinstance(self._pipeline, Pipeline3D):
            self._stage_watch.start()
            self._pipeline.do_chores()

    def _free_ids(self) -> Iterator[int]:
        while True:
            self._next_id += 1
            if self._next_id - 1 not in self._query_ids:
                yield self._next_id - 1


def check_queries(rig: Rig, queries: Sequence[Query], others: int = 0) -> None:
    """`others` points are tracked or waiting already."""
    ids: set[int] = set()
    for query in queries:
        check_query(rig, query)
        if query.id in ids:
            raise InputError(f"query {query.id}: that id is already in use")
        ids.add(query.id)
    if others + len(queries) > MAX_POINTS:
        raise InputError(f"at most {MAX_POINTS} points can be tracked or waiting at once")


def check_query(rig: Rig, query: Query) -> None:
    if not all(isinstance(number, Integral) and abs(int(number)) < 2**62 for number in (query.id, query.t_ns)):
        raise InputError(f"query {query.id}: its id and t_ns must be whole numbers that fit in 63 bits")
    if len(query.position) != (3 if query.camera is None else 2) or not all(map(math.isfinite, query.position)):
        raise InputError(f"query {query.id}: give finite x, y and z, or a camera with u and v")
    if max(map(abs, query.position)) > MAX_COORDINATE:
        raise InputError(f"query {query.id}: a coordinate is over {MAX_COORDINATE:.0e}")
    if query.camera is None:
        if rig.dimensions == 2:
            raise InputError(f"query {query.id} is in 3D, but one camera without depth gives 2D tracks: use pixels")
        return
    camera, (u, v) = rig.cameras[rig.index(query.camera)], query.position
    if not (-0.5 <= u <= camera.width - 0.5 and -0.5 <= v <= camera.height - 0.5):
        raise InputError(
            f"query {query.id}: ({u}, {v}) is outside {camera.name}'s {camera.width}x{camera.height} image"
        )
