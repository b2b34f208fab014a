"""The motion state of parts, and the Kalman steps on it.

A state is a pose followed by its rate. A pose has twelve numbers: the centre, a rotation vector, and a symmetric
strain (xx, yy, zz, xy, xz, yz) in the part's own axes, so that
world = centre + rotation (identity + strain) point. Rotation errors and rates are about the world's axes.
"""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import block, eliminate, product
from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    chained,
    composed,
    cross,
    map_direction,
    map_point,
    map_transposed,
    scaled,
    turn_of,
    vector_at,
)
from mer_tracker_ros.jit import inlined, kernel, lean

PART_DOF = 12
RIGID_DOF = 6

# What a piece of evidence says of one part.
NOTHING, MEASURED, AT_REST = 0, 1, 2


JOLT_S = 0.03  # a part at rest may at any moment take on the speed that this much of its usual noise gives
_SLOW_EVIDENCE_S = 0.035
_SLIP_PER_PERIOD = 0.2


class Motion(NamedTuple):
    t_ns: np.ndarray  # [P]
    mean: np.ndarray  # [P, 2 dof]
    cov: np.ndarray  # [P, 2 dof, 2 dof]
    usual_noise: np.ndarray  # [P, dof], the variance that the rate gains per second
    agility: np.ndarray  # [P, groups]: the multiple of that noise which the part has shown lately


class Dynamics(NamedTuple):
    """Per degree of freedom, a damped spring that is driven by white noise."""

    stiffness_per_s2: np.ndarray  # [dof]
    damping_per_s: np.ndarray  # [dof]
    group: np.ndarray  # [dof]; a group shares one agility
    min_agility: np.ndarray  # [groups]
    max_agility: np.ndarray  # [groups]
    slip_s: float  # the pose strays from the integral of its rate, by this times the squared rate per second
    memory_s: float  # of the agility
    caution: float  # the noise is kept this many times above what the corrections show
    misalignment_s3: float = 0.0  # each measurement of the pose may be off by this much of the usual noise

    def paced(self, period_s: float, misalignment_s3: float) -> "Dynamics":
        """For evidence that comes this far apart: it can only follow gentler motion, and its timing is looser."""
        most = self.max_agility * min(_SLOW_EVIDENCE_S / period_s, 1.0) ** 3
        return self._replace(
            max_agility=most,
            misalignment_s3=misalignment_s3,
            slip_s=max(self.slip_s, _SLIP_PER_PERIOD * period_s),
            memory_s=max(self.memory_s, 3 * period_s),
        )


def newborn(t_ns: int, poses: np.ndarray, usual_noise: np.ndarray, dynamics: Dynamics) -> Motion:
    """At known poses, with unknown rates."""
    count, dof = poses.shape
    cov = np.zeros((count, 2 * dof, 2 * dof))
    cov[:, range(dof, 2 * dof), range(dof, 2 * dof)] = usual_noise * JOLT_S
    agility = np.ones((count, len(dynamics.min_agility)))
    return Motion(np.full(count, t_ns, np.int64), np.hstack([poses, np.zeros_like(poses)]), cov, usual_noise, agility)


class Evidence(NamedTuple):
    """A Gaussian likelihood on each part's pose or rate, in information form about `around`."""

    t_ns: int
    on_rate: bool
    kind: np.ndarray  # [P]; AT_REST puts the part at the pose `around`
    around: np.ndarray  # [P, dof]
    information: np.ndarray  # [P, dof, dof]
    pull: np.ndarray  # [P, dof], information times the offset from `around`
    jump: np.ndarray  # [P, 2 dof], a change of state that was seen but not expected; the filter makes room for it


def no_evidence(t_ns: int, on_rate: bool, parts: int) -> Evidence:
    kind, dof = np.zeros(parts, np.int64), PART_DOF
    return Evidence(
        t_ns,
        on_rate,
        kind,
        np.zeros((parts, dof)),
        np.zeros((parts, dof, dof)),
        np.zeros((parts, dof)),
        np.zeros((parts, 2 * dof)),
    )


@lean
def world_from_part(mean: np.ndarray, dt_s: float) -> Affine:
    """The part's pose `dt_s` after its state."""
    rotation = turn_of(vector_at(mean, 3))
    if dt_s:
        rotation = composed(turn_of(scaled(vector_at(mean, PART_DOF + 3), dt_s)), rotation)
    xx, yy, zz = mean[6] + dt_s * mean[18], mean[7] + dt_s * mean[19], mean[8] + dt_s * mean[20]
    xy, xz, yz = mean[9] + dt_s * mean[21], mean[10] + dt_s * mean[22], mean[11] + dt_s * mean[23]
    centre = mean[0] + dt_s * mean[12], mean[1] + dt_s * mean[13], mean[2] + dt_s * mean[14]
    x, y, z, _ = composed(rotation, ((1 + xx, xy, xz), (xy, 1 + yy, yz), (xz, yz, 1 + zz), centre))
    return x, y, z, centre


@inlined
def pose_gradient(gradient: Vector, gradient_part: Vector, arm: Vector, point: Vector, out: np.ndarray) -> None:
    """How `gradient . world point` changes with the pose. `arm` is from the centre, in world axes."""
    out[0], out[1], out[2] = gradient
    out[3], out[4], out[5] = cross(arm, gradient)
    x, y, z = gradient_part
    out[6], out[7], out[8] = x * point[0], y * point[1], z * point[2]
    out[9], out[10], out[11] = x * point[1] + y * point[0], x * point[2] + z * point[0], y * point[2] + z * point[1]


@lean
def point_jacobian(pose: Affine, point: Vector, out: np.ndarray) -> None:
    """[3, 12]: how a part's point moves in the world with the part's pose."""
    for axis in range(3):
        gradient = 1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)
        pose_gradient(gradient, map_transposed(pose, gradient), map_direction(pose, point), point, out[axis])


@kernel
def recentred_mean(mean: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same motion about another point of the part, and that point's Jacobian."""
    out, pose, jacobian = mean.copy(), world_from_part(mean, 0.0), np.empty((3, PART_DOF))
    point_jacobian(pose, vector_at(centre, 0), jacobian)
    out[0], out[1], out[2] = map_point(pose, vector_at(centre, 0))
    for axis in range(3):
        for i in range(3, PART_DOF):
            out[PART_DOF + axis] += jacobian[axis, i] * mean[PART_DOF + i]
    return out, jacobian


def recentred(motion: Motion, centres: np.ndarray) -> Motion:
    mean, cov = motion.mean.copy(), motion.cov.copy()
    for part, centre in enumerate(centres):
        mean[part], jacobian = recentred_mean(motion.mean[part], centre)
        carry = np.eye(2 * PART_DOF)
        carry[:3, :PART_DOF] = carry[PART_DOF : PART_DOF + 3, PART_DOF:] = jacobian
        cov[part] = carry @ cov[part] @ carry.T
    return motion._replace(mean=mean, cov=cov)


@lean
def nudge(mean: np.ndarray, change: np.ndarray) -> None:
    """Add an error vector, which may cover the pose alone."""
    rotation = chained(vector_at(change, 3), vector_at(mean, 3))
    for i in range(len(change)):
        mean[i] += change[i]
    mean[3], mean[4], mean[5] = rotation


@kernel
def pose_offset(mean: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The error vector that takes the pose of `origin` to that of `mean`."""
    offset = np.empty(PART_DOF)
    for i in range(PART_DOF):
        offset[i] = mean[i] - origin[i]
    offset[3], offset[4], offset[5] = chained(vector_at(mean, 3), scaled(vector_at(origin, 3), -1.0))
    return offset


@kernel
def _predict(motion: Motion, part: int, dt_s: float, dynamics: Dynamics) -> None:
    mean, cov, dof, span_s = motion.mean[part], motion.cov[part], PART_DOF, abs(dt_s)
    change = np.empty(2 * dof)
    for i in range(dof):
        j = dof + i
        # The implicit midpoint rule: exact at constant velocity, and stable for a step of any length.
        spring, drag = dynamics.stiffness_per_s2[i] * dt_s / 2, dynamics.damping_per_s[i] * span_s / 2
        scale = 1 / (1 + drag + spring * dt_s / 2)
        a, b = (1 + drag - spring * dt_s / 2) * scale, dt_s * scale
        c, d = -2 * spring * scale, (1 - drag - spring * dt_s / 2) * scale
        change[i], change[j] = (a - 1) * mean[i] + b * mean[j], c * mean[i] + (d - 1) * mean[j]
        for k in range(2 * dof):
            cov[i, k], cov[j, k] = a * cov[i, k] + b * cov[j, k], c * cov[i, k] + d * cov[j, k]
        for k in range(2 * dof):
            cov[k, i], cov[k, j] = a * cov[k, i] + b * cov[k, j], c * cov[k, i] + d * cov[k, j]
        gained = motion.usual_noise[part, i] * motion.agility[part, dynamics.group[i]] * span_s * scale**2
        speed2 = 0.0
        for k in range(dof):
            speed2 += mean[dof + k] ** 2 * (dynamics.group[k] == dynamics.group[i])
        cov[i, i] += gained * dt_s**2 / 3 + dynamics.slip_s * speed2 * span_s
        cov[i, j] += gained * dt_s / 2
        cov[j, i] += gained * dt_s / 2
        cov[j, j] += gained
    nudge(mean, change)


@kernel
def _correct(mean: np.ndarray, cov: np.ndarray, evidence: Evidence, part: int) -> np.ndarray:
    """Returns the change that it made."""
    around, information = evidence.around[part], evidence.information[part]
    dof = PART_DOF
    first = dof if evidence.on_rate else 0
    offset = pose_offset(mean, around)
    if evidence.on_rate:
        for i in range(dof):
            offset[i] = mean[dof + i] - around[i]
    # With C the measured rows of cov, solve (I + information C) X = [information C | pull]: neither need be invertible.
    rows = block(cov, first, 0, dof, 2 * dof)
    weighted = product(information, rows)
    system = np.empty((dof, 3 * dof + 1))
    for i in range(dof):
        system[i, 3 * dof] = evidence.pull[part, i]
        for j in range(dof):
            system[i, j] = weighted[i, first + j] + (i == j)
            system[i, 3 * dof] -= information[i, j] * offset[j]
        for j in range(2 * dof):
            system[i, dof + j] = weighted[i, j]
    eliminate(system, dof, 3 * dof + 1)
    gain = product(block(cov, 0, first, 2 * dof, dof), block(system, 0, dof, dof, 2 * dof + 1))
    change = np.empty(2 * dof)
    for i in range(2 * dof):
        change[i] = gain[i, 2 * dof]
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = cov[i, j] - (gain[i, j] + gain[j, i]) / 2
    nudge(mean, change)
    return change


@lean
def _adapt(motion: Motion, part: int, change: np.ndarray, dt_s: float, dynamics: Dynamics) -> None:
    """In a filter whose noise is right, the squared corrections of the rate add up to that noise."""
    dof = PART_DOF
    span_s = max(dynamics.memory_s, 3 * dt_s)
    for group in range(len(dynamics.min_agility)):
        shown, members = 0.0, 0
        for i in range(dof):
            if dynamics.group[i] == group:
                shown, members = shown + change[dof + i] ** 2 / motion.usual_noise[part, i], members + 1
        agility = motion.agility[part, group] * (1 - dt_s / span_s) + dynamics.caution * shown / members / span_s
        motion.agility[part, group] = max(min(agility, dynamics.max_agility[group]), dynamics.min_agility[group])


@kernel
def _copy(motion: Motion) -> Motion:
    return Motion(motion.t_ns.copy(), motion.mean.copy(), motion.cov.copy(), motion.usual_noise, motion.agility.copy())


@kernel
def predicted(motion: Motion, t_ns: int, dynamics: Dynamics) -> Motion:
    """Every part at `t_ns`, which may be earlier than its state."""
    out = _copy(motion)
    for part in range(len(out.t_ns)):
        if out.t_ns[part] != t_ns:
            _predict(out, part, (t_ns - out.t_ns[part]) * 1e-9, dynamics)
            out.t_ns[part] = t_ns
    return out


@kernel
def updated(motion: Motion, evidence: Evidence, dynamics: Dynamics) -> Motion:
    """Parts that the evidence says nothing of, or that were born after it, keep their state and its time."""
    out, dof = _copy(motion), PART_DOF
    for part in range(len(evidence.kind)):
        dt_s = (evidence.t_ns - out.t_ns[part]) * 1e-9
        if evidence.kind[part] == NOTHING or dt_s < 0:
            continue
        mean, cov = out.mean[part], out.cov[part]
        out.t_ns[part] = evidence.t_ns
        if evidence.kind[part] == MEASURED:
            _predict(out, part, dt_s, dynamics)
            jump = evidence.jump[part]
            for i in range(dof):
                cov[i, i] += dynamics.misalignment_s3 * out.usual_noise[part, i]
            for i in range(2 * dof):
                for j in range(2 * dof):
                    cov[i, j] += jump[i] * jump[j]
            _adapt(out, part, _correct(mean, cov, evidence, part), dt_s, dynamics)
        else:
            cov.fill(0)
            for i in range(dof):
                mean[i], mean[dof + i] = evidence.around[part, i], 0
                cov[dof + i, dof + i] = out.usual_noise[part, i] * JOLT_S
    return out
