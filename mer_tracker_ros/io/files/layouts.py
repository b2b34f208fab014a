"""Files and folders that need no rig file, because their layout says what one would."""

from pathlib import Path
from typing import Any

from mer_tracker_ros.io.files.camera_files import images_in
from mer_tracker_ros.io.files.event_files import EVENT_FILES
from mer_tracker_ros.io.files.frame_files import VIDEO_SUFFIXES
from mer_tracker_ros.io.rigs.rig_file import CameraEntry, RigFile

_TIMESTAMP_FILES = ("timestamps.txt", "timestamps.csv", "times.txt", "data.csv", "rgb.txt")
_IMAGE_FOLDERS = (".", "images", "data", "rgb")


def with_layout(path: Path, settings: RigFile) -> RigFile:
    """The rig file, with the files that `path` holds filled in. They are relative to it, or to its folder."""
    if any(entry.has_files for entry in settings.cameras.values()):
        return settings
    found = _sequence(path) or _one_camera(path, settings)
    cameras = dict(settings.cameras)
    for name, keys in found.items():
        entry = cameras.get(name, CameraEntry())
        cameras[name] = entry.model_copy(update={k: v for k, v in keys.items() if k not in entry.model_fields_set})
    calibration = path / "calibration" / "cam_to_cam.yaml"
    has_own = bool(found) and not settings.calibration and calibration.is_file()
    return settings.model_copy(update={"cameras": cameras} | ({"calibration": calibration} if has_own else {}))


def _sequence(folder: Path) -> dict[str, dict[str, Any]]:
    """Of DSEC."""
    cameras: dict[str, dict[str, Any]] = {}
    for side in ("left", "right"):
        events, images = Path("events", side, "events.h5"), Path("images", side, "rectified")
        if (folder / events).is_file():
            cameras[f"event_{side}"] = {"events": events}
        if (folder / images).is_dir():
            cameras[f"frame_{side}"] = {
                "images": images,
                "rectified": True,
                "timestamps": Path("images/timestamps.txt"),
            }
    return cameras


def _one_camera(path: Path, settings: RigFile) -> dict[str, dict[str, Any]]:
    if not path.is_dir():
        kind = "video" if path.suffix.lower() in VIDEO_SUFFIXES else "events"
        return {"camera": {kind: Path(path.name)}} if path.suffix.lower() in (*EVENT_FILES, *VIDEO_SUFFIXES) else {}
    table = settings.timestamps or next((Path(name) for name in _TIMESTAMP_FILES if (path / name).is_file()), None)
    images = next((Path(name) for name in _IMAGE_FOLDERS if (path / name).is_dir() and images_in(path / name)), None)
    return {"camera": {"images": images, "timestamps": table}} if table and images else {}
