import cv2
import numpy as np
import pytest
from small_bags import two_cameras, write_bag
from waved_board import BOARD, write_waved_board

from mer_tracker_ros import open_recording
from mer_tracker_ros.calibration.board import CornerFinder
from mer_tracker_ros.cli.main import main
from mer_tracker_ros.io.rigs.rig_file import read_rig_file


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_a_waved_board_gives_lenses_poses_and_time_offsets(tmp_path):
    late_ms, out = {"rgb0": 0, "event0": 3, "rgb1": -8}, tmp_path / "rig.yaml"
    cameras = write_waved_board(tmp_path / "bag", late_ms, 4, 480, 360, render_hz=400)
    assert run("calibrate", tmp_path / "bag", "--square-mm", 70, "--out", out) == 0
    rig = open_recording(tmp_path / "bag", rig_file=out).rig
    assert rig.frame == "rgb0" and "Median px" in out.read_text()
    for true in cameras:
        found = rig.cameras[rig.index(true.name)]
        error = np.linalg.solve(true.world_from_camera, cameras[0].world_from_camera @ found.world_from_camera)
        assert np.degrees(np.linalg.norm(cv2.Rodrigues(error[:3, :3])[0])) < 0.15  # four seconds are few
        assert np.linalg.norm(error[:3, 3]) < 0.002
        assert found.late_ns / 1e6 == pytest.approx(late_ms[true.name], abs=0.5)
        assert found.lens.packed[:4] == pytest.approx(true.lens.packed[:4], abs=1.5)


def test_the_printed_board_is_the_one_that_is_looked_for(tmp_path):
    assert run("board", tmp_path / "board.png") == 0
    picture = cv2.resize(
        cv2.imread(str(tmp_path / "board.png"), 0), None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA
    )
    expected = BOARD.corners_m[:, :2] / BOARD.square_m * 60 + 29.5
    for image in (picture, 255 - picture):
        assert CornerFinder(BOARD).find(image) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "camera a saw the 6x5 board 0 times"),
        ("--board 6by5", "--board must read like 6x5"),
        ("--dictionary 3x3", "'3x3' is not one of"),
        ("--fisheye c", "there is no camera 'c'"),
        ("--out earlier.yaml", "earlier.yaml exists"),
    ],
)
def test_what_cannot_be_calibrated_is_named_and_nothing_is_written(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "earlier.yaml").write_text("kept")
    assert run("calibrate", write_bag(tmp_path / "bag", two_cameras()), "--square-mm", 70, *options.split()) == 1
    assert cause in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.glob("*.yaml")] == ["kept"]


def reprojection_px(rig_file, labels, times_s):
    """The median error of the supplied detections, each moved to a common time and triangulated."""
    rig, entries = open_recording(rig_file).rig, read_rig_file(rig_file).cameras
    late_s = np.array([(entries[name].late_ms or 0) / 1000 for name in rig.names])
    common_s, pixels, across, origins = times_s.mean(axis=0) - np.median(late_s), [], [], []
    for camera, uv, t_s, late in zip(rig.cameras, labels, times_s, late_s, strict=True):
        moved = [np.interp(common_s + late, t_s, column, np.nan, np.nan) for column in uv.reshape(len(uv), -1).T]
        pixels.append(np.transpose(moved).reshape(-1, 2))
        rays = camera.lens.rays(pixels[-1]) @ camera.world_from_camera[:3, :3].T
        across.append(np.nan_to_num(np.eye(3) - rays[:, :, None] * rays[:, None]))
        origins.append(camera.world_from_camera[:3, 3])
    xyz = np.einsum("nij,nj->ni", np.linalg.pinv(sum(across)), np.einsum("cnij,cj->ni", across, origins))
    xyz[np.isfinite(pixels).all(axis=2).sum(axis=0) < 2] = np.nan
    seen = [c.lens.project((xyz - c.world_from_camera[:3, 3]) @ c.world_from_camera[:3, :3]) for c in rig.cameras]
    return np.nanmedian(np.linalg.norm(np.array(seen) - pixels, axis=2))


@pytest.mark.parametrize("options", [[], ["--keep-times"]])
def test_real_webcams_reproject_better_than_with_their_supplied_calibration(shared, tmp_path, options):
    session = shared / "real/charuco_4cam"
    folder, cameras = session / "calibration/extrinsic", ", ".join(f"cam_{n}: {{video: cam_{n}.mp4}}" for n in range(4))
    text = f"version: 1\nrecording: {folder}\ntimestamps: timestamps.csv\ncameras: {{{cameras}}}\n"
    bare, supplied, ours = (tmp_path / f"{name}.yaml" for name in ("bare", "supplied", "ours"))
    bare.write_text(text)
    supplied.write_text(f"{text}calibration: {session / 'camera_array.toml'}")
    assert run("calibrate", bare, "--board", "4x5", "--square-mm", 54, "--out", ours, *options) == 0
    stamps = np.loadtxt(folder / "timestamps.csv", delimiter=",", skiprows=1)
    rows, labels = (
        np.loadtxt(folder / "CHARUCO/xy_CHARUCO.csv", delimiter=",", skiprows=1),
        np.full((4, 57, 12, 2), np.nan),
    )
    labels[rows[:, 1].astype(int), rows[:, 0].astype(int) - 35, rows[:, 3].astype(int)] = rows[:, 4:6]
    times_s = np.array([np.sort(stamps[stamps[:, 1] == n, 2]) for n in range(4)])
    errors_px = [reprojection_px(file, labels, times_s) for file in (ours, supplied)]
    print(f"median reprojection error: ours {errors_px[0]:.2f} px, supplied {errors_px[1]:.2f} px")
    assert errors_px[0] < errors_px[1]
