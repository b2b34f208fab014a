"""Messages as an ordinary rosbag2, on the topics that camera drivers use."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from scipy.spatial.transform import Rotation

from mer_tracker_ros.io.bags.ros_types import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    EVENT_PACKET,
    TF_MESSAGE,
    new_header,
    new_message,
    typestore,
)
from mer_tracker_ros.messages import NS_PER_S, Depth, EventPacket, Frame, Message, Transform
from mer_tracker_ros.rig import Camera, Rig

_JPEG_QUALITY = 90
_CAMERA_INFO_PERIOD_NS = NS_PER_S // 10


def write_bag(path: Path, rig: Rig, messages: Iterable[Message]) -> None:
    store = typestore()
    connections: dict[str, Connection] = {}
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        for topic, arrival_ns, message in ros_messages(rig, messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store, offered_qos_profiles=[_qos(topic)]
                )
            writer.write(connections[topic], arrival_ns, store.serialize_cdr(message, message.__msgtype__))


def ros_messages(rig: Rig, messages: Iterable[Message]) -> Iterator[tuple[str, int, Any]]:
    """Topic, arrival time and rosbags message, with CameraInfo added."""
    static: list[Transform] = []
    next_info_ns = dict.fromkeys(rig.names, 0)
    for message in messages:
        arrival_ns = message.arrival_ns
        assert arrival_ns is not None
        if isinstance(message, Transform) and message.t_ns is None:
            static.append(message)
            continue
        if static:  # in one message, as a latched topic keeps only its last
            yield "/tf_static", static[0].arrival_ns or arrival_ns, _tf(static)
            static = []
        if isinstance(message, Transform):
            yield "/tf", arrival_ns, _tf([message])
            continue
        assert isinstance(message, EventPacket | Frame | Depth)
        camera = rig.cameras[rig.index(message.camera)]
        header = new_header(message.stamp_ns if isinstance(message, EventPacket) else message.t_ns, camera.frame_id)
        if camera.lens and arrival_ns >= next_info_ns[camera.name]:
            next_info_ns[camera.name] = arrival_ns + _CAMERA_INFO_PERIOD_NS
            yield f"/{camera.name}/camera_info", arrival_ns, _camera_info(header, camera)
        topic, payload = _payload(header, camera, message)
        yield f"/{camera.name}/{topic}", arrival_ns, payload


def _payload(header: Any, camera: Camera, message: EventPacket | Frame | Depth) -> tuple[str, Any]:
    if isinstance(message, EventPacket):
        fields = message.seq, message.time_base_ns, message.encoding, False, message.data
        return "events", new_message(EVENT_PACKET, header, camera.height, camera.width, *fields)
    if isinstance(message, Frame):
        encoding = "bgr8" if message.image.ndim == 3 else "mono8"
        jpeg = cv2.imencode(".jpg", message.image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].ravel()
        return "image_raw/compressed", new_message(
            COMPRESSED_IMAGE, header, f"{encoding}; jpeg compressed {encoding}", jpeg
        )
    millimetres = np.where(message.depth_m < 65.5, np.round(1000 * message.depth_m), 0).astype(np.uint16)
    data = np.frombuffer(struct.pack("<iff", 0, 0, 0) + cv2.imencode(".png", millimetres)[1].tobytes(), np.uint8)
    return "depth/image_raw/compressedDepth", new_message(COMPRESSED_IMAGE, header, "16UC1; compressedDepth png", data)


def _camera_info(header: Any, camera: Camera) -> Any:
    lens = camera.lens
    assert lens
    k = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]], float)
    matrices = np.array(lens.distortion, float), k.ravel(), np.eye(3).ravel(), np.c_[k, np.zeros(3)].ravel()
    whole_image = new_message("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    return new_message(CAMERA_INFO, header, camera.height, camera.width, lens.model, *matrices, 0, 0, whole_image)


def _tf(edges: list[Transform]) -> Any:
    transforms = []
    for edge in edges:
        shift = new_message("geometry_msgs/msg/Vector3", *edge.parent_from_child[:3, 3])
        turn = new_message(
            "geometry_msgs/msg/Quaternion", *Rotation.from_matrix(edge.parent_from_child[:3, :3]).as_quat()
        )
        header = new_header(edge.t_ns or edge.arrival_ns or 0, edge.parent)
        pose = new_message("geometry_msgs/msg/Transform", shift, turn)
        transforms.append(new_message("geometry_msgs/msg/TransformStamped", header, edge.child, pose))
    return new_message(TF_MESSAGE, transforms)


def _qos(topic: str) -> Qos:
    """As the real publishers offer, which `ros2 bag play` repeats."""
    is_events, unlimited = topic.endswith("/events"), QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=1000 if is_events else 10,
        reliability=QosReliability.BEST_EFFORT if is_events else QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if topic == "/tf_static" else QosDurability.VOLATILE,
        deadline=unlimited,
        lifespan=unlimited,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unlimited,
        avoid_ros_namespace_conventions=False,
    )
