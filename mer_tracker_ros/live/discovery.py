"""Finding the rig in a running system, by the same rules as in a bag."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.bag_cameras import (
    TOPIC_TYPES,
    BagCamera,
    Stream,
    base_topic,
    describe_camera,
    describe_stream,
    group_cameras,
    topic_routes,
)
from mer_tracker_ros.io.bags.bag_files import Record
from mer_tracker_ros.io.bags.lens_changes import LensChanges
from mer_tracker_ros.io.bags.ros_types import CAMERA_INFO
from mer_tracker_ros.io.rigs.overrides import apply_rig_file
from mer_tracker_ros.io.rigs.placement import place_cameras
from mer_tracker_ros.io.rigs.rig_file import FILE_KEYS, CameraEntry, RigFile, read_rig_file
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.live.settings import InputSettings
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.names import split_names
from mer_tracker_ros.rig import Camera, Rig

DEBUG_IMAGE_TOPIC = "tracks_image"  # the tracker's own pictures, which are no camera
CAMERA_TYPES = {kind for kinds in TOPIC_TYPES.values() for kind in kinds}


@dataclass
class Finding:
    """The best rig so far, if there is one, and what keeps it from being whole."""

    rig: Rig | None = None
    routes: dict[str, tuple[Camera, str]] = field(default_factory=dict)
    own_transforms: list[Transform] = field(default_factory=list)  # from the rig file
    static_transforms: list[Transform] = field(default_factory=list)  # all of them
    problems: list[str] = field(default_factory=list)
    own_lenses: list[BagCamera] = field(default_factory=list)  # the cameras whose lens is their CameraInfo's

    def is_like(self, other: "Finding") -> bool:
        return self._summary() == other._summary()

    def _summary(self) -> object:
        return self.rig and self.rig.frame, {
            topic: (kind, vars(camera) | {"world_from_camera": np.asarray(camera.world_from_camera).tolist()})
            for topic, (camera, kind) in self.routes.items()
        }


class RigFinder:
    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._file = read_rig_file(settings.rig) if settings.rig else RigFile.model_validate({"version": 1})
        self._file.refuse(FILE_KEYS, "the nodes read topics")
        self._chosen = set(split_names(settings.cameras))
        self._named_topics = {getattr(entry, key) for entry in self._file.cameras.values() for key in TOPIC_TYPES}
        self._advertised: dict[str, str] = {}
        self._streams: dict[str, Stream] = {}
        self._infos: dict[str, Record] = {}
        self._edges: dict[str, Transform] = {}  # by child
        self.changes = 0  # rises whenever `find` might give something new

    def advertise(self, types: dict[str, str]) -> None:
        """Topics that have a publisher, with their types."""
        for topic, kind in types.items():
            is_ours = base_topic(topic).endswith(f"/{DEBUG_IMAGE_TOPIC}")
            if kind in CAMERA_TYPES and not is_ours and topic not in self._advertised:
                self._advertised[topic] = kind
                self.changes += 1

    def unknown_topics(self) -> dict[str, str]:
        """Those to listen to. Subscribing to a raw image's compressed forms would only make its driver work."""
        return {
            topic: kind
            for topic, kind in self._advertised.items()
            if (topic in self._named_topics or topic == base_topic(topic) or base_topic(topic) not in self._advertised)
            and (topic not in self._streams or self._streams[topic].why_unusable)
            and (topic not in self._infos or not self._infos[topic].message.k[0])
        }

    def hear(self, topic: str, message: Any) -> None:
        if (kind := self._advertised[topic]) == CAMERA_INFO:
            known = self._infos.get(topic)
            if known is None or (message.k[0] and not known.message.k[0]):
                self._infos[topic] = Record(topic, 0, message)
                self.changes += 1
        elif topic not in self._streams or self._streams[topic].why_unusable:
            stream = describe_stream(topic, kind, [message], self._file.cameras)
            self.changes += topic not in self._streams or not stream.why_unusable
            self._streams[topic] = stream

    def hear_transform(self, edge: Transform) -> None:
        known, self._edges[edge.child] = self._edges.get(edge.child), edge
        is_same_link = known and (known.parent, known.t_ns is None) == (edge.parent, edge.t_ns is None)
        if not (known and is_same_link and (edge.t_ns or np.allclose(known.parent_from_child, edge.parent_from_child))):
            self.changes += 1

    def find(self) -> Finding:
        """Leaves out cameras that are silent or lack a lens or a pose, unless that would turn 3D tracks into 2D."""
        finding = Finding()
        try:
            self._find(finding)
        except InputError as error:
            finding.problems.append(str(error))
        return finding

    def _find(self, finding: Finding) -> None:
        cameras, entries = self._cameras(finding.problems)
        found = [describe_camera(camera, cameras, self._infos) for camera in cameras]
        published = {camera.name: camera.lens for camera in found}
        if entries or self._file.calibration:
            finding.own_transforms = apply_rig_file(found, self._file.model_copy(update={"cameras": entries}))
        found = [camera for camera in found if not self._chosen or camera.name in self._chosen]
        for camera in found:
            camera.has_depth &= self._settings.use_depth
        awaited = (self._chosen or set(self._file.cameras) - self._switched_off()) - {camera.name for camera in found}
        finding.problems += [f"camera {name} has sent nothing" for name in sorted(awaited)]
        if not found:
            raise InputError("no Image, CompressedImage or EventPacket of a camera has arrived")
        edges, frame = [*self._edges.values(), *finding.own_transforms], self._settings.frame.strip(" /") or None
        try:
            rig, finding.static_transforms = place_cameras(found, edges, frame)
        except InputError:
            usable = _placeable(found, edges, frame, finding.problems)
            if not usable:
                return
            awaited |= {camera.name for camera in found} - {camera.name for camera in usable}
            rig, finding.static_transforms = place_cameras(usable, edges, frame)
        if rig.dimensions == 3 or not awaited:
            finding.rig, finding.routes = rig, topic_routes(rig, {camera.name: camera for camera in cameras})
            names = {camera.name for camera in rig.cameras if camera.lens and camera.lens == published[camera.name]}
            finding.own_lenses = [camera for camera in cameras if camera.name in names]

    def lens_changes(self, finding: Finding) -> LensChanges:
        """From the CameraInfo that its rig was made of."""
        changes = LensChanges(finding.own_lenses)
        for topic in changes.topics:
            changes.hear(topic, self._infos[topic].message)
        return changes

    def _switched_off(self) -> set[str]:
        return {name for name, e in self._file.cameras.items() if {e.frames_topic, e.events_topic} - {None} == {False}}

    def _cameras(self, problems: list[str]) -> tuple[list[BagCamera], dict[str, CameraEntry]]:
        """As if the rig file named only the topics and cameras that have been heard."""
        heard = {topic: self._advertised[topic] for topic in (*self._streams, *self._infos)}
        bases = {*heard, *map(base_topic, heard)}
        silent = {topic for topic in self.unknown_topics() if topic not in heard and not self._chosen}
        silent = {topic for topic in silent if self._advertised[topic] != CAMERA_INFO}
        unnamed = {camera.name for camera in group_cameras(self._streams, heard, {})}
        entries = {}
        for name, entry in self._file.cameras.items():
            missing = {key: topic for key in TOPIC_TYPES if (topic := getattr(entry, key)) and topic not in bases}
            if not self._chosen or name in self._chosen:
                silent.update(missing.values())
            entry = entry.model_copy(update=dict.fromkeys(missing, False))
            if entry.frames_topic or entry.events_topic or name in unnamed:
                entries[name] = entry
        problems += [f"{topic} is silent" for topic in sorted(silent)]
        return group_cameras(self._streams, heard, entries), entries


def _placeable(
    found: Iterable[FoundCamera], edges: list[Transform], frame: str | None, problems: list[str]
) -> list[FoundCamera]:
    """The largest group of calibrated cameras that TF links."""
    by_root: dict[str, list[FoundCamera]] = defaultdict(list)
    for camera in found:
        try:
            rig, _ = place_cameras([replace(camera, has_depth=True)], edges, frame)  # depth, to be judged as for 3D
            by_root[rig.frame].append(camera)
        except InputError as error:
            problems.append(str(error))
    linked = {name for edge in edges for name in (edge.parent, edge.child)}
    root = max(by_root, key=lambda root: (len(by_root[root]), root in linked), default="")
    usable = by_root.pop(root, [])
    problems += [
        f"camera {camera.name} has no pose: no transform links its frame {camera.frame_id!r} to {root!r}"
        for group in by_root.values()
        for camera in group
    ]
    return usable
