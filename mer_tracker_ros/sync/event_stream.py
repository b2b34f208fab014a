"""One camera's packets as events on the ROS clock."""

import logging

import numpy as np

from mer_tracker_ros.codecs import EventDecoder
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import brief
from mer_tracker_ros.messages import NS_PER_S, EventPacket, Events
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.clock import JUMP_NS, SUSPECT_FALL_NS, SensorClock

_log = logging.getLogger(__name__)

_MAX_REORDERING_NS = NS_PER_S
_STREAM_ENCODINGS = ("evt2", "evt3")  # whose packets are cuts of one stream
_FIRST_LONE_PACKETS, _LONE_EVERY = 40, 32  # those that are decoded alone set the sensor's clock
_MAX_HELD_BYTES = 1 << 18  # their events stay in the processor's cache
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
        self._held_bytes = self._lone_packets = 0
        self._held: list[bytes] = []
        self._last_held: EventPacket | None = None
        self._is_converted = False

    def hold(self, packet: EventPacket) -> bool:
        """Keeps a packet that carries straight on, to be decoded with its neighbours, which is much quicker.

        If it says no, `release` what is held and then `push` the packet.
        """
        if not (
            packet.seq == self._seq + 1
            and self._lone_packets >= _FIRST_LONE_PACKETS
            and packet.seq % _LONE_EVERY
            and self._decoder
            and packet.encoding == self._decoder.encoding in _STREAM_ENCODINGS
            and len(packet.data) < _MAX_HELD_BYTES
        ):
            return False
        self._held.append(packet.data.tobytes())
        self._seq, self._stamp_ns, self._last_held = packet.seq, packet.stamp_ns, packet
        self._held_bytes += len(packet.data)
        return True

    @property
    def held_packets(self) -> int:
        return len(self._held)

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= _MAX_HELD_BYTES

    def release(self) -> Events:
        """The events of the packets that are held."""
        assert self._last_held
        data, self._held, self._held_bytes = b"".join(self._held), [], 0
        return self._decode(self._last_held, data)

    def push(self, packet: EventPacket) -> Events:
        return self._decode(packet, None)

    def _decode(self, packet: EventPacket, joined: bytes | None) -> Events:
        """`joined` is the data of several packets, of which this one is the last."""
        try:
            decoder = self._decoder_for(packet)
            outside_before = decoder.outside_sensor
            data = joined if joined is not None else packet.data if self._is_next(packet, decoder) else b""
            t_ns, x, y, polarity, self.triggers = decoder.decode(data, packet.time_base_ns)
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
            if joined is None:
                self._lone_packets += 1
                # In a converted recording the stamps were copied from the events, so there is only one clock.
                self._is_converted = packet.stamp_ns in (first_ns, last_ns, packet.time_base_ns)
            late_offset_ns = 0 if self._is_converted else _late_offset_ns(packet, first_ns, last_ns)
            # How packets are joined depends on the output rate, so they set the clock only if it seems to have jumped.
            offset_ns = self.clock.to_ros_ns(last_ns) - last_ns
            if joined is None or not -SUSPECT_FALL_NS < late_offset_ns - offset_ns < JUMP_NS:
                offset_ns = self.clock.observe(last_ns, late_offset_ns, self._after_gap)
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
            self._after_gap, self._lone_packets = True, min(self._lone_packets, _FIRST_LONE_PACKETS - 1)
            decoder.skip_gap()
        self._seq, self._stamp_ns = packet.seq, packet.stamp_ns
        return True


def _late_offset_ns(packet: EventPacket, first_ns: int, last_ns: int) -> int:
    """Drivers stamp a packet some time after its first event, and it arrives some time after its last."""
    if packet.arrival_ns is None:
        return packet.stamp_ns - first_ns
    return min(packet.stamp_ns - first_ns, packet.arrival_ns - last_ns)


def _wrapped(offset_ns: int) -> int:
    """As an int64, which damaged times could otherwise overflow."""
    return (offset_ns + (1 << 63)) % (1 << 64) - (1 << 63)


@brief
def _shift_in_order(t_ns: np.ndarray, offset_ns: int, newest_ns: int) -> int:
    """Add the offset in place. Times are held between the previous packet's last and this packet's."""
    if len(t_ns):
        last_ns, falls = t_ns[-1], 0
        for i in range(np.uint64(len(t_ns) - 1)):
            falls += t_ns[i + np.uint64(1)] < t_ns[i]
        if not falls:  # the usual case, which can be vectorized
            for i in range(np.uint64(len(t_ns))):
                t_ns[i] = max(newest_ns, t_ns[i] + offset_ns)
            return t_ns[-1]
        for n in range(len(t_ns)):
            newest_ns = max(newest_ns, min(t_ns[n], last_ns) + offset_ns)
            t_ns[n] = newest_ns
    return newest_ns
