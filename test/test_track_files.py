import errno
import tracemalloc
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from mcap.writer import Writer
from rosbags.highlevel import AnyReader
from rosbags.typesys import get_types_from_msg

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.track_files import TrackArrays, TrackHeader, open_track_writer, open_tracks, read_tracks
from mer_tracker_ros.io.tracks import track_arrays
from mer_tracker_ros.io.tracks.track_message import MESSAGE_TYPE, serialize, track_typestore
from mer_tracker_ros.messages import Tracks, TrackState
from mer_tracker_ros.rig import Camera, Rig

START_NS = 1_767_225_600 * 10**9
HEADER = TrackHeader("odom", 3, ("a", "b"), {"rate": 150.0})
both_formats = pytest.mark.parametrize("name", ["tracks.mcap", "tracks.npz"])


def tick(n, ids=(7, 2), dimensions=3):
    rng, count = np.random.default_rng(n), len(ids)
    position, velocity = rng.random((2, count, dimensions), np.float32)
    cov, visible = rng.random((count, dimensions, dimensions), np.float32), rng.random(count) > 0.5
    state, age_s = rng.integers(1, 4, count, np.uint8), np.zeros(count, np.float32)
    return Tracks(START_NS + n * 10**7, np.array(ids, np.int64), position, velocity, cov, visible, state, age_s)


def write(path, ticks, header=HEADER):
    with open_track_writer(path, header) as writer:
        for tracks in ticks:
            writer.write(tracks)
    return writer.path


@both_formats
@pytest.mark.parametrize("dimensions", [2, 3])
def test_round_trip(tmp_path, name, dimensions):
    header = TrackHeader("odom", dimensions, ("a",), {"rate": 150.0})
    ticks = [tick(n, ids, dimensions) for n, ids in enumerate([(), (7,), (2**40, 7), (2**40,)])]
    tracks = read_tracks(write(tmp_path / name, ticks, header))
    assert (tracks.header, tracks.ids.tolist(), tracks.t_ns[3]) == (header, [7, 2**40], ticks[3].t_ns)
    for key in "position", "velocity", "cov", "visible", "state":
        assert np.array_equal(getattr(tracks, key)[2], getattr(ticks[2], key)[::-1])
    absent = np.array([[1, 1], [0, 1], [0, 0], [1, 0]], bool)
    assert np.array_equal(tracks.state == TrackState.ABSENT, absent) and np.isnan(tracks.position[absent]).all()
    assert read_tracks(tmp_path / name, ticks[1].t_ns, ticks[2].t_ns).t_ns.tolist() == [ticks[1].t_ns, ticks[2].t_ns]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@both_formats
def test_a_run_without_ticks(tmp_path, name):
    assert read_tracks(write(tmp_path / name, [])).xyz.shape == (0, 0, 3)


def test_npz_follows_the_contract(tmp_path):
    rig = Rig((Camera("davis", 8, 8, has_events=True),))
    with open_track_writer(tmp_path / "2d.npz", rig, {"rate": 1}) as writer:
        writer.write(tick(0, dimensions=2))
    saved = np.load(tmp_path / "2d.npz")
    assert {"format_version", "t_ns", "ids", "uv", "velocity", "cov", "visible", "state"} < set(saved)
    assert (saved["cov"].shape, saved["frame"], saved["settings"]) == ((1, 2, 2, 2), "davis", '{"rate": 1}')


def test_a_bag_reader_decodes_the_stream_from_its_own_schema(tmp_path):
    with AnyReader([write(tmp_path / "tracks.mcap", [tick(0), tick(1)])]) as bag:
        messages = [bag.deserialize(data, connection.msgtype) for connection, _, data in bag.messages()]
    assert [message.header.stamp.nanosec for message in messages] == [0, 10**7]
    assert messages[1].header.frame_id == "odom" and np.array_equal(messages[1].positions, tick(1).position.ravel())


def test_the_msg_file_the_schema_and_the_states_agree():
    text = (Path(__file__).parents[1] / "msg/PointTrack3D.msg").read_text()
    constants, _ = definition = get_types_from_msg(text, MESSAGE_TYPE)[MESSAGE_TYPE]
    assert definition == track_typestore().fielddefs[MESSAGE_TYPE]
    assert all(TrackState[name] == value for name, _, value in constants)


def test_a_recording_of_the_live_topic(tmp_path):
    with (tmp_path / "live.mcap").open("wb") as file:
        bag = Writer(file)
        bag.start("ros2")
        channel = bag.register_channel("/rig/tracks", "cdr", bag.register_schema(MESSAGE_TYPE, "ros2msg", b""))
        bag.add_message(channel, 0, serialize(tick(0), "map"), 0)
        bag.finish()
    stream = open_tracks(tmp_path / "live.mcap")
    (found,) = stream
    assert stream.header.frame == "map"
    assert all(np.array_equal(getattr(found, field.name), getattr(tick(0), field.name)) for field in fields(Tracks))


@both_formats
def test_interrupted_runs_keep_every_earlier_file(tmp_path, name, caplog):
    before = write(tmp_path / name, [tick(0)]).read_bytes()
    for ticks in 0, 2, 3:
        with pytest.raises(KeyboardInterrupt), open_track_writer(tmp_path / name, HEADER) as writer:
            for n in range(ticks):
                writer.write(tick(n))
            raise KeyboardInterrupt
    assert (tmp_path / name).read_bytes() == before and "tracks-2.partial.mcap" in caplog.text
    assert sorted(len(read_tracks(path).t_ns) for path in tmp_path.iterdir()) == [1, 2, 3]


def test_a_full_disk_keeps_the_earlier_file_and_the_stream(tmp_path, monkeypatch):
    def fill(self, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "tracks.npz", [tick(0)])
    monkeypatch.setattr(TrackArrays, "write_npz", fill)
    with pytest.raises(InputError, match=r"tracks\.npz: No space left"):
        write(tmp_path / "tracks.npz", [tick(0), tick(1)])
    assert {path.name: len(read_tracks(path).t_ns) for path in tmp_path.iterdir()} == {
        "tracks.npz": 1,
        "tracks.partial.mcap": 2,
    }


def test_past_the_dense_limit_the_stream_is_kept(tmp_path, monkeypatch, caplog):
    write(tmp_path / "tracks.mcap", [tick(0)])
    monkeypatch.setattr(track_arrays, "MAX_DENSE_BYTES", 1000)
    path = write(tmp_path / "tracks.npz", map(tick, range(20)))
    assert path.name == "tracks-2.mcap" and path.name in caplog.text and not (tmp_path / "tracks.npz").exists()
    assert (len(list(open_tracks(path))), len(read_tracks(tmp_path / "tracks.mcap").t_ns)) == (20, 1)
    with pytest.raises(InputError, match="shorter span"):
        read_tracks(path)


def test_streaming_keeps_memory_flat(tmp_path):
    track_typestore()
    tracemalloc.start()
    path = write(tmp_path / "tracks.mcap", (tick(n, range(256)) for n in range(1000)))
    assert sum(1 for _ in open_tracks(path)) == 1000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_a_stream_cut_anywhere_gives_the_ticks_before_the_cut(tmp_path, caplog):
    data = write(tmp_path / "whole.mcap", [tick(n, range(256)) for n in range(60)]).read_bytes()
    for size in np.random.default_rng(0).integers(400, len(data), 20):
        (tmp_path / "cut.mcap").write_bytes(data[:size])
        assert 0 <= size / len(data) * 60 - len(read_tracks(tmp_path / "cut.mcap").t_ns) + 0.1 < 16
    assert "cut short" in caplog.text


@both_formats
def test_damage_is_named_or_harmless(tmp_path, name):
    path, rng = write(tmp_path / name, map(tick, range(5))), np.random.default_rng(0)
    data, intact, refused = path.read_bytes(), read_tracks(path).xyz, 0
    for at in rng.integers(0, len(data), 300):
        path.write_bytes(data[:at] + rng.bytes(1) + data[at + 1 :])
        try:
            xyz = read_tracks(path).position
            assert not len(xyz) or np.array_equal(xyz, intact[: len(xyz)])
        except InputError as error:
            refused += name in str(error)
    assert refused > 100


def test_wrong_files_are_named(tmp_path):
    np.savez(tmp_path / "new.npz", format_version=2)
    np.savez(tmp_path / "other.npz", t_ns=[1])
    np.savez(tmp_path / "shape.npz", t_ns=[1], ids=[1], xyz=np.zeros((1, 2, 3)), visible=[[1]])
    (tmp_path / "text.mcap").write_text("hello, this is text")
    causes = {"new.npz": "format 2", "other.npz": "lacks ids", "shape.npz": "xyz should", "text.mcap": "not an MCAP"}
    for name, cause in {**causes, "absent.mcap": "No such file", "tracks.csv": "must end in"}.items():
        with pytest.raises(InputError, match=cause):
            read_tracks(tmp_path / name)
