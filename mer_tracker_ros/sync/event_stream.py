"""One camera's packets as events on the ROS clock."""

import logging

import numpy as np

from mer_tracker_ros.codecs import EventDecoder
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S, EventPacket, Events
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.clock import SensorClock

_log = logging.getLogger(__name__)

_MAX_REORDERING_NS = NS_PER_S
_NO_TRIGGERS = np.empty((0, 3), np.int64)


class EventStream:
    """Times never decrease, so make a new stream when the ROS clock itself starts again, as in a looping bag."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.lost_packets = self.overtaken_packets = self.trigger_edges = 0
        self.clock = SensorClock()
        self.triggers = _NO_TRIGGERS  # of the latest packet, int64 [K, 3]: t_ns on the ROS clock, edge, channel
        self._decoder: EventDecoder | None = None
        self._seq, self._stamp_ns = 0, 0
        self._after_gap = False
        self._newest_ns = -(1 << 62)

    def push(self, packet: EventPacket) -> Events:
        try:
            decoder = self._decoder_for(packet)
            outside_before = decoder.outside_sensor
            t_ns, x, y, polarity, self.triggers = decoder.decode(
                packet.data if self._is_next(packet, decoder) else b"", packet.time_base_ns
            )
        except InputError as error:
            raise InputError(f"camera {self.camera.name}: {error}") from error
        if decoder.outside_sensor and not outside_before:
            camera = self.camera
            _log.warning(
                "camera %s: dropping events outside its %dx%d pixels", camera.name, camera.width, camera.height
            )
        timed_ns = t_ns if len(t_ns) else self.triggers[:, 0]
        if len(timed_ns):
            first_ns, last_ns = timed_ns.item(0), timed_ns.item(-1)
            offset_ns = self.clock.observe(last_ns, _late_offset_ns(packet, first_ns, last_ns), self._after_gap)
            self._after_gap = False
            self._newest_ns = _shift_in_order(t_ns, _wrapped(offset_ns), self._newest_ns)
            if len(self.triggers):
                self.trigger_edges += len(self.triggers)
                self.triggers[:, 0] += _wrapped(offset_ns)
        return Events(packet.camera, t_ns, x, y, polarity, packet.arrival_ns)

    def frame_time_ns(self, stamp_ns: int) -> int:
        """libcaer_driver stamps a DAVIS's frames on the sensor's clock; other drivers use the host's."""
        on_sensor_clock = self._decoder is not None and self._decoder.encoding.startswith("libcaer")
        return self.clock.to_ros_ns(stamp_ns) if on_sensor_clock else stamp_ns

    def _decoder_for(self, packet: EventPacket) -> EventDecoder:
        if self._decoder is None or self._decoder.encoding != packet.encoding:
            self._decoder = EventDecoder(packet.encoding, self.camera.width, self.camera.height)
            self.clock = SensorClock(self._decoder.wrap_ns)
            self._seq = packet.seq - 1
        return self._decoder

    def _is_next(self, packet: EventPacket, decoder: EventDecoder) -> bool:
        """False for a repeated or overtaken packet. Tools that write bags may leave `seq` constant."""
        step = packet.seq - self._seq
        if step <= 0 and 0 <= self._stamp_ns - packet.stamp_ns < _MAX_REORDERING_NS:
            self.overtaken_packets += 1
            return False
        if step not in (0, 1):
            self.lost_packets += max(step - 1, 0)
            self._after_gap = True
            decoder.skip_gap()
        self._seq, self._stamp_ns = packet.seq, packet.stamp_ns
        return True


def _late_offset_ns(packet: EventPacket, first_ns: int, last_ns: int) -> int:
    """Drivers stamp a packet some time after its first event, and it arrives some time after its last."""
    if packet.stamp_ns in (first_ns, last_ns, packet.time_base_ns):
        return 0  # a converted recording: its stamps were copied from the events, so there is only one clock
    if packet.arrival_ns is None:
        return packet.stamp_ns - first_ns
    return min(packet.stamp_ns - first_ns, packet.arrival_ns - last_ns)


def _wrapped(offset_ns: int) -> int:
    """As an int64, which damaged times could otherwise overflow."""
    return (offset_ns + (1 << 63)) % (1 << 64) - (1 << 63)


@lean
def _shift_in_order(t_ns: np.ndarray, offset_ns: int, newest_ns: int) -> int:
    """Add the offset in place. Times are held between the previous packet's last and this packet's."""
    if len(t_ns):
        last_ns = t_ns[-1]
        for i in range(len(t_ns)):
            newest_ns = max(newest_ns, min(t_ns[i], last_ns) + offset_ns)
            t_ns[i] = newest_ns
    return newest_ns
