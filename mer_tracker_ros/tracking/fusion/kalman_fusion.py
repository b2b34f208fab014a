"""Kalman fusion: one motion state per part, from evidence that comes in any order."""

from functools import partial

import numpy as np

from mer_tracker_ros.tracking.fusion.history import History
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.motion import Dynamics, Evidence, Motion, newborn, predicted, recentred, updated


class KalmanFusion:
    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = self._quick_dynamics = dynamics
        nobody = np.zeros((0, len(dynamics.group)))
        self._history = History[Motion, Evidence](newborn(0, nobody, nobody, dynamics))
        self._latest: tuple[Motion, int, Motion] | None = None  # the last estimate, after its basis and time
        self._previewed: Evidence | None = None

    def expect_period(self, period_s: float, misalignment_s3: float = 0.0) -> None:
        """For rigs without events: how far apart each camera's frames are, and how far the cameras disagree."""
        self._dynamics, self._latest = self._quick_dynamics.paced(period_s, misalignment_s3), None

    def add(self, t_ns: int, poses: np.ndarray, usual_noise: np.ndarray) -> None:
        """New parts take the next indices."""
        self._history.edit_states(partial(joined, second=newborn(t_ns, poses, usual_noise, self._dynamics)))

    def hand_down(self, parents: np.ndarray, centres: np.ndarray) -> None:
        """New parts carry on the newest state of these, about these places in them."""
        self._history.edit_states(partial(joined, second=recentred(picked(self._history.newest(), parents), centres)))

    def keep(self, parts: np.ndarray) -> None:
        """Only these rising indices remain."""

        def narrowed(evidence: Evidence) -> Evidence:
            known = parts[parts < len(evidence.kind)]
            return Evidence(evidence.t_ns, evidence.on_rate, *(column[known] for column in evidence[2:]))

        self._history.edit_states(partial(picked, rows=parts))
        self._history.edit_evidence(narrowed)
        self._previewed = self._previewed and narrowed(self._previewed)

    def remembers(self, t_ns: int) -> bool:
        return self._history.remembers(t_ns)

    def estimate(self, t_ns: int, lookahead_ns: int = 0) -> Motion:
        """Every part at `t_ns`, from the evidence up to `lookahead_ns` after it. Do not change it."""
        basis = self._history.state_at(t_ns + lookahead_ns)
        if not (self._latest and self._latest[0] is basis and self._latest[1] == t_ns):
            self._latest = basis, t_ns, predicted(basis, t_ns, self._dynamics)
        return self._latest[2]

    def preview(self, evidence: Evidence) -> None:
        """It counts in `sample` alone, until other evidence on the rates comes."""
        self._previewed = evidence

    def sample(self, t_ns: int, lookahead_ns: int) -> Motion:
        """An estimate to give out."""
        if self._previewed is None:
            return self.estimate(t_ns, lookahead_ns)
        basis = updated(self._history.state_at(t_ns + lookahead_ns), self._previewed, self._dynamics)
        return predicted(basis, t_ns, self._dynamics)

    def update(self, evidence: Evidence) -> None:
        if evidence.on_rate and self._previewed and evidence.t_ns > self._previewed.t_ns:
            self._previewed = None
        self._history.insert(evidence.t_ns, evidence, lambda motion, step: updated(motion, step, self._dynamics))
