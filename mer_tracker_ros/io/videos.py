"""Video files, with a table that gives the time of every frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import cv2

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.decoded import in_order_of_arrival
from mer_tracker_ros.io.rig_file import RigFile
from mer_tracker_ros.io.ros_images import convert_pixels
from mer_tracker_ros.io.source import FoundCamera, Span
from mer_tracker_ros.io.tables import Table, seconds_text
from mer_tracker_ros.messages import NS_PER_S, Frame, Message, Transform
from mer_tracker_ros.rig import Rig

_TIME_COLUMNS = ("frame_time", "t")
_ID_COLUMNS = ("cam_id", "port")  # Caliscope's name for a camera's number, and its earlier one
_MAX_FRAME_INTERVAL_NS = NS_PER_S


class VideoSource:
    def __init__(self, folder: Path, settings: RigFile, span: Span) -> None:
        self.cameras: list[FoundCamera] = []
        self.transforms: list[Transform] = []
        self._videos: dict[str, tuple[Path, list[int]]] = {}
        tables: dict[Path, dict[int | str | None, list[int]]] = {}
        for name, entry in settings.cameras.items():
            timestamps = entry.timestamps or settings.timestamps
            if entry.video is None or timestamps is None:
                raise InputError(f"the rig file's camera {name} needs both a video and timestamps")
            video, timestamps = folder / entry.video, folder / timestamps
            if any(video == other for other, _ in self._videos.values()):
                raise InputError(f"the rig file uses {video} twice")
            if timestamps not in tables:
                tables[timestamps] = _read_timestamps(timestamps)
            table = tables[timestamps]
            is_numbered = any(isinstance(key, int) for key in table)
            times_ns = table.get(settings.cam_id(name) if is_numbered else name, table.get(None, []))
            width, height, frame_count = _measure(video, len(times_ns))
            if frame_count != len(times_ns):
                raise InputError(f"{video} has {frame_count} frames, but {timestamps} has {len(times_ns)} for {name}")
            _check_intervals(times_ns, f"{timestamps}, camera {name}")
            self._videos[name] = video, times_ns
            why_no_lens = "the rig file has no calibration of it"
            self.cameras.append(FoundCamera(name, width, height, has_frames=True, why_no_lens=why_no_lens))
        all_times_ns = [times_ns for _, times_ns in self._videos.values()]
        self._span_ns = span.within(min(t[0] for t in all_times_ns), max(t[-1] for t in all_times_ns))

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        return self._span_ns

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        return in_order_of_arrival(self._frames(name, colour) for name in rig.names)

    def _frames(self, name: str, colour: bool) -> Iterator[Frame]:
        (path, times_ns), (start_ns, end_ns) = self._videos[name], self._span_ns
        with _opened(path) as video:
            for number, t_ns in enumerate(times_ns):
                if t_ns > end_ns:
                    return
                # Seeking is not exact in every container, so earlier frames are passed one by one.
                is_read, image = video.read() if t_ns >= start_ns else (video.grab(), None)
                if not is_read:
                    raise InputError(f"{path} is damaged: frame {number} of {len(times_ns)} does not decode")
                if image is not None:
                    yield Frame(name, t_ns, convert_pixels(image, "BGR", colour), t_ns)


def _read_timestamps(path: Path) -> dict[int | str | None, list[int]]:
    """Rising times by camera number or name, or under None if the table does not tell cameras apart."""
    times_ns: dict[int | str | None, list[int]] = {}
    for row in Table(path, [(column,) for column in _TIME_COLUMNS]):
        time_column = next(column for column in _TIME_COLUMNS if column in row.cells)
        id_column = next((column for column in _ID_COLUMNS if column in row.cells), None)
        camera = row.integer(id_column) if id_column else row.cells.get("camera")
        times_ns.setdefault(camera, []).append(row.seconds_as_ns(time_column))
    return {camera: sorted(times) for camera, times in times_ns.items()}


def _check_intervals(times_ns: list[int], where: str) -> None:
    for earlier_ns, later_ns in pairwise(times_ns):
        if earlier_ns == later_ns:
            raise InputError(f"{where}: two frames have the time {seconds_text(later_ns)}")
    interval_ns = median([later - earlier for earlier, later in pairwise(times_ns)] or [0])
    if interval_ns > _MAX_FRAME_INTERVAL_NS:
        raise InputError(f"{where}: frames are {interval_ns / NS_PER_S:g} s apart; the times must be in seconds")


def _measure(path: Path, expected_count: int) -> tuple[int, int, int]:
    with _opened(path) as video:
        is_read, image = video.read()
        if not is_read:
            raise InputError(f"{path} is not a video that can be read")
        count = round(video.get(cv2.CAP_PROP_FRAME_COUNT))
        if count != expected_count:  # some containers only estimate it
            count = 1 + sum(iter(video.grab, False))
    return image.shape[1], image.shape[0], count


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():
        raise InputError(f"the video {path} does not exist")
    video = cv2.VideoCapture(str(path.absolute()))
    try:
        yield video
    finally:
        video.release()
