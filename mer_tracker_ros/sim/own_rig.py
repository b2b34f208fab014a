"""A user's cameras, to simulate in place of the built-in ring."""

from pathlib import Path

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.rigs.calibrations import read_calibration
from mer_tracker_ros.io.rigs.overrides import apply_rig_file
from mer_tracker_ros.io.rigs.placement import place_cameras
from mer_tracker_ros.io.rigs.rig_file import RIG_FILE_SUFFIXES, read_rig_file
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.rig import Rig

_MAX_OFF_CENTRE = 0.15  # of the image's side


def read_rig(path: Path, width: int, height: int) -> Rig:
    """From a recording or a rig file. A rig file on its own holds no image sizes, so they may have to be given."""
    if path.suffix.lower() not in RIG_FILE_SUFFIXES or path.name == "metadata.yaml":
        return open_recording(path).rig
    settings = read_rig_file(path)
    if settings.recording or any(entry.has_files for entry in settings.cameras.values()):
        return open_recording(path).rig
    if not settings.cameras:
        raise InputError(f"{path} lists no cameras")
    sizes = {one.number: one.size for one in read_calibration(settings.calibration)} if settings.calibration else {}
    found = []
    for name, entry in settings.cameras.items():
        has_frames, has_events = bool(entry.frames_topic), bool(entry.events_topic)
        if not (has_frames or has_events):
            has_frames, has_events = "event" not in name.lower(), "event" in name.lower() or "davis" in name.lower()
        size = entry.size or sizes.get(entry.number(name) or 0) or (width, height)
        found.append(FoundCamera(name, *size, has_frames, has_events, why_no_lens=f"{path} gives none"))
    rig, _ = place_cameras(found, apply_rig_file(found, settings), None)
    for camera in rig.cameras:
        lens = camera.lens
        if lens and max(abs(lens.cx / camera.width - 0.5), abs(lens.cy / camera.height - 0.5)) > _MAX_OFF_CENTRE:
            raise InputError(
                f"camera {camera.name}'s centre, ({lens.cx:g}, {lens.cy:g}), does not suit "
                f"{camera.width}x{camera.height} images; set width and height, or name a recording in the rig file"
            )
    return rig
