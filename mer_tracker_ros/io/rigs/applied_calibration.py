"""Which camera of a calibration file is which camera of a recording, and what that gives it."""

import logging
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.bag_cameras import base_topic
from mer_tracker_ros.io.rigs.calibrations import Calibrated, read_calibration
from mer_tracker_ros.io.rigs.rig_file import CameraEntry, RigFile
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.messages import Transform

logger = logging.getLogger(__name__)

IMU_FRAME = "calibration_imu"
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_MAX_LIKELY_M = 10.0
_Pairs = list[tuple[FoundCamera, Calibrated]]


def apply_calibrations(cameras: list[FoundCamera], settings: RigFile) -> list[Transform]:
    """Changes the cameras, and returns the static transforms that hold their new poses."""
    by_file: dict[Path, list[FoundCamera]] = {}
    for camera in cameras:
        entry = settings.entry(camera.name)
        if (path := entry.calibration or settings.calibration) and not (entry.lens and entry.pose):
            by_file.setdefault(path, []).append(camera)
    groups: dict[Path | None, _Pairs] = {}
    for path, users in by_file.items():
        for camera, calibrated in _paired(users, _in_metres(path, settings.calibration_unit), settings, path):
            entry = settings.entry(camera.name)
            camera.late_ns = calibrated.late_ns
            if not entry.lens:
                _give_lens(camera, calibrated, entry, path)
            if calibrated.origin_from_camera is not None and not entry.pose:
                groups.setdefault(None if calibrated.origin == "stereo" else path, []).append((camera, calibrated))
    return [edge for pairs in groups.values() for edge in _placed(pairs)]


def _in_metres(path: Path, unit: str | None) -> list[Calibrated]:
    calibration = read_calibration(path)
    poses = [one.origin_from_camera for one in calibration if one.origin_from_camera is not None]
    span = np.ptp([pose[:3, 3] for pose in poses], axis=0).max() if poses else 0
    if unit is None and span > _MAX_LIKELY_M and not calibration[0].states_metres:
        raise InputError(
            f"{path} puts cameras {span:.0f} apart, in no stated unit; "
            "name it in a rig file with calibration_unit: mm, cm or m"
        )
    for pose in poses:
        pose[:3, 3] *= _METRES[unit or "m"]
    return calibration


def _paired(cameras: list[FoundCamera], calibration: list[Calibrated], settings: RigFile, path: Path) -> _Pairs:
    pairs: _Pairs = []
    unmatched = []
    for camera in cameras:
        entry = settings.entry(camera.name)
        is_only_one = len(calibration) == 1 and len(cameras) == 1 and entry.cam_id is None
        match = calibration[0] if is_only_one else _match(camera, entry, calibration)
        if match is None and (entry.cam_id is not None or entry.calibration):
            raise _unmatched(camera, entry, calibration, path)
        if match is None:
            unmatched.append(camera)
            camera.why_no_lens = str(_unmatched(camera, entry, calibration, path))
        elif rivals := [other.name for other, taken in pairs if taken is match]:
            raise InputError(f"{rivals[0]} and {camera.name} both match {match.name} in {path}; give each its cam_id")
        else:
            pairs.append((camera, match))
    if unmatched and not pairs:
        raise _unmatched(unmatched[0], settings.entry(unmatched[0].name), calibration, path)
    for camera in unmatched:
        if camera.lens:
            logger.warning(f"camera {camera.name} is not in {path}, and keeps the recording's calibration")
    return pairs


def _match(camera: FoundCamera, entry: CameraEntry, calibration: list[Calibrated]) -> Calibrated | None:
    """By cam_id; else by topic, if both sides have them; else by name, or by the number that ends it."""
    if entry.cam_id is not None:
        found = [one for one in calibration if one.number == entry.cam_id]
    elif camera.topics and any(one.topic for one in calibration):
        found = [one for one in calibration if _has_topic(camera, one)] or [
            one for one in calibration if one.topic and base_topic(one.topic).rpartition("/")[0] == f"/{camera.name}"
        ]
    else:
        found = [one for one in calibration if one.name.lower() == camera.name.lower()]
        number = entry.number(camera.name)
        # Anipose numbers its sections from 0 whatever the cameras are called.
        is_named_by_number = all(CameraEntry().number(one.name) is not None for one in calibration)
        found = found or [o for o in calibration if is_named_by_number and CameraEntry().number(o.name) == number]
    return found[0] if len(found) == 1 else None


def _has_topic(camera: FoundCamera, calibrated: Calibrated) -> bool:
    return bool(calibrated.topic and base_topic(calibrated.topic) in map(base_topic, camera.topics))


def _unmatched(camera: FoundCamera, entry: CameraEntry, calibration: list[Calibrated], path: Path) -> InputError:
    known = ", ".join(f"{one.number} ({one.topic or one.name})" for one in calibration)
    if entry.cam_id is not None:
        return InputError(f"camera {camera.name} is cam_id {entry.cam_id}, but {path} has only {known}")
    return InputError(f"camera {camera.name} needs a cam_id in a rig file: {path} has {known}")


def _give_lens(camera: FoundCamera, calibrated: Calibrated, entry: CameraEntry, path: Path) -> None:
    lens = calibrated.lens
    if not _is_rectified(camera, calibrated):
        camera.frame_from_camera = None if lens and camera.is_rectified else camera.frame_from_camera
    elif calibrated.rectified_lens:
        lens = calibrated.rectified_lens
        if camera.lens is None:
            camera.frame_from_camera = calibrated.rectified_from_raw.T
    elif lens and any(lens.distortion):
        raise InputError(
            f"camera {camera.name}'s images are rectified, but {path} describes raw ones; "
            "track the raw images, or set rectified: false"
        )
    if lens is None:
        return
    binning, (left, top) = entry.binning or 1, entry.roi_offset or (0, 0)
    if calibrated.size and not camera.why_unusable:
        width, height = calibrated.size
        fits = left + camera.width * binning <= width and top + camera.height * binning <= height
        if not (fits if entry.roi_offset else (camera.width, camera.height) == (width // binning, height // binning)):
            raise InputError(
                f"{camera.name} is {camera.width}x{camera.height}, but {path} is for {width}x{height}; "
                "check its size, binning and roi_offset in a rig file"
            )
    camera.lens = lens.cropped(left, top, binning, binning)


def _is_rectified(camera: FoundCamera, calibrated: Calibrated) -> bool:
    """Beyond the images that were calibrated, which may have been rectified ones themselves."""
    return camera.is_rectified and not _has_topic(camera, calibrated)


def _placed(pairs: _Pairs) -> list[Transform]:
    """Poses that are only relative hang on the first camera's own frame, so that TF can still carry the rig."""
    pairs = sorted(pairs, key=lambda pair: (pair[1].number, _pose(pair[1])[:3, 3].any()))
    (first, first_calibrated), origin = pairs[0], pairs[0][1].origin
    if origin == "stereo" and [_pose(one)[:3, 3].any() for _, one in pairs] != [False, True]:
        return []
    parent, parent_from_origin, edges = "world", np.eye(4), []
    if origin != "world":
        parent = first.own_frame
        parent_from_origin = np.linalg.inv(_pose(first_calibrated))
    if origin == "imu":
        edges.append(Transform(parent, IMU_FRAME, parent_from_origin))
    for camera, calibrated in pairs:
        raw_from_image = calibrated.rectified_from_raw.T if _is_rectified(camera, calibrated) else np.eye(4)
        edges.append(camera.placed(parent, parent_from_origin @ _pose(calibrated) @ raw_from_image))
    return edges


def _pose(calibrated: Calibrated) -> np.ndarray:
    assert calibrated.origin_from_camera is not None
    return calibrated.origin_from_camera
