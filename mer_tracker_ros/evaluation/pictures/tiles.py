"""One camera's part of a rendered picture."""

from abc import ABC, abstractmethod
from collections import deque

import cv2
import numpy as np

from mer_tracker_ros.evaluation.pictures.colours import track_colours
from mer_tracker_ros.evaluation.pictures.marks import draw_marks
from mer_tracker_ros.evaluation.resampling import positions_at
from mer_tracker_ros.evaluation.views import View
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import Events, TrackState
from mer_tracker_ros.rig import Camera

_TRAIL_NS, _EVENT_WINDOW_NS = 60_000_000, 5_000_000
_NO_EVENT_GREY, _BRIGHTER_GREY = 70, 190  # a darker event is black


class Tile(ABC):
    kind: str

    def __init__(self, camera: Camera) -> None:
        self.camera = camera

    @abstractmethod
    def image_at(self, t_ns: int) -> tuple[int, np.ndarray]:
        """The image to show then, grey or BGR, and its own time. Times must not decrease."""

    def draw(
        self, image: np.ndarray, view: View | None, tracks: TrackArrays, clock_s: float, room: tuple[int, int]
    ) -> np.ndarray:
        scale = min(room[0] / self.camera.width, room[1] / self.camera.height)
        size = max(round(scale * self.camera.width), 1), max(round(scale * self.camera.height), 1)
        picture = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        if picture.ndim == 2:
            picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
        if view is not None:
            _draw_tracks(picture, view, tracks, scale)
        label = f"{self.camera.name} {self.kind}  {clock_s:.3f} s"
        (width, _), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
        picture[:26, : width + 14] = 30
        cv2.putText(picture, label, (7, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
        return picture


class FrameTile(Tile):
    kind = "frames"

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        self._frames: deque[tuple[int, np.ndarray]] = deque()

    def add(self, frame_ns: int, image: np.ndarray, next_picture_ns: int) -> None:
        self._frames.append((frame_ns, image))
        self._forget_before(next_picture_ns)

    def image_at(self, t_ns: int) -> tuple[int, np.ndarray]:
        self._forget_before(t_ns)
        return self._frames[0] if self._frames else (t_ns, np.zeros((self.camera.height, self.camera.width), np.uint8))

    def _forget_before(self, t_ns: int) -> None:
        while len(self._frames) > 1 and self._frames[1][0] <= t_ns + 1000:
            self._frames.popleft()


class EventTile(Tile):
    kind = "events"

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        self._chunks: deque[Events] = deque()

    def add(self, events: Events, next_picture_ns: int) -> None:
        if len(events.t_ns) and events.t_ns[-1] >= next_picture_ns - _EVENT_WINDOW_NS:
            self._chunks.append(events)

    def image_at(self, t_ns: int) -> tuple[int, np.ndarray]:
        window_ns = t_ns - _EVENT_WINDOW_NS // 2, t_ns + _EVENT_WINDOW_NS // 2
        while self._chunks and self._chunks[0].t_ns[-1] < window_ns[0]:
            self._chunks.popleft()
        image = np.full((self.camera.height, self.camera.width), _NO_EVENT_GREY, np.uint8)
        for events in self._chunks:
            if events.t_ns[0] > window_ns[1]:
                break
            inside = slice(*np.searchsorted(events.t_ns, window_ns))
            pixels = events.y[inside].astype(np.intp) * self.camera.width + events.x[inside]
            image.reshape(-1)[pixels] = events.polarity[inside] * np.uint8(_BRIGHTER_GREY)
        return t_ns, image


def _draw_tracks(picture: np.ndarray, view: View, tracks: TrackArrays, scale: float) -> None:
    """At the image's own time, so that they sit on it. Hidden points are rings, and lost ones are left out."""
    trail = tracks.between(view.t_ns - _TRAIL_NS, view.t_ns)
    if not len(trail.t_ns):
        return
    uv = view.pixels(np.concatenate([trail.position, positions_at(tracks, view.t_ns)[None]]))
    uv = np.where(view.contains(uv)[..., None], (uv + 0.5) * scale - 0.5, np.nan)
    shown = np.isfinite(uv[-1, :, 0]) & (trail.state[-1] != TrackState.LOST)
    paths = np.ascontiguousarray(uv[:, shown].swapaxes(0, 1), np.float64)
    draw_marks(picture, paths, track_colours(tracks.ids[shown])[:, ::-1].copy(), trail.visible[-1, shown])
