"""Caliscope's camera_array.toml and earlier config.toml, and Anipose's calibration.toml."""

import re
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.rigs.calibrations.fields import Calibrated, image_size, lens_from_matrix, numbers, pose, reading


def read(document: dict[str, Any]) -> list[Calibrated]:
    sections = document.get("cameras")
    if not isinstance(sections, dict):
        sections = {key[4:]: section for key, section in document.items() if re.fullmatch(r"cam_\d+", key)}
    if not sections:
        raise InputError("there are no [cameras.N] or [cam_N] sections")
    return [_camera(key, section) for key, section in sections.items()]


def _camera(key: str, section: dict[str, Any]) -> Calibrated:
    with reading(f"camera {key}"):
        name = str(section.get("name", f"cam_{key}"))
        camera = Calibrated(name, int(key), image_size(section, "size"), None, origin="world")
        camera.states_metres = "name" not in section  # Anipose keeps the unit in which the board was described
        if isinstance(section.get("matrix"), list):
            distortion = numbers(section, "distortions", 4, 5, 8, 12, 14)
            model = "equidistant" if section.get("fisheye") else None
            camera.lens = lens_from_matrix(numbers(section, "matrix", 9), distortion, model)
        if isinstance(section.get("rotation"), list):
            camera.origin_from_camera = np.linalg.inv(pose(section, "rotation", "translation"))
        return camera
