"""One way to open any recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.bag import BagSource
from mer_tracker_ros.io.bags.bag_files import is_bag
from mer_tracker_ros.io.files.aedat4 import Aedat4Source
from mer_tracker_ros.io.files.camera_files import FilesSource
from mer_tracker_ros.io.files.event_dataset import EventDatasetSource, is_event_dataset
from mer_tracker_ros.io.files.layouts import with_layout
from mer_tracker_ros.io.rigs.overrides import apply_rig_file
from mer_tracker_ros.io.rigs.placement import place_cameras
from mer_tracker_ros.io.rigs.rig_file import BAG_KEYS, FILE_KEYS, RIG_FILE_SUFFIXES, RigFile, read_rig_file
from mer_tracker_ros.io.source import FoundCamera, Source, Span
from mer_tracker_ros.messages import NS_PER_S, Depth, Frame, Message, Transform
from mer_tracker_ros.names import split_names
from mer_tracker_ros.rig import Camera, Rig

_MAX_SPAN_S = 1e9


@dataclass(frozen=True)
class Recording:
    """`start_ns` and `end_ns` bound the chosen span, on the stamps' clock."""

    path: Path
    rig: Rig
    start_ns: int
    end_ns: int
    _source: Source = field(repr=False)
    _static_transforms: list[Transform] = field(repr=False)

    def messages(
        self, colour: bool = False, depth: bool = True, cameras: Iterable[Camera] | None = None
    ) -> Iterator[Message]:
        """Streams the span in order of arrival, static transforms first. Frames are grey, or BGR with `colour`.

        Leaving out `depth`, or some of the rig's `cameras`, saves decoding them.
        """
        sizes = {camera.name: (camera.height, camera.width) for camera in self.rig.cameras}
        wanted = (replace(camera, has_depth=camera.has_depth and depth) for camera in cameras or self.rig.cameras)
        unsent = self._static_transforms
        for message in self._source.messages(replace(self.rig, cameras=tuple(wanted)), colour):
            if unsent:
                yield from (replace(edge, arrival_ns=message.arrival_ns) for edge in unsent)
                unsent = []
            if isinstance(message, (Frame, Depth)):
                height, width = (message.image if isinstance(message, Frame) else message.depth_m).shape[:2]
                if (height, width) != sizes[message.camera]:
                    at_s = (message.t_ns - self.start_ns) / NS_PER_S
                    raise InputError(f"camera {message.camera} changes size to {width}x{height} after {at_s:.3f} s")
            yield message


@dataclass(frozen=True)
class Inventory:
    """What a recording and its rig file say of the chosen cameras, which may not be enough to track with."""

    path: Path
    settings: RigFile
    cameras: list[FoundCamera]
    _source: Source
    _rig_file_transforms: list[Transform]

    def placed(self, frame: str | None) -> Recording:
        edges = self._source.transforms + self._rig_file_transforms
        rig, static_transforms = place_cameras(self.cameras, edges, frame and frame.strip().lstrip("/"))
        return Recording(self.path, rig, *self._source.span_ns(rig), self._source, static_transforms)

    def unplaced(self) -> Recording:
        """Its cameras have no poses, and may lack lenses."""
        rig = Rig(tuple(camera.unplaced() for camera in self.cameras))
        return Recording(self.path, rig, *self._source.span_ns(rig), self._source, [])

    def mounting(self, camera: FoundCamera) -> tuple[str, np.ndarray]:
        """A frame that the camera is fixed to, and its pose there."""
        for edge in self._rig_file_transforms:
            if edge.child == camera.frame_id:
                return edge.parent, edge.parent_from_child
        return camera.own_frame, np.eye(4) if camera.frame_from_camera is None else camera.frame_from_camera


def open_recording(
    path: str | Path,
    *,
    rig_file: str | Path | None = None,
    cameras: Iterable[str] | None = None,
    use_depth: bool = True,
    frame: str | None = None,
    start_s: float = 0.0,
    duration_s: float | None = None,
) -> Recording:
    """Finds the rig, reading little of the recording. `path` may be a rig file that names the recording."""
    return take_inventory(path, rig_file, cameras, use_depth, start_s, duration_s).placed(frame)


def take_inventory(
    path: str | Path,
    rig_file: str | Path | None,
    cameras: Iterable[str] | None,
    use_depth: bool,
    start_s: float,
    duration_s: float | None,
) -> Inventory:
    span = _span(start_s, duration_s)
    path = Path(path)
    if path.name == "metadata.yaml":
        path = path.parent
    is_rig_file = path.suffix.lower() in RIG_FILE_SUFFIXES and not path.is_dir()
    if is_rig_file:
        if rig_file is not None and not path.samefile(rig_file):
            raise InputError(f"{path} and {rig_file} are both rig files; give one")
        rig_file = path
    settings = RigFile.model_validate({"version": 1}) if rig_file is None else read_rig_file(rig_file)
    path = (settings.recording or path.parent) if is_rig_file else path
    written = settings.model_copy(update={"recording": path}) if is_rig_file else settings
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not (is_bag(path) or is_event_dataset(path)):
        settings = with_layout(path, settings)
    source = _open_source(path, settings, span)
    rig_file_transforms = apply_rig_file(source.cameras, settings)

    chosen = _choose(source.cameras, cameras)
    for camera in chosen:
        camera.has_depth &= use_depth
    return Inventory(path, written, chosen, source, rig_file_transforms)


def _span(start_s: float, duration_s: float | None) -> Span:
    if not 0 <= start_s < _MAX_SPAN_S:
        raise InputError(f"the start must be 0 or more seconds from the start of the recording, not {start_s:g}")
    if duration_s is not None and not 0 < duration_s < _MAX_SPAN_S:
        raise InputError(f"the duration must be a positive number of seconds, not {duration_s:g}")
    return Span(round(start_s * NS_PER_S), None if duration_s is None else round(duration_s * NS_PER_S))


def _open_source(path: Path, settings: RigFile, span: Span) -> Source:
    if is_bag(path):
        settings.refuse(FILE_KEYS, f"{path} is a bag")
        return BagSource(path, settings.cameras, span)
    settings.refuse(BAG_KEYS, f"{path} is not a bag")
    files = [entry.events or entry.video for entry in settings.cameras.values() if entry.has_files]
    if files and (path.is_dir() or files == [Path(path.name)]):
        return FilesSource(path if path.is_dir() else path.parent, settings, span)
    settings.refuse((*FILE_KEYS, "rectified"), "each camera needs files, and their folder or the rig file as the input")
    if path.suffix.lower() == ".aedat4":
        return Aedat4Source(path, span)
    if is_event_dataset(path):
        return EventDatasetSource(path, span)
    raise InputError(
        f"{path} is not a bag, a video, an .aedat4, .raw or .h5 file, or a folder of images with timestamps.txt; "
        "other layouts are named in a rig file"
    )


def _choose(found: list[FoundCamera], names: Iterable[str] | None) -> list[FoundCamera]:
    if names is None:
        return found
    wanted = set(split_names(names if isinstance(names, str) else ",".join(names)))
    known = [camera.name for camera in found]
    if unknown := sorted(wanted - set(known)):
        raise InputError(f"there is no camera {unknown[0]!r}; the cameras are {', '.join(known)}")
    if not wanted:
        raise InputError(f"no camera was chosen; the cameras are {', '.join(known)}")
    return [camera for camera in found if camera.name in wanted]
