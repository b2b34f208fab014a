"""The robust fit of one part's motion to the matches of all views."""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate, inverse
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.motion import PART_DOF, RIGID_DOF

# A match is two rows, scaled to unit noise: its gradient by the pose, and then its residual.
ROW = PART_DOF + 1
INLIER_CHI2 = 6.0
_HYPOTHESES = 40
_MINIMAL_MATCHES = 4
_CONSENSUS = 0.75  # stop drawing hypotheses once this share agrees
_REWEIGHTINGS = 4


class Fit(NamedTuple):
    change: np.ndarray  # [12], from the pose at which the matches were made
    information: np.ndarray  # [12, 12], of the matches alone
    pull: np.ndarray  # [12]
    chi2: np.ndarray  # per match
    inliers: int
    cost: float

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., PART_DOF] - rows[..., :PART_DOF] @ self.change


@kernel
def _misfit(rows: np.ndarray, change: np.ndarray, dof: int, chi2: np.ndarray) -> tuple[float, int]:
    cost, inliers = 0.0, 0
    for n in range(len(rows)):
        first, second = rows[n, 0, PART_DOF], rows[n, 1, PART_DOF]
        for i in range(dof):
            first -= rows[n, 0, i] * change[i]
            second -= rows[n, 1, i] * change[i]
        chi2[n] = first * first + second * second
        cost += INLIER_CHI2 * chi2[n] / (INLIER_CHI2 + chi2[n])
        inliers += chi2[n] < INLIER_CHI2
    return cost, inliers


@kernel
def _add_match(system: np.ndarray, rows: np.ndarray, n: int, weight: float, dof: int) -> None:
    for i in range(dof):
        first, second = weight * rows[n, 0, i], weight * rows[n, 1, i]
        for j in range(ROW):
            system[i, j] += first * rows[n, 0, j] + second * rows[n, 1, j]


@kernel
def _solve(matches: np.ndarray, prior: np.ndarray, offset: np.ndarray, dof: int, out: np.ndarray) -> float:
    """The first `dof` numbers of the change, into `out`; returns the prior's cost there."""
    system = np.empty((dof, dof + 1))
    for i in range(dof):
        system[i, dof] = matches[i, PART_DOF]
        for j in range(dof):
            system[i, j] = matches[i, j] + prior[i, j]
            system[i, dof] += prior[i, j] * offset[j]
    eliminate(system, dof, dof + 1)
    cost = 0.0
    for i in range(dof):
        out[i] = system[i, dof]
        for j in range(dof):
            cost += (system[i, dof] - offset[i]) * prior[i, j] * (system[j, dof] - offset[j])
    return cost


@kernel
def fit_motion(rows: np.ndarray, prior_cov: np.ndarray, prior_offset: np.ndarray, independent_matches: float) -> Fit:
    """RANSAC over rigid motions, then reweighted least squares over all twelve numbers.

    The prior is centred `prior_offset` from where the matches were made. Matches share their errors, so together
    they count as no more than `independent_matches`.
    """
    count, prior = len(rows), inverse(prior_cov)
    change, guess, chi2 = np.zeros(PART_DOF), np.zeros(PART_DOF), np.empty(count)
    system = np.zeros((PART_DOF, ROW))
    best_cost, inliers = _misfit(rows, change, RIGID_DOF, chi2)
    draw = 1
    for _ in range(_HYPOTHESES):
        if inliers >= _CONSENSUS * count:
            break
        system.fill(0)
        for _ in range(_MINIMAL_MATCHES):
            draw = draw * 48271 % 2147483647  # a fixed sequence keeps runs repeatable
            _add_match(system, rows, draw % count, 1.0, RIGID_DOF)
        surprise = _solve(system, prior, prior_offset, RIGID_DOF, guess)
        cost, agreeing = _misfit(rows, guess, RIGID_DOF, chi2)
        if cost + surprise < best_cost:
            best_cost, inliers = cost + surprise, agreeing
            change, guess = guess, change
    best_cost, inliers = _misfit(rows, change, PART_DOF, chi2)
    for _ in range(_REWEIGHTINGS):
        system.fill(0)
        share = independent_matches / (independent_matches + inliers)
        for n in range(count):
            if chi2[n] < 5 * INLIER_CHI2:
                _add_match(system, rows, n, share / (1 + chi2[n] / INLIER_CHI2) ** 2, PART_DOF)
        _solve(system, prior, prior_offset, PART_DOF, change)
        best_cost, inliers = _misfit(rows, change, PART_DOF, chi2)
    information, pull = np.empty((PART_DOF, PART_DOF)), np.empty(PART_DOF)
    for i in range(PART_DOF):
        pull[i] = system[i, PART_DOF]
        for j in range(PART_DOF):
            information[i, j] = system[i, j]
    return Fit(change, information, pull, chi2, inliers, best_cost)
