"""What the synchronizer hands to the stages. Cameras are indices into the rig; nothing here is changed later."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.messages import NS_PER_S

SLICES_PER_S = 300
SLICE_WIDTHS = (1, 2, 4, 8)  # in slices: slow motion needs longer to leave a pattern
SUM_LAGS = (0, *SLICE_WIDTHS, 2 * SLICE_WIDTHS[-1])
PYRAMID_LEVELS = 5
TOGETHER_NS = 500_000  # frames this close count as triggered together


class Viewpoint(NamedTuple):
    """A camera at one moment."""

    lens: np.ndarray  # Lens.packed
    camera_from_world: np.ndarray  # [4, 4]
    camera_from_world_per_s: np.ndarray  # its time derivative; zero on a fixed rig
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class EventView:
    camera: int
    viewpoint: Viewpoint
    # Running sums of polarity, modulo 256, SUM_LAGS slices ago: the difference of two is a signed slice.
    sums: tuple[np.ndarray, ...]
    intact_slices: int  # how many of the newest slices lost no packet


@dataclass(frozen=True, slots=True)
class EventStep:
    t_ns: int  # where the newest slice begins, so midway between it and the one before
    views: tuple[EventView, ...]
    is_extra: bool = False  # its slices are staggered against the usual ones, for a rate above theirs

    @property
    def is_spare(self) -> bool:
        """All but 150 a second are. Those compare each slice once, and the others only freshen ticks in between."""
        return self.is_extra or round(self.t_ns % NS_PER_S * SLICES_PER_S / NS_PER_S) % 2 == 1


@dataclass(frozen=True, slots=True)
class FrameView:
    camera: int
    t_ns: int
    viewpoint: Viewpoint
    pyramid: tuple[np.ndarray, ...]  # grey; pixel i of a level lies on pixel 2i of the level before
    period_s: float  # since this camera's previous frame
    dt_s: float = 0.0  # of the exposure, after `t_ns` and the viewpoint

    @property
    def exposure_s(self) -> float:
        """Images do not say; this is what auto-exposure gives indoors."""
        return min(0.01, self.period_s / 2)


@dataclass(frozen=True, slots=True)
class FrameStep:
    """Frames that were exposed together."""

    t_ns: int
    views: tuple[FrameView, ...]


@dataclass(frozen=True, slots=True)
class DepthView:
    camera: int
    t_ns: int
    viewpoint: Viewpoint
    depth_m: np.ndarray


Step = EventStep | FrameStep | DepthView


@dataclass(frozen=True, slots=True)
class Tick:
    """Everything that the sample at `t_ns` may use and has not been handed over yet, in time order."""

    t_ns: int
    steps: tuple[Step, ...]
    viewpoints: tuple[Viewpoint | None, ...]  # per camera; None while it is silent or has no pose
    ahead: tuple[FrameView, ...] = ()  # frames that have arrived, but whose stamps put them in a later tick
    is_hurried: bool = False  # in 3D, its tracks come from its events alone, and its images are matched afterwards
    effort: float = 1.0  # the share of the usual work to spend on it; less only when live input runs ahead

    @property
    def puts_off_images(self) -> bool:
        """Without events, even a hurried tick needs its images."""
        return self.is_hurried and any(isinstance(step, EventStep) for step in self.steps)


def in_order(steps: Iterable[Step]) -> list[Step]:
    """By time, with depth after the frames of its moment: they search widely, and depth is only read off."""
    return sorted(steps, key=lambda step: step.t_ns + TOGETHER_NS * isinstance(step, DepthView))


def pyramid_of(image: np.ndarray) -> tuple[np.ndarray, ...]:
    levels = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image.copy()]
    while len(levels) < PYRAMID_LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return tuple(levels)
