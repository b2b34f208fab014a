"""One camera's frames, in a video or as a folder of images."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.ros_images import (
    DamagedImageError,
    convert_pixels,
    decode_image_file,
    decode_picture,
    depth_in_metres,
)

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")


class Video:
    def __init__(self, path: Path, expected_count: int | None) -> None:
        self._path = path
        with self._opened() as video:
            is_read, image = video.read()
            if not is_read:
                raise InputError(f"{path} is not a video that can be read")
            self.rate_hz = video.get(cv2.CAP_PROP_FPS)
            self.count = round(video.get(cv2.CAP_PROP_FRAME_COUNT))
            if expected_count not in (None, self.count):  # some containers only estimate it
                self.count = 1 + sum(iter(video.grab, False))
        self.size = image.shape[1], image.shape[0]

    def own_times_ns(self, enough_ns: int | None = None) -> list[int]:
        """From the first frame to the first after `enough_ns`, by the container's stamps or else its frame rate."""
        stamps_ms: list[float] = []
        with self._opened() as video:
            while video.grab():
                stamps_ms.append(video.get(cv2.CAP_PROP_POS_MSEC))
                if enough_ns is not None and 1e6 * (stamps_ms[-1] - stamps_ms[0]) > enough_ns:
                    break
        times_ms = np.array(stamps_ms)
        if (np.diff(times_ms) <= 0).any():
            if not self.rate_hz > 0:
                raise InputError(f"{self._path} does not say when its frames were taken; give timestamps in a rig file")
            times_ms = np.arange(len(times_ms)) * 1000 / self.rate_hz
        return [round(1e6 * (t_ms - times_ms[0])) for t_ms in times_ms]

    def images(self, wanted: range, colour: bool) -> Iterator[tuple[int, np.ndarray]]:
        with self._opened() as video:
            for number in range(wanted.stop):
                # Seeking is not exact in every container, so earlier frames are passed one by one.
                is_read, image = video.read() if number in wanted else (video.grab(), None)
                if not is_read:
                    raise InputError(f"{self._path} is damaged: frame {number} of {self.count} does not decode")
                if image is not None:
                    yield number, convert_pixels(image, "BGR", colour)

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        video = cv2.VideoCapture(str(self._path.absolute()))
        try:
            yield video
        finally:
            video.release()


class Images:
    def __init__(self, files: list[Path]) -> None:
        self._files, self.count = files, len(files)
        self._has_warned = False
        first = next(self.images(range(self.count), False), None)
        if first is None:
            raise InputError(f"none of the images in {files[0].parent} can be read")
        self.size = first[1].shape[1], first[1].shape[0]

    def images(self, wanted: range, colour: bool) -> Iterator[tuple[int, np.ndarray]]:
        for number in wanted:
            try:
                yield number, self._decoded(self._files[number], colour)
            except DamagedImageError as error:
                if not self._has_warned:
                    logger.warning(f"skipping images that do not decode, first {self._files[number]} ({error})")
                self._has_warned = True

    def _decoded(self, file: Path, colour: bool) -> np.ndarray:
        return decode_picture(np.fromfile(file, np.uint8), colour)


class DepthImages(Images):
    def _decoded(self, file: Path, colour: bool) -> np.ndarray:
        values = decode_image_file(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
        return depth_in_metres(values, f"the {'colours' if values.ndim == 3 else values.dtype} of {file}")
