"""Small encoders, and the packets of a bag, for the decoder and clock tests."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

_FIELDS = "std_msgs/Header header,uint32 height,uint32 width,uint64 seq,uint64 time_base,string encoding,bool is_bigendian,uint8[] events"  # noqa: E501
_TYPE = "event_camera_msgs/msg/EventPacket"


def bag_packets(path, topic="/event_camera/events"):
    """(record time, message) pairs, read without the package's own readers."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(_FIELDS.replace(",", "\n"), _TYPE))
    decode = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
    with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(next(path.glob("*.mcap"), path)) as bag:
        connections = [connection for connection in bag.connections if connection.topic == topic]
        return [(t_ns, decode(data, _TYPE)) for _, t_ns, data in bag.messages(connections)]


def evt3(t_us, x, y, polarity):
    """Every event with its full time and row."""
    t_us, x, y, polarity = np.broadcast_arrays(t_us, x, y, polarity)
    words = [0x8000 | t_us >> 12 & 0xFFF, 0x6000 | t_us & 0xFFF, y, 0x2000 | polarity << 11 | x]
    return np.column_stack(words).astype("<u2").ravel().view(np.uint8)


def libcaer(t_us, x, y, polarity):
    return ((t_us & 0x7FFFFFFF) << 32 | x << 17 | y << 2 | polarity << 1 | 1).astype("<i8").view(np.uint8)


def libcaer_cmp(t_us, x, y, polarity):
    words = [t_us >> 12, 0x1000 | t_us & 0xFFF, 0x2000 | x, 0x3000 | polarity << 11 | y]
    return np.column_stack(words).astype("<u2").ravel().view(np.uint8)


def mono(t_us, x, y, polarity):
    return (polarity << 63 | y << 48 | x << 32 | 1000 * t_us).astype("<i8").view(np.uint8)
