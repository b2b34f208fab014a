"""How a point's own axes and its residual turn with its part between two updates."""

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    Affine,
    affine_of,
    along,
    composed,
    inverted,
    map_direction,
    map_transposed,
    row_of,
    scaled,
    turn_of,
)
from mer_tracker_ros.jit import inlined, kernel

_ORIGIN = 0.0, 0.0, 0.0
_POLAR_STEPS = 6  # enough for a stretch of ten


@kernel
def turn_along(
    axes: np.ndarray,
    residual: np.ndarray,
    old_pose: np.ndarray,
    pose: np.ndarray,
    spun: np.ndarray,
    stayed: np.ndarray,
    is_new: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A point that has changed parts has no pose to compare with, so it turns as its new part has `spun`."""
    new_axes, new_residual = np.empty_like(axes), np.empty_like(residual)
    for n in range(len(axes)):
        turn = composed(_linear(pose[n]), inverted(_linear(old_pose[n]))) if stayed[n] else turn_of(row_of(spun, n))
        own = turn_of(_ORIGIN) if is_new[n] else composed(turn, affine_of(axes[n]))
        for column in range(4):
            new_axes[n, 0, column], new_axes[n, 1, column], new_axes[n, 2, column] = own[column]
        # Strain is left out: across a sheet nothing measures it, and it would multiply the residual.
        new_residual[n, 0], new_residual[n, 1], new_residual[n, 2] = map_direction(_rotation(turn), row_of(residual, n))
    return new_axes, new_residual


@inlined
def _linear(m: np.ndarray) -> Affine:
    return (m[0, 0], m[1, 0], m[2, 0]), (m[0, 1], m[1, 1], m[2, 1]), (m[0, 2], m[1, 2], m[2, 2]), _ORIGIN


@inlined
def _rotation(linear: Affine) -> Affine:
    """Of the polar decomposition, by Newton's iteration."""
    for _ in range(_POLAR_STEPS):
        inverse = inverted(linear)
        linear = (
            along(scaled(linear[0], 0.5), map_transposed(inverse, (1.0, 0.0, 0.0)), 0.5),
            along(scaled(linear[1], 0.5), map_transposed(inverse, (0.0, 1.0, 0.0)), 0.5),
            along(scaled(linear[2], 0.5), map_transposed(inverse, (0.0, 0.0, 1.0)), 0.5),
            _ORIGIN,
        )
    return linear
