"""Messages with one struct per event (dvs_msgs/EventArray and its copies), repacked as `mono` EventPackets."""

import struct
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.ros_types import EVENT_PACKET, new_header, new_message
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S

EVENT_ARRAYS = {f"{package}/msg/EventArray" for package in ("dvs_msgs", "prophesee_event_msgs", "dv_ros_msgs")}
_FIELDS = {"names": ["x", "y", "sec", "nanosec", "polarity"], "formats": ["<u2", "<u2", "<u4", "<u4", "u1"]}
_PACKED = np.dtype(_FIELDS)  # type: ignore[call-overload]
# CDR pads before each time, except the first event's.
_PADDED = np.dtype({**_FIELDS, "offsets": [0, 2, 6, 10, 14], "itemsize": 16})  # type: ignore[call-overload]
_MAX_SPAN_NS = 1 << 32


def repacked(data: bytes, is_ros1: bool) -> Any | None:
    """None if it holds no events. The header's stamp is often unset, so that of the last event takes its place."""
    seq = struct.unpack_from("<I", data)[0] if is_ros1 else 0
    (name_length,) = struct.unpack_from("<I", data, 12)
    frame_id = bytes(data[16 : 16 + name_length]).rstrip(b"\0").decode()
    at = 16 + name_length + (0 if is_ros1 else -name_length % 4)
    height, width, count = struct.unpack_from("<III", data, at)
    if not count:
        return None
    events = np.frombuffer(data, _PACKED, count if is_ros1 else 1, at + 12)
    if not is_ros1:
        rest = np.frombuffer(bytes(data[at + 26 :]) + b"\0", _PADDED, count - 1)
        events = np.concatenate([events, rest.astype(_PACKED)])
    words = np.empty(count, np.int64)
    base_ns, span_ns, last_ns = _pack(events, words)
    if span_ns >= _MAX_SPAN_NS:
        raise InputError(f"one message's events span {span_ns / 1e9:.1f} s; the limit is 4.2 s")
    header = new_header(last_ns, frame_id)
    return new_message(EVENT_PACKET, header, height, width, seq, base_ns, "mono", False, words.view(np.uint8))


@lean
def _pack(events: np.ndarray, words: np.ndarray) -> tuple[int, int, int]:
    """Fills `words`. Returns the earliest time, the span from there, and the last event's time."""
    base_ns, latest_ns, t_ns = 2**63 - 1, 0, 0
    for n in range(len(words)):
        words[n] = t_ns = events[n]["sec"] * NS_PER_S + events[n]["nanosec"]
        base_ns, latest_ns = min(base_ns, t_ns), max(latest_ns, t_ns)
    for n in range(len(words)):
        x, y, is_on = np.int64(events[n]["x"]), np.int64(events[n]["y"]), np.int64(events[n]["polarity"] > 0)
        words[n] = words[n] - base_ns | x << 32 | np.minimum(y, 0x7FFF) << 48 | is_on << 63
    return base_ns, latest_ns - base_ns, t_ns
