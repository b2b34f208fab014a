"""Which topics, of a bag or of a running system, make up each camera."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.bag_files import Record
from mer_tracker_ros.io.bags.ros_images import decode_depth, decode_frame, image_encoding
from mer_tracker_ros.io.bags.ros_types import CAMERA_INFO, COMPRESSED_IMAGE, EVENT_PACKET, IMAGE
from mer_tracker_ros.io.rigs.rig_file import CameraEntry, unknown_camera
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.rig import Camera, Rig

logger = logging.getLogger(__name__)

TOPIC_TYPES = {
    "frames_topic": (IMAGE, COMPRESSED_IMAGE),
    "events_topic": (EVENT_PACKET,),
    "depth_topic": (IMAGE, COMPRESSED_IMAGE),
    "camera_info_topic": (CAMERA_INFO,),
}
_TRANSPORT = re.compile(r"/(compressed|compressedDepth)$")
_RECTIFIED = re.compile(r"[/_](rect|rectified|undistorted)([/_]|$)")
# Words that name a form of a camera's stream, not another camera.
_FORM_WORDS = {"image", "events", "raw", "color", "mono", "rgb", "gray", "rect", "rectified", "undistorted"}


def base_topic(topic: str) -> str:
    """Without image_transport's suffix."""
    return _TRANSPORT.sub("", topic)


@dataclass(frozen=True)
class Stream:
    """A topic of frames, events or depth, as its first message shows it."""

    topic: str
    key: str  # frames_topic, events_topic or depth_topic
    frame_id: str
    size: tuple[int, int]
    why_unusable: str | None = None

    @property
    def base_topic(self) -> str:
        return base_topic(self.topic)

    @property
    def namespace(self) -> str:
        return self.base_topic.rpartition("/")[0].strip("/")

    @property
    def own_words(self) -> str:
        return "_".join(word for word in self.base_topic.rpartition("/")[2].split("_") if word not in _FORM_WORDS)

    @property
    def is_rectified(self) -> bool:
        return bool(_RECTIFIED.search(self.topic))

    @property
    def rank(self) -> tuple[bool, bool, bool, str]:
        """Of several forms, the least is the least processed."""
        return self.why_unusable is not None, self.is_rectified, self.topic != self.base_topic, self.topic


@dataclass
class BagCamera:
    name: str
    frames: Stream | None = None
    events: Stream | None = None
    depth: Stream | None = None
    camera_info_topic: str | None = None
    rectified: bool | None = None

    @property
    def main(self) -> Stream:
        stream = self.frames or self.events
        assert stream
        return stream

    @property
    def is_rectified(self) -> bool:
        return self.main.is_rectified if self.rectified is None else self.rectified


def describe_stream(topic: str, message_type: str, messages: Iterable[Any], entries: dict[str, CameraEntry]) -> Stream:
    """From the first of the topic's messages that decodes."""
    forms = {topic, topic.removesuffix("/compressed")}
    for message in messages:
        frame_id = ros_messages.frame_name(message.header.frame_id)
        if message_type == EVENT_PACKET:
            return Stream(topic, "events_topic", frame_id, (message.width, message.height))
        encoding = image_encoding(message)
        is_depth = topic.endswith("/compressedDepth") or encoding == "32fc1"
        is_depth |= encoding in ("16uc1", "mono16") and "depth" in topic.lower()
        is_depth |= any(entry.depth_topic in forms for entry in entries.values())
        is_depth &= not any(entry.frames_topic in forms for entry in entries.values())
        key, decode = ("depth_topic", decode_depth) if is_depth else ("frames_topic", decode_frame)
        try:
            height, width = decode(message).shape
            return Stream(topic, key, frame_id, (width, height))
        except InputError as error:
            why_unusable = str(error)
    return Stream(topic, key, frame_id, (0, 0), why_unusable)


def topic_routes(rig: Rig, cameras: dict[str, BagCamera]) -> dict[str, tuple[Camera, str]]:
    """By topic: its camera, and whether it carries frames, events or depth."""
    routes = {}
    for camera in rig.cameras:
        topics = cameras[camera.name]
        streams = {"frames": topics.frames, "events": topics.events}
        for kind, stream in (streams | {"depth": topics.depth if camera.has_depth else None}).items():
            if stream and stream.topic in routes:
                raise InputError(f"the rig file uses {stream.topic} twice")
            if stream:
                routes[stream.topic] = camera, kind
    return routes


def group_cameras(
    streams: dict[str, Stream], types: dict[str, str], entries: dict[str, CameraEntry]
) -> list[BagCamera]:
    named = {
        name: {key: _named_topic(name, key, getattr(entry, key), types) for key in TOPIC_TYPES}
        for name, entry in entries.items()
    }
    claimed = [streams[topic] for topics in named.values() for topic in topics.values() if topic in streams]
    claimed_forms = {(stream.key, stream.namespace, stream.own_words) for stream in claimed}
    free = [s for s in streams.values() if (s.key, s.namespace, s.own_words) not in claimed_forms]
    cameras = _by_namespace(sorted((s for s in free if s.key != "depth_topic"), key=lambda s: s.rank))
    for name, topics in named.items():
        if name not in cameras and not (topics["frames_topic"] or topics["events_topic"]):
            known = sorted({*cameras, *(n for n, t in named.items() if t["frames_topic"] or t["events_topic"])})
            raise unknown_camera(name, known)
        camera = cameras.setdefault(name, BagCamera(name))
        camera.rectified = entries[name].rectified
        for field in ("frames", "events", "depth"):
            if (topic := topics[f"{field}_topic"]) is not None:
                setattr(camera, field, streams[topic] if topic else None)
    chosen = sorted((camera for camera in cameras.values() if camera.frames or camera.events), key=lambda c: c.name)
    for camera in chosen:
        topic = named.get(camera.name, {}).get("camera_info_topic")
        camera.camera_info_topic = (_camera_info_beside(camera.main, types) if topic is None else topic) or None
    open_to_depth = [camera for camera in chosen if named.get(camera.name, {}).get("depth_topic") is None]
    for depth in sorted((s for s in free if s.key == "depth_topic" and not s.why_unusable), key=lambda s: s.rank):
        if (owner := _registered_to(depth, open_to_depth)) and owner.depth is None:
            owner.depth = depth
    return chosen


def _named_topic(camera: str, key: str, topic: str | bool | None, types: dict[str, str]) -> str | None:
    """The rig file's choice: None to find one, an empty name for none."""
    if not isinstance(topic, str):
        return None if topic is None else ""
    suitable = sorted(name for name, message_type in types.items() if message_type in TOPIC_TYPES[key])
    for form in (topic, f"{topic}/compressedDepth" if key == "depth_topic" else topic, f"{topic}/compressed"):
        if form in suitable:
            return form
    raise InputError(
        f"camera {camera}: the bag has no messages on {key} {topic}; it does on {', '.join(suitable) or 'none'}"
    )


def _by_namespace(ranked: list[Stream]) -> dict[str, BagCamera]:
    best_forms: dict[tuple[str, str], dict[str, Stream]] = defaultdict(dict)
    for stream in ranked:
        best_forms[stream.namespace, stream.key].setdefault(stream.own_words, stream)
    cameras: dict[str, BagCamera] = {}
    for (namespace, key), forms in best_forms.items():
        for words, stream in forms.items():
            name = "/".join(filter(None, [namespace, words if len(forms) > 1 else ""])) or "camera"
            setattr(cameras.setdefault(name, BagCamera(name)), key.removesuffix("_topic"), stream)
    for name, camera in list(cameras.items()):
        frames, events = camera.frames, camera.events
        if frames and events and (frames.size != events.size or frames.is_rectified):  # not the same pixels
            cameras[f"{name}_frames"] = BagCamera(f"{name}_frames", frames)
            camera.frames = None
    return cameras


def _camera_info_beside(stream: Stream, types: dict[str, str]) -> str | None:
    namespace = f"/{stream.namespace}".rstrip("/")
    topics = [f"{stream.base_topic}/camera_info", f"{namespace}/camera_info"]
    return next((topic for topic in topics if types.get(topic) == CAMERA_INFO), None)


def _registered_to(depth: Stream, cameras: list[BagCamera]) -> BagCamera | None:
    """Registered depth has its camera's size and frame. Where frames do not tell, it lies in its namespace."""
    alike = [c for c in cameras if c.main.size == depth.size and c.main.frame_id == depth.frame_id]
    if len(alike) > 1 or not depth.frame_id:
        alike = [c for c in alike if f"/{depth.namespace}/".startswith(f"/{c.main.namespace}/".replace("//", "/"))]
    return alike[0] if len(alike) == 1 else None


def describe_camera(camera: BagCamera, cameras: list[BagCamera], infos: dict[str, Record]) -> FoundCamera:
    streams = [stream for stream in (camera.frames, camera.events, camera.depth) if stream]
    faults = [f"{stream.topic}: {stream.why_unusable}" for stream in streams if stream.why_unusable]
    faults += [f"{s.topic} and {camera.main.topic} differ in size" for s in streams if s.size != camera.main.size]
    found = FoundCamera(
        camera.name,
        *camera.main.size,
        has_frames=camera.frames is not None,
        has_events=camera.events is not None,
        has_depth=camera.depth is not None,
        is_rectified=camera.is_rectified,
        frame_id=camera.main.frame_id,
        why_no_lens=f"there is no camera_info topic beside {camera.main.topic}",
        why_unusable=faults[0] if faults else None,
        topics=tuple(stream.topic for stream in (camera.frames, camera.events) if stream),
    )
    if camera.camera_info_topic not in infos:
        return found
    info = infos[camera.camera_info_topic].message
    found = replace(found, frame_id=found.frame_id or ros_messages.frame_name(info.header.frame_id))
    try:
        lens = ros_messages.lens_from_camera_info(info, camera.is_rectified)
        if lens is None:
            raise InputError("it is uncalibrated (K is zero)")
        if (size := ros_messages.delivered_size(info)) != camera.main.size and size != (0, 0):
            raise InputError(f"it is for {size[0]}x{size[1]} images, not {found.width}x{found.height}")
    except InputError as error:
        return replace(found, why_no_lens=f"{camera.camera_info_topic}: {error}")
    if camera.depth and camera.depth.is_rectified and any(lens.distortion):
        logger.warning(f"{camera.depth.topic} is left out: it is rectified, and camera {camera.name} is not")
        found.has_depth = False
    return replace(found, lens=lens, frame_from_camera=_frame_from_camera(camera, cameras, infos))


def _frame_from_camera(camera: BagCamera, cameras: list[BagCamera], infos: dict[str, Record]) -> np.ndarray | None:
    """P's baseline counts only where a stereo pair shares the first camera's frame; otherwise TF already holds it."""
    by_name = {c.name: infos[c.camera_info_topic].message for c in cameras if c.camera_info_topic in infos}
    info = by_name[camera.name]
    frame_from_rectified = ros_messages.rectified_from_raw(info).T
    if (offset_m := ros_messages.stereo_offset_m(info)).any():
        for other in cameras:
            first = by_name.get(other.name)
            if first and other.main.frame_id == camera.main.frame_id and not ros_messages.stereo_offset_m(first).any():
                frame_from_rectified = ros_messages.rectified_from_raw(first).T
                frame_from_rectified[:3, 3] = frame_from_rectified[:3, :3] @ offset_m
    pose = frame_from_rectified if camera.is_rectified else frame_from_rectified @ ros_messages.rectified_from_raw(info)
    return None if np.allclose(pose, np.eye(4), atol=1e-5) else pose
