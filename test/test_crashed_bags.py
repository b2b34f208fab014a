"""Bags as a crash leaves them, and the event types of older drivers."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from small_bags import MS, T0, image, write_bag

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.sync.event_stream import EventStream

FRAMES = 400
PIXELS = np.random.default_rng(0).integers(0, 256, (FRAMES, 120, 160), np.uint8)  # 7.7 MB: several chunks
RECORDS = [("/a/image_raw", T0 + n * MS, image(T0 + n * MS, pixels=PIXELS[n])) for n in range(FRAMES)]


def stored(folder, kind):
    storage, _, compression = kind.partition("+")
    bag = write_bag(folder / "bag", RECORDS, storage)
    file = bag if bag.is_file() else next(bag.glob("bag*"))
    if compression:
        repacked = folder / f"packed{file.suffix}"
        (repack_ros1 if storage == "ros1" else repack_mcap)(file, repacked, compression.upper())
        return repacked
    return file


def repack_mcap(source, target, compression):
    with source.open("rb") as old, target.open("wb") as new:
        writer = Writer(new, compression=CompressionType[compression])
        writer.start("ros2")
        channel = writer.register_channel(
            "/a/image_raw", "cdr", writer.register_schema("sensor_msgs/msg/Image", "ros2msg", b"")
        )
        for _, _, message in make_reader(old).iter_messages():
            writer.add_message(channel, message.log_time, message.data, message.log_time)
        writer.finish()


def repack_ros1(source, target, compression):
    writer = rosbag1.Writer(target)
    writer.set_compression(writer.CompressionFormat[compression])
    with rosbag1.Reader(source) as reader, writer:
        (old,) = reader.connections
        new = writer.add_connection(old.topic, old.msgtype, msgdef=old.msgdef.data, md5sum=old.digest)
        for _, t_ns, data in reader.messages():
            writer.write(new, t_ns, data)


def numbers(path, **options):
    frames = list(open_recording(path, **options).messages())
    found = [(frame.t_ns - T0) // MS for frame in frames]
    assert all(np.array_equal(frame.image, PIXELS[n]) for n, frame in zip(found, frames, strict=True))
    return found


@pytest.mark.parametrize("kind", ["mcap", "mcap+zstd", "mcap+lz4", "sqlite3", "ros1", "ros1+lz4"])
def test_a_bag_that_was_cut_off_gives_what_is_there_and_says_so(tmp_path, caplog, kind):
    file = stored(tmp_path, kind)
    whole = file.read_bytes()
    for share in (0.9, 0.1):
        caplog.clear()
        file.write_bytes(whole[: int(share * len(whole))])
        found = numbers(file)
        assert found == list(range(len(found)))
        assert share * FRAMES - 10 <= len(found) <= share * FRAMES + 1
        assert caplog.text.count("cut short") == 1
    assert numbers(file, start_s=0.02, duration_s=0.005) == list(range(20, 26))


def test_a_ros1_bag_that_is_still_active_is_read(tmp_path):
    file = stored(tmp_path, "ros1")
    active = tmp_path / "take.bag.active"
    data = file.read_bytes()
    at = data.index(b"index_pos=") + 10
    active.write_bytes(data[:at] + bytes(8) + data[at + 8 : int.from_bytes(data[at : at + 8], "little")])
    assert len(numbers(active)) == FRAMES


def test_messages_that_sqlite_had_only_logged_are_read(tmp_path):
    file = stored(tmp_path, "sqlite3")
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 390").fetchall()
        database.execute("DELETE FROM messages WHERE id > 390")
        database.execute("PRAGMA journal_mode=WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        shutil.copytree(file.parent, tmp_path / "crashed")
    assert len(numbers(tmp_path / "crashed")) == FRAMES


def test_parts_that_the_metadata_does_not_list_are_read(tmp_path, caplog):
    folder = write_bag(tmp_path / "take_0", RECORDS[:5])
    next(write_bag(tmp_path / "more", RECORDS[5:9]).glob("*.mcap")).rename(folder / "take_1.mcap")
    (folder / "take_2.mcap").touch()
    assert numbers(folder) == list(range(9))
    assert "take_2.mcap was cut short" in caplog.text
    (folder / "metadata.yaml").write_text("")
    assert numbers(folder) == list(range(9))


def event_array_bag(path, is_ros1, frame_id, batches):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    array, event = "dvs_msgs/msg/EventArray", "dvs_msgs/msg/Event"
    store.register(get_types_from_msg("uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity", event))
    store.register(get_types_from_msg("std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events", array))
    time = store.types["builtin_interfaces/msg/Time"]
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9) as writer:
        connection = writer.add_connection("/dvs/events", array, typestore=store)
        for seq, batch in enumerate(batches):
            header = store.types["std_msgs/msg/Header"](*[seq] * is_ros1, time(0, 0), frame_id)
            events = [store.types[event](x, y, time(*divmod(t, 10**9)), bool(p)) for t, x, y, p in batch.tolist()]
            serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
            record_ns = int(batch[-1, 0]) + MS if len(batch) else T0
            writer.write(connection, record_ns, serialize(store.types[array](header, 180, 240, events), array))
    return path


def random_batches(random):
    events = np.column_stack([T0 + np.cumsum(random.integers(1, MS, 90)), random.integers([240, 180, 2], size=(90, 3))])
    return events, np.split(events, [0, 1, 3, 40])


@pytest.mark.parametrize("frame_id", ["", "a", "dvs", "camera"])
@pytest.mark.parametrize("name", ["events.bag", "events"])
def test_event_arrays_are_read_exactly(tmp_path, name, frame_id):
    events, batches = random_batches(np.random.default_rng(1))
    recording = open_recording(event_array_bag(tmp_path / name, name.endswith(".bag"), frame_id, batches))
    (camera,) = recording.rig.cameras
    stream = EventStream(camera)
    found = [np.column_stack([e.t_ns, e.x, e.y, e.polarity]) for e in map(stream.push, recording.messages())]
    assert (camera.name, camera.width, camera.height, stream.lost_packets) == ("dvs", 240, 180, 0)
    assert np.array_equal(np.concatenate(found), events)


@pytest.mark.parametrize("name", ["events.bag", "events"])
def test_damaged_and_cut_event_arrays_raise_only_input_errors(tmp_path, name):
    random = np.random.default_rng(2)
    bag = event_array_bag(tmp_path / name, name.endswith(".bag"), "dvs", random_batches(random)[1])
    file = bag if bag.is_file() else next(bag.glob("events*"))
    original, outcomes = np.fromfile(file, np.uint8), set()
    for _ in range(60):
        data = original[: random.integers(len(original) * 3 // 4, len(original) + 1)].copy()
        data[random.integers(len(data), size=12)] = random.integers(256, size=12)
        data.tofile(file)
        try:
            outcomes.add(len(list(open_recording(file).messages())))
        except InputError:
            outcomes.add("refused")
    assert "refused" in outcomes and len(outcomes) > 1
