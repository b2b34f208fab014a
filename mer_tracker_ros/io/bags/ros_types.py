"""The ROS message types, without ROS."""

from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mer_tracker_ros.messages import NS_PER_S

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
EVENT_PACKET = "event_camera_msgs/msg/EventPacket"
IMAGE = "sensor_msgs/msg/Image"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"

# Earlier names of types whose fields have not changed.
RENAMED_TYPES = {"event_array_msgs/msg/EventArray": EVENT_PACKET, "tf/msg/tfMessage": TF_MESSAGE}

_EVENT_PACKET_FIELDS = """
std_msgs/Header header
uint32 height
uint32 width
uint64 seq
uint64 time_base
string encoding
bool is_bigendian
uint8[] events
"""


@cache
def typestore() -> Typestore:
    """ROS 2's standard types and EventPacket. The definitions inside a bag are often absent, so none is used."""
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(_EVENT_PACKET_FIELDS, EVENT_PACKET))
    return store


def new_message(message_type: str, *fields: Any) -> Any:
    return typestore().types[message_type](*fields)


def new_header(t_ns: int, frame: str) -> Any:
    return new_message(
        "std_msgs/msg/Header", new_message("builtin_interfaces/msg/Time", *divmod(t_ns, NS_PER_S)), frame
    )
