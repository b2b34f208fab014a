"""Publishing recorded or simulated messages as their drivers would, at their own pace."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.bag_files import BagFiles, bag_parts, is_bag
from mer_tracker_ros.io.bags.ros_messages import stamp_ns
from mer_tracker_ros.io.bags.ros_types import CAMERA_INFO, COMPRESSED_IMAGE, EVENT_PACKET, IMAGE, TF_MESSAGE, typestore
from mer_tracker_ros.live.pace import Timed
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.nodes.conversions import message_class
from mer_tracker_ros.nodes.process import sleep

_log = logging.getLogger(__name__)

_PLAYED_TYPES = CAMERA_INFO, COMPRESSED_IMAGE, EVENT_PACKET, IMAGE, TF_MESSAGE
_SETTLE_S, _DISCOVERY_S = 1.0, 3.0
_MAX_BURST_NS = NS_PER_S // 50
_MAX_PAUSE_NS = 10 * NS_PER_S  # converters often write static messages at time zero


def bag_types(path: Path) -> dict[str, str]:
    if not (path.exists() and is_bag(path)):
        raise InputError(f"{path} is not a bag")
    with closing(BagFiles(bag_parts(path))) as bag:
        return {topic: kind for topic, kind in bag.types.items() if kind in _PLAYED_TYPES}


def bag_records(path: Path) -> Iterator[Timed]:
    with closing(BagFiles(bag_parts(path))) as bag:
        yield from bag.records([topic for topic, kind in bag.types.items() if kind in _PLAYED_TYPES])


def bag_calibration(path: Path) -> list[Timed]:
    """The first CameraInfo and TF of each topic, all at one time: sent ahead, they let tracking start with the bag."""
    with closing(BagFiles(bag_parts(path))) as bag:
        firsts = bag.first_records([topic for topic, kind in bag.types.items() if kind in (CAMERA_INFO, TF_MESSAGE)])
    return [(topic, 0, message) for topic, _, message in firsts.values()]


def shifted(message: Any, shift_ns: int) -> Any:
    """As if it had been measured that much later."""
    if message.__msgtype__ == TF_MESSAGE:
        return replace(message, transforms=[shifted(edge, shift_ns) for edge in message.transforms])
    sec, nanosec = divmod(stamp_ns(message) + shift_ns, NS_PER_S)
    message = replace(
        message, header=replace(message.header, stamp=replace(message.header.stamp, sec=sec, nanosec=nanosec))
    )
    return replace(message, time_base=message.time_base + shift_ns) if getattr(message, "time_base", 0) else message


def serialized(records: Iterable[Timed]) -> Iterator[tuple[str, int, bytes]]:
    store = typestore()
    return ((topic, t_ns, bytes(store.serialize_cdr(message, message.__msgtype__))) for topic, t_ns, message in records)


class Player:
    def __init__(self, node: Node, types: dict[str, str]) -> None:
        self._types, self._publishers = types, {}
        for topic, kind in types.items():
            qos = QoSProfile(depth=100)
            if kind == EVENT_PACKET:
                qos = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
            elif topic.endswith("/tf_static"):
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            try:
                self._publishers[topic] = node.create_publisher(message_class(kind), topic, qos)
            except InputError as error:
                _log.warning("%s is not played: %s", topic, error)

    def wait_for_tracker(self, is_alive: Callable[[], bool] = lambda: True) -> None:
        """It subscribes once it is ready, though never to the compressed form of a raw image."""
        cameras = [one for topic, one in self._publishers.items() if self._types[topic] != TF_MESSAGE]
        _log.info("waiting for the tracker")
        while not any(publisher.get_subscription_count() for publisher in cameras):
            if not is_alive():
                raise InputError("the tracker has stopped")
            sleep(0.1)
        deadline_s = time.monotonic() + _DISCOVERY_S
        while not all(publisher.get_subscription_count() for publisher in cameras) and time.monotonic() < deadline_s:
            sleep(0.1)
        sleep(_SETTLE_S)

    def play(self, records: Iterable[tuple[str, int, bytes]], speed: float = 1.0, on_time: bool = False) -> list[int]:
        """From now, or with `on_time` at the records' own times on the host's clock. Then it returns when each left."""
        due_ns, previous_ns, sent_ns = float(time.time_ns()), None, []
        for topic, t_ns, data in records:
            due_ns += min(t_ns - (t_ns if previous_ns is None else previous_ns), _MAX_PAUSE_NS) / speed
            previous_ns, due_ns = t_ns, max(due_ns, time.time_ns() - _MAX_BURST_NS)
            sleep(((t_ns if on_time else due_ns) - time.time_ns()) / NS_PER_S)
            if on_time:
                sent_ns.append(time.time_ns())
            if topic in self._publishers:
                self._publishers[topic].publish(data)
        return sent_ns
