"""Pictures of a moving black and white board, from events alone.

A pixel is white if its latest events were ON, and if its next ones are OFF. The first rule moves edges a little ahead
and the second as much behind, so their sum shows each edge where it was at that time.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import Events
from mer_tracker_ros.rig import Camera

_PERIOD_NS = 25_000_000
_LOOK_AHEAD = 10  # periods
_LEVELS = 3  # events from grey to white


class EventPictures:
    def __init__(self, camera: Camera) -> None:
        self._past = np.zeros((camera.height, camera.width), np.int8)
        self._waiting: list[Events] = []

    def push(self, events: Events) -> Iterator[tuple[int, np.ndarray]]:
        """Times and pictures, up to half a second behind the events."""
        if not len(events.t_ns):
            return
        self._waiting.append(events)
        first = int(self._waiting[0].t_ns[0]) // _PERIOD_NS + 1
        if events.t_ns[-1] < (first + 2 * _LOOK_AHEAD) * _PERIOD_NS:
            return
        t_ns, x, y, polarity = map(
            np.concatenate, zip(*((e.t_ns, e.x, e.y, e.polarity) for e in self._waiting), strict=True)
        )
        times_ns = (first + np.arange(_LOOK_AHEAD)) * _PERIOD_NS
        cuts = np.searchsorted(t_ns, times_ns).tolist()
        future, futures = np.zeros_like(self._past), []
        for begin, end in reversed(list(zip(cuts, [*cuts[1:], len(t_ns)], strict=True))):
            _integrate(future, x, y, polarity, end - 1, begin - 1, -1)
            futures.append(future.copy())
        for time_ns, begin, end in zip(times_ns.tolist(), [0, *cuts], cuts, strict=False):
            _integrate(self._past, x, y, polarity, begin, end, 1)
            grey = (self._past + futures.pop()).astype(np.float32) * (127 / (2 * _LEVELS)) + 128
            yield time_ns, cv2.convertScaleAbs(cv2.GaussianBlur(grey, (0, 0), 0.7))
        rest = slice(cuts[-1], None)
        self._waiting = [Events(events.camera, t_ns[rest], x[rest], y[rest], polarity[rest])]


@lean
def _integrate(
    level: np.ndarray, x: np.ndarray, y: np.ndarray, polarity: np.ndarray, begin: int, end: int, direction: int
) -> None:
    height, width = level.shape
    for n in range(begin, end, direction):
        if x[n] < width and y[n] < height:
            step = direction if polarity[n] else -direction
            level[y[n], x[n]] = min(max(level[y[n], x[n]] + step, -_LEVELS), _LEVELS)
