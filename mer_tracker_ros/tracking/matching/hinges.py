"""Evidence that a part is really two, which move differently."""

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate
from mer_tracker_ros.geometry.rigid import dot, row_of
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2, residual_of
from mer_tracker_ros.tracking.model.motion import RIGID_DOF

SLABS = 12
_MIN_MATCHES = 8


@kernel
def slabs_of(local: np.ndarray, rows: np.ndarray, axes: np.ndarray, radius_m: float) -> np.ndarray:
    """[rows, 3]: the slab of the part that each of those points lies in, along each of the surface's main axes."""
    slabs = np.empty((len(rows), 3), np.int64)
    for n in range(len(rows)):
        for axis in range(3):
            place = (dot(row_of(local, rows[n]), row_of(axes, axis)) / radius_m + 1) * SLABS / 2
            slabs[n, axis] = int(min(place, SLABS - 1)) if place > 0 else 0
    return slabs


@kernel
def _explained(sums: np.ndarray) -> float:
    """How much of its matches' misfit a rigid motion of their own takes away."""
    system, total = sums.copy(), 0.0
    for i in range(RIGID_DOF):
        system[i, i] = 1.02 * system[i, i] + 1e-9
    eliminate(system, RIGID_DOF, RIGID_DOF + 1)
    for i in range(RIGID_DOF):
        total += system[i, RIGID_DOF] * sums[i, RIGID_DOF]
    return total


@kernel
def cut_gains(rows: np.ndarray, change: np.ndarray, slabs: np.ndarray) -> np.ndarray:
    """[3, SLABS]: the misfit per match that cutting before each slab would take away, after a rigid `change`."""
    sums, counts = np.zeros((3, SLABS + 1, RIGID_DOF, RIGID_DOF + 1)), np.zeros((3, SLABS + 1))
    for n in range(len(rows)):
        residual = residual_of(rows, n, 0, change), residual_of(rows, n, 1, change)
        weight = 1 / (1 + (residual[0] ** 2 + residual[1] ** 2) / (2 * INLIER_CHI2)) ** 2
        for axis in range(3):
            slab = slabs[n, axis] + 1
            counts[axis, slab] += 1
            for i in range(RIGID_DOF):
                first, second = weight * rows[n, 0, i], weight * rows[n, 1, i]
                sums[axis, slab, i, RIGID_DOF] += first * residual[0] + second * residual[1]
                for j in range(RIGID_DOF):
                    sums[axis, slab, i, j] += first * rows[n, 0, j] + second * rows[n, 1, j]
    gains, rest = np.zeros((3, SLABS)), np.empty((RIGID_DOF, RIGID_DOF + 1))
    for axis in range(3):
        for slab in range(1, SLABS + 1):
            counts[axis, slab] += counts[axis, slab - 1]
            for i in range(RIGID_DOF):
                for j in range(RIGID_DOF + 1):
                    sums[axis, slab, i, j] += sums[axis, slab - 1, i, j]
        whole = _explained(sums[axis, SLABS])
        for slab in range(1, SLABS):
            if _MIN_MATCHES <= counts[axis, slab] <= len(rows) - _MIN_MATCHES:
                for i in range(RIGID_DOF):
                    for j in range(RIGID_DOF + 1):
                        rest[i, j] = sums[axis, SLABS, i, j] - sums[axis, slab, i, j]
                # Six more numbers always explain something.
                gains[axis, slab] = (_explained(sums[axis, slab]) + _explained(rest) - whole - RIGID_DOF) / len(rows)
    return gains
