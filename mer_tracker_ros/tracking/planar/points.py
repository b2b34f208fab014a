"""What the 2D pipeline and its matchers share."""

from typing import NamedTuple, Protocol

import numpy as np

from mer_tracker_ros.sync.measurements import EventStep, FrameView
from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.motion import Evidence, Motion


class Points(NamedTuple):
    id: np.ndarray
    born_ns: np.ndarray
    evidence_ns: np.ndarray  # when its place was last confirmed
    in_sight: np.ndarray  # it was found when last looked for
    travel_px: np.ndarray


def new_points(t_ns: int, ids: np.ndarray) -> Points:
    born_ns = np.full(len(ids), t_ns, np.int64)
    return Points(ids, born_ns, born_ns.copy(), np.ones(len(ids), np.bool_), np.zeros(len(ids)))


class Matcher(Protocol):
    """It keeps a row for each point. Its measurements also bring `evidence_ns` and `in_sight` up to date."""

    def add(self, count: int) -> None: ...

    def keep(self, rows: np.ndarray) -> None: ...

    def take_first_looks(self, view: FrameView, motion: Motion) -> None:
        """For the points that have none yet."""

    def measure_events(self, step: EventStep, points: Points, kalman: KalmanFusion) -> list[Evidence]: ...

    def measure_frame(self, view: FrameView, points: Points, prior: Motion) -> Evidence: ...
