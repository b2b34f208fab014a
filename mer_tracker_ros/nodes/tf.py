"""tf2_ros, only to receive and send transforms. The core looks them up."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tf2_ros
from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
from rclpy.node import Node
from scipy.spatial.transform import Rotation

from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.nodes.conversions import header, xyz

_QUEUE = 1000  # as long as the event packets'


class Listener:
    """Stands where the listener expects a buffer."""

    def __init__(self, node: Node, on_transform: Callable[[Transform], None]) -> None:
        self._on_transform = on_transform
        self._listener = tf2_ros.TransformListener(self, node, qos=_QUEUE)

    def set_transform(self, stamped: Any, authority: str, static: bool = False) -> None:
        for edge in ros_messages.transforms([stamped], static):
            self._on_transform(edge)

    def set_transform_static(self, stamped: Any, authority: str) -> None:
        self.set_transform(stamped, authority, static=True)


class Broadcaster:
    def __init__(self, node: Node, static: bool) -> None:
        self._broadcaster = (tf2_ros.StaticTransformBroadcaster if static else tf2_ros.TransformBroadcaster)(node)

    def send(self, t_ns: int, parent: str, child: str, translation: np.ndarray, quaternion_xyzw: np.ndarray) -> None:
        stamped = TransformStamped(header=header(t_ns, parent), child_frame_id=child)
        stamped.transform.translation = Vector3(**xyz(translation))
        stamped.transform.rotation = Quaternion(**xyz(quaternion_xyzw))
        self._broadcaster.sendTransform(stamped)

    def send_edge(self, edge: Transform) -> None:
        pose = edge.parent_from_child
        self.send(edge.t_ns or 0, edge.parent, edge.child, pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())
