from collections import Counter

import cv2
import numpy as np
import pytest
from small_bags import MS, T0, compressed, image, info, packet, png, tf, two_cameras, write_bag

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.messages import Depth, EventPacket, Frame, Transform

DEPTH_MM = np.full((24, 32), 1500, np.uint16)


@pytest.fixture
def opened(tmp_path):
    """Opens a bag of these records. A bare (topic, message) is recorded at the start."""

    def open_bag(records, **options):
        records = [record if len(record) == 3 else (record[0], T0, record[1]) for record in records]
        return open_recording(write_bag(tmp_path / f"bag{len(list(tmp_path.iterdir()))}", records), **options)

    return open_bag


def of_type(recording, kind):
    return [message for message in recording.messages() if isinstance(message, kind)]


def xs(recording):
    return [camera.world_from_camera[0, 3] for camera in recording.rig.cameras]


def without(records, topic):
    return [record for record in records if record[0] != topic]


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("mcap", None), ("sqlite3", None), ("ros1", None), ("sqlite3", "FILE"), ("sqlite3", "MESSAGE")],
)
def test_every_storage_gives_the_rig_and_its_frames(tmp_path, storage, compression):
    recording = open_recording(write_bag(tmp_path / "bag", two_cameras(), storage, compression))
    assert (recording.rig.names, recording.rig.frame) == (["a", "b"], "world")
    assert xs(recording) == pytest.approx([1.1, 1.2])
    assert recording.rig.cameras[0].lens == Lens(30, 30, 16, 12)
    assert (recording.start_ns, recording.end_ns) == (T0, T0 + 185 * MS)
    messages = list(recording.messages())
    assert [type(message) for message in messages] == [Transform] * 3 + [Frame] * 20
    assert {frame.arrival_ns - frame.t_ns for frame in messages[3:]} == {5 * MS}
    assert list(recording.messages(colour=True))[-1].image.shape == (24, 32, 3)


def test_a_storage_file_or_a_folder_without_metadata_opens(tmp_path, caplog):
    folder = write_bag(tmp_path / "bag", two_cameras())
    assert len(of_type(open_recording(next(folder.glob("*.mcap"))), Frame)) == 20
    (folder / "metadata.yaml").unlink()
    assert len(of_type(open_recording(folder), Frame)) == 20
    assert caplog.text.count("no metadata.yaml") == 1


def test_split_files_are_read_in_their_order(tmp_path):
    (tmp_path / "split").mkdir()
    for number in (2, 10):
        t_ns = T0 + number * MS
        part = write_bag(tmp_path / f"part_{number}", [("/a/image_raw", t_ns, image(t_ns))])
        next(part.glob("*.mcap")).rename(tmp_path / "split" / f"part_{number}.mcap")
    assert [frame.t_ns - T0 for frame in open_recording(tmp_path / "split").messages()] == [2 * MS, 10 * MS]


def test_a_late_start_keeps_static_transforms_and_camera_info(opened):
    recording = opened(two_cameras(), start_s=0.1, duration_s=0.05)
    assert (recording.start_ns, recording.end_ns) == (T0 + 100 * MS, T0 + 150 * MS)
    assert xs(recording) == pytest.approx([1.1, 1.2])
    assert len(of_type(recording, Transform)) == 3
    assert sorted({(frame.t_ns - T0) // MS for frame in of_type(recording, Frame)}) == [100, 120, 140]


def test_static_transforms_recorded_late_come_first(opened):
    records = two_cameras()
    records[0] = ("/tf_static", T0 + 90 * MS, records[0][2])
    messages = list(opened(records).messages())
    assert all(isinstance(message, Transform) for message in messages[:3])
    assert messages[0].arrival_ns == messages[3].arrival_ns


def test_static_messages_at_time_zero_do_not_move_the_start(opened):
    records = [(topic, record_ns if "image" in topic else 0, message) for topic, record_ns, message in two_cameras()]
    assert opened(records).start_ns == T0
    assert len(of_type(opened(records, start_s=0.1), Frame)) == 10


def test_a_moving_rig_is_left_to_tf_in_odom(opened):
    records = without(two_cameras(), "/tf_static")
    records.append(("/tf_static", tf(("map", "odom", 5.0), ("rig", "a", 0.1), ("rig", "b", 0.2))))
    records += [("/tf", T0 + n * 10 * MS, tf(("odom", "rig", n), t_ns=T0 + n * 10 * MS)) for n in range(19)]
    recording = opened(records, start_s=0.05)
    assert recording.rig.frame == "odom"
    assert [camera.world_from_camera for camera in recording.rig.cameras] == [None, None]
    moving = [edge for edge in of_type(recording, Transform) if edge.t_ns is not None]
    assert [edge.parent_from_child[0, 3] for edge in moving] == list(range(19))
    arrivals = [message.arrival_ns for message in recording.messages()]
    assert arrivals == sorted(arrivals)
    assert xs(opened(records, frame="rig")) == pytest.approx([0.1, 0.2])


def test_frames_and_events_of_one_sensor_are_one_camera(opened):
    recording = opened([("/davis/events", packet()), ("/davis/image_raw", image())])
    (camera,) = recording.rig.cameras
    assert (camera.name, camera.has_frames, camera.has_events, recording.rig.dimensions) == ("davis", True, True, 2)
    (events,) = of_type(recording, EventPacket)
    assert (events.encoding, events.time_base_ns, events.data.tobytes()) == ("mono", T0, bytes(8))


def test_the_least_processed_form_of_a_stream_is_read_once(opened):
    raw = np.full((24, 32), 7, np.uint8)
    forms = [("/a/image_raw/compressed", compressed()), ("/a/image_rect", image()), ("/a/image_raw", image(pixels=raw))]
    (frame,) = opened(forms).messages()
    assert (frame.camera, frame.image[0, 0]) == ("a", 7)


@pytest.mark.parametrize(
    ("records", "names"),
    [
        ([("/stereo/left", image()), ("/stereo/right", image())], "stereo/left, stereo/right"),
        ([("/image_raw", image()), ("/rig/top/image_color", image())], "camera, rig/top"),
        ([("/a/image_raw", image()), ("/a/events", packet(size=(64, 48)))], "a, a_frames"),
    ],
)
def test_distinct_streams_stay_distinct_cameras(opened, records, names):
    with pytest.raises(InputError, match=f"the cameras are {names}$"):
        opened(records, cameras=["other"])


def test_depth_joins_the_camera_that_it_is_registered_to(opened, caplog):
    records = [
        *two_cameras(1),
        ("/aligned_depth/image_raw", image(T0, "b", DEPTH_MM, "16UC1")),
        ("/a/depth/image_raw", image(T0, "a_depth_sensor", DEPTH_MM, "16UC1")),
    ]
    recording = opened(records)
    assert [camera.has_depth for camera in recording.rig.cameras] == [False, True]
    assert "/a/depth/image_raw is left out" in caplog.text
    (depth,) = of_type(recording, Depth)
    assert (depth.camera, depth.depth_m[0, 0]) == ("b", pytest.approx(1.5))
    assert not of_type(opened(records, use_depth=False), Depth)


def test_one_camera_with_depth_tracks_in_its_own_frame(opened):
    depth = compressed(data=bytes(12) + png(DEPTH_MM), format="16UC1; compressedDepth png")
    rig = opened([("/a/image_raw", image()), ("/a/camera_info", info()), ("/a/depth/compressedDepth", depth)]).rig
    assert (rig.dimensions, rig.frame) == (3, "a")
    assert np.array_equal(rig.cameras[0].world_from_camera, np.eye(4))


@pytest.mark.parametrize(
    ("topic", "camera_info", "lens"),
    [
        (
            "image_raw",
            info(d=[0.1] * 8, model="rational_polynomial"),
            Lens(30, 30, 16, 12, "rational_polynomial", (0.1,) * 8),
        ),
        ("image_raw", info(d=[0] * 4, model="equidistant"), Lens(30, 30, 16, 12, "equidistant", (0,) * 4)),
        ("image_raw", info(size=(100, 100), binning=2, roi=(4, 2, 48, 64)), Lens(15, 15, 6, 5)),
        (
            "image_rect_color",
            info(d=[-0.3, 0, 0, 0, 0], p=[25, 0, 15, 0, 0, 26, 11, 0, 0, 0, 1, 0]),
            Lens(25, 26, 15, 11),
        ),
        ("image_raw", info(fx=0), None),
        ("image_raw", info(size=(64, 48)), None),
    ],
)
def test_the_lens_is_that_of_the_delivered_images(opened, topic, camera_info, lens):
    assert opened([(f"/a/{topic}", image()), ("/a/camera_info", camera_info)]).rig.cameras[0].lens == lens


@pytest.mark.parametrize("right_frame", ["a", "b"])
def test_a_stereo_baseline_counts_once(opened, right_frame):
    """P holds it in both cases; TF holds it too where the right camera has a frame of its own."""
    turn = cv2.Rodrigues(np.array([0, 0.1, 0]))[0] if right_frame == "a" else np.eye(3)
    records = [
        ("/tf_static", tf(("world", "a", 0), ("a", "b", 0.1))),
        ("/left/image_rect", image()),
        ("/left/camera_info", info(r=turn)),
        ("/right/image_rect", image(frame_id=right_frame)),
        ("/right/camera_info", info(right_frame, p=[30, 0, 16, -3, 0, 30, 12, 0, 0, 0, 1, 0])),
    ]
    left, right = (camera.world_from_camera for camera in opened(records).rig.cameras)
    assert left[:3, :3] == pytest.approx(turn.T)
    assert (np.linalg.inv(left) @ right)[:3] == pytest.approx(np.c_[np.eye(3), [0.1, 0, 0]])


@pytest.mark.parametrize(
    ("dropped", "added", "options", "cause"),
    [
        ("/b/camera_info", [], {}, "camera b has no lens.*no camera_info"),
        ("/b/camera_info", [("/b/camera_info", info("b", fx=0))], {}, "camera b has no lens.*uncalibrated"),
        ("/b/camera_info", [("/b/camera_info", info("b", d=[1], model="omni"))], {}, "camera b has no lens.*omni"),
        ("/tf_static", [("/tf_static", tf(("world", "b", 0)))], {}, "camera a has no pose"),
        ("/b/image_raw", [("/b/image_raw", image(frame_id="a"))], {}, "a and b both claim the frame"),
        ("/b/image_raw", [("/b/image_raw", image(frame_id="b", encoding="h264"))], {}, "/b/image_raw.*h264"),
        ("", [], {"frame": "map"}, "no frame 'map'; TF has a, b, rig, world"),
        ("", [], {"start_s": 5}, "past the recording's end"),
        ("", [], {"duration_s": float("nan")}, "duration"),
    ],
)
def test_an_unusable_rig_is_refused_with_its_cause(opened, dropped, added, options, cause):
    records = without(two_cameras(2), dropped) + added
    with pytest.raises(InputError, match=cause):
        opened(records, **options)
    if dropped.startswith("/b/"):
        assert opened(records, cameras=["a"]).rig.names == ["a"]


def test_a_bag_without_cameras_lists_its_topics(opened):
    with pytest.raises(InputError, match="it has /tf_static"):
        opened(two_cameras()[:1])


def test_damaged_frames_are_skipped_with_one_warning(opened, caplog):
    records = [("/a/image/compressed", T0 + n, compressed(T0 + n, data=None if n % 2 else b"no")) for n in range(4)]
    assert [frame.t_ns - T0 for frame in opened(records).messages()] == [1, 3]
    assert len(caplog.records) == 1


def test_a_change_of_image_size_is_refused(opened):
    records = [("/a/image", image()), ("/a/image", T0 + MS, image(T0 + MS, pixels=np.zeros((8, 8), np.uint8)))]
    with pytest.raises(InputError, match="camera a changes size to 8x8"):
        list(opened(records).messages())


def test_frames_that_were_never_stamped_are_refused(opened):
    with pytest.raises(InputError, match=r"/a/image.*stamps"):
        list(opened([("/a/image", T0 + n * MS, image(0)) for n in range(3)]).messages())


@pytest.mark.parametrize(
    ("message", "least_delay_ms", "expected_ms"),
    [(packet, 1, 1), (packet, 7, 0), (packet, -3, 0), (packet, 10**9, 0), (image, 40, 40), (image, 10**9, 0)],
)
def test_arrival_keeps_real_delays_and_drops_clock_offsets(opened, message, least_delay_ms, expected_ms):
    extra_ms = [0, 3, 1]
    stamps = [T0 + n * 10 * MS for n in range(3)]
    records = [
        ("/a/data", t + (least_delay_ms + extra) * MS, message(t)) for t, extra in zip(stamps, extra_ms, strict=True)
    ]
    recording = opened(records)
    arrivals = [message.arrival_ns for message in recording.messages()]
    assert (np.array(arrivals) - stamps).tolist() == [(expected_ms + extra) * MS for extra in extra_ms]
    assert (recording.start_ns, recording.end_ns) == (T0, arrivals[-1])


@pytest.mark.parametrize("seed", range(3))
def test_cutting_a_bag_short_changes_no_earlier_message(opened, seed):
    random = np.random.default_rng(seed)
    offset_ns = [0, 10**15, -(10**15)][seed]
    records = [("/tf_static", T0 + offset_ns, tf(("rig", "a", 0.1)))]
    for t_ns in range(T0, T0 + 200 * MS, 2 * MS):
        records.append(("/a/events", t_ns + offset_ns + int(random.integers(9 * MS)), packet(t_ns)))
        records.append(("/tf", t_ns + offset_ns, tf(("world", "rig", 0), t_ns=t_ns)))
        if t_ns % (20 * MS) == 0:
            records.append(("/a/image_raw", t_ns + offset_ns + 3 * MS, image(t_ns)))
    records.sort(key=lambda record: record[1])
    whole, cut = ([(type(m), m.arrival_ns) for m in opened(part).messages()] for part in (records, records[:90]))
    assert len(cut) == 90
    assert cut == whole[:90]
    arrivals = [arrival_ns for _, arrival_ns in whole]
    assert arrivals == sorted(arrivals)
    assert T0 - 10 * MS <= arrivals[0] < arrivals[-1] <= T0 + 210 * MS


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_a_damaged_bag_raises_only_input_errors(tmp_path, storage):
    bag = write_bag(tmp_path / "bag", two_cameras(2), storage)
    file = bag if bag.is_file() else next(bag.glob("bag*"))
    original, random, refused = file.read_bytes(), np.random.default_rng(0), 0
    for trial in range(40):
        data = np.frombuffer(original, np.uint8).copy()
        data[random.integers(len(data), size=30)] = random.integers(256, size=30)
        file.write_bytes(data[: None if trial % 4 else random.integers(len(data))].tobytes())
        try:
            list(open_recording(file).messages())
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused >= 5


@pytest.mark.parametrize(
    ("name", "encoding", "size", "packets"),
    [
        ("test_data_evt3_trigger", "evt3", (1280, 720), 105),
        ("test_events_1", "evt3", (640, 480), 517),
        ("test_events_1.bag", "evt3", (640, 480), 517),
        ("test_data_libcaer_rollover", "libcaer", (640, 480), 201),
        ("test_events_2", "libcaer_cmp", (346, 260), 100),
        ("test_data_mono_cd", "mono", (640, 480), 2),
    ],
)
def test_real_event_bags(shared, name, encoding, size, packets):
    recording = open_recording(shared / "real/event_packet_bags" / name)
    (camera,), messages = recording.rig.cameras, list(recording.messages())
    assert (camera.name, camera.width, camera.height) == ("event_camera", *size)
    assert [message.encoding for message in messages] == [encoding] * packets
    assert abs(recording.start_ns - messages[0].stamp_ns) < 5 * MS
    assert abs(recording.end_ns - messages[-1].stamp_ns) < 5 * MS


def test_reference_rig_projects_points_as_its_truth_does(shared):
    recording = open_recording(shared / "reference/jelly/bag", duration_s=0.05)
    assert Counter(type(message) for message in recording.messages()).keys() == {Transform, EventPacket, Frame, Depth}
    truth = np.load(shared / "reference/jelly/truth.npz")
    for index, name in enumerate(truth["cameras"]):
        camera, seen = recording.rig.cameras[recording.rig.index(name)], truth["visible_in"][0, index]
        in_camera = (truth["xyz"][0, seen] - camera.world_from_camera[:3, 3]) @ camera.world_from_camera[:3, :3]
        assert camera.lens.project(in_camera) == pytest.approx(truth["uv"][0, index, seen], abs=0.01)
        assert camera.has_depth == name.startswith("rgb")
