"""Lenses and poses that are near enough for the bundle adjustment to start from."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros.calibration.sightings import Sightings
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.rig import Camera

_VIEWS_FOR_LENS = 30
_MIN_SHARED = 5


def guess_lens(camera: Camera, seen: Sightings, corners_m: np.ndarray, is_fisheye: bool) -> Lens:
    views = [(corners_m[found], uv[found]) for uv in seen.uv for found in [np.isfinite(uv[:, 0])]]
    views = views[:: max(len(views) // _VIEWS_FOR_LENS, 1)]
    points, pixels = ([view[side].astype(np.float32) for view in views] for side in range(2))
    focal, cx, cy = 0.8 * camera.width, (camera.width - 1) / 2, (camera.height - 1) / 2
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_FIX_ASPECT_RATIO
    flags |= cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3
    matrix = np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])
    try:
        matrix = cv2.calibrateCamera(points, pixels, (camera.width, camera.height), matrix, np.zeros(5), flags=flags)[1]
    except cv2.error:
        raise InputError(f"camera {camera.name}'s views of the board give no lens; tilt the board more") from None
    return Lens(matrix[0, 0], matrix[0, 0], cx, cy, "equidistant" if is_fisheye else "plumb_bob")


def camera_from_board(lens: Lens, uv: np.ndarray, corners_m: np.ndarray) -> np.ndarray:
    """NaN if the corners give no pose."""
    rays, pose = lens.rays(uv), np.eye(4)
    found = rays[:, 2] > 0.1
    if found.sum() < 4:
        return pose * np.nan
    flat = rays[found, :2] / rays[found, 2:]
    _, turn, shift = cv2.solvePnP(corners_m[found], flat, np.eye(3), np.zeros(4), flags=cv2.SOLVEPNP_IPPE)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(turn)[0], shift.ravel()
    return pose


def chain_cameras(names: list[str], boards: np.ndarray) -> np.ndarray:
    """[C, 4, 4], each camera from the first. `boards` [C, M, 4, 4] are camera from board, NaN where unseen."""
    seen = np.isfinite(boards).all(axis=(2, 3))
    shared, poses = seen.astype(int) @ seen.T, {0: np.eye(4)}
    while len(poses) < len(names):
        count, old, new = max((shared[a, b], a, b) for a in poses for b in range(len(names)) if b not in poses)
        if count < _MIN_SHARED:
            apart = ", ".join(name for index, name in enumerate(names) if index not in poses)
            raise InputError(
                f"{apart} saw the board together with {', '.join(names[index] for index in poses)} only {count} times; "
                "show it to both at once, and give any large clock offset as late_ms"
            )
        both = seen[old] & seen[new]
        poses[new] = _typical(boards[new, both] @ np.linalg.inv(boards[old, both])) @ poses[old]
    return np.array([poses[index] for index in range(len(names))])


def _typical(poses: np.ndarray) -> np.ndarray:
    """The mean of the half that agree best: a flat board's pose is sometimes mirrored."""
    apart = np.linalg.norm(poses[:, None, :3, :3] - poses[:, :3, :3], axis=(2, 3))
    nearest = poses[np.argsort(apart[np.median(apart, axis=1).argmin()])[: len(poses) // 2 + 1]]
    pose = np.median(nearest, axis=0)
    pose[:3, :3] = Rotation.from_matrix(nearest[:, :3, :3]).mean().as_matrix()
    return np.asarray(pose)
