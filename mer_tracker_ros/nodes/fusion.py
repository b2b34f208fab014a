"""The 3D fusion node: it takes the synchronizer's ticks through the stages, publishes the tracks and edits points.

One thread does all of that, between ticks, so nothing here needs a lock.
"""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import PointStamped
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import Trigger

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.ros_messages import frame_name, stamp_ns
from mer_tracker_ros.io.tracks import track_message
from mer_tracker_ros.live.backlog import Handover
from mer_tracker_ros.live.health import Status
from mer_tracker_ros.live.remote import RemoteError, StandIn
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.live.settings import PointSettings
from mer_tracker_ros.live.warm_up import warm_up_networks
from mer_tracker_ros.messages import TrackState
from mer_tracker_ros.msg import PointTrack3D
from mer_tracker_ros.nodes.consumers import Consumers
from mer_tracker_ros.nodes.conversions import Diagnostics
from mer_tracker_ros.nodes.link import TopicLink
from mer_tracker_ros.nodes.process import (
    declare,
    declare_config,
    load_kernels,
    new_node,
    spinning,
    steady_timer,
    stopping,
)
from mer_tracker_ros.nodes.stages import STAGE_NODES
from mer_tracker_ros.nodes.synchronizer import SynchronizerNode
from mer_tracker_ros.srv import AddPoints, RemovePoints
from mer_tracker_ros.tracking.following import Stages

_log = logging.getLogger(__name__)

_SERVE_EVERY_S, _MAX_SERVED_AT_ONCE = 0.02, 10
_TRACKS_QUEUE = 100


class FusionNode:
    def __init__(self, new_stages: Callable[[], Stages]) -> None:
        self.node = node = new_node("fusion_3d")
        warm_up_networks(config := declare_config(node))
        self._session = Session(config, declare(node, PointSettings), new_stages)
        self._consumers, self._diagnostics = Consumers(node, self._session, self._lookup), Diagnostics(node)
        self._tracks = node.create_publisher(PointTrack3D, "tracks", _TRACKS_QUEUE)
        self._latencies_ns: list[tuple[int, int]] = []  # of each tick: from its last input, and from its own time
        self._reported_s = time.monotonic()
        self._feed: Any = None
        self._serve(AddPoints, "add_points", self._add_points)
        self._serve(RemovePoints, "remove_points", lambda request, _: self._session.remove(request.ids))
        self._serve(Trigger, "reset", self._reset)
        node.create_subscription(PointStamped, "/clicked_point", self._on_click, 10)
        steady_timer(node, 1.0, self._report)

    def run(self, connect: Callable[[], Any]) -> None:
        """`connect` gives the synchronizer's `Feed`, or a stand-in for it."""
        executor, served_s = SingleThreadedExecutor(), 0.0
        executor.add_node(self.node)
        self._feed = connect()
        while not stopping.is_set():
            try:
                run = self._session.run
                if handover := self._feed.take(run and run.number, _SERVE_EVERY_S):
                    self._process(handover)
                # Each spin serves one request, so a long tick is followed by several.
                for _ in range(min(int((time.monotonic() - served_s) / _SERVE_EVERY_S), _MAX_SERVED_AT_ONCE)):
                    executor.spin_once(timeout_sec=0)
                    served_s = time.monotonic()
            except RemoteError as error:
                _log.error("%s; tracking starts again", error)
                self._feed = connect()
                self._session.reset()

    def _process(self, handover: Handover) -> None:
        tracks = self._session.process(handover)
        self._tracks.publish(track_message.serialize(tracks, self._session.frame))
        now_ns = time.time_ns()
        self._latencies_ns.append((now_ns - handover.last_input_ns, now_ns - tracks.t_ns))
        self._consumers.publish(handover.tick, tracks)
        self._session.do_chores()

    def _serve(self, service_type: Any, name: str, act: Callable[[Any, Any], None]) -> None:
        def answer(request: Any, response: Any) -> Any:
            try:
                act(request, response)
                response.success = True
            except InputError as error:
                response.success, response.message = False, str(error)
            return response

        self.node.create_service(service_type, name, answer)

    def _add_points(self, request: Any, response: Any) -> None:
        t_ns = self._session.query_time_ns(stamp_ns(request) or None)
        if camera := request.camera.strip(" /"):
            response.ids = self._session.add([(point.x, point.y) for point in request.points], camera, t_ns)
        else:
            response.ids = self._add_in_frame(request.points, request.header.frame_id, t_ns)

    def _reset(self, *_: Any) -> None:
        self._feed.forget_measurements()
        self._session.reset()

    def _on_click(self, click: PointStamped) -> None:
        """RViz stamps a click with its own clock, which need not be the cameras', so it counts as of now."""
        try:
            [track_id] = self._add_in_frame([click.point], click.header.frame_id, self._session.query_time_ns(None))
            _log.info("the clicked point is track %d", track_id)
        except InputError as error:
            _log.warning("the clicked point is not tracked: %s", error)

    def _add_in_frame(self, points: list[Any], frame: str, t_ns: int) -> list[int]:
        pose = self._lookup(self._session.frame, frame_name(frame) or self._session.frame, t_ns)
        positions = (
            np.reshape([(point.x, point.y, point.z) for point in points], (-1, 3)) @ pose[:3, :3].T + pose[:3, 3]
        )
        return self._session.add(list(map(tuple, positions.tolist())), None, t_ns)

    def _lookup(self, target: str, source: str, t_ns: int) -> np.ndarray:
        pose = np.eye(4) if target == source else self._feed.lookup(target, source, t_ns)
        if pose is None:
            raise InputError(f"no transform links {source!r} to {target!r}")
        return pose

    def _report(self) -> None:
        now_s, latest = time.monotonic(), self._session.latest
        latencies_ms, self._latencies_ns = np.array(self._latencies_ns) / 1e6, []
        figures: dict[str, float | str] = {"rate (Hz)": len(latencies_ms) / (now_s - self._reported_s)}
        self._reported_s = now_s
        if latest and len(latencies_ms):
            figures["latency from last input, median (ms)"] = float(np.median(latencies_ms[:, 0]))
            figures["latency from last input, worst (ms)"] = float(latencies_ms[:, 0].max())
            figures["latency from tick, median (ms)"] = float(np.median(latencies_ms[:, 1]))
            figures |= {state.name.lower(): int((latest.state == state).sum()) for state in TrackState if state}
        trouble = "no ticks are coming from the synchronizer" if latest and not len(latencies_ms) else ""
        self._diagnostics.publish([Status("tracks", trouble, figures), self._consumers.status()])


def tracker() -> None:
    """All five stages in one process: the synchronizer on one thread, and the rest on another."""
    source, fusion = SynchronizerNode(), FusionNode(Stages)
    load_kernels()
    sys.setswitchinterval(0.001)  # the default lets one thread hold the other up for most of a tick
    with spinning(source.node):
        fusion.run(source.listen)


def fusion_3d() -> None:
    caller = new_node("_fusion_3d_calls")
    links = {name: TopicLink(caller, name, is_server=False) for name in ("synchronizer", *STAGE_NODES)}

    def stand_ins() -> Stages:
        fields: dict[str, Any] = {field: StandIn(links[name]) for name, field in STAGE_NODES.items()}
        return Stages(**fields)

    fusion = FusionNode(stand_ins)
    load_kernels()
    with spinning(caller):
        waits = 0
        while (absent := [name for name, link in links.items() if not link.is_connected]) and not stopping.is_set():
            time.sleep(0.1)
            if (waits := waits + 1) % 300 == 50:
                _log.warning("waiting for the nodes %s", ", ".join(absent))
        fusion.run(lambda: StandIn(links["synchronizer"]))
