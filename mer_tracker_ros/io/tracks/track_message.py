"""mer_tracker_ros/msg/PointTrack3D as bytes, without ROS."""

from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mer_tracker_ros.messages import NS_PER_S, Tracks

MESSAGE_TYPE = "mer_tracker_ros/msg/PointTrack3D"
# msg/PointTrack3D.msg is not installed by pip. A test holds the two together.
_DEFINITIONS = {
    "builtin_interfaces/msg/Time": "int32 sec\nuint32 nanosec",
    "std_msgs/msg/Header": "builtin_interfaces/Time stamp\nstring frame_id",
    MESSAGE_TYPE: """
        uint8 TRACKED=1
        uint8 PREDICTED=2
        uint8 LOST=3
        std_msgs/Header header
        uint8 dimensions
        int64[] ids
        float32[] positions
        float32[] velocities
        float32[] covariances
        bool[] visible
        uint8[] states
        float32[] ages
    """,
}


@cache
def track_typestore() -> Typestore:
    store = get_typestore(Stores.EMPTY)
    for name, definition in _DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store


def message_fields(tracks: Tracks) -> dict[str, Any]:
    """Every field but the header."""
    return {
        "dimensions": tracks.position.shape[1],
        "ids": np.ascontiguousarray(tracks.ids, np.int64),
        "positions": np.asarray(tracks.position, np.float32).ravel(),
        "velocities": np.asarray(tracks.velocity, np.float32).ravel(),
        "covariances": np.asarray(tracks.cov, np.float32).ravel(),
        "visible": np.ascontiguousarray(tracks.visible, bool),
        "states": np.ascontiguousarray(tracks.state, np.uint8),
        "ages": np.ascontiguousarray(tracks.age_s, np.float32),
    }


def serialize(tracks: Tracks, frame: str) -> bytes:
    store = track_typestore()
    time_type, header_type, message_type = (store.types[name] for name in _DEFINITIONS)
    header = header_type(time_type(*divmod(int(tracks.t_ns), NS_PER_S)), frame)
    return bytes(store.serialize_cdr(message_type(header, **message_fields(tracks)), MESSAGE_TYPE))


def deserialize(data: bytes) -> tuple[Tracks, str]:
    """The tick and its frame."""
    message: Any = track_typestore().deserialize_cdr(data, MESSAGE_TYPE)
    count, dimensions, stamp = len(message.ids), message.dimensions, message.header.stamp
    tracks = Tracks(
        stamp.sec * NS_PER_S + stamp.nanosec,
        message.ids,
        message.positions.reshape(count, dimensions),
        message.velocities.reshape(count, dimensions),
        message.covariances.reshape(count, dimensions, dimensions),
        message.visible.reshape(count),
        message.states.reshape(count),
        message.ages.reshape(count),
    )
    return tracks, message.header.frame_id
