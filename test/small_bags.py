"""Small bags made by hand, so that each test shows exactly what the reader was given."""

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2

from mer_tracker_ros.io.bags.ros_types import CAMERA_INFO, COMPRESSED_IMAGE, EVENT_PACKET, IMAGE, TF_MESSAGE, typestore

T0 = 1_700_000_000_000_000_000
MS = 1_000_000
WIDTH, HEIGHT = 32, 24
TYPES = typestore().types


def header(t_ns, frame_id):
    return TYPES["std_msgs/msg/Header"](TYPES["builtin_interfaces/msg/Time"](*divmod(t_ns, 10**9)), frame_id)


def grey(value=100):
    return np.full((HEIGHT, WIDTH), value, np.uint8)


def image(t_ns=T0, frame_id="a", pixels=None, encoding="mono8", padding=0, size=None):
    pixels = grey() if pixels is None else pixels
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    width, height = size or pixels.shape[1::-1]
    is_big = pixels.dtype.byteorder == ">"
    return TYPES[IMAGE](header(t_ns, frame_id), height, width, encoding, is_big, rows.shape[1], rows.ravel())


def compressed(t_ns=T0, frame_id="a", data=None, format="mono8; png compressed "):
    data = png(grey()) if data is None else data
    return TYPES[COMPRESSED_IMAGE](header(t_ns, frame_id), format, np.frombuffer(data, np.uint8))


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def packet(t_ns=T0, frame_id="a", seq=0, size=(WIDTH, HEIGHT)):
    return TYPES[EVENT_PACKET](
        header(t_ns, frame_id), size[1], size[0], seq, t_ns, "mono", False, np.zeros(8, np.uint8)
    )


def info(frame_id="a", fx=30.0, size=(WIDTH, HEIGHT), d=(), model="plumb_bob", r=None, p=None, binning=0, roi=None):
    k = np.array([[fx, 0, 16], [0, fx, 12], [0, 0, 1.0]])
    p = np.c_[k, np.zeros(3)] if p is None else np.array(p, float)
    r = np.eye(3) if r is None else r
    region = TYPES["sensor_msgs/msg/RegionOfInterest"](*(roi or (0, 0, 0, 0)), False)
    matrices = np.array(d, float), k.ravel(), r.ravel(), p.ravel()
    return TYPES[CAMERA_INFO](header(T0, frame_id), size[1], size[0], model, *matrices, binning, binning, region)


def tf(*edges, t_ns=T0):
    """Each edge is (parent, child, x)."""
    vector, quaternion, transform, stamped = (
        TYPES[f"geometry_msgs/msg/{name}"] for name in ("Vector3", "Quaternion", "Transform", "TransformStamped")
    )
    return TYPES[TF_MESSAGE](
        [
            stamped(header(t_ns, parent), child, transform(vector(x, 0, 0), quaternion(0, 0, 0, 1)))
            for parent, child, x in edges
        ]
    )


def two_cameras(frames=10):
    """Cameras a and b, 0.1 m and 0.2 m along x from a rig at 1 m. Frames are 20 ms apart and arrive 5 ms late."""
    records = [("/tf_static", T0, tf(("world", "rig", 1.0), ("rig", "a", 0.1), ("rig", "b", 0.2)))]
    for name in "ab":
        records.append((f"/{name}/camera_info", T0, info(name)))
        for t_ns in range(T0, T0 + frames * 20 * MS, 20 * MS):
            records.append((f"/{name}/image_raw", t_ns + 5 * MS, image(t_ns, name)))
    return records


def write_bag(path, records, storage="mcap", compression=None):
    """`records` are (topic, record time, message). Returns the bag's path."""
    store = typestore()
    if storage == "ros1":
        path = path.with_suffix(".bag")
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, record_ns, message in sorted(records, key=lambda record: record[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            data = store.serialize_cdr(message, message.__msgtype__)
            writer.write(
                connections[topic],
                record_ns,
                store.cdr_to_ros1(data, message.__msgtype__) if storage == "ros1" else data,
            )
    return path
