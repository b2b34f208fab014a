"""ROS camera_info files, and what OpenCV's calibration samples write for one camera or a pair."""

import re
from typing import Any

import numpy as np

from mer_tracker_ros.io.rigs.calibrations.fields import (
    Calibrated,
    image_size,
    lens_from_matrix,
    numbers,
    pose,
    reading,
    turn,
)

_MATRIX = re.compile(r"(camera_?matrix|K|M)_?([12]?)", re.IGNORECASE)
_DISTORTION = re.compile(r"(distortion_?coefficients|dist_?coeffs|D)_?([12]?)", re.IGNORECASE)


def matrix_keys(document: dict[str, Any], pattern: re.Pattern[str] = _MATRIX) -> dict[str, str]:
    """By the digit that ends them, if any."""
    return dict(sorted((found[2], key) for key in document if (found := pattern.fullmatch(key))))


def read(document: dict[str, Any]) -> list[Calibrated]:
    with reading("the file"):
        cameras = [_camera(document, number, digit) for number, digit in enumerate(matrix_keys(document))]
        if len(cameras) == 2 and "R" in document and "T" in document:
            cameras[0].origin_from_camera = np.eye(4)
            cameras[1].origin_from_camera = np.linalg.inv(pose(document, "R", "T"))
    return cameras


def _camera(document: dict[str, Any], number: int, digit: str) -> Calibrated:
    distortion_key = matrix_keys(document, _DISTORTION).get(digit, f"D{digit}" if digit else "distortion_coefficients")
    distortion = numbers(document, distortion_key, 0, 4, 5, 8, 12, 14)
    model = "equidistant" if document.get("fisheye_model") == "1" else document.get("distortion_model", "").lower()
    if len(distortion) == 4 and distortion.any() and not model:
        raise ValueError(f"{distortion_key} has 4 terms; add distortion_model: equidistant (fisheye) or plumb_bob")
    lens = lens_from_matrix(numbers(document, matrix_keys(document)[digit], 9), distortion, model)
    name = str(document.get("camera_name", ["left", "right"][number] if digit else "camera"))
    camera = Calibrated(name, number, _size(document), lens, states_metres=False)
    projection, rotation = (f"P{digit}", f"R{digit}") if digit else ("projection_matrix", "rectification_matrix")
    if projection in document and (matrix := numbers(document, projection, 12)).any():
        camera.rectified_lens = lens_from_matrix(matrix, np.zeros(0))
        camera.rectified_from_raw = turn(document, rotation)
        if not digit:  # the second camera of a ROS stereo pair has its baseline in P
            camera.origin, camera.origin_from_camera = "stereo", camera.rectified_from_raw.copy()
            camera.origin_from_camera[:2, 3] = -matrix[[3, 7]] / matrix[[0, 5]]
    return camera


def _size(document: dict[str, Any]) -> tuple[int, int] | None:
    if "image_width" not in document:
        return image_size(document, "image_size") if "image_size" in document else None
    return int(numbers(document, "image_width", 1)[0]), int(numbers(document, "image_height", 1)[0])
