"""What the 2D pipeline and its matchers share."""

from typing import NamedTuple, Protocol

import numpy as np

from mer_tracker_ros.sync.measurements import EventStep, FrameView
from mer_tracker_ros.tracking.planar.fusion import Evidence, PointFusion

POINT = np.dtype(
    [
        ("id", "i8"),
        ("born_ns", "i8"),
        ("evidence_ns", "i8"),  # when its place was last confirmed
        ("travel_px", "f8"),
        ("hidden_travel_px", "f8"),
        ("doubt", "f8"),  # from 0 to 1: how unlike itself it has lately looked
        ("in_sight", "?"),  # it was found when last looked for
        ("resting", "?"),
    ],
    align=True,
)


def new_points(t_ns: int, ids: np.ndarray) -> np.ndarray:
    points = np.zeros(len(ids), POINT)
    points["id"], points["born_ns"], points["evidence_ns"], points["in_sight"] = ids, t_ns, t_ns, True
    return points


class Spread(NamedTuple):
    """What a track's variance is made of. Tracks slip, which the filter cannot know, so it is fitted to hold 95%."""

    of_filter: float  # times the filter's own
    drift: float  # pixels per pixel travelled
    hidden_px: float  # px² per pixel travelled out of sight, since it may be something else that was found again
    doubt_px: float  # at a doubt of 1
    events_alone: float  # multiplies the rest
    frames_alone: float


class Matcher(Protocol):
    """It keeps a row for each point. Its measurements also bring each POINT up to date."""

    spread: Spread

    def add(self, count: int) -> None: ...

    def keep(self, rows: np.ndarray) -> None: ...

    def take_first_looks(self, view: FrameView, states: np.ndarray) -> None:
        """For the points that have none yet."""

    def measure_events(self, step: EventStep, points: np.ndarray, kalman: PointFusion) -> list[Evidence]: ...

    def measure_frame(self, view: FrameView, points: np.ndarray, prior: np.ndarray) -> Evidence: ...
