"""A recording whose cameras each have files of their own: a video, a folder of images, or events."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.io.bags.bag_files import in_natural_order
from mer_tracker_ros.io.files.decoded import event_batches
from mer_tracker_ros.io.files.event_files import EVENT_FILES, sensor_holding
from mer_tracker_ros.io.files.frame_files import IMAGE_SUFFIXES, DepthImages, Images, Video
from mer_tracker_ros.io.files.timestamps import Stamp, Stamps, check_intervals, read_timestamps
from mer_tracker_ros.io.rigs.rig_file import RigFile
from mer_tracker_ros.io.source import FoundCamera, Span
from mer_tracker_ros.io.text.tables import seconds_text
from mer_tracker_ros.messages import Depth, Frame, Message, Transform
from mer_tracker_ros.read_ahead import read_ahead
from mer_tracker_ros.rig import Camera, Rig

_BLOCKS_FOR_SIZE = 8
_IMAGES_AHEAD = 3


@dataclass
class _Frames:
    file: Video | Images
    times_ns: list[int]

    def __post_init__(self) -> None:
        self.size, self.first_ns = self.file.size, self.times_ns[0]

    def last_ns(self, enough_ns: int | None) -> int:
        return self.times_ns[-1]

    def messages(self, camera: Camera, start_ns: int, end_ns: int, colour: bool) -> Iterator[Message]:
        wanted = range(bisect.bisect_left(self.times_ns, start_ns), bisect.bisect_right(self.times_ns, end_ns))
        is_depth = isinstance(self.file, DepthImages)
        if is_depth and not camera.has_depth:
            return
        # Decoding is slow beside the rest of reading, so each camera does it on a thread of its own.
        for number, image in read_ahead(self.file.images(wanted, colour), _IMAGES_AHEAD):
            yield (Depth if is_depth else Frame)(camera.name, self.times_ns[number], image, self.times_ns[number])


class _Events:
    def __init__(self, path: Path, late_ns: int, size: tuple[int, int] | None) -> None:
        if path.suffix.lower() not in EVENT_FILES:
            raise InputError(f"{path}: an event file's name must end in {', '.join(EVENT_FILES)}")
        self._path, self._file, self._late_ns = path, EVENT_FILES[path.suffix.lower()](path), late_ns
        blocks = list(islice((block for block in self._file.blocks() if len(block[0])), _BLOCKS_FOR_SIZE))
        if not blocks:
            raise InputError(f"{path} has no events")
        t_ns, x, y, _ = map(np.concatenate, zip(*blocks, strict=True))
        self.first_ns, self.size = int(t_ns[0]) - late_ns, self._file.size or size or sensor_holding(x, y)

    def last_ns(self, enough_ns: int | None) -> int:
        return self._file.last_ns(None if enough_ns is None else enough_ns + self._late_ns) - self._late_ns

    def messages(self, camera: Camera, start_ns: int, end_ns: int, colour: bool) -> Iterator[Message]:
        blocks = self._file.blocks(start_ns + self._late_ns)
        if self._late_ns:
            blocks = ((t_ns - self._late_ns, x, y, polarity) for t_ns, x, y, polarity in blocks)
        return event_batches(self._path, camera, blocks, start_ns, end_ns)


class FilesSource:
    """Each file may have a clock of its own, so `late_ms` is applied here, before their times are compared."""

    def __init__(self, folder: Path, settings: RigFile, span: Span) -> None:
        self.cameras: list[FoundCamera] = []
        self.transforms: list[Transform] = []
        self._folder, self._settings, self._span = folder, settings, span
        self._tables: dict[Path, Stamps] = {}
        self._used: set[Path] = set()
        self._streams: dict[str, list[_Frames | _Events]] = {}
        self._span_ns = 0, 0
        for name, entry in settings.cameras.items():
            late_ns = round((entry.late_ms or 0) * 1e6)
            if (entry.video and entry.images) or not entry.has_files:
                raise InputError(f"the rig file's camera {name} needs either a video or images, or events")
            frames = self._frames(name, late_ns) if entry.video or entry.images else None
            size = frames.size if frames else entry.size
            events = _Events(self._claim(entry.events), late_ns, size) if entry.events else None
            depth = self._depth(name, entry.depth_images, frames) if entry.depth_images else None
            self._streams[name] = [stream for stream in (frames, events, depth) if stream]
            if frames and events and frames.size != events.size:
                raise InputError(f"camera {name}'s frames and events differ in size; list them as two cameras")
            width, height = self._streams[name][0].size
            camera = FoundCamera(name, width, height, bool(frames), bool(events), bool(depth))
            camera.is_rectified, camera.why_no_lens = bool(entry.rectified), "the rig file has no calibration of it"
            camera.late_ns_applied = late_ns
            self.cameras.append(camera)

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        streams = [(name, stream) for name in rig.names for stream in self._streams[name]]
        first_ns = min(stream.first_ns for _, stream in streams)
        later, later_ns = max(((name, stream.first_ns) for name, stream in streams), key=lambda pair: pair[1])
        enough_ns = self._span.end_ns and max(first_ns + self._span.end_ns, later_ns)
        lasts_ns = [(stream.last_ns(enough_ns), name) for name, stream in streams]
        if (ended := min(lasts_ns))[0] < later_ns:
            raise InputError(
                f"camera {ended[1]} ends at {seconds_text(ended[0])} s, before {later} begins at "
                f"{seconds_text(later_ns)} s; put their clocks together with late_ms in the rig file"
            )
        self._span_ns = self._span.within(first_ns, max(lasts_ns)[0])
        return self._span_ns

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        return in_order_of_arrival(
            stream.messages(camera, *self._span_ns, colour)
            for camera in rig.cameras
            for stream in self._streams[camera.name]
        )

    def _claim(self, name: Path) -> Path:
        path = self._folder / name
        if path in self._used:
            raise InputError(f"the rig file uses {path} twice")
        if not path.exists():
            raise InputError(f"{path} does not exist")
        self._used.add(path)
        return path

    def _depth(self, name: str, folder: Path, frames: _Frames | None) -> _Frames:
        """One for each frame, in the order of their names."""
        if frames is None:
            raise InputError(f"the rig file's camera {name} has depth_images, so it needs a video or images")
        path = self._claim(folder)
        if len(files := images_in(path)) != len(frames.times_ns):
            raise InputError(
                f"{path} has {len(files)} depth images, but camera {name} has {len(frames.times_ns)} frames"
            )
        depth = _Frames(DepthImages(files), frames.times_ns)
        if depth.size != frames.size:
            raise InputError(f"camera {name}'s depth images and frames differ in size")
        return depth

    def _frames(self, name: str, late_ns: int) -> _Frames:
        entry = self._settings.cameras[name]
        if (table_name := entry.timestamps or self._settings.timestamps) is None:
            if not entry.video or entry.events or len(self._settings.cameras) > 1:
                raise InputError(f"the rig file's camera {name} needs timestamps")
            video = Video(self._claim(entry.video), None)  # alone, so it need share no clock
            return _Frames(video, [t_ns - late_ns for t_ns in video.own_times_ns(self._span.end_ns)])
        path, table_path = self._claim(entry.video or entry.images or Path()), self._folder / table_name
        if table_path not in self._tables:
            self._tables[table_path] = read_timestamps(table_path)
        table = self._tables[table_path]
        is_numbered = any(isinstance(key, int) for key in table)
        stamps = table.get(self._settings.cam_id(name) if is_numbered else name, table.get(None, []))
        file = Video(path, len(stamps)) if entry.video else Images(_image_files(path, stamps, table_path))
        if file.count != len(stamps):
            raise InputError(f"{path} has {file.count} frames, but {table_path} has {len(stamps)} for {name}")
        check_intervals([stamp.t_ns for stamp in stamps], f"{table_path}, camera {name}")
        return _Frames(file, [stamp.t_ns - late_ns for stamp in stamps])


def images_in(folder: Path) -> list[Path]:
    files = (file for file in folder.iterdir() if not file.name.startswith("."))
    return in_natural_order(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)


def _image_files(folder: Path, stamps: list[Stamp], table_path: Path) -> list[Path]:
    if not (files := images_in(folder)):
        raise InputError(f"{folder} holds no images")
    if not (stamps and all(stamp.file_name for stamp in stamps)):
        return files
    by_name = {file.name: file for file in files}
    try:
        return [by_name[Path(stamp.file_name or "").name] for stamp in stamps]
    except KeyError as error:
        raise InputError(f"{table_path} lists {error}, which is not in {folder}") from None
