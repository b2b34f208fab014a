"""Caliscope's calibration: camera_array.toml, or the config.toml of earlier versions."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.poses import pose_from_matrix

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Calibrated:
    size: tuple[int, int]
    lens: Lens | None
    world_from_camera: np.ndarray | None


def read_caliscope(path: Path) -> dict[int, Calibrated]:
    """By cam_id. A camera that is only partly calibrated lacks its lens or its pose."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not a Caliscope calibration in TOML: {error}") from None
    sections = document.get("cameras")
    if not isinstance(sections, dict):
        sections = {key[4:]: section for key, section in document.items() if key.startswith("cam_")}
    cameras = {}
    for key, section in sections.items():
        try:
            cameras[int(key)] = _calibrated(section)
        except KeyError as error:
            raise InputError(f"{path}: camera {key} has no {error}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: camera {key}: {error}") from None
    if not cameras:
        raise InputError(f"{path} has no [cameras.N] or [cam_N] sections")
    return cameras


def _calibrated(section: dict[str, Any]) -> Calibrated:
    width, height = section["size"]
    lens = world_from_camera = None
    if isinstance(section.get("matrix"), list):
        fx, fy, cx, cy = np.array(section["matrix"], float).reshape(9)[[0, 4, 2, 5]].tolist()
        distortion = tuple(np.array(section["distortions"], float).ravel().tolist())
        pinhole_model = "plumb_bob" if len(distortion) <= 5 else "rational_polynomial"
        lens = Lens(fx, fy, cx, cy, "equidistant" if section.get("fisheye") else pinhole_model, distortion)
    if isinstance(section.get("rotation"), list):
        rotation = np.array(section["rotation"], float)
        rotation = cv2.Rodrigues(rotation.ravel())[0] if rotation.size == 3 else rotation.reshape(3, 3)
        camera_from_world = pose_from_matrix(np.array(section["translation"], float).reshape(3), rotation)
        world_from_camera = np.linalg.inv(camera_from_world)
    return Calibrated((width, height), lens, world_from_camera)
