"""Events and blurred frames from high-rate video, as if a DAVIS had stood in each camera's place."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, islice, tee
from pathlib import Path

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.io.files.frame_files import Video
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.rigs.rig_file import RIG_FILE_SUFFIXES
from mer_tracker_ros.messages import NS_PER_S, Frame, Message
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sim.event_driver import EventDriver
from mer_tracker_ros.sim.event_sensor import EventSensor
from mer_tracker_ros.sim.frame_sensor import GAIN, develop
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sim.stage import check_size, static_transforms
from mer_tracker_ros.sim.textures import GAMMA, LUMA_BGR

MAX_VIDEO_S = 1800  # libcaer's clock would wrap soon after
_MIN_RATE_RATIO = 1.9
_STAMP_ROUNDING_NS = 1_000_000
_READOUT_NS = 3_000_000
_LINEAR = ((np.arange(256) / 255) ** GAMMA).astype(np.float32)


def convert_video(path: Path, spec: SceneSpec, fps: float | None = None) -> tuple[Rig, Iterator[Message]]:
    """`path` is a video, whose first frame gets time 0, or a rig file that names videos, whose times are kept."""
    if path.suffix.lower() in RIG_FILE_SUFFIXES:
        if fps is not None:
            raise InputError(f"{path} gives the time of each frame, so a frame rate does not apply")
        recording = open_recording(path, use_depth=False)
        rig, start_ns = recording.rig, recording.start_ns
        _check_length(path, (recording.end_ns - start_ns) / NS_PER_S)
        for camera in rig.cameras:
            if not camera.has_frames or camera.world_from_camera is None:
                raise InputError(f"camera {camera.name} needs frames and a fixed pose to be converted")
        sources = [_frames_of(path, name) for name in rig.names]
    else:
        camera, frames = _open_video(path, fps)
        rig, start_ns, sources = Rig((camera,), camera.frame_id), 0, [frames]
    check_size(rig)
    rig = replace(rig, cameras=tuple(replace(camera, has_events=True) for camera in rig.cameras))
    streams = [_convert(camera, frames, spec) for camera, frames in zip(rig.cameras, sources, strict=True)]
    return rig, chain(static_transforms(rig, rig.frame, start_ns), in_order_of_arrival(chain(*streams)))


def _frames_of(path: Path, name: str) -> Iterator[Frame]:
    messages = open_recording(path, cameras=[name], use_depth=False).messages(colour=True)
    return (message for message in messages if isinstance(message, Frame))


def _open_video(path: Path, fps: float | None) -> tuple[Camera, Iterator[Frame]]:
    if not path.is_file():
        raise InputError(f"the video {path} does not exist")
    video = Video(path, None)
    true_fps = video.rate_hz if fps is None else fps
    if not 1 <= true_fps <= 1e6:
        raise InputError(f"{path}: the frame rate must be 1 to 1,000,000 a second, not {true_fps:g}")
    _check_length(path, video.count / true_fps)
    stamps_ns = video.own_times_ns()

    def frames() -> Iterator[Frame]:
        t_ns = -1000
        for number, image in video.images(range(len(stamps_ns)), colour=True):
            even_ns = round(NS_PER_S * (number / true_fps))
            # Phones vary their rate, so the file's own stamps count unless the true rate was given.
            is_uneven = fps is None and abs(stamps_ns[number] - even_ns) > _STAMP_ROUNDING_NS
            t_ns = max(t_ns + 1000, stamps_ns[number] if is_uneven else even_ns)
            yield Frame("video", t_ns, image)

    return Camera("video", *video.size, frame_id="video_optical_frame", has_frames=True), frames()


def _check_length(path: Path, length_s: float) -> None:
    if length_s > MAX_VIDEO_S:
        raise InputError(f"{path} lasts {length_s:.0f} s; at most {MAX_VIDEO_S} s can be converted")


def _convert(camera: Camera, frames: Iterator[Frame], spec: SceneSpec) -> tuple[Iterator[Message], Iterator[Message]]:
    head = list(islice(frames, 8))
    if len(head) < 8:
        raise InputError(f"camera {camera.name} has only {len(head)} frames")
    source_hz = (len(head) - 1) * NS_PER_S / (head[-1].t_ns - head[0].t_ns)
    if source_hz < _MIN_RATE_RATIO * spec.frames.rate_hz:
        raise InputError(
            f"camera {camera.name} has {source_hz:.0f} frames a second, too few to make events and "
            f"{spec.frames.rate_hz:g} fps frames; for slow motion, give the rate at which it was filmed"
        )
    for_events, for_frames = tee(chain(head, frames))
    rng, shape = spec.rng(f"events/{camera.name}"), (camera.height, camera.width)
    sensor = EventSensor(camera.name, spec.events, spec.light, rng, shape)
    driver = EventDriver(camera, spec.events, spec.rng(f"driver/{camera.name}"), head[0].t_ns)
    events = (sensor.see(frame.t_ns, cv2.LUT(frame.image, _LINEAR) @ LUMA_BGR) for frame in for_events)
    return driver.packets(events), _blurred(camera.name, for_frames, head[0].t_ns, source_hz, spec, driver)


def _blurred(
    camera: str, frames: Iterator[Frame], start_ns: int, source_hz: float, spec: SceneSpec, driver: EventDriver
) -> Iterator[Frame]:
    """Each is the mean, in linear light, of the source frames in its exposure, and is stamped with their mean time."""
    per_exposure = max(2, round(spec.frames.exposure_ms / 1000 * source_hz))
    opens_ns = start_ns - NS_PER_S / source_hz / 2
    rng = spec.rng(f"frames/{camera}")

    for _, period in groupby(frames, lambda frame: (frame.t_ns - opens_ns) * spec.frames.rate_hz // NS_PER_S):
        first = next(period)
        total, offsets_ns = cv2.LUT(first.image, _LINEAR), [0]
        for frame in islice(period, per_exposure - 1):
            total = total + cv2.LUT(frame.image, _LINEAR)
            offsets_ns.append(frame.t_ns - first.t_ns)
        image = develop(total / (GAIN * len(offsets_ns)), spec.frames, spec.light, rng)
        stamp_ns = driver.frame_stamp_ns(first.t_ns + sum(offsets_ns) // len(offsets_ns))
        yield Frame(camera, stamp_ns, image, first.t_ns + offsets_ns[-1] + _READOUT_NS)
