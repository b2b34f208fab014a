"""ROS messages as the core's types. The messages may come from rosbags or from rclpy."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.bags.ros_images import decode_depth, decode_frame
from mer_tracker_ros.io.rigs.poses import pose_from_quaternion
from mer_tracker_ros.messages import NS_PER_S, Depth, EventPacket, Frame, Transform


def stamp_ns(message: Any) -> int:
    return message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec


def frame_name(frame_id: str) -> str:
    """tf2 drops the leading slash that ROS 1 allowed."""
    return frame_id.lstrip("/")


def event_packet(message: Any, camera: str, arrival_ns: int | None = None) -> EventPacket:
    if message.is_bigendian:
        raise InputError("big-endian event packets are not supported")
    data = np.frombuffer(message.events, np.uint8)
    return EventPacket(camera, stamp_ns(message), message.encoding, data, message.seq, message.time_base, arrival_ns)


def camera_message(message: Any, camera: str, kind: str, colour: bool, arrival_ns: int) -> EventPacket | Frame | Depth:
    if kind == "events":
        return event_packet(message, camera, arrival_ns)
    if kind == "depth":
        return Depth(camera, stamp_ns(message), decode_depth(message), arrival_ns)
    return Frame(camera, stamp_ns(message), decode_frame(message, colour), arrival_ns)


def transforms(stamped: Iterable[Any], static: bool) -> list[Transform]:
    edges = []
    for edge in stamped:
        parent, child = frame_name(edge.header.frame_id), frame_name(edge.child_frame_id)
        t, q = edge.transform.translation, edge.transform.rotation
        try:
            pose = pose_from_quaternion((t.x, t.y, t.z), (q.x, q.y, q.z, q.w))
        except InputError:
            continue  # as tf2 does: a camera that needs this edge is reported as having no pose
        edges.append(Transform(parent, child, pose, None if static else stamp_ns(edge)))
    return edges


def delivered_size(info: Any) -> tuple[int, int]:
    """Width and height of the images that a CameraInfo describes, after its ROI and binning."""
    width, height = info.roi.width or info.width, info.roi.height or info.height
    return width // max(info.binning_x, 1), height // max(info.binning_y, 1)


def lens_from_camera_info(info: Any, rectified: bool) -> Lens | None:
    """The lens of the delivered images, or None if the camera is not calibrated."""
    if info.k[0] == 0:
        return None
    bin_x, bin_y = max(info.binning_x, 1), max(info.binning_y, 1)
    left, top = info.roi.x_offset, info.roi.y_offset
    model, distortion = info.distortion_model, tuple(map(float, info.d))
    if not any(distortion) and model != "equidistant":
        model, distortion = "plumb_bob", ()
    matrix = np.reshape(info.k, (3, 3))
    if rectified:
        if info.p[0] == 0:
            raise InputError("its images are rectified, but P is zero")
        is_cropped = (info.roi.width or info.width, info.roi.height or info.height) != (info.width, info.height)
        if is_cropped and info.roi.do_rectify and distortion:
            raise InputError("its images are both cropped and rectified; record the raw ones")
        matrix, model, distortion = np.reshape(info.p, (3, 4)), "plumb_bob", ()
    fx, fy, cx, cy = map(float, matrix[[0, 1, 0, 1], [0, 1, 2, 2]])
    return Lens(fx, fy, cx, cy, model, distortion).cropped(left, top, bin_x, bin_y)


def rectified_from_raw(info: Any) -> np.ndarray:
    """[4, 4]. Rectified images look along axes turned by R."""
    pose = np.eye(4)
    if np.any(info.r):
        pose[:3, :3] = np.reshape(info.r, (3, 3))
    return pose


def stereo_offset_m(info: Any) -> np.ndarray:
    """Where P puts the second camera of a stereo pair, in the first one's rectified axes."""
    return -np.array([info.p[3] / info.p[0], info.p[7] / info.p[5], 0.0]) if info.p[0] and info.p[5] else np.zeros(3)
