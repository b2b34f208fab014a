"""Small encoders, and the packets of a bag, for the decoder and clock tests."""

import struct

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


def flatbuffer(identifier, *fields):
    """A root table, after its size. A field is packed scalar bytes, or (count, bytes) for a vector or string."""
    table_at = 16 + 8 * ((len(fields) + 5) // 4)
    heap_at = table_at + 8 + 8 * len(fields)
    slots, heap = b"", b""
    for index, field in enumerate(fields):
        if isinstance(field, tuple):
            count, data = field
            field = struct.pack("<I", heap_at + len(heap) + 4 - (table_at + 8 + 8 * index))
            heap += struct.pack("<4xI", count) + data + bytes(8 - len(data) % 8)
        slots += field.ljust(8, b"\0")
    offsets = [4 + 2 * len(fields), 8 + len(slots), *range(8, 8 + len(slots), 8)]
    vtable = struct.pack(f"<{len(offsets)}H", *offsets).ljust(table_at - 16, b"\0")
    body = vtable + struct.pack("<i4x", table_at - 16) + slots + heap
    return struct.pack("<II4s4x", 12 + len(body), table_at - 4, identifier) + body


def write_aedat4(path, events, size=(32, 24), packet_events=10_000):
    """Uncompressed: the events, then one frame exposed from 2 to 4 ms after the first of them."""
    (width, height), pixels = size, size[0] * size[1]
    info = f'<attr key="sizeX" type="int">{width}</attr><attr key="sizeY" type="int">{height}</attr>'
    streams = "".join(
        f'<node name="{n}"><attr key="typeIdentifier" type="string">{kind}</attr><node name="info">{info}</node></node>'
        for n, kind in enumerate(["EVTS", "FRME"])
    )
    xml = f'<dv version="2.0"><node name="outInfo">{streams}</node></dv>'.encode()
    header = flatbuffer(b"IOHE", struct.pack("<i", 0), struct.pack("<q", -1), (len(xml), xml))
    rows = np.rec.fromarrays([events[0] // 1000, *events[1:]], formats="<i8,<i2,<i2,<i4")
    pieces = np.split(rows, range(packet_events, len(rows), packet_events))
    packets = [(0, flatbuffer(b"EVTS", (len(piece), piece.tobytes()))) for piece in pieces]
    times = [struct.pack("<q", events[0, 0] // 1000 + us) for us in (0, 0, 9000, 2000, 4000)]
    shape = [struct.pack("<h", side) for side in (width, height, 0, 0)]
    packets.append((1, flatbuffer(b"FRME", *times, b"\0", *shape, (pixels, bytes([9]) * pixels))))
    body = b"".join(struct.pack("<ii", stream, len(data)) + data for stream, data in packets)
    path.write_bytes(b"#!AER-DAT4.0\r\n" + header + body)
    return path
