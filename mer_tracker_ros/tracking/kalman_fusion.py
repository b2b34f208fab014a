"""Kalman fusion: one motion state per part, from evidence that comes in any order."""

import bisect

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.motion import Dynamics, Evidence, Motion, newborn, predicted, recentred, updated

HISTORY_NS = NS_PER_S // 4  # evidence that is later than this is dropped


class KalmanFusion:
    """Keeps the recent steps, so that a late frame corrects the past and the newer evidence is applied again."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = self._quick_dynamics = dynamics
        self._evidence: list[Evidence] = []
        nobody = np.zeros((0, len(dynamics.group)))
        self._motions = [newborn(0, nobody, nobody, dynamics)]  # before each piece of evidence, and after the last
        self._forgotten_ns = -(2**63)
        self._latest: tuple[Motion | None, int, Motion] = None, 0, self._motions[0]  # estimate, after what it is of

    def expect_period(self, period_s: float, misalignment_s3: float = 0.0) -> None:
        """For rigs without events: how far apart each camera's frames are, and how far the cameras disagree."""
        self._dynamics, self._latest = (
            self._quick_dynamics.paced(period_s, misalignment_s3),
            (None, 0, self._motions[0]),
        )

    def add(self, t_ns: int, poses: np.ndarray, usual_noise: np.ndarray) -> None:
        """New parts take the next indices."""
        born = newborn(t_ns, poses, usual_noise, self._dynamics)
        self._motions = [joined(motion, born) for motion in self._motions]

    def hand_down(self, parents: np.ndarray, centres: np.ndarray) -> None:
        """New parts carry on the newest state of these, about these places in them."""
        born = recentred(picked(self._motions[-1], parents), centres)
        self._motions = [joined(motion, born) for motion in self._motions]

    def keep(self, parts: np.ndarray) -> None:
        """Only these rising indices remain."""
        self._motions = [picked(motion, parts) for motion in self._motions]
        for step, evidence in enumerate(self._evidence):
            known = parts[parts < len(evidence.kind)]
            self._evidence[step] = Evidence(
                evidence.t_ns, evidence.on_rate, *(column[known] for column in evidence[2:])
            )

    def remembers(self, t_ns: int) -> bool:
        return t_ns >= self._forgotten_ns

    def estimate(self, t_ns: int, lookahead_ns: int = 0) -> Motion:
        """Every part at `t_ns`, from the evidence up to `lookahead_ns` after it. Do not change it."""
        basis = self._motions[self._steps_until(t_ns + lookahead_ns)]
        if self._latest[0] is not basis or self._latest[1] != t_ns:
            self._latest = basis, t_ns, predicted(basis, t_ns, self._dynamics)
        return self._latest[2]

    def update(self, evidence: Evidence) -> None:
        first = self._steps_until(evidence.t_ns)
        self._evidence.insert(first, evidence)
        del self._motions[first + 1 :]
        for step in self._evidence[first:]:
            self._motions.append(updated(self._motions[-1], step, self._dynamics))
        if stale := self._steps_until(self._evidence[-1].t_ns - HISTORY_NS):
            self._forgotten_ns = self._evidence[stale - 1].t_ns
            del self._evidence[:stale], self._motions[:stale]

    def _steps_until(self, t_ns: int) -> int:
        return bisect.bisect_right(self._evidence, t_ns, key=lambda evidence: evidence.t_ns)
