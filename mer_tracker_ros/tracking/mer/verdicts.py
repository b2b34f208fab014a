"""What the transformer says of a point besides its shift, and how that holds until the next update."""

import math
from typing import Any

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, row_of, scaled
from mer_tracker_ros.jit import kernel

PERIOD_S = 1 / 30  # rates are per this time
MAX_LEAD_S = 0.04  # and are followed for this long
# The logit of being visible, and what is added to it per period, and if the geometric stage's answer has turned to
# yes or to no. Then the logs of that stage's share of the covariance and of the point's own variance, their growth per
# period, and how much of that stage's swerve since the update to follow, less one.
VERDICT = 8
LOGIT, _LOGIT_GAINS, _SHARED_VARIANCE, OWN_VARIANCE, _GROWTH, _SWERVE = 0, slice(1, 4), 4, 5, 6, 7
SINCE = 6
_MAX_SWERVE_PX = 10.0


@kernel
def since_update(
    dt_s: float,
    xyz: np.ndarray,
    velocity: np.ndarray,
    visible: np.ndarray,
    xyz_now: np.ndarray,
    visible_now: np.ndarray,
    pixel_m: np.ndarray,
) -> np.ndarray:
    """[n, SINCE]: what has happened to the geometric estimate, which was `xyz`, `velocity` and `visible`."""
    since = np.empty((len(xyz), SINCE))
    for n in range(len(xyz)):
        swerve = along(row_of(xyz_now, n), along(row_of(xyz, n), row_of(velocity, n), dt_s), -1.0)
        per_px = 1 / max(math.sqrt(dot(swerve, swerve)) / _MAX_SWERVE_PX, pixel_m[n])
        since[n, 0] = min(dt_s, MAX_LEAD_S) / PERIOD_S
        since[n, 1], since[n, 2] = visible_now[n] > visible[n], visible_now[n] < visible[n]
        since[n, 3], since[n, 4], since[n, 5] = scaled(swerve, per_px)
    return since


def carried(rate_px: Any, verdict: Any, since: Any) -> tuple[Any, Any, Any]:
    """The further shift in pixels, the logit and the two log gains. For NumPy and torch alike."""
    periods = since[:, :1]
    step_px = periods * rate_px + (0.3 * verdict[:, _SWERVE, None]).clip(-1, 1) * since[:, 3:]
    logit = verdict[:, LOGIT] + 3 * (verdict[:, _LOGIT_GAINS] * since[:, :3]).sum(1)
    log_gains = verdict[:, _SHARED_VARIANCE : OWN_VARIANCE + 1] + periods * verdict[:, _GROWTH, None]
    return step_px, logit, log_gains.clip(-8, 12)
