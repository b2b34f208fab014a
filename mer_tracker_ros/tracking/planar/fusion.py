"""The Kalman fusion of 2D points."""

import numpy as np

from mer_tracker_ros.tracking.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.motion import AT_REST, MEASURED, Evidence, updated

_STILL_PX, _STILL_GAIN = 1.0, 0.3


class PointFusion(KalmanFusion):
    def relocate(self, evidence: Evidence) -> None:
        """Like `update`, for a frame. Newer places from events were found from the old track, so they move with it."""
        prior = self.estimate(evidence.t_ns)
        # A frame's noise must not set a resting point in motion.
        miss = evidence.around - prior.mean[:, :2]
        still = (
            (evidence.kind == MEASURED)
            & (prior.cov[:, 0, 0] < 1)
            & ~prior.mean[:, 2:].any(1)
            & (np.hypot(*miss.T) < _STILL_PX)
        )
        evidence.kind[still] = AT_REST
        evidence.around[still] -= (1 - _STILL_GAIN) * miss[still]
        correction = (updated(prior, evidence, self._dynamics).mean - prior.mean)[:, :2]
        for newer in self._evidence[self._steps_until(evidence.t_ns) :]:
            rows = np.flatnonzero((newer.kind == AT_REST) | (newer.kind == MEASURED) & (not newer.on_rate))
            newer.around[rows] += correction[rows]
        self.update(evidence)
