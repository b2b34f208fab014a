"""A pair of topics between two of the tracker's processes."""

import queue
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from mer_tracker_ros.live.remote import Server
from mer_tracker_ros.msg import StageData
from mer_tracker_ros.nodes.process import check_stopping, spinning

# Kept, so that the nodes may start in any order and a restarted one hears the call that is waiting.
_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# StageData is written as CDR here, which spares megabytes of copying: the little-endian mark, then the length.
_CDR = struct.Struct("<4sI")
_LITTLE_ENDIAN = b"\x00\x01\x00\x00"


class TopicLink:
    def __init__(self, node: Node, name: str, is_server: bool) -> None:
        self.name = name
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        calls, replies = f"_stages/{name}/calls", f"_stages/{name}/replies"
        self._publisher = node.create_publisher(StageData, replies if is_server else calls, _QOS)
        node.create_subscription(StageData, calls if is_server else replies, self._keep, _QOS, raw=True)

    @property
    def is_connected(self) -> bool:
        return bool(self._publisher.get_subscription_count())

    def send(self, data: bytes) -> None:
        self._publisher.publish(_CDR.pack(_LITTLE_ENDIAN, len(data)) + data)

    def receive(self, timeout_s: float) -> memoryview | None:
        check_stopping()
        with suppress(queue.Empty):
            return memoryview(self._received.get(timeout=timeout_s))[_CDR.size :]
        return None

    def _keep(self, message: bytes) -> None:
        self._received.put(message)


def serve(node: Node, name: str, make_object: Callable[[], Any]) -> None:
    """Answers the 3D fusion node's calls until the process stops."""
    link, server = TopicLink(node, name, is_server=True), Server(make_object)
    with spinning(node):
        while True:
            if (call := link.receive(0.1)) is not None:
                link.send(server.answer(call))
