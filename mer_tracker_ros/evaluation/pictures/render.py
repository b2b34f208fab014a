"""A video of tracks over every frame and event view of a recording."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.pictures.tiles import EventTile, FrameTile, Tile
from mer_tracker_ros.evaluation.views import Views
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.io.recording import Recording
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader
from mer_tracker_ros.io.tracks.track_stream import TrackStream
from mer_tracker_ros.messages import NS_PER_S, Events, Frame, Tracks, Transform
from mer_tracker_ros.read_ahead import read_ahead
from mer_tracker_ros.sync.decoding import decoded

logger = logging.getLogger(__name__)

VIDEO_FPS = 30
_CODECS = {".mp4": "mp4v", ".webm": "VP80"}
_MAX_WIDTH_PX, _TILE_WIDTH_PX = 1920, 640
_PATIENCE_NS = 100_000_000  # a picture waits this long for frames that are still on their way
_TICK_WINDOW_NS = 400_000_000
_PICTURES_AHEAD, _MESSAGES_AHEAD = 3, 64
_MIN_SPEED, _MAX_SPEED = 0.001, 100


def render_video(
    recording: Recording,
    tracks: TrackArrays | TrackStream,
    path: Path | str,
    speed: float = 0.2,
    cameras: Sequence[str] | None = None,
) -> int:
    """Returns the number of pictures. At the default speed each 150 Hz tick is one of them."""
    path, count, video = Path(path), 0, cv2.VideoWriter()
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"{path}: a video's name must end in {' or '.join(_CODECS)}")
    if path.exists() and path.samefile(recording.path):
        raise InputError(f"{path} is the recording itself; choose another output")
    with replacing(path) as temporary:
        try:
            for picture in read_ahead(render_pictures(recording, tracks, speed, cameras), _PICTURES_AHEAD):
                if not count:
                    codec = cv2.VideoWriter.fourcc(*_CODECS[path.suffix.lower()])
                    video.open(str(temporary), codec, VIDEO_FPS, picture.shape[1::-1])
                video.write(picture)
                count += 1
        finally:
            video.release()
        if not count:
            raise InputError("the tracks have no tick in this span of the recording")
        # OpenCV's writer reports no errors.
        if cv2.VideoCapture(str(temporary)).get(cv2.CAP_PROP_FRAME_COUNT) < count:
            raise InputError(f"cannot write {path}: the disk is full, or OpenCV lacks the codec")
    return count


def render_pictures(
    recording: Recording, tracks: TrackArrays | TrackStream, speed: float = 0.2, cameras: Sequence[str] | None = None
) -> Iterator[np.ndarray]:
    """BGR pictures, 30 for each second of video, from the first tick to the last. Memory stays flat."""
    if not _MIN_SPEED <= speed <= _MAX_SPEED:
        raise InputError(f"the speed must be {_MIN_SPEED} to {_MAX_SPEED} times real time, not {speed:g}")
    rig, header = recording.rig, tracks.header
    if header.dimensions != rig.dimensions or header.frame not in (
        "",
        rig.names[0] if rig.dimensions == 2 else rig.frame,
    ):
        raise InputError(f"the tracks are {header.dimensions}D in {header.frame}; open the recording in the same way")
    shown = [rig.cameras[rig.index(name)] for name in dict.fromkeys(cameras or rig.names)]
    frame_tiles = {camera.name: FrameTile(camera) for camera in shown if camera.has_frames}
    event_tiles = {camera.name: EventTile(camera) for camera in shown if camera.has_events}
    tiles, views = [*frame_tiles.values(), *event_tiles.values(), *_gaussian_tiles(recording, header)], Views(rig)
    messages = read_ahead(decoded(recording.messages(colour=True, depth=False, cameras=shown), shown), _MESSAGES_AHEAD)
    mosaic, read_ns = _Mosaic(recording, tiles, views), recording.start_ns
    for t_ns, recent in _moments(recording, tracks, speed * NS_PER_S / VIDEO_FPS):
        while read_ns <= t_ns + _PATIENCE_NS and (message := next(messages, None)) is not None:
            if isinstance(message, Transform):
                views.add(message)
            elif isinstance(message, Frame):
                read_ns = message.t_ns
                frame_tiles[message.camera].add(message.t_ns, message.image, t_ns)
            elif isinstance(message, Events) and len(message.t_ns):
                read_ns = message.t_ns.item(-1)
                event_tiles[message.camera].add(message, t_ns)
        yield mosaic.at(t_ns, recent)


def _gaussian_tiles(recording: Recording, header: TrackHeader) -> list[Tile]:
    if header.settings.get("tracker") != "gmae":
        return []
    try:
        from mer_tracker_ros.learning.gmae.tiles import gaussian_tiles

        return gaussian_tiles(recording, str(header.settings.get("weights", "")), header.settings.get("gmae", ""))
    except InputError as error:
        logger.warning(f"the Gaussians are not shown, because {error}")
        return []


def _moments(
    recording: Recording, tracks: TrackArrays | TrackStream, step_ns: float
) -> Iterator[tuple[int, TrackArrays]]:
    """Each picture's time, with the ticks around it."""
    window: deque[Tracks] = deque()
    first_ns, count = None, 0
    for tick in tracks:
        window.append(tick)
        while len(window) > 2 and window[1].t_ns < window[-2].t_ns - _TICK_WINDOW_NS:
            window.popleft()
        if first_ns is None and tick.t_ns >= recording.start_ns and len(tick.ids):
            first_ns = tick.t_ns
        # The slack absorbs the rounding of ticks to whole nanoseconds.
        while first_ns is not None and (t_ns := first_ns + round(count * step_ns)) <= min(
            tick.t_ns + 2, recording.end_ns
        ):
            yield min(t_ns, tick.t_ns), TrackArrays.from_ticks(window, tracks.header)
            count += 1
        if tick.t_ns > recording.end_ns:
            return


class _Mosaic:
    def __init__(self, recording: Recording, tiles: list[Tile], views: Views) -> None:
        self._recording, self._tiles, self._views = recording, tiles, views
        self._columns = math.ceil(math.sqrt(len(tiles)))
        width = min(_TILE_WIDTH_PX, _MAX_WIDTH_PX // self._columns) // 2 * 2  # codecs want even sizes
        height = math.ceil(width * min(max(tile.camera.height / tile.camera.width for tile in tiles), 1) / 2) * 2
        self._room = width, height
        self._picture = np.zeros((math.ceil(len(tiles) / self._columns) * height, self._columns * width, 3), np.uint8)
        self._shown: dict[Tile, np.ndarray] = {}

    def at(self, t_ns: int, recent: TrackArrays) -> np.ndarray:
        """A tile whose frame is still the same is not drawn again."""
        for number, tile in enumerate(self._tiles):
            image_ns, image = tile.image_at(t_ns)
            if self._shown.get(tile) is image:
                continue
            self._shown[tile] = image
            view = self._views.at(self._recording.rig.index(tile.camera.name), image_ns, image)
            drawn = tile.draw(image, view, recent, (image_ns - self._recording.start_ns) / NS_PER_S, self._room)
            top, left = number // self._columns * self._room[1], number % self._columns * self._room[0]
            self._picture[top : top + drawn.shape[0], left : left + drawn.shape[1]] = drawn
        return self._picture.copy()
