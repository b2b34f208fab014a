"""The moving bodies that one set of frames shows: their rough shapes, and points on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from mer_tracker_ros.tracking.finding.carving import Balls
from mer_tracker_ros.tracking.finding.lifting import Lifted, Snapshot, pixel_size_m
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette
from mer_tracker_ros.tracking.model.views import pixels_of

# How far outside its balls a body may reach, in its size: anywhere, and where the silhouettes allow it.
_ON, _NEAR = 0.2, 1.1
BURIED = 0.5  # a point that was found this far inside them is a false match
_MIN_SIZE_PX = 15.0
_MISS_COST = 8.0  # a ray's first ball is the one with the least distance plus this many times its miss


class Body(NamedTuple):
    balls: Balls
    skin: Lifted


@dataclass(frozen=True)
class Survey:
    snapshot: Snapshot
    silhouettes: dict[int, Silhouette]  # of the frames
    bodies: list[Body]

    @property
    def t_ns(self) -> int:
        return self.snapshot.t_ns

    @cached_property
    def balls(self) -> Balls:
        return Balls(*map(np.concatenate, zip(*(body.balls for body in self.bodies), strict=True)))

    @cached_property
    def body_of_ball(self) -> np.ndarray:
        return np.repeat(range(len(self.bodies)), [len(body.balls.radius_m) for body in self.bodies])

    @cached_property
    def scale(self) -> tuple[float, float]:
        """What a pixel covers at the bodies, and their distance from the cameras."""
        return pixel_size_m(self.snapshot, self.balls.centre)

    @cached_property
    def size_m(self) -> np.ndarray:
        return np.array([max(body.balls.radius_m.max(), _MIN_SIZE_PX * self.scale[0]) for body in self.bodies])

    def outlines(self, xyz: np.ndarray) -> np.ndarray:
        """Which points lie on something that moved, in every view that shows them."""
        inside = np.ones(len(xyz), np.bool_)
        for mask, scale, viewpoint in self.silhouettes.values():
            uv = pixels_of(viewpoint, xyz) * scale
            shown = np.isfinite(uv[:, 0])
            inside[shown] &= cv2.dilate(mask, np.ones((5, 5), np.uint8))[tuple(uv[shown].astype(int).T[::-1])] > 0
        return inside

    def locate(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The body that each point may lie on, or -1, and how far outside that one's balls it is, in its size."""
        gap = (cdist(xyz, self.balls.centre) - self.balls.radius_m) / self.size_m[self.body_of_ball]
        body, gap = self.body_of_ball[gap.argmin(axis=1)], gap.min(axis=1)
        return np.where((gap < _ON) | ((gap < _NEAR) & self.outlines(xyz)), body, -1), gap

    def meet(self, eye: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per ray: the distance to its first body, whether it goes through that one's balls, and whether it may hit."""
        centre, radius_m = self.balls
        ahead_m = np.einsum("nbd,nd->nb", centre - eye[:, None], direction)
        aside_m = np.sqrt(np.maximum(cdist(eye, centre) ** 2 - ahead_m**2, 0))
        entry_m, miss_m = ahead_m - np.sqrt(np.maximum(radius_m**2 - aside_m**2, 0)), np.maximum(aside_m - radius_m, 0)
        first = np.arange(len(eye)), np.where(ahead_m > 0, entry_m + _MISS_COST * miss_m, np.inf).argmin(axis=1)
        is_met = self.locate(eye + direction * entry_m[first][:, None])[0] >= 0
        return entry_m[first], is_met & (miss_m[first] == 0), is_met
