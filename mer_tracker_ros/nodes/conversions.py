"""Small pieces of ROS messages."""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.live.health import Complaints, Status
from mer_tracker_ros.messages import NS_PER_S


def message_class(type_name: str) -> Any:
    package, _, name = type_name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except ModuleNotFoundError:
        raise InputError(f"the ROS package {package} is not installed, which {type_name} needs") from None


def header(t_ns: int, frame: str) -> Header:
    return Header(stamp=Time(sec=t_ns // NS_PER_S, nanosec=t_ns % NS_PER_S), frame_id=frame)


def xyz(values: Iterable[float]) -> dict[str, float]:
    """The fields of a Point or Vector3, or with four values of a Quaternion."""
    return dict(zip("xyzw", map(float, values), strict=False))


def topic_name(camera: str) -> str:
    """A rig file may call a camera anything."""
    words = (re.sub(r"[\W_]+", "_", word, flags=re.ASCII) for word in camera.split("/") if word)
    return "/".join(f"camera_{word}" if word[0].isdigit() else word for word in words)


class Diagnostics:
    """Publishes statuses, and logs their troubles."""

    def __init__(self, node: Node) -> None:
        self._node, self._complaints = node, Complaints()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish(self, statuses: list[Status]) -> None:
        self._complaints.log(status.trouble for status in statuses)
        now_ns = self._node.get_clock().now().nanoseconds
        self._publisher.publish(DiagnosticArray(header=header(now_ns, ""), status=list(map(self._status, statuses))))

    def _status(self, status: Status) -> DiagnosticStatus:
        level = DiagnosticStatus.WARN if status.trouble else DiagnosticStatus.OK
        return DiagnosticStatus(
            level=DiagnosticStatus.ERROR if status.is_error else level,
            name=f"{self._node.get_name()}: {status.name}",
            message=status.trouble or "OK",
            hardware_id=self._node.get_namespace(),
            values=[
                KeyValue(key=key, value=f"{value:.2f}" if isinstance(value, float) else str(value))
                for key, value in status.figures.items()
            ],
        )
