import hashlib
import shutil

import cv2
import event_data
import numpy as np
import pytest
from test_other_sources import contents

from mer_tracker_ros import Depth, InputError, open_recording

RANDOM = np.random.default_rng(0)
EVENTS = np.vstack(
    [2**24 - 9000 + np.cumsum(RANDOM.integers(9, size=5000)), *RANDOM.integers([640, 480, 2], size=(5000, 3)).T]
)
IN_NS = EVENTS * [[1000], [1], [1], [1]]


def raw(header, encoding):
    t_us, x, y, polarity = EVENTS
    evt2 = np.column_stack([8 << 28 | t_us >> 6, polarity << 28 | (t_us & 63) << 22 | x << 11 | y]).astype("<u4")
    return header.encode() + (evt2 if encoding == 2 else event_data.evt3(*EVENTS)).tobytes()


@pytest.mark.parametrize(
    ("header", "encoding", "size"),
    [
        ("% evt 2.0\n", 2, (640, 480)),
        ("% evt 3.0\n% geometry 1280x720\n", 3, (1280, 720)),
        ("% format EVT3;height=500;width=700\r\n% end\r\n", 3, (700, 500)),
    ],
)
def test_raw_files_are_read_exactly_even_if_cut(tmp_path, header, encoding, size):
    (tmp_path / "a.RAW").write_bytes(raw(header, encoding)[:-1])
    recording = open_recording(tmp_path / "a.RAW")
    assert (recording.rig.cameras[0].width, recording.rig.cameras[0].height) == size
    assert np.array_equal(contents(recording)[0], IN_NS[:, :-1])


def test_other_raw_formats_are_named(tmp_path):
    (tmp_path / "a.raw").write_bytes(raw("% format EVT21;height=320;width=320\n", 2))
    with pytest.raises(InputError, match="it is EVT21"):
        open_recording(tmp_path / "a.raw")


def write_hdf5(path, t_us=EVENTS[0] - EVENTS[0, 0]):
    h5py, plugin = pytest.importorskip("h5py"), pytest.importorskip("hdf5plugin")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, column in zip("txyp", [t_us, *EVENTS[1:].astype(np.uint16)], strict=True):
            file.create_dataset(f"events/{name}", data=column, **plugin.Blosc(cname="zstd"))
        file["t_offset"] = EVENTS[0, 0]
    return path


def test_hdf5_is_read_exactly_from_any_start(tmp_path):
    path = write_hdf5(tmp_path / "events.h5")
    assert np.array_equal(contents(open_recording(path))[0], IN_NS)
    later = IN_NS[0] >= IN_NS[0, 0] + 10_000_000
    assert np.array_equal(contents(open_recording(path, start_s=0.01))[0], IN_NS[:, later])


@pytest.mark.parametrize(("t", "cause"), [(EVENTS[0] / 1e6, "whole numbers"), (EVENTS[0] * 10_000, "microseconds")])
def test_hdf5_times_in_another_unit_are_refused(tmp_path, t, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(write_hdf5(tmp_path / "events.h5", t))


@pytest.mark.parametrize("encoding", [2, 3])
def test_damaged_raw_files_give_valid_events_or_an_input_error(tmp_path, encoding):
    random, path = np.random.default_rng(1), tmp_path / "a.raw"
    original = np.frombuffer(raw(f"% evt {encoding}.0\n% geometry 640x480\n", encoding), np.uint8)
    for trial in range(60):
        data = original.copy()
        data[random.integers(len(data) if trial % 2 else 40, size=2)] = random.integers(256, size=2)
        data.tofile(path)
        try:
            recording = open_recording(path)
            t_ns, x, _, _ = contents(recording)[0]
        except InputError:
            continue
        assert (np.diff(t_ns) >= 0).all() and x.max() < recording.rig.cameras[0].width


def write_images(folder, shape=(24, 32)):
    folder.mkdir(parents=True, exist_ok=True)
    for n in (8, 9, 10):
        cv2.imwrite(str(folder / f"{n}.png"), np.full(shape, n, np.uint8))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("timestamps.txt", "16.78\n16.82\n16.86\n"),
        ("timestamps.txt", "\ufeffFrame times\r\n\r\n16,78\r\n16,82\r\n16,86"),
        ("timestamps.txt", "16780000\n16820000\n16860000\n"),
        ("times.txt", "1.678e+01\n1.682e+01\n1.686e+01\n"),
        ("rgb.txt", "# timestamp filename\n16.82 rgb/9.png\n16.78 rgb/8.png\n16.86 rgb/10.png\n"),
        ("data.csv", "#timestamp [ns],filename\n16780000000,8.png\n16820000000,9.png\n16860000000,10.png\n"),
        ("timestamps.csv", "File;T\n10.png;16,86\n9.png;16,82\n8.png;16,78\n"),
    ],
)
def test_a_folder_of_images_takes_its_times_however_they_were_saved(tmp_path, name, text):
    write_images(tmp_path)
    (tmp_path / name).write_text(text)
    frames = contents(open_recording(tmp_path))[1]
    assert [(frame.t_ns / 1e6, frame.image[0, 0]) for frame in frames] == [(16780, 8), (16820, 9), (16860, 10)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\n40\n80", "40 apart; times must be in seconds, microseconds or nanoseconds"),
        ("0\n1\n2", "1 apart"),
        ("0.1\n0.2", "has 3 frames, but .* has 2"),
        ("0.1\noops\n0.3", "line 2"),
        ("0.1 8.png\n0.2 7.png", "lists '7.png', which is not in"),
    ],
)
def test_times_that_do_not_fit_the_images_are_refused(tmp_path, text, cause):
    write_images(tmp_path)
    (tmp_path / "timestamps.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_recording(tmp_path)


def test_files_on_different_clocks_need_late_ms(tmp_path):
    write_images(tmp_path / "rgb")
    (tmp_path / "times.txt").write_text("116.77\n116.78\n116.79")
    (tmp_path / "a.raw").write_bytes(raw("% evt 2.0\n", 2))
    lens = "lens: {fx: 9, fy: 9, cx: 9, cy: 9}, pose: {translation: [0, 0, 0], quaternion_xyzw: [0, 0, 0, 1]}"
    text = f"version: 1\ncameras:\n e: {{events: a.raw, {lens}}}\n f: {{images: rgb, timestamps: times.txt, {lens}}}"
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(InputError, match=r"camera e ends at 16.* before f begins at 116.*late_ms"):
        open_recording(tmp_path / "rig.yaml")
    (tmp_path / "rig.yaml").write_text(text.replace("images:", "late_ms: 100000, images:"))
    recording = open_recording(tmp_path / "rig.yaml")
    assert [frame.t_ns / 1e6 for frame in contents(recording)[1]] == [16770, 16780, 16790]
    assert recording.rig.cameras[1].late_ns == 0


def test_a_dsec_sequence_needs_no_rig_file(shared, tmp_path):
    for side in ("left", "right"):
        write_hdf5(tmp_path / "events" / side / "events.h5")
        write_images(tmp_path / "images" / side / "rectified", (1080, 1440))
    (tmp_path / "images/timestamps.txt").write_text("16780000\n16830000\n16880000\n")
    shutil.copytree(shared / "real/calibrations/dsec", tmp_path / "calibration")
    cameras = {camera.name: camera for camera in open_recording(tmp_path).rig.cameras}
    left, right = cameras["frame_left"], cameras["frame_right"]
    rectified = np.linalg.solve(left.world_from_camera, right.world_from_camera)
    assert rectified[:3] == pytest.approx(np.c_[np.eye(3), [0.50916, 0, 0]], abs=1e-5)
    assert (left.lens.fx, cameras["event_right"].lens.fx) == pytest.approx((1150.825, 555.568), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "sums", "digest"),
    [
        ("evt2.raw", (640, 480), (521252, 185861, 128979953, 216346680, 476298094656969), "9855ba39c1ba"),
        ("evt3.raw", (1280, 720), (1218618, 553295, 606868036, 367486055, 18523856550493), "5844f7335f33"),
    ],
)
def test_real_raw_files(shared, name, size, sums, digest):
    recording = open_recording(shared / "real/prophesee_raw" / name)
    t_ns, x, y, polarity = contents(recording)[0]
    assert (recording.rig.cameras[0].width, recording.rig.cameras[0].height) == size
    assert (len(t_ns), polarity.sum(), x.sum(), y.sum(), (t_ns // 1000).sum()) == sums
    assert hashlib.sha3_224((t_ns // 1000).astype("<u8").tobytes()).hexdigest().startswith(digest)


def test_damaged_timestamp_files_raise_only_input_errors(tmp_path):
    random, refused = np.random.default_rng(0), 0
    write_images(tmp_path)
    for trial in range(200):
        text = np.array(
            list(["16.78 8.png\n16.82 9.png\n16.86 10.png", "t,file\n1,8.png\n2,9.png\n3,10.png"][trial % 2])
        )
        text[random.integers(len(text), size=2)] = random.choice(list('09e.,;-"# \n/\u0663'), 2)
        (tmp_path / "timestamps.txt").write_text("".join(text), encoding="utf-8")
        try:
            assert (np.diff([frame.t_ns for frame in open_recording(tmp_path).messages()]) > 0).all()
        except InputError:
            refused += 1
    assert 50 < refused < 200


def test_a_folder_of_depth_images_joins_its_frames(tmp_path):
    write_images(tmp_path / "rgb")
    (tmp_path / "depth").mkdir()
    for name, values in (("1.png", np.uint16(1500)), ("2.tif", np.float32(2.5)), ("10.png", np.uint16(0))):
        cv2.imwrite(str(tmp_path / "depth" / name), np.full((24, 32), values))
    (tmp_path / "times.txt").write_text("1.0\n1.1\n1.2\n")
    camera = "images: rgb, depth_images: depth, timestamps: times.txt, lens: {fx: 30, fy: 30, cx: 16, cy: 12}"
    (rig := tmp_path / "rig.yaml").write_text(f"version: 1\ncameras:\n f: {{{camera}}}\n")

    def depths(**options):
        return [one for one in open_recording(rig, **options).messages() if isinstance(one, Depth)]

    assert open_recording(rig).rig.dimensions == 3 and not depths(use_depth=False)
    np.testing.assert_allclose(
        [(d.t_ns / 1e9, d.depth_m[0, 0]) for d in depths()], [(1, 1.5), (1.1, 2.5), (1.2, np.nan)], 1e-6
    )
    cv2.imwrite(str(tmp_path / "depth/1.png"), np.ones((24, 32), np.uint8))
    with pytest.raises(InputError, match=r"not the uint8 of .*1\.png"):
        depths()
    (tmp_path / "depth/1.png").unlink()
    with pytest.raises(InputError, match="has 2 depth images, but camera f has 3 frames"):
        depths()
