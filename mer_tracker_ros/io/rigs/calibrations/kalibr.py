"""Kalibr's camera chains, and DSEC's cam_to_cam.yaml, which holds one."""

import re
from typing import Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.rigs.calibrations.fields import Calibrated, image_size, numbers, reading, turn
from mer_tracker_ros.io.rigs.poses import pose_from_matrix
from mer_tracker_ros.messages import NS_PER_S

_MODELS = {
    ("pinhole", "radtan"): "plumb_bob",
    ("pinhole", "none"): "plumb_bob",
    ("pinhole", "equidistant"): "equidistant",
    ("omni", "radtan"): "omni",
    ("omni", "none"): "omni",
}
_AGREE_DEG, _AGREE_M = 0.2, 0.003  # more than rounding by hand explains


def read(document: dict[str, Any], intrinsics_key: str = "intrinsics") -> list[Calibrated]:
    cameras: list[Calibrated] = []
    for number, name in sorted((int(key[3:]), key) for key in document if re.fullmatch(r"cam\d{1,4}", key)):
        with reading(name):
            section = document[name]
            camera = Calibrated(name, number, image_size(section, "resolution"), _lens(section, intrinsics_key))
            camera.topic = "/" + section["rostopic"].strip("/") if section.get("rostopic") else None
            if "timeshift_cam_imu" in section:  # the IMU's time is the camera's plus the shift
                camera.late_ns = -round(numbers(section, "timeshift_cam_imu", 1)[0] * NS_PER_S)
            _place(camera, section, cameras)
        cameras.append(camera)
    if not cameras:
        raise InputError("there is no cam0")
    return cameras


def read_dsec(document: dict[str, Any]) -> list[Calibrated]:
    with reading("the file"):
        sections, extrinsics = dict(document["intrinsics"]), dict(document["extrinsics"])
        for key in extrinsics:
            if (link := re.fullmatch(r"T_(\d)\d", key)) and f"cam{link[1]}" in sections:
                sections[f"cam{link[1]}"] = {"T_cn_cnm1": extrinsics[key]} | sections[f"cam{link[1]}"]
    cameras = read(sections, "camera_matrix")
    for camera in cameras:
        with reading(camera.name):
            section, number = sections[camera.name], camera.number
            camera.name = f"{section['camera_type']}_{section['camera_location']}"
            if f"camRect{number}" in sections:
                camera.rectified_lens = _lens(sections[f"camRect{number}"], "camera_matrix")
                camera.rectified_from_raw = turn(extrinsics, f"R_rect{number}")
    return cameras


def _lens(section: dict[str, Any], intrinsics_key: str) -> Lens:
    names = section["camera_model"].lower(), section.get("distortion_model", "none").lower()
    if names not in _MODELS:
        raise ValueError(f"the model {'-'.join(names)} is not one of {', '.join(map('-'.join, _MODELS))}")
    distortion = [0.0] * 4 if names[1] == "none" else numbers(section, "distortion_coeffs", 4).tolist()
    *xi, fx, fy, cx, cy = numbers(section, intrinsics_key, 5 if names[0] == "omni" else 4).tolist()
    return Lens(fx, fy, cx, cy, _MODELS[names], (*distortion, *xi))


def _transform(section: dict[str, Any], key: str) -> np.ndarray:
    matrix = numbers(section, key, 16, 12).reshape(-1, 4)
    return pose_from_matrix(matrix[:3, 3], matrix[:3, :3])


def _place(camera: Calibrated, section: dict[str, Any], earlier: list[Calibrated]) -> None:
    """A file may say where a camera is in up to three ways. They must agree."""
    claims = {}
    if "T_cam_imu" in section:
        claims["T_cam_imu"] = np.linalg.inv(_transform(section, "T_cam_imu"))
    if "T_imu_cam" in section:
        claims["T_imu_cam"] = _transform(section, "T_imu_cam")
    camera.origin = earlier[0].origin if earlier else "imu" if claims else "camera"
    if camera.origin != "imu":
        claims = {} if earlier else {"first": np.eye(4)}
    previous = earlier[-1].origin_from_camera if earlier and earlier[-1].number == camera.number - 1 else None
    if "T_cn_cnm1" in section and previous is not None:
        claims["T_cn_cnm1"] = previous @ np.linalg.inv(_transform(section, "T_cn_cnm1"))
    for key, claim in claims.items():
        first_key, camera.origin_from_camera = next(iter(claims.items()))
        gap = np.linalg.solve(claims[first_key], claim)
        gap_deg, gap_m = np.degrees(np.arccos(min((np.trace(gap) - 2) / 2, 1))), np.linalg.norm(gap[:3, 3])
        if not (gap_deg < _AGREE_DEG and gap_m < _AGREE_M):
            raise ValueError(
                f"{first_key} contradicts {key} by {gap_deg:.1f} degrees and {gap_m * 1000:.0f} mm; "
                "delete the one that is wrong from every camera"
            )
