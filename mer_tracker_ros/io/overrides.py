"""A rig file's lenses and poses, laid over what the recording says."""

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.caliscope import Calibrated, read_caliscope
from mer_tracker_ros.io.rig_file import RigFile, unknown_camera
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.messages import Transform

_WORLD = "world"


def apply_rig_file(cameras: list[FoundCamera], settings: RigFile) -> list[Transform]:
    """Changes the cameras, and returns the static transforms that hold their new poses."""
    by_name = {camera.name: camera for camera in cameras}
    calibration = read_caliscope(settings.calibration) if settings.calibration else {}
    if calibration and not settings.cameras:
        raise InputError("the rig file has a calibration, but lists no cameras to apply it to")
    transforms = []
    for name, entry in settings.cameras.items():
        if name not in by_name:
            if entry.frames_topic is False or entry.events_topic is False:
                continue
            raise unknown_camera(name, by_name)
        camera = by_name[name]
        if entry.exposure_trigger and entry.exposure_trigger not in {*by_name, *settings.cameras}:
            raise unknown_camera(entry.exposure_trigger, by_name)
        lens, pose = None, None
        if settings.calibration and not (entry.lens and entry.pose):
            calibrated = _calibrated(camera, settings, calibration)
            lens, pose = calibrated.lens, calibrated.world_from_camera
        if lens := entry.lens.lens() if entry.lens else lens:
            if camera.is_rectified and any(lens.distortion):
                raise InputError(
                    f"camera {name}'s images are rectified, but the rig file's lens has distortion; "
                    "give the rectified lens, or set rectified: false"
                )
            camera.lens = lens
        if entry.late_ms is not None:
            camera.late_ns = round(entry.late_ms * 1e6)
        camera.exposure_trigger = entry.exposure_trigger
        camera.frame_id = (entry.frame_id or camera.frame_id).lstrip("/")
        pose = entry.pose.parent_from_camera() if entry.pose else pose
        if pose is not None:
            # A frame of its own, so that neither TF nor a frame_id shared with another camera can move it.
            camera.frame_id, camera.frame_from_camera = f"{name}_rig_file_frame", None
            parent = (entry.pose and entry.pose.parent) or _WORLD
            transforms.append(Transform(parent.lstrip("/"), camera.frame_id, pose))
    return transforms


def _calibrated(camera: FoundCamera, settings: RigFile, calibration: dict[int, Calibrated]) -> Calibrated:
    number = settings.cam_id(camera.name)
    if number not in calibration:
        known = ", ".join(map(str, calibration))
        raise InputError(f"camera {camera.name} is cam_id {number}, but {settings.calibration} has only {known}")
    width, height = calibration[number].size
    if (width, height) != (camera.width, camera.height) and not camera.why_unusable:
        raise InputError(
            f"{camera.name} is {camera.width}x{camera.height}, but {settings.calibration} is for {width}x{height}"
        )
    return calibration[number]
