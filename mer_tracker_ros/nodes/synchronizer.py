"""The synchronizer node: it finds the cameras' topics and hands their messages to a `Feed`."""

import time
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from mer_tracker_ros.io.bags.ros_types import CAMERA_INFO, EVENT_PACKET, typestore
from mer_tracker_ros.live.discovery import CAMERA_TYPES
from mer_tracker_ros.live.feed import PATIENCE_NS, Feed
from mer_tracker_ros.live.settings import InputSettings
from mer_tracker_ros.nodes.conversions import Diagnostics, message_class
from mer_tracker_ros.nodes.link import serve
from mer_tracker_ros.nodes.process import (
    declare,
    declare_config,
    load_kernels,
    new_node,
    optional,
    steady_timer,
    with_info,
)

_EVENT_QUEUE = 1000
_MIN_IMAGE_QUEUE, _MAX_IMAGE_QUEUE, _FRAME_PERIOD_MS = 10, 100, 10
_LOOK_EVERY_S = 0.25


class SynchronizerNode:
    def __init__(self) -> None:
        self.node = node = new_node("synchronizer")
        config, settings = declare_config(node), declare(node, InputSettings)
        pairs = optional("depth_pairs", "depth is used whether or not it has a frame")
        self.feed = Feed(settings, config, pairs and pairs.DepthPairer)
        self._subscriptions: dict[str, Any] = {}
        self._image_queue = min(
            max(round(settings.max_backlog_ms / _FRAME_PERIOD_MS), _MIN_IMAGE_QUEUE), _MAX_IMAGE_QUEUE
        )
        self._diagnostics = Diagnostics(node)
        self._listening_since_ns: int | None = None
        if tf := optional("tf", "the cameras' poses must come from a rig file"):
            self._listener = tf.Listener(node, self.feed.hear_transform)
        self._broadcaster = tf and tf.Broadcaster(node, static=True)
        self._broadcast: set[str] = set()
        steady_timer(node, _LOOK_EVERY_S, self._look)
        steady_timer(node, 1.0, self._report)
        steady_timer(node, max(0.5 / config.rate, 0.002), lambda: self.feed.coast(time.time_ns()))

    def listen(self) -> Feed:
        """Nothing is subscribed to until the tracker is ready for it, so a player can wait for that."""
        self._listening_since_ns = self._listening_since_ns or time.time_ns()
        return self.feed

    def _look(self) -> None:
        if not self._listening_since_ns:
            return
        types = {
            topic: kinds[0]
            for topic, kinds in self.node.get_topic_names_and_types()
            if kinds[0] in CAMERA_TYPES and (topic in self._subscriptions or self.node.count_publishers(topic))
        }
        wanted = self.feed.advertise(types, time.time_ns())
        for topic in list(self._subscriptions):
            if topic not in wanted or self._is_mismatched(topic):
                self.node.destroy_subscription(self._subscriptions.pop(topic))
        for topic in sorted(wanted.intersection(types) - set(self._subscriptions)):
            self._subscribe(topic, types[topic])
        for edge in self.feed.finding.own_transforms:
            if self._broadcaster and edge.child not in self._broadcast:
                self._broadcast.add(edge.child)
                self._broadcaster.send_edge(edge)

    def _is_mismatched(self, topic: str) -> bool:
        """Whether a later publisher offers less than was asked for, as a driver that follows a bag's player may."""
        asked = self._subscriptions[topic].qos_profile
        return asked.reliability == ReliabilityPolicy.RELIABLE and any(
            offer.reliability != asked.reliability
            or (asked.durability == DurabilityPolicy.TRANSIENT_LOCAL and offer.durability != asked.durability)
            for offer in self._offers(topic)
        )

    def _offers(self, topic: str) -> list[QoSProfile]:
        return [info.qos_profile for info in self.node.get_publishers_info_by_topic(topic)]

    def _subscribe(self, topic: str, type_name: str) -> None:
        """Best effort matches any publisher, but reliable ones are taken at their word: large images get lost."""
        offers = self._offers(topic)
        qos = QoSProfile(depth=_EVENT_QUEUE if type_name == EVENT_PACKET else self._image_queue)
        if type_name == EVENT_PACKET or not offers or any(o.reliability != ReliabilityPolicy.RELIABLE for o in offers):
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        elif all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers):
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL

        # rclpy is slow to build a message, and holds up the tracker meanwhile. message_filters needs its images.
        is_raw, deserialize = type_name in (EVENT_PACKET, CAMERA_INFO), typestore().deserialize_cdr

        def on_message(data: Any, info: dict[str, int]) -> None:
            now_ns, message = time.time_ns(), deserialize(data, type_name) if is_raw else data
            self.feed.hear(topic, message, info["received_timestamp"] or now_ns, now_ns)

        self._subscriptions[topic] = self.node.create_subscription(
            message_class(type_name), topic, with_info(on_message), qos, raw=is_raw
        )

    def _report(self) -> None:
        now_ns = time.time_ns()
        if self._listening_since_ns and (self.feed.finding.rig or now_ns - self._listening_since_ns > PATIENCE_NS):
            self._diagnostics.publish(self.feed.report(now_ns))


def synchronizer() -> None:
    source = SynchronizerNode()
    load_kernels()
    serve(source.node, "synchronizer", source.listen)
