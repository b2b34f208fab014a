"""Stored pictures of one part."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mer_tracker_ros.sync.measurements import FrameView, Viewpoint
from mer_tracker_ros.tracking.matching.surfel_matching import Shot
from mer_tracker_ros.tracking.model.motion import PART_DOF, recentred_mean
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.visibility import sights_of

_MAX_KEYFRAMES = 48
_NEAR = math.cos(math.radians(28.0))
_NEW = math.cos(math.radians(20.0))
_USABLE = math.cos(math.radians(45.0))
_CROP_ALIGN = 16  # keeps every level's corner on a whole pixel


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
    camera: int
    dt_s: float  # of the exposure, after `t_ns`

    @classmethod
    def of(cls, view: FrameView, mean: np.ndarray, seen: np.ndarray, direction: np.ndarray) -> "Keyframe":
        whole = view.t_ns, view.pyramid, 0, 0, view.viewpoint
        return cls(*whole, mean, view.exposure_s, seen, direction, view.camera, view.dt_s)

    def shot(self, level: int) -> Shot:
        image, scale = self.pyramid[level], 0.5**level
        return Shot(
            image, float(self.left), float(self.top), scale, self.viewpoint, self.mean, self.dt_s, self.exposure_s
        )

    def cropped(self, centre_uv: tuple[float, float], radius_px: float) -> "Keyframe":
        """Of a whole frame, only what is around the part."""
        if not math.isfinite(centre_uv[0]):
            return self
        reach = int(1.5 * radius_px) + 4 * _CROP_ALIGN
        left, top = (max(int(at) - reach, 0) // _CROP_ALIGN * _CROP_ALIGN for at in centre_uv)
        right, bottom = (max(int(at) + reach, 0) for at in centre_uv)
        pyramid = tuple(
            image[top >> level : bottom >> level, left >> level : right >> level].copy()
            for level, image in enumerate(self.pyramid)
        )
        return replace(self, pyramid=pyramid, left=left, top=top)


class Album:
    """Each camera's latest picture, and the first picture from each direction."""

    def __init__(self) -> None:
        self.latest: dict[int, Keyframe] = {}
        self.keyframes: list[Keyframe] = []
        self._directions = np.zeros((0, 3))

    def anchor(self, direction: np.ndarray) -> Keyframe | None:
        """The oldest picture from near this direction has had the least time to drift."""
        if not self.keyframes:
            return None
        agreement = [min(cosine, _NEAR) for cosine in self._directions.dot(direction).tolist()]
        choice = agreement.index(max(agreement))
        return self.keyframes[choice] if agreement[choice] > _USABLE else None

    def wants(self, direction: np.ndarray) -> bool:
        return len(self.keyframes) < _MAX_KEYFRAMES and max(self._directions.dot(direction).tolist(), default=0) <= _NEW

    def store(self, keyframe: Keyframe) -> None:
        self.keyframes.append(keyframe)
        self._directions = np.vstack([self._directions, keyframe.direction])

    def change(self, camera: int, changed: Callable[[Keyframe], Keyframe]) -> None:
        """Replaces each picture from this camera."""
        new = {id(one): changed(one) for one in [*self.keyframes, *self.latest.values()] if one.camera == camera}
        self.keyframes = [new.get(id(one), one) for one in self.keyframes]
        self.latest = {source: new.get(id(one), one) for source, one in self.latest.items()}

    def forget_moving(self) -> None:
        """Keeps only the pictures of the part at rest, if there are any."""
        if kept := [index for index, keyframe in enumerate(self.keyframes) if not keyframe.mean[PART_DOF:].any()]:
            self.keyframes, self._directions = [self.keyframes[index] for index in kept], self._directions[kept]

    def handed_down(self, alone: Scene, centre: np.ndarray) -> "Album":
        """For a part made from this one, with its centre there. `alone` holds just that part."""

        def adapted(keyframe: Keyframe) -> Keyframe:
            mean, viewpoint = recentred_mean(keyframe.mean, centre)[0], keyframe.viewpoint
            seen, direction, _ = sights_of(alone, viewpoint, mean[None], np.ones(1, np.bool_), 0.0)
            return replace(keyframe, mean=mean, seen=seen[0], direction=direction[0])

        album, originals = Album(), {id(keyframe): keyframe for keyframe in [*self.keyframes, *self.latest.values()]}
        copies = {key: adapted(keyframe) for key, keyframe in originals.items()}
        album.latest = {camera: copies[id(keyframe)] for camera, keyframe in self.latest.items()}
        for keyframe in self.keyframes:
            album.store(copies[id(keyframe)])
        return album
