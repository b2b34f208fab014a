"""Accuracy on recordings that the simulator did not make. `pytest -s` prints the figures."""

import numpy as np
import pytest

from mer_tracker_ros import Lens, Query, track
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth


def test_reference_recordings(shared):
    scenes = [shared / "reference" / name for name in ("drop", "rotor", "whip", "jelly")]
    scores = [score_3d(Truth.read(s / "truth.npz"), track(s / "bag", queries=s / "queries.csv")) for s in scenes]
    assert np.mean([score["AJ"] for score in scores]) >= 75
    assert min(score["still_AJ"] for score in scores) >= 90


def test_corners_follow_a_slider(shared):
    """A still point keeps its undistorted row, and its column moves by fx / depth for each metre of travel."""
    folder = shared / "real" / "ec_slider_depth"
    tracks, calibration, rail = track(folder), np.loadtxt(folder / "calib.txt"), np.loadtxt(folder / "groundtruth.txt")
    rays, t_s = Lens(*calibration[:4], distortion=tuple(calibration[4:])).rays(tracks.uv), tracks.t_ns / 1e9
    undistorted = rays[..., :2] / rays[..., 2:] * calibration[:2]
    model = np.column_stack([np.ones(len(t_s)), -calibration[0] * np.interp(t_s, rail[:, 0], rail[:, 1])])
    at_frame = np.abs(t_s[:, None] - np.loadtxt(folder / "images.txt", usecols=0)).min(axis=1) <= 1 / 300
    results = []
    for n in np.flatnonzero(tracks.visible.sum(axis=0) >= 150):
        seen, (u, v) = tracks.visible[:, n], undistorted[:, n].T
        fit = np.linalg.lstsq(model[seen & at_frame], u[seen & at_frame], rcond=None)[0]
        error_px = np.hypot(model @ fit - u, v - np.median(v[seen & at_frame]))
        results.append((np.median(error_px[seen & at_frame]), np.median(error_px[seen & ~at_frame]), 1 / fit[1]))
    at_frames_px, between_px, depth_m = np.transpose(results)
    good = (at_frames_px < 0.5) & (between_px < 0.5) & (depth_m > 0.3) & (depth_m < 5)
    print(f"{good.sum()} good of {len(good)} long tracks; medians {np.median(results, axis=0).round(2)}")
    assert good.sum() >= 80
    assert np.median(between_px) < 0.5


@pytest.mark.parametrize("settings", [{}, {"fusion": "mer"}, {"preset": "accurate"}])
def test_corners_of_a_hand_held_board(shared, tmp_path, settings):
    folder = shared / "real" / "charuco_4cam"
    videos = folder / "calibration" / "extrinsic"
    cameras = ", ".join(f"cam_{n}: {{video: cam_{n}.mp4}}" for n in range(4))
    (tmp_path / "rig.yaml").write_text(
        f"version: 1\nrecording: {videos}\ncalibration: {folder / 'camera_array.toml'}\n"
        f"timestamps: timestamps.csv\ncameras: {{{cameras}}}\n"
    )
    stamps = np.loadtxt(videos / "timestamps.csv", delimiter=",", skiprows=1)
    labels = np.loadtxt(videos / "CHARUCO" / "xyz_CHARUCO.csv", delimiter=",", skiprows=1, usecols=(0, 2, 3, 4, 5))
    t_ns = np.array([round(stamps[stamps[:, 0] == index, 2].mean() * 1e9) for index in labels[:, 0]])
    corners, first = np.unique(labels[:, 1].astype(int), return_index=True)
    queries = [Query(int(n), int(t_ns[row]), tuple(labels[row, 2:])) for n, row in zip(corners, first, strict=True)]
    tracks = track(tmp_path / "rig.yaml", queries=queries, **settings)
    ticks, columns = np.abs(t_ns[:, None] - tracks.t_ns).argmin(axis=1), np.searchsorted(tracks.ids, labels[:, 1])
    error_m = np.nan_to_num(np.linalg.norm(tracks.xyz[ticks, columns] - labels[:, 2:], axis=1), nan=1)
    print(f"median and 90th percentile: {np.percentile(error_m * 1000, [50, 90]).round(1)} mm")
    assert len(queries) == 12
    assert np.median(error_m) < 0.01
