"""What every calibration format comes down to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.rigs.poses import pose_from_matrix

_MAX_SKEW_PX = 1.0
_MAX_NUMBERS = 16


@dataclass
class Calibrated:
    """One camera. One that is only partly calibrated lacks its lens or its pose."""

    name: str
    number: int
    size: tuple[int, int] | None
    lens: Lens | None
    origin_from_camera: np.ndarray | None = None  # [4, 4]
    # Except in `world`, poses only say where the file's cameras are to each other. A `stereo` pair has two files.
    origin: Literal["world", "imu", "camera", "stereo"] = "camera"
    states_metres: bool = True
    topic: str | None = None
    late_ns: int = 0
    rectified_lens: Lens | None = None
    rectified_from_raw: np.ndarray = field(default_factory=lambda: np.eye(4))


@contextmanager
def reading(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where} has no {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{where}: {error}") from None


def numbers(section: dict[str, Any], key: str, *counts: int) -> np.ndarray:
    """Flat, from a list, a list of rows, or the `data` of a ROS or OpenCV matrix."""
    value = section[key]["data"] if isinstance(section[key], dict) else section[key]
    rows = value if isinstance(value, list) else [value]
    cells = [row if isinstance(row, list) else [row] for row in rows[: _MAX_NUMBERS + 1]]
    try:
        flat = np.array([float(str(cell).replace("\N{MINUS SIGN}", "-")) for row in cells for cell in _plain(row)])
    except ValueError:
        raise ValueError(f"{key} must hold only numbers") from None
    if len(flat) not in counts or not np.isfinite(flat).all():
        raise ValueError(f"{key} must hold {' or '.join(map(str, counts))} finite numbers; it has {len(flat)}")
    return flat


def _plain(row: list[Any]) -> list[Any]:
    if len(row) > _MAX_NUMBERS or any(isinstance(cell, list | dict) for cell in row):
        raise ValueError
    return row


def image_size(section: dict[str, Any], key: str) -> tuple[int, int]:
    width, height = numbers(section, key, 2)
    return int(width), int(height)


def lens_from_matrix(matrix: np.ndarray, distortion: np.ndarray, model: str | None = None) -> Lens:
    """From K or P. Without a model, the count of terms tells which of OpenCV's it is."""
    (fx, skew, cx), (below, fy, cy), bottom = matrix.reshape(3, -1)[:, :3].tolist()
    if abs(skew) > _MAX_SKEW_PX or below or bottom != [0, 0, 1]:
        raise ValueError("a camera matrix must read fx 0 cx, 0 fy cy, 0 0 1")
    model = model or ("plumb_bob" if len(distortion) <= 5 else "rational_polynomial")
    return Lens(fx, fy, cx, cy, model, tuple(distortion.tolist()))


def turn(section: dict[str, Any], key: str) -> np.ndarray:
    """[4, 4], from a rotation matrix or vector."""
    rotation = numbers(section, key, 9, 3)
    return pose_from_matrix(np.zeros(3), cv2.Rodrigues(rotation)[0] if len(rotation) == 3 else rotation.reshape(3, 3))


def pose(section: dict[str, Any], rotation_key: str, translation_key: str) -> np.ndarray:
    return pose_from_matrix(numbers(section, translation_key, 3), turn(section, rotation_key)[:3, :3])
