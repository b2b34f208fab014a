"""Stored pictures of one part."""

import math
from dataclasses import dataclass

import numpy as np

from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.surfel_matching import Shot
from mer_tracker_ros.tune import T

_MAX_KEYFRAMES = 48
_NEAR = math.cos(math.radians(T("k_near", 28.0)))
_NEW = math.cos(math.radians(T("k_new", 20.0)))
_USABLE = math.cos(math.radians(T("k_usable", 45.0)))


@dataclass(frozen=True, slots=True)
class Keyframe:
    t_ns: int
    pyramid: tuple[np.ndarray, ...]
    left: int
    top: int
    viewpoint: Viewpoint
    mean: np.ndarray
    exposure_s: float
    seen: np.ndarray  # per surfel
    direction: np.ndarray  # to the camera, in the part's axes

    def shot(self, level: int) -> Shot:
        image, scale = self.pyramid[level], 0.5**level
        return Shot(image, float(self.left), float(self.top), scale, self.viewpoint, self.mean, 0.0, self.exposure_s)


class Album:
    """Each camera's latest picture, and the first picture from each direction."""

    def __init__(self) -> None:
        self.latest: dict[int, Keyframe] = {}
        self._keyframes: list[Keyframe] = []
        self._directions = np.zeros((0, 3))

    def anchor(self, direction: np.ndarray) -> Keyframe | None:
        """The oldest picture from near this direction has had the least time to drift."""
        if not self._keyframes:
            return None
        agreement = self._directions @ direction
        choice = int(np.argmax(np.minimum(agreement, _NEAR)))
        return self._keyframes[choice] if agreement[choice] > _USABLE else None

    def wants(self, direction: np.ndarray) -> bool:
        return len(self._keyframes) < _MAX_KEYFRAMES and not (self._directions @ direction > _NEW).any()

    def store(self, keyframe: Keyframe) -> None:
        self._keyframes.append(keyframe)
        self._directions = np.vstack([self._directions, keyframe.direction])
