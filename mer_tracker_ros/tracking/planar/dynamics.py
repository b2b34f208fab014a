"""The constant-velocity model of a 2D point."""

import numpy as np

from mer_tracker_ros.tracking.model.motion import Dynamics

DYNAMICS = Dynamics(np.zeros(2), np.zeros(2), np.zeros(2, np.int64), np.array([1e-3]), np.array([10.0]), 1e-4, 0.1, 1.5)


def usual_noise(width_px: int) -> float:
    """In px²/s³. It goes by the image's width, so that resolution does not matter."""
    return 2.0 * width_px**2
