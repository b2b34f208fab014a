"""CameraInfo that changes during a recording, as zooming, focusing or a new calibration makes it."""

import logging
from dataclasses import replace
from typing import Any

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.bags.bag_cameras import BagCamera
from mer_tracker_ros.io.bags.ros_messages import delivered_size, lens_from_camera_info
from mer_tracker_ros.messages import Frame, Message

logger = logging.getLogger(__name__)


class LensChanges:
    """For the cameras whose lens came from their CameraInfo."""

    def __init__(self, cameras: list[BagCamera]) -> None:
        self._cameras = cameras
        self.topics = {camera.camera_info_topic for camera in cameras if camera.camera_info_topic}
        self._numbers: dict[str, tuple[object, ...]] = {}  # by topic, of its latest calibrated message
        self._changed: dict[str, Lens] = {}

    def hear(self, topic: str, info: Any) -> None:
        numbers = info.k.tobytes(), info.d.tobytes(), info.p.tobytes(), info.roi.x_offset, info.roi.y_offset
        if not info.k[0] or self._numbers.setdefault(topic, numbers) == numbers:
            return
        self._numbers[topic] = numbers
        for camera in self._cameras:
            if camera.camera_info_topic == topic and delivered_size(info) in (camera.main.size, (0, 0)):
                try:
                    lens = lens_from_camera_info(info, camera.is_rectified)
                except InputError as error:
                    raise InputError(f"{topic}: {error}") from None
                if camera.name not in self._changed:
                    used = "each frame gets the latest" if camera.frames else "its events keep the first"
                    logger.warning(f"{topic}: the calibration changes; {used}")
                if lens:
                    self._changed[camera.name] = lens

    def attached(self, message: Message) -> Message:
        if isinstance(message, Frame) and message.camera in self._changed:
            return replace(message, lens=self._changed[message.camera])
        return message
