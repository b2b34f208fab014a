import re

import cv2
import numpy as np
import pytest
import yaml
from small_bags import T0, image, tf, two_cameras, write_bag

from mer_tracker_ros import InputError, Lens, open_recording
from mer_tracker_ros.io.rigs.calibrations import read_calibration

TURN = cv2.Rodrigues(np.array([0, 0.1, 0]))[0]
B_FROM_A = np.block([[TURN, np.array([[-0.3], [0], [0]])], [np.eye(4)[3]]])
K = [40, 0, 15, 0, 41, 11, 0, 0, 1]
LENS = Lens(40, 41, 15, 11, "plumb_bob", (0.1, 0.01, 0, 0, 0))


def kalibr(**more):
    one = {"camera_model": "pinhole", "distortion_model": "radtan", "distortion_coeffs": [0.1, 0.01, 0, 0]}
    one |= {"intrinsics": [40, 41, 15, 11], "resolution": [32, 24]}
    second = one | {"rostopic": "/b/image_raw", "T_cn_cnm1": B_FROM_A.tolist(), "timeshift_cam_imu": -0.004} | more
    return yaml.safe_dump({"cam0": one | {"rostopic": "/a/image_raw"}, "cam1": second}, default_flow_style=None)


def anipose(scale=1):
    return "".join(
        f'[cam_{n}]\nname = "{name}"\nsize = [32, 24]\nmatrix = {np.reshape(K, (3, 3)).tolist()}\n'
        f"distortions = [0.1, 0.01, 0, 0, 0]\nrotation = [0, {turn}, 0]\ntranslation = [{x * scale}, 0, 0]\n"
        for n, (name, turn, x) in enumerate([("B", 0.1, -0.3), ("A", 0, 0)])
    )


def opencv_pair(terms=5):
    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for n in "12":
        storage.write(f"M{n}", np.reshape(K, (3, 3)).astype(float))
        storage.write(f"D{n}", np.array([LENS.distortion[:terms]]))
    storage.write("R", TURN)
    storage.write("T", B_FROM_A[:3, 3:].copy())
    return storage.releaseAndGetString()


def camera_info(baseline=0.0, turn=TURN, size=(32, 24)):
    matrices = {"camera_matrix": K, "distortion_coefficients": list(LENS.distortion)}
    matrices["rectification_matrix"] = turn.ravel().tolist()
    matrices["projection_matrix"] = [35, 0, 16, -35 * baseline, 0, 35, 12, 0, 0, 0, 1, 0]
    plain = {"image_width": size[0], "image_height": size[1], "distortion_model": "plumb_bob"}
    return yaml.safe_dump(plain | {key: {"data": data} for key, data in matrices.items()})


@pytest.fixture
def rig_of(tmp_path):
    """Opens a bag of cameras a and b with these files; the last is given as the rig file."""

    def opened(files, records=None, **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        bag = write_bag(tmp_path / f"bag{len(list(tmp_path.iterdir()))}", records or two_cameras(2))
        return open_recording(bag, rig_file=tmp_path / name, **options).rig

    return opened


IDS = "cameras: {a: {cam_id: 0}, b: {cam_id: 1}}"


@pytest.mark.parametrize(
    "files",
    [
        {"chain.yaml": kalibr()},
        {"chain.yaml": "\ufeff%YAML:1.0\r\n" + kalibr().replace("\n", "\r\n")},
        {"anipose.toml": anipose()},
        {"mm.toml": anipose(1000), "rig.yaml": "version: 1\ncalibration: mm.toml\ncalibration_unit: mm"},
        {"pair.yml": opencv_pair(), "rig.yaml": f"version: 1\ncalibration: pair.yml\n{IDS}"},
    ],
    ids=range(5),
)
def test_every_format_gives_the_same_pair(rig_of, files):
    a, b = rig_of(files).cameras
    assert np.array_equal(a.lens.packed, LENS.packed) and np.array_equal(b.lens.packed, LENS.packed)
    assert np.linalg.solve(b.world_from_camera, a.world_from_camera) == pytest.approx(B_FROM_A)


def test_a_chain_hangs_on_its_first_camera_in_tf_and_brings_its_time_shift(rig_of):
    rig = rig_of({"chain.yaml": kalibr()})
    assert (rig.frame, rig.cameras[0].world_from_camera[0, 3]) == ("world", pytest.approx(1.1))
    assert [camera.late_ns for camera in rig.cameras] == [0, 4_000_000]


@pytest.mark.parametrize("topic", ["image_raw", "image_rect"])
def test_a_ros_stereo_pair_is_placed_by_r_and_p(rig_of, topic):
    files = {"l.yaml": camera_info(0, np.eye(3)), "r.yaml": camera_info(0.3)}
    files["rig.yaml"] = "version: 1\ncameras: {a: {calibration: l.yaml}, b: {calibration: r.yaml}}"
    a, b = rig_of(files, [(f"/{name}/{topic}", T0, image()) for name in "ab"]).cameras
    assert (a.world_from_camera, b.world_from_camera[:3, 3]) == (pytest.approx(np.eye(4)), pytest.approx([0.3, 0, 0]))
    assert b.world_from_camera[:3, :3] == pytest.approx(TURN if topic == "image_raw" else np.eye(3))
    assert b.lens == (LENS if topic == "image_raw" else Lens(35, 35, 16, 12))


def test_binning_and_a_region_change_the_lens_of_a_file(rig_of):
    rig = "version: 1\ncameras: {a: {calibration: full.yaml, binning: 2, roi_offset: [3, 1]}}"
    records = [("/a/image_raw", T0, image()), ("/tf_static", T0, tf(("world", "a", 2)))]
    (a,) = rig_of({"full.yaml": camera_info(size=(100, 80)), "rig.yaml": rig}, records).cameras
    assert (a.lens.fx, a.lens.cx, a.lens.cy, a.world_from_camera[0, 3]) == (20, 6, 5, 2)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"c.yaml": kalibr(camera_model="ds")}, "cam1: the model ds-radtan is not one of"),
        ({"c.yaml": kalibr(intrinsics=[40, 41, 15])}, "cam1: intrinsics must hold 4"),
        ({"c.yaml": kalibr(resolution=[64, 48])}, "b is 32x24, but .* 64x48; check its size, binning"),
        ({"c.yaml": kalibr().replace("/image_raw", "x/image")}, r"a needs a cam_id .* 0 \(/ax/image\)"),
        ({"c.toml": anipose(1000)}, "299 apart, in no stated unit"),
        ({"c.yml": opencv_pair()}, r"a needs a cam_id .* 0 \(left\), 1 \(right\)"),
        ({"c.yml": opencv_pair(4)}, "D1 has 4 terms; add distortion_model"),
        ({"c.yml": "a: 1", "rig.yaml": "version: 1\ncalibration: c.yml"}, "not a calibration from Kalibr"),
    ],
    ids=range(8),
)
def test_a_calibration_that_does_not_fit_is_refused(rig_of, files, cause):
    with pytest.raises(InputError, match=cause):
        rig_of(files)


@pytest.mark.parametrize("name", ["kalibr.yaml", "anipose.toml", "opencv_pair.yml", "camera_info.yaml"])
def test_damaged_calibrations_raise_only_input_errors(tmp_path, name):
    random, path, refused = np.random.default_rng(0), tmp_path / name, 0
    words = re.findall(r"[\w.]+|\W", globals()[path.stem]())
    for _ in range(150):
        damaged = np.array(words, object)
        damaged[random.choice([n for n, word in enumerate(words) if word.strip()])] = random.choice(
            ["", "0", "-1", "nan", "1e999", "1e200", "[]", "{}", "[[1]]", "x", ":", "\n", "cam0"]
        )
        path.write_text("".join(damaged))
        try:
            assert all(np.isfinite(one.lens.fx) for one in read_calibration(path) if one.lens)
        except InputError as error:
            refused += "\n" not in str(error)
    assert refused > 50


def test_the_omni_model_is_a_pinhole_behind_a_sphere():
    xi, terms = 1.79, (-0.06, 0.17, 7e-4, 6e-4)
    lens = Lens(533, 534, 254, 256, "omni", (*terms, xi))
    rays = np.random.default_rng(0).normal((0, 0, 1), 0.6, (500, 3))
    rays = rays[rays[:, 2] > -0.1] / np.linalg.norm(rays[rays[:, 2] > -0.1], axis=1, keepdims=True)
    matrix = np.array([[533, 0, 254], [0, 534, 256], [0, 0, 1.0]])
    expected = cv2.projectPoints(rays, np.zeros(3), np.array([0, 0, xi]), matrix, np.array(terms))[0][:, 0]
    np.testing.assert_allclose(lens.project(3 * rays), expected, atol=1e-6)
    np.testing.assert_allclose(lens.rays(expected), rays, atol=1e-6)
    assert np.isnan(lens.project([0.1, 0, -1])).all()


@pytest.mark.parametrize(
    ("name", "model", "size", "fx", "steps_m"),
    [
        ("kalibr_equidistant/euroc_camchain.yaml", "equidistant", (752, 480), 461.342, [0.11007]),
        ("kalibr_radtan/kaist_vio_imucam_chain.yaml", "plumb_bob", (640, 480), 380.923, [0.04996]),
        ("kalibr_radtan/euroc_mav_imucam_chain.yaml", "plumb_bob", (752, 480), 458.654, [0.11008]),
        ("kalibr_omni/camchain-imucam-imucalib.yaml", "omni", (512, 512), 533.341, [0.10098]),
        ("ros_camera_info/camera_info.yaml", "plumb_bob", (640, 480), 438.783, []),
        ("opencv/left_intrinsics.yml", "plumb_bob", (640, 480), 535.916, []),
        ("opencv/intrinsics.yml", "plumb_bob", None, 534.803, []),
        ("dsec/cam_to_cam.yaml", "plumb_bob", (640, 480), 556.718, [0.04576, 0.50916, 0.04792]),
    ],
)
def test_real_calibrations(shared, name, model, size, fx, steps_m):
    cameras = read_calibration(shared / "real/calibrations" / name)
    first, places = cameras[0], [one.origin_from_camera[:3, 3] for one in cameras if one.origin_from_camera is not None]
    assert (first.lens.model, first.size, first.lens.fx) == (model, size, pytest.approx(fx, abs=1e-3))
    assert np.linalg.norm(np.diff(np.reshape(places, (-1, 3)), axis=0), axis=1) == pytest.approx(steps_m, abs=1e-5)
    assert round(first.late_ns / 1e6) == (30 if "kaist" in name else 0)
    assert "ros" not in name or first.rectified_lens.fx == pytest.approx(393.654, abs=1e-3)


def test_a_real_chain_that_contradicts_itself_is_refused(shared):
    with pytest.raises(InputError, match="cam1: T_cam_imu contradicts T_cn_cnm1"):
        read_calibration(shared / "real/calibrations/kalibr_omni/quad_cam_calib-camchain-imucam.yaml")
