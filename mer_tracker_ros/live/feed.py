"""From ROS messages, as they are received, to ticks: the synchronizer stage with what live input needs around it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.bag_files import Record
from mer_tracker_ros.live.backlog import Backlog, Handover, Run
from mer_tracker_ros.live.clock import StampClock
from mer_tracker_ros.live.discovery import Finding, RigFinder
from mer_tracker_ros.live.health import Status
from mer_tracker_ros.live.settings import InputSettings
from mer_tracker_ros.live.shedding import MessageGate, strain_of
from mer_tracker_ros.messages import NS_PER_S, Transform
from mer_tracker_ros.overlap import layout_faults
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.sync.synchronizer import Synchronizer
from mer_tracker_ros.sync.transforms import TransformTree

_log = logging.getLogger(__name__)

PATIENCE_NS = 3 * NS_PER_S  # for the whole rig, before tracking starts with a part of it
SILENT_NS = 2 * NS_PER_S
_SETTLE_NS = NS_PER_S // 2  # topics that start together are discovered within this
_FIRST_CATCH_UP_NS = NS_PER_S // 4
_MAX_HELD, _MAX_HELD_NS = 2000, NS_PER_S

# Takes a camera's frames and depth, and returns the depth that now has a frame.
DepthPairer = Callable[[str, Any], list[Any]]


@dataclass
class _Tally:
    """Of one topic, since the last report."""

    messages: int = 0
    shed: int = 0
    lost: int = 0
    delay_ns: int = 0
    fault: str = ""


class Feed:
    """The first three methods are for the tracker's thread, and the rest for one other. Times are the host's."""

    def __init__(
        self, settings: InputSettings, config: Config, new_depth_pairer: Callable[[], DepthPairer] | None = None
    ) -> None:
        self._config, self._new_depth_pairer = config, new_depth_pairer
        self._max_wait_s = settings.max_backlog_ms / 1000
        self._finder, self._backlog = RigFinder(settings), Backlog(self._max_wait_s)
        self.finding = Finding()  # the one in use
        self._latest, self._changes_seen = self._finder.find(), 0
        self._run: Run | None = None
        self._clock, self._lenses = StampClock(), self._finder.lens_changes(self.finding)
        self._tree, self._tree_lock = TransformTree(), threading.Lock()
        self._moving: deque[Transform] = deque(maxlen=_MAX_HELD)
        self._held: deque[Record] = deque(maxlen=_MAX_HELD)  # until the rig is known, or the clock has jumped
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._heard_ns: dict[str, int] = {}
        self._advertised_ns = self._reported_ns = self._sheds_from_ns = time.time_ns()
        self._first_heard_ns: int | None = None
        self._gate, self._shed_reported = MessageGate(), (0, 0)

    def take(self, known_run: int | None, timeout_s: float) -> Handover | None:
        return self._backlog.take(known_run, timeout_s)

    def forget_measurements(self) -> None:
        """Of the ticks that wait: after a reset, what the cameras saw before it must not choose the new points."""
        self._backlog.forget_measurements()

    def lookup(self, target: str, source: str, t_ns: int) -> np.ndarray | None:
        """target_from_source, by TF and the rig file."""
        with self._tree_lock:
            return self._tree.lookup(target, source, t_ns)

    def advertise(self, types: dict[str, str], now_ns: int) -> set[str]:
        """Takes the topics that have publishers, and returns those to listen to."""
        changes = self._finder.changes
        self._finder.advertise(types)
        if self._finder.changes != changes:
            self._advertised_ns = now_ns
        self._find_rig(now_ns)
        # A camera that is not in use yet may only be waiting for its lens or its pose.
        waiting = self._heard_ns if self._run is None else ()
        return {*self._finder.unknown_topics(), *self.finding.routes, *self._lenses.topics, *waiting}

    def hear(self, topic: str, message: Any, received_ns: int, now_ns: int) -> None:
        self._heard_ns[topic] = received_ns
        if topic in self._lenses.topics:
            try:
                self._lenses.hear(topic, message)
            except InputError as error:
                self._tallies["rig"].fault = str(error)
        if topic not in self.finding.routes:
            self._finder.hear(topic, message)
            if self._run is None:
                self._first_heard_ns = self._first_heard_ns or received_ns
                self._hold(Record(topic, received_ns, message))
                self._find_rig(now_ns)
            return
        (camera, kind), tally = self.finding.routes[topic], self._tallies[topic]
        tally.messages += 1
        strain = strain_of((now_ns - received_ns) / NS_PER_S, self._max_wait_s)
        if received_ns > self._sheds_from_ns and self._gate.drops(topic, kind, strain, self._backlog.strain):
            tally.shed += 1
            self._excuse(camera.name)
        else:
            self._accept(Record(topic, received_ns, message))
            if self._held and self._clock.has_jumped(received_ns):
                _log.warning("the stamps have jumped, as when a bag loops; tracking starts again")
                self._moving.clear()
                while self._held and now_ns - self._held[0].record_ns > self._max_wait_s * NS_PER_S:
                    self._held.popleft()
                self._begin(self.finding, is_new_epoch=True)

    def hear_transform(self, edge: Transform) -> None:
        try:
            with self._tree_lock:
                self._tree.add(edge)
            self._finder.hear_transform(edge)
            if edge.t_ns is not None:
                self._moving.append(edge)
            if self._run and any(camera.world_from_camera is None for camera in self._run.rig.cameras):
                self._put(self._synchronizer.push(replace(edge, arrival_ns=self._clock.now_ns or 1)), time.time_ns())
        except InputError as error:
            self._tallies["rig"].fault = str(error)

    def coast(self, now_ns: int) -> None:
        """Call this more often than ticks fall due: without events, nothing else marks the time between frames."""
        if self._run:
            self._clock.coast(now_ns)
            self._put(self._synchronizer.advance(self._clock.now_ns), now_ns)

    def report(self, now_ns: int) -> list[Status]:
        """The figures since the last call."""
        elapsed_s, self._reported_ns = max(now_ns - self._reported_ns, 1) / NS_PER_S, now_ns
        tallies, self._tallies = self._tallies, defaultdict(_Tally)
        problems = [*self._latest.problems, *filter(None, [tallies["rig"].fault])]
        rig = self._run and self._run.rig
        if rig:
            problems += [
                f"camera {camera.name} has no pose now: TF has no recent {camera.frame_id!r} in {rig.frame!r}"
                for camera in rig.cameras
                if rig.dimensions == 3
                and camera.world_from_camera is None
                and self._clock.now_ns
                and self.lookup(camera.frame_id, rig.frame, self._clock.now_ns) is None
            ]
        cameras = {"cameras": ", ".join(rig.names), "frame": rig.frame} if rig else {}
        trouble = ("" if rig else "not tracking yet: ") + "; ".join(problems) if problems else ""
        statuses = [Status("rig", trouble, {**cameras}, is_error=not rig and bool(problems))]
        statuses += [self._topic_status(topic, tallies[topic], elapsed_s, now_ns) for topic in self.finding.routes]
        totals = self._backlog.shed_ticks, self._backlog.strained_ticks
        is_overloaded = totals != self._shed_reported or any(tally.shed for tally in tallies.values())
        self._shed_reported = totals
        trouble = "overloaded: shedding work; lower max_points or rate, or use fewer cameras" if is_overloaded else ""
        load = {"waiting ticks": len(self._backlog), "shed ticks": totals[0], "ticks at least effort": totals[1]}
        return [*statuses, Status("load", trouble, {**load, "effort": self._backlog.effort})]

    def _topic_status(self, topic: str, tally: _Tally, elapsed_s: float, now_ns: int) -> Status:
        camera, kind = self.finding.routes[topic]
        figures: dict[str, float | str] = {"rate (Hz)": tally.messages / elapsed_s, "shed messages": tally.shed}
        if tally.messages > tally.shed:
            figures["stamp to receipt (ms)"] = tally.delay_ns / (tally.messages - tally.shed) / 1e6
        if kind == "events" and (stream := self._synchronizer.event_stream(camera.name)):
            figures["lost packets"] = stream.lost_packets
            figures["clock offset (s)"] = f"{stream.clock.offset_ns / NS_PER_S:.6f}"
            figures["clock drift (ppm)"] = stream.clock.drift * 1e6
        if now_ns - self._heard_ns.get(topic, 0) > SILENT_NS:
            return Status(topic, f"{topic} is silent", figures, is_error=True)
        if (astray_s := self._clock.astray_s(topic)) is not None:
            figures["ahead of the others (s)"] = astray_s
            return Status(topic, f"{topic} is unused: its stamps are not on the other cameras' clock", figures, True)
        if tally.fault:
            return Status(topic, f"{topic}: {tally.fault}", figures, is_error=True)
        return Status(topic, f"{topic} is losing packets" if tally.lost > tally.shed else "", figures)

    def _find_rig(self, now_ns: int) -> None:
        if self._finder.changes != self._changes_seen:
            self._latest, self._changes_seen = self._finder.find(), self._finder.changes
        latest = self._latest
        if latest.rig is None or now_ns - self._advertised_ns < _SETTLE_NS or latest is self.finding:
            return
        if self._run is None and latest.problems and now_ns - (self._first_heard_ns or now_ns) < PATIENCE_NS:
            return
        if latest.is_like(self.finding):
            self.finding = latest
        else:
            _log.info("tracking in %dD with %s", latest.rig.dimensions, ", ".join(latest.rig.names))
            for fault in layout_faults(latest.rig):
                _log.warning("%s", fault)
            self._begin(latest, is_new_epoch=self._run is None)

    def _begin(self, finding: Finding, is_new_epoch: bool) -> None:
        assert finding.rig
        number, is_first = time.time_ns(), self._run is None
        self._run = Run(number, finding.rig, number if is_new_epoch or self._run is None else self._run.epoch)
        self.finding, self._clock, self._lenses = finding, StampClock(), self._finder.lens_changes(finding)
        self._synchronizer = Synchronizer(finding.rig, self._config)
        new_pairer, cameras = self._new_depth_pairer, finding.rig.cameras
        self._pairers = {c.name: new_pairer() for c in cameras if new_pairer and c.has_depth and c.has_frames}
        with self._tree_lock, suppress(InputError):  # a loop in TF has been reported
            for edge in (*finding.static_transforms, *self._moving):
                self._tree.add(edge)
                list(self._synchronizer.push(edge))
        held, self._held = self._held, deque(maxlen=_MAX_HELD)
        for record in held:
            if record.topic in finding.routes:
                self._accept(record)
        # What queued while the held messages were caught up on, or the rig was looked for, is not overload.
        self._sheds_from_ns = time.time_ns() + _FIRST_CATCH_UP_NS * is_first

    def _excuse(self, camera: str) -> None:
        """Gaps that shedding makes are reported as overload, so the synchronizer must not blame the camera for them."""
        assert self._run
        faults = self._synchronizer.vitals[self._run.rig.index(camera)].faults
        for kind in ("lost", "dropped", "silent", "reset"):
            faults.setdefault(kind, "")

    def _hold(self, record: Record) -> None:
        self._held.append(record)
        while record.record_ns - self._held[0].record_ns > _MAX_HELD_NS:
            self._held.popleft()

    def _accept(self, record: Record) -> None:
        topic, received_ns, message = record
        (camera, kind), tally = self.finding.routes[topic], self._tallies[topic]
        stream, stamp_ns = self._synchronizer.event_stream(camera.name), ros_messages.stamp_ns(message)
        tally.delay_ns += received_ns - stamp_ns
        if stream and kind != "events":
            stamp_ns = stream.frame_time_ns(stamp_ns)
        # A packet's arrival bounds its sensor's clock before `late_ns` is subtracted, so it must not be made earlier.
        stamp_ns -= min(camera.late_ns, 0) if kind == "events" else camera.late_ns
        arrival_ns = self._clock.arrival_ns(topic, stamp_ns, received_ns, kind == "events")
        if arrival_ns is None:
            self._hold(record)
            return
        if self._held and self._held[-1].topic == topic:
            self._held.pop()  # a stray stamp, not a jump
        messages = [(kind, message)]
        if kind != "events" and (pair := self._pairers.get(camera.name)):
            messages = [*(messages if kind == "frames" else ()), *(("depth", depth) for depth in pair(kind, message))]
        lost_before = stream.lost_packets if stream else 0
        for kind, message in messages:
            try:
                decoded = ros_messages.camera_message(message, camera.name, kind, False, arrival_ns)
                self._put(self._synchronizer.push(self._lenses.attached(decoded)), received_ns, tally)
            except InputError as error:
                tally.fault = str(error)
        tally.lost += (stream.lost_packets if stream else 0) - lost_before
        waits_for_frames = not (self._backlog.is_hurried and self._run and self._run.rig.dimensions == 3)
        self._put(self._synchronizer.ready(waits_for_frames), received_ns, tally)

    def _put(self, ticks: Iterable[Tick], last_input_ns: int, blamed: _Tally | None = None) -> None:
        assert self._run
        try:
            for tick in ticks:
                self._backlog.put(self._run, tick, last_input_ns)
        except InputError as error:
            (blamed or self._tallies["rig"]).fault = str(error)
