import cv2
import numpy as np
import pytest
from event_data import write_aedat4

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.messages import Events, Frame

MS = 1_000_000


def contents(recording):
    """All events as (t_ns, x, y, polarity), and the frames; checks what holds for every source."""
    messages = list(recording.messages())
    arrivals = [message.arrival_ns for message in messages]
    assert arrivals == sorted(arrivals)
    assert recording.start_ns <= arrivals[0] <= arrivals[-1] <= recording.end_ns
    batches = [message for message in messages if isinstance(message, Events)]
    assert all(batch.t_ns[-1] == batch.arrival_ns < batch.t_ns[0] + 2 * MS for batch in batches)
    events = [np.concatenate([getattr(b, field) for b in batches] or [[]]) for field in ("t_ns", "x", "y", "polarity")]
    return np.array(events, np.int64), [message for message in messages if isinstance(message, Frame)]


def random_events(count, first_ns):
    random = np.random.default_rng(0)
    t_ns = first_ns + np.cumsum(random.integers(10_000, size=count))
    return np.array([t_ns, *(random.integers(limit, size=count) for limit in (32, 24, 2))])


def write_dataset(folder, events_text, first_s=0):
    (folder / "events.txt").write_bytes(events_text)
    (folder / "calib.txt").write_text("30 31 16 12 -0.1 0 0 0 0\n")
    (folder / "images.txt").write_text("".join(f"{first_s}.0{n} {n}.png\n" for n in (0, 4, 8)))
    for n in (0, 4, 8):
        cv2.imwrite(str(folder / f"{n}.png"), np.full((24, 32), n, np.uint8))
    return folder


@pytest.mark.parametrize(
    ("first_s", "top", "end"), [(0, "", "\n"), (1_468_939_993, "\ufeff# t x y p\r\n\r\n", " \r\n")]
)
def test_event_dataset_is_read_exactly(tmp_path, first_s, top, end):
    events = random_events(20_000, first_s * 10**9)
    text = top + end.join(f"{t // 10**9}.{t % 10**9:09} {x} {y} {p or -1}" for t, x, y, p in events.T.tolist())
    recording = open_recording(write_dataset(tmp_path, text.encode(), first_s))
    assert recording.rig.cameras[0].lens == Lens(30, 31, 16, 12, "plumb_bob", (-0.1, 0, 0, 0, 0))
    found, frames = contents(recording)
    assert np.array_equal(found, events)
    assert [(frame.t_ns - recording.start_ns, frame.image[0, 0]) for frame in frames] == [
        (0, 0),
        (40 * MS, 4),
        (80 * MS, 8),
    ]

    part = open_recording(tmp_path, start_s=0.03, duration_s=0.02)
    found, frames = contents(part)
    assert np.array_equal(found, events[:, (part.start_ns <= events[0]) & (events[0] <= part.end_ns)])
    assert len(frames) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"0.1 1 2 1\n0.2 1 2\n", "the line '0.2 1 2' is not"),
        (b"1 2 1 0.1\n", "the line '1 2 1 0.1' is not"),
        (b"0.1 40 2 1\n", "x=40"),
        (b"0.5 1 2 1\n0.1 1 2 1\n", "time falls from 0.5"),
        (b"3811 1 2 1\n3820 1 2 1\n", "must be seconds"),
    ],
)
def test_faulty_events_text_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        contents(open_recording(write_dataset(tmp_path, text)))


def test_damaged_events_text_gives_valid_events_or_an_input_error(tmp_path):
    random, refused = np.random.default_rng(0), 0
    write_dataset(tmp_path, b"")
    for _ in range(300):
        data = np.frombuffer(b"0.001 3 4 1\n0.002 31 23 0\n0.003 5 6 1\n", np.uint8).copy()
        data[random.integers(len(data))] = random.choice(list(b"\0\n #-.09\xff"))
        (tmp_path / "events.txt").write_bytes(data[: random.integers(2 * len(data))].tobytes())
        try:
            events, _ = contents(open_recording(tmp_path))
            assert (events[1:].T < [32, 24, 2]).all()
        except InputError:
            refused += 1
    assert 50 < refused < 290


def test_aedat4_frames_are_stamped_mid_exposure_and_merged_with_events(tmp_path):
    events = random_events(2000, 1_600_000_000 * 10**9)
    events[0] -= events[0] % 1000
    recording = open_recording(write_aedat4(tmp_path / "small.aedat4", events))
    found, (frame,) = contents(recording)
    assert np.array_equal(found, events)
    assert (frame.t_ns - events[0, 0], frame.arrival_ns - events[0, 0], frame.image[0, 0]) == (3 * MS, 4 * MS, 9)


def test_an_aedat4_file_that_was_cut_short_gives_its_whole_packets(tmp_path, caplog):
    events = random_events(2000, 1_600_000_000 * 10**9)
    events[0] -= events[0] % 1000
    path = write_aedat4(tmp_path / "cut.aedat4", events)
    path.write_bytes(path.read_bytes()[:-300])
    found, frames = contents(open_recording(path))
    assert np.array_equal(found, events)
    assert (frames, caplog.text.count("cut short")) == ([], 1)


def test_a_file_that_is_not_aedat4_is_refused(tmp_path):
    (tmp_path / "old.aedat4").write_bytes(b"#!AER-DAT2.0\r\n" + bytes(100))
    with pytest.raises(InputError, match="not AEDAT4"):
        open_recording(tmp_path / "old.aedat4")


TIMESTAMPS = "sync_index,cam_id,frame_time\n" + "".join(f"{35 + n},{c},25.{n}0{c}\n" for n in range(4) for c in (1, 0))
VIDEO_RIG = """version: 1
calibration: camera_array.toml
timestamps: timestamps.csv
cameras:
  cam_0: {video: 0.avi}
  side: {video: 1.avi, cam_id: 1}
"""
CALIBRATION = "".join(
    f"[cameras.{number}]\nsize = [32, 24]\nmatrix = [[30, 0, 16], [0, 31, 12], [0, 0, 1]]\n"
    f"distortions = [0.1, 0, 0, 0, 0]\ntranslation = [1, 0, 0]\nrotation = {rotation}\n"
    for number, rotation in enumerate([[[0, -1, 0], [1, 0, 0], [0, 0, 1]], [0, 0, -np.pi / 2]])
)


@pytest.fixture
def videos(tmp_path):
    for camera in (0, 1):
        writer = cv2.VideoWriter(str(tmp_path / f"{camera}.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (32, 24))
        for n in range(4):
            writer.write(np.full((24, 32, 3), 50 * n + 20 * camera, np.uint8))
        writer.release()
    for name, text in [("timestamps.csv", TIMESTAMPS), ("rig.yaml", VIDEO_RIG), ("camera_array.toml", CALIBRATION)]:
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_lone_video_keeps_its_own_times(videos):
    recording = open_recording((videos / "0.avi").rename(videos / "My clip.AVI"), start_s=0.15)
    times_ns = [frame.t_ns for frame in recording.messages()]
    assert recording.rig.names == ["camera"]
    assert times_ns == [n * 10**8 for n in range(2, round(recording.end_ns / 1e8) + 1)] != []
    part = open_recording(videos / "My clip.AVI", start_s=0.05, duration_s=0.12)
    assert ([frame.t_ns for frame in part.messages()], part.end_ns) == ([100 * MS], 170 * MS)
    (videos / "text.mp4").write_text("not a video")
    with pytest.raises(InputError, match="is not a video"):
        open_recording(videos / "text.mp4")


def test_reading_fewer_cameras_keeps_the_span_of_all(videos):
    recording = open_recording(videos / "rig.yaml", start_s=0.1005)
    times_ns = [one.t_ns for one in recording.messages() if isinstance(one, Frame) and one.camera == "side"]
    alone = [one.t_ns for one in recording.messages(cameras=recording.rig.cameras[1:]) if isinstance(one, Frame)]
    assert alone == times_ns and len(alone) == 3


def test_videos_get_their_times_and_calibration(videos):
    recording = open_recording(videos, rig_file=videos / "rig.yaml", start_s=0.15)
    positions = [camera.world_from_camera[:3, 3] for camera in recording.rig.cameras]
    assert np.array(positions) == pytest.approx(np.array([[0, 1, 0], [0, -1, 0]]))
    assert recording.rig.cameras[1].lens == Lens(30, 31, 16, 12, "plumb_bob", (0.1, 0, 0, 0, 0))
    _, frames = contents(recording)
    assert [(frame.camera, frame.t_ns // MS, round(frame.image.mean(), -1)) for frame in frames] == [
        ("cam_0", 25200, 100),
        ("side", 25201, 120),
        ("cam_0", 25300, 150),
        ("side", 25301, 170),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("timestamps.csv", TIMESTAMPS.replace("36,1,25.101\n", ""), "has 4 frames, but .* has 3 for side"),
        ("timestamps.csv", TIMESTAMPS.replace("25.101", "25.201"), "side: two frames have the time 25.201"),
        ("timestamps.csv", "t\n0\n100\n200\n300", "must be in seconds"),
        ("camera_array.toml", CALIBRATION.replace("32, 24", "64, 48"), "cam_0 is 32x24, but .* 64x48"),
        ("camera_array.toml", CALIBRATION.replace("cameras.1", "cameras.2"), "side is cam_id 1, but"),
        ("camera_array.toml", CALIBRATION.replace("[0, -1, 0]", "[0, 1, 0]"), "camera 0: .*mirrors"),
        ("rig.yaml", VIDEO_RIG.replace(", cam_id: 1", ""), "side needs a cam_id"),
        ("rig.yaml", VIDEO_RIG.replace("1.avi", "2.avi"), "2.avi does not exist"),
        ("rig.yaml", VIDEO_RIG.replace("calibration: camera_array.toml", ""), "cam_0 has no lens"),
        ("1.avi", "not a video", "1.avi is not a video"),
    ],
    ids=range(10),
)
def test_videos_that_do_not_fit_their_tables_are_refused(videos, name, text, cause):
    (videos / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        open_recording(videos / "rig.yaml")


def test_real_event_dataset(shared):
    (t_ns, x, y, polarity), frames = contents(open_recording(shared / "real/ec_slider_depth"))
    assert (len(t_ns), polarity.sum(), x.sum(), y.sum()) == (1078541, 447783, 125009906, 97978371)
    assert (((t_ns + 500) // 1000).sum(), len(frames)) == (1811444517215, 87)


def test_real_aedat4(shared):
    (t_ns, x, y, polarity), frames = contents(open_recording(shared / "real/davis346_cars/test_data.aedat4"))
    assert (len(t_ns), polarity.sum(), x.sum(), y.sum()) == (78830, 41257, 14861513, 15061593)
    assert (t_ns[0], (t_ns - t_ns[0]).sum(), len(frames)) == (1589163147368868000, 90875505184000, 59)


@pytest.mark.parametrize("calibration", ["camera_array.toml", "config.toml"])
def test_real_caliscope_session_reprojects_its_labels(shared, tmp_path, calibration):
    session = shared / "real/charuco_4cam"
    folder = session / "calibration/extrinsic"
    cameras = "".join(f"  cam_{n}: {{video: cam_{n}.mp4}}\n" for n in range(4))
    text = f"version: 1\ncalibration: {session / calibration}\ntimestamps: timestamps.csv\ncameras:\n{cameras}"
    (tmp_path / "rig.yaml").write_text(text)
    recording = open_recording(folder, rig_file=tmp_path / "rig.yaml", duration_s=0.1)
    assert [frame.camera for frame in contents(recording)[1]] == ["cam_2", "cam_1", "cam_0", "cam_3"]
    pixels, points = (
        np.genfromtxt(folder / f"CHARUCO/{n}_CHARUCO.csv", delimiter=",", names=True) for n in ("xy", "xyz")
    )
    xyz = {(p["sync_index"], p["keypoint_id"]): [p["x_coord"], p["y_coord"], p["z_coord"]] for p in points}
    for number, camera in enumerate(recording.rig.cameras):
        seen = [p for p in pixels if p["cam_id"] == number and (p["sync_index"], p["keypoint_id"]) in xyz]
        world = np.array([xyz[p["sync_index"], p["keypoint_id"]] for p in seen])
        projected = camera.lens.project((world - camera.world_from_camera[:3, 3]) @ camera.world_from_camera[:3, :3])
        assert np.median(np.linalg.norm(projected - [[p["img_loc_x"], p["img_loc_y"]] for p in seen], axis=1)) < 1.6
