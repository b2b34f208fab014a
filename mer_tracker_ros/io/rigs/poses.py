"""Poses from files, checked to be rigid."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mer_tracker_ros.errors import InputError

_ROUNDING = 0.01  # people type rotations to two or three places


def pose_from_quaternion(translation: Sequence[float], xyzw: Sequence[float]) -> np.ndarray:
    length = math.hypot(*xyzw)
    if not (abs(length - 1) <= _ROUNDING and math.isfinite(sum(translation))):
        raise InputError("a pose needs a finite translation and a quaternion of length 1")
    x, y, z, w = (part / length for part in xyzw)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), translation[0]],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), translation[1]],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), translation[2]],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def pose_from_matrix(translation: ArrayLike, rotation: ArrayLike) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    if np.isfinite(pose).all():
        left, stretch, right = np.linalg.svd(pose[:3, :3])
        pose[:3, :3] = left @ right
        if np.abs(stretch - 1).max() <= _ROUNDING and np.linalg.det(pose) > 0:
            return pose
    raise InputError("a pose needs a finite translation and a rotation matrix that neither stretches nor mirrors")
