"""What training and tracking must agree on, apart from the patches."""

import numpy as np

from mer_tracker_ros.sync.measurements import SLICES_PER_S

SLICES_PER_STEP = 2  # of the event module
STEP_S = SLICES_PER_STEP / SLICES_PER_S
RATE_SPAN_S = 8 / SLICES_PER_S  # it gives the error of a rate as the shift that this long would make
ITERATIONS = 2  # of the image module
MAX_IMAGE_DOUBT = 0.5  # past this a point is not in sight
_SPIN_MEMORY_S, _SPIN_FADE_S = 0.02, 0.3


def event_context(warps: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """[N, 3]: how far each patch is thought to move and turn in a step, on its own axes."""
    return (STEP_S * np.column_stack([on_patch(warps, rates[:, :2]), rates[:, 2] * handedness(warps)])).astype("f4")


def image_context(offset: np.ndarray, latest_age_s: np.ndarray, anchor_age_s: np.ndarray) -> np.ndarray:
    """[N, 4]: how far the search has come from the prediction, on the patch's axes, and the references' ages."""
    return np.column_stack([offset, latest_age_s.clip(0, 0.3), anchor_age_s.clip(0, 0.6)]).astype("f4")


def handedness(warps: np.ndarray) -> np.ndarray:
    return np.sign(_determinant(warps))


def on_patch(warps: np.ndarray, offset_px: np.ndarray) -> np.ndarray:
    (a, b), (c, d), (u, v) = *warps.transpose(1, 2, 0), offset_px.T
    return np.column_stack([d * u - b * v, a * v - c * u]) / _determinant(warps)[:, None]


def _determinant(warps: np.ndarray) -> np.ndarray:
    return warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0]


def steered_spin(spin: np.ndarray, turn_rad: np.ndarray, used: np.ndarray, dt_s: np.ndarray | float) -> np.ndarray:
    """The patches' angles are outside the Kalman filter: their rate follows the corrections, and fades without."""
    return np.where(used, spin + turn_rad / (dt_s + _SPIN_MEMORY_S), spin * np.exp(-dt_s / _SPIN_FADE_S)).clip(-40, 40)
