"""One camera's stream of bytes, cut into packets anywhere, as events on the sensor's clock."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.codecs import evt2, evt3, libcaer, mono
from mer_tracker_ros.codecs.word_runs import RUN
from mer_tracker_ros.errors import InputError

MAX_PACKET_EVENTS = 1 << 25


class Decoded(NamedTuple):
    t_ns: np.ndarray  # int64, sensor clock
    x: np.ndarray  # uint16
    y: np.ndarray  # uint16
    polarity: np.ndarray  # uint8
    triggers: np.ndarray  # int64 [K, 3]: t_ns, edge, channel


class _Codec(NamedTuple):
    word: np.dtype
    # words -> upper bounds on the events and the triggers in them
    capacity: Callable[[np.ndarray], tuple[int, int]]
    # (words, state, time_base_ns, width, height, *Decoded) -> events, triggers, events outside the sensor.
    # The state starts as zeros, and only state[0] outlives a lost packet.
    decode: Callable[..., tuple[int, int, int]]
    wrap_ns: int | None = None  # the period of a clock that the packets alone cannot always unwrap


def _one_event_each(words: np.ndarray) -> tuple[int, int]:
    return len(words), 0


_CODECS = {
    "evt2": _Codec(np.dtype("<u4"), evt2.count, evt2.decode),
    "evt3": _Codec(np.dtype("<u2"), evt3.count, evt3.decode, evt3.WRAP_NS),
    "libcaer": _Codec(np.dtype("<i8"), _one_event_each, libcaer.decode),
    "libcaer_cmp": _Codec(np.dtype("<u2"), libcaer.count_compressed, libcaer.decode_compressed),
    "mono": _Codec(np.dtype("<i8"), _one_event_each, mono.decode),
    "trigger": _Codec(np.dtype("<i8"), lambda words: (0, len(words)), mono.decode_triggers),
}
ENCODINGS = tuple(_CODECS)
_MAX_TIME_BASE_NS = 1 << 62  # leaves room to add to it in int64


class EventDecoder:
    """Events outside the sensor are dropped and counted in `outside_sensor`."""

    def __init__(self, encoding: str, width: int, height: int) -> None:
        if encoding not in _CODECS:
            raise InputError(f"event encoding {encoding!r} is not one of {', '.join(ENCODINGS)}")
        self.encoding = encoding
        self.outside_sensor = 0
        self._codec = _CODECS[encoding]
        self._size = int(width), int(height)
        self._state = np.zeros(8, np.int64)
        self._partial_word = b""

    @property
    def wrap_ns(self) -> int | None:
        return self._codec.wrap_ns

    def decode(self, data: np.ndarray | bytes, time_base_ns: int = 0) -> Decoded:
        # The copy into bytes also aligns the words, and gives the kernels a single array type to compile for.
        stream = self._partial_word + (data if isinstance(data, bytes) else data.tobytes())
        words = np.frombuffer(stream, self._codec.word, len(stream) // self._codec.word.itemsize)
        self._partial_word = stream[words.nbytes :]
        room, trigger_room = self._codec.capacity(words)
        if room > MAX_PACKET_EVENTS:
            raise InputError(f"an event packet holds {room} events; the limit is {MAX_PACKET_EVENTS}")
        room += RUN  # kernels write candidates before they know whether to keep them
        t_ns, polarity = np.empty(room, np.int64), np.empty(room, np.uint8)
        x, y = np.empty(room, np.uint16), np.empty(room, np.uint16)
        triggers = np.empty((trigger_room, 3), np.int64)
        n, trigger_count, outside = self._codec.decode(
            words, self._state, int(time_base_ns) % _MAX_TIME_BASE_NS, *self._size, t_ns, x, y, polarity, triggers
        )
        self.outside_sensor += outside
        return Decoded(t_ns[:n], x[:n], y[:n], polarity[:n], triggers[:trigger_count])

    def skip_gap(self) -> None:
        """Call where packets were lost: events are then withheld until the stream has said when and where they are."""
        self._state[1:] = 0
        self._partial_word = b""
