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
        # By period: batches of events, each event as twice its pixel's index plus its polarity.
        self._periods: dict[int, list[np.ndarray]] = {}

    def push(self, events: Events) -> Iterator[tuple[int, np.ndarray]]:
        """Times and pictures, up to half a second behind the events, which must lie on the sensor."""
        codes = (events.y.astype(np.uint32) * self._past.shape[1] + events.x) << 1 | events.polarity
        begin = 0
        while begin < len(codes):
            period = events.t_ns.item(begin) // _PERIOD_NS
            end = int(events.t_ns.searchsorted((period + 1) * _PERIOD_NS))
            self._periods.setdefault(period, []).append(codes[begin:end])
            begin = max(end, begin + 1)
        if len(codes) and max(self._periods) > min(self._periods) + 2 * _LOOK_AHEAD:
            yield from self._pictures(min(self._periods))

    def _pictures(self, first: int) -> Iterator[tuple[int, np.ndarray]]:
        """One at the end of each of the oldest periods."""
        future, futures = np.zeros_like(self._past), []
        for period in sorted({*self._periods, *range(first, first + _LOOK_AHEAD + 1)} - {first}, reverse=True):
            for codes in reversed(self._periods.get(period, [])):
                _integrate(future.reshape(-1), codes, -1)
            if period <= first + _LOOK_AHEAD:
                futures.append(future.copy())
        for period in range(first, first + _LOOK_AHEAD):
            for codes in self._periods.pop(period, []):
                _integrate(self._past.reshape(-1), codes, 1)
            grey = (self._past + futures.pop()).astype(np.float32) * (127 / (2 * _LEVELS)) + 128
            yield (period + 1) * _PERIOD_NS, cv2.convertScaleAbs(cv2.GaussianBlur(grey, (0, 0), 0.7))


@lean
def _integrate(level: np.ndarray, codes: np.ndarray, direction: int) -> None:
    """Backwards in time, an ON event darkens."""
    for n in range(len(codes)):
        code = codes[np.uint64(n if direction > 0 else len(codes) - 1 - n)]
        pixel, step = np.uint64(code >> 1), direction * (2 * np.int64(code & 1) - 1)
        level[pixel] = min(max(level[pixel] + step, -_LEVELS), _LEVELS)
