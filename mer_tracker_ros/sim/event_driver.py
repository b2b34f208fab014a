"""What an event camera's clock, driver and link make of its events."""

from collections.abc import Iterable, Iterator

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import EventPacket, Events
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sim.spec import EventSpec

_EVT3_PERIOD_US = 1 << 24
_EVT3_MAX_SIDE_PX = 2048
_MIN_DELAY_NS, _MEAN_JITTER_NS = 150_000, 200_000


class EventDriver:
    """evt3 on a clock that soon wraps or, for a DAVIS, libcaer on a clock that starts close to ROS time."""

    def __init__(self, camera: Camera, spec: EventSpec, rng: np.random.Generator, start_ns: int) -> None:
        self._name, self._spec, self._rng, self._is_davis = camera.name, spec, rng, camera.has_frames
        if not self._is_davis and max(camera.width, camera.height) > _EVT3_MAX_SIDE_PX:
            raise InputError(f"camera {camera.name}: evt3 holds at most {_EVT3_MAX_SIDE_PX} pixels a side")
        self._rate = 1 + 1e-6 * spec.drift_ppm * rng.choice([-1, 1])
        self._start_ns = start_ns
        self._start_us = 0 if self._is_davis else _EVT3_PERIOD_US - int(rng.integers(150_000, 700_000))
        self._time_base_ns = start_ns + int(rng.integers(2_000_000))

    def frame_stamp_ns(self, t_ns: int) -> int:
        """libcaer stamps a DAVIS's frames on the sensor's clock."""
        return self._time_base_ns + 1000 * int(self._sensor_us(np.array(t_ns)))

    def packets(self, batches: Iterable[Events]) -> Iterator[EventPacket]:
        """Each batch must be complete up to its `arrival_ns`."""
        span_ns, seq, arrival_ns = round(self._spec.packet_ms * 1e6), 0, 0
        pending = [np.empty(0, dtype) for dtype in (np.int64, np.uint16, np.uint16, np.uint8)]
        for batch in batches:
            assert batch.arrival_ns is not None
            fields = batch.t_ns, batch.x, batch.y, batch.polarity
            pending = [np.concatenate(pair) for pair in zip(pending, fields, strict=True)]
            while (end_ns := self._start_ns + (seq + 1) * span_ns) <= batch.arrival_ns:
                count = np.searchsorted(pending[0], end_ns)
                t_ns, x, y, polarity = (field[:count] for field in pending)
                pending = [field[count:] for field in pending]
                arrival_ns = max(arrival_ns, end_ns + _MIN_DELAY_NS + int(self._rng.exponential(_MEAN_JITTER_NS))) + 1
                if self._rng.random() >= self._spec.lost_packets:
                    if self._is_davis:
                        encoding, base_ns = "libcaer", self._time_base_ns
                        data = _libcaer(self._sensor_us(t_ns), x, y, polarity)
                    else:
                        encoding, base_ns = "evt3", 0
                        data = _evt3(self._sensor_us(np.r_[end_ns - span_ns, t_ns]), x, y, polarity)
                    yield EventPacket(self._name, arrival_ns, encoding, data, seq, base_ns, arrival_ns)
                seq += 1

    def _sensor_us(self, t_ns: np.ndarray) -> np.ndarray:
        return self._start_us + ((t_ns - self._start_ns) * (self._rate / 1000)).astype(np.int64)


def _evt3(t_us: np.ndarray, x: np.ndarray, y: np.ndarray, polarity: np.ndarray) -> np.ndarray:
    """`t_us` begins with the packet's own start, so that time words flow even when nothing moves."""
    words, changed = np.zeros((len(t_us), 4), "<u2"), np.ones((len(t_us), 4), bool)
    words[:, 0], words[:, 1] = 0x8000 | t_us >> 12 & 0xFFF, 0x6000 | t_us & 0xFFF
    words[1:, 2], words[1:, 3] = y, 0x2000 | polarity.astype(np.uint16) << 11 | x
    changed[0, 2:] = False
    changed[1:, 0], changed[1:, 1], changed[2:, 2] = np.diff(t_us >> 12), np.diff(t_us), np.diff(y)
    return np.compress(changed.ravel(), words).view(np.uint8)


def _libcaer(t_us: np.ndarray, x: np.ndarray, y: np.ndarray, polarity: np.ndarray) -> np.ndarray:
    address = x.astype(np.int64) << 17 | y.astype(np.int64) << 2 | polarity << 1 | 1
    return (t_us << 32 | address).astype("<i8").view(np.uint8)
