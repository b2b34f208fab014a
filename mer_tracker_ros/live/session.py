"""A tracker that outlives changes of rig, jumps of the clock and resets, and never reuses an id."""

import gc
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.live.backlog import Handover, Run
from mer_tracker_ros.live.settings import PointSettings
from mer_tracker_ros.messages import NS_PER_S, PartMotion, Query, Tracks, TrackState
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracker import Tracker, check_query
from mer_tracker_ros.tracking.following import Stages
from mer_tracker_ros.tracking.fusion.history import HISTORY_NS

_log = logging.getLogger(__name__)

_MAX_QUERY_LEAD_NS = NS_PER_S


class Session:
    def __init__(self, config: Config, settings: PointSettings, new_stages: Callable[[], Stages] = Stages) -> None:
        self._config, self._new_stages = config, new_stages
        self._table = read_queries(settings.queries) if settings.queries else []
        self._chooses = settings.choose_points and not self._table
        self.run: Run | None = None
        self.latest: Tracks | None = None
        self._tracker: Tracker | None = None
        self._waiting: list[Query] = []  # given, but perhaps not started

    @property
    def rig(self) -> Rig:
        if self.run is None or self.latest is None:
            raise InputError("the tracker has no cameras yet")
        return self.run.rig

    @property
    def frame(self) -> str:
        """Of the tracks; in 2D, the camera's name."""
        return TrackHeader.of(self.rig).frame

    def process(self, handover: Handover) -> Tracks:
        if handover.run:
            self._begin(handover.run, handover.tick.t_ns)
        assert self._tracker
        if self.latest and handover.tick.t_ns - self.latest.t_ns > HISTORY_NS:
            self._start_overdue(handover.tick)
        self.latest = self._tracker.process(handover.tick)
        return self.latest

    def do_chores(self) -> None:
        if self._tracker:
            self._tracker.do_chores()

    def add(self, positions: Sequence[tuple[float, ...]], camera: str | None, t_ns: int | None) -> list[int]:
        """Points in the tracks' frame, or pixels of `camera`; returns their ids. Without a time they are as of now."""
        t_ns = self.query_time_ns(t_ns)
        assert self._tracker
        first_id = self._tracker.unused_id()
        queries = [Query(first_id + n, t_ns, position, camera) for n, position in enumerate(positions)]
        self._tracker.add_queries(queries)
        self._waiting = self._still_waiting() + queries
        return [query.id for query in queries]

    def query_time_ns(self, t_ns: int | None) -> int:
        if self.latest is None:
            raise InputError("the tracker has no cameras yet")
        if t_ns is not None and not -HISTORY_NS < t_ns - self.latest.t_ns < _MAX_QUERY_LEAD_NS:
            away_s = (t_ns - self.latest.t_ns) / NS_PER_S
            raise InputError(f"the stamp is {away_s:+.2f} s from the latest tick; leave it zero to mean now")
        return self.latest.t_ns if t_ns is None else t_ns

    def remove(self, ids: Iterable[int]) -> None:
        """If an id is unknown, nothing is removed."""
        unwanted, waiting = set(ids), self._still_waiting()
        live = self.latest.ids.tolist() if self.latest else []
        if unknown := unwanted.difference(live, (query.id for query in waiting)):
            raise InputError(f"there is no track {min(unknown)}")
        if self._tracker:
            self._tracker.remove_points(unwanted)
        self._waiting = [query for query in waiting if query.id not in unwanted]

    def reset(self) -> None:
        """Ends every track. Queries whose time has not come still start."""
        if self.run:
            self._replace_tracker([query for query in self._waiting if query.t_ns > self._latest_ns])
        if self.latest:
            self.latest = replace(self.latest, ids=self.latest.ids[:0])

    def part_motion(self, track_id: int) -> PartMotion | None:
        return self._tracker.part_motion(track_id) if self._tracker else None

    @property
    def _latest_ns(self) -> int:
        return self.latest.t_ns if self.latest else -1

    def _still_waiting(self) -> list[Query]:
        return [query for query in self._waiting if query.t_ns >= self._latest_ns]

    def _start_overdue(self, tick: Tick) -> None:
        """So many ticks were shed that queries lie further back than the tracker remembers: empty ticks start them."""
        assert self._tracker
        reached_ns = self._latest_ns
        for t_ns in sorted(query.t_ns for query in self._still_waiting()):
            if reached_ns <= t_ns <= tick.t_ns - HISTORY_NS:
                reached_ns = t_ns + HISTORY_NS // 10
                self._tracker.process(Tick(reached_ns, (), tick.viewpoints))

    def _begin(self, run: Run, t_ns: int) -> None:
        before, self.run = self.run, run
        if before is None or before.epoch != run.epoch:
            # The table's ids are shifted on each pass over a looping bag.
            shift = self._tracker.unused_id() - min((q.id for q in self._table), default=0) if self._tracker else 0
            queries = [replace(query, id=query.id + shift) for query in self._table]
        elif TrackHeader.of(before.rig).frame == TrackHeader.of(run.rig).frame:
            queries = self._carried_over(t_ns, None if run.rig.dimensions == 3 else run.rig.names[0])
        else:
            _log.warning("the tracks are now in %s, so the earlier ones end", TrackHeader.of(run.rig).frame)
            queries = []
        self.latest = None
        self._replace_tracker(queries)

    def _carried_over(self, t_ns: int, camera: str | None) -> list[Query]:
        """When a camera joins or is calibrated anew, tracks go on from where they are."""
        queries = {query.id: query for query in self._still_waiting()}
        if tracks := self.latest:
            for n, track_id in enumerate(tracks.ids.tolist()):
                if tracks.state[n] != TrackState.LOST:
                    position = tracks.position[n] + tracks.velocity[n] * min((t_ns - tracks.t_ns) / NS_PER_S, 0.1)
                    queries[track_id] = Query(track_id, t_ns, tuple(position.tolist()), camera)
        return list(queries.values())

    def _replace_tracker(self, queries: list[Query]) -> None:
        assert self.run
        first_id = self._tracker.unused_id() if self._tracker else 0
        self._tracker = Tracker(
            self.run.rig, self._config, None if self._chooses else [], stages=self._new_stages(), first_id=first_id
        )
        gc.collect()  # a tracker is a few objects in a cycle with many megabytes, which the collector is slow to notice
        self._waiting, refusals = [], []
        for query in queries:
            try:
                check_query(self.run.rig, query)
                self._waiting.append(query)
            except InputError as error:
                refusals.append(error)
        if refusals:
            _log.warning("left out %d of %d queries: %s", len(refusals), len(queries), refusals[0])
        self._tracker.add_queries(self._waiting)
