"""A rig file's lenses, poses and timing, laid over what the recording says."""

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.rigs.applied_calibration import apply_calibrations
from mer_tracker_ros.io.rigs.rig_file import CameraEntry, RigFile, unknown_camera
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.messages import Transform


def apply_rig_file(cameras: list[FoundCamera], settings: RigFile) -> list[Transform]:
    """Changes the cameras, and returns the static transforms that hold their new poses."""
    by_name = {camera.name: camera for camera in cameras}
    for name, entry in settings.cameras.items():
        if name not in by_name and entry.frames_topic is not False and entry.events_topic is not False:
            raise unknown_camera(name, by_name)
        if entry.exposure_trigger and entry.exposure_trigger not in {*by_name, *settings.cameras}:
            raise unknown_camera(entry.exposure_trigger, by_name)
    for camera in cameras:
        camera.frame_id = (settings.entry(camera.name).frame_id or camera.frame_id).lstrip("/")
    transforms = apply_calibrations(cameras, settings)
    for camera in cameras:
        entry = settings.entry(camera.name)
        _give_lens(camera, entry, has_calibration=bool(entry.calibration or settings.calibration))
        if entry.late_ms is not None:
            camera.late_ns = round(entry.late_ms * 1e6)
        camera.exposure_trigger = entry.exposure_trigger
        if entry.pose:
            transforms.append(camera.placed(entry.pose.parent or "world", entry.pose.parent_from_camera()))
    return transforms


def _give_lens(camera: FoundCamera, entry: CameraEntry, has_calibration: bool) -> None:
    if (entry.binning or entry.roi_offset) and (entry.lens or not has_calibration):
        raise InputError(f"camera {camera.name}: binning and roi_offset only apply to a lens from a calibration file")
    if entry.size and entry.size != (camera.width, camera.height) and not camera.why_unusable:
        width, height = entry.size
        raise InputError(f"{camera.name} is {camera.width}x{camera.height}, but the rig file says {width}x{height}")
    if entry.lens:
        camera.lens = entry.lens.lens()
        if camera.is_rectified and any(camera.lens.distortion):
            raise InputError(
                f"camera {camera.name}'s images are rectified, but the rig file's lens has distortion; "
                "give the rectified lens, or set rectified: false"
            )
