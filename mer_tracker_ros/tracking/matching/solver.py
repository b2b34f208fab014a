"""The robust fit of one part's motion to the matches of all views."""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate, inverse
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, if_greater, load, multiply_add, spread, store, total
from mer_tracker_ros.tracking.model.motion import PART_DOF, RIGID_DOF

# A match is two rows, scaled to unit noise: its gradient by the pose, and then its residual.
ROW = PART_DOF + 1
INLIER_CHI2 = 6.0
_HYPOTHESES = 40
_MINIMAL_MATCHES = 4
_CONSENSUS = 0.75  # stop drawing hypotheses once this share agrees
_REWEIGHTINGS = 4
_MAX_DAMPING = 6.0  # a match whose weight would fall under one over this squared is left out
_SIDE, _UNFIT = ROW * LANES, 1e6


class Fit(NamedTuple):
    change: np.ndarray  # [12], from the pose at which the matches were made
    information: np.ndarray  # [12, 12], of the matches alone
    pull: np.ndarray  # [12]
    chi2: np.ndarray  # per match
    inliers: int


@inlined
def residual_of(rows: np.ndarray, n: int, side: int, change: np.ndarray) -> float:
    residual = rows[n, side, PART_DOF]
    for i in range(PART_DOF):
        residual -= rows[n, side, i] * change[i]
    return residual


@kernel
def _in_lanes(rows: np.ndarray) -> np.ndarray:
    """[runs, 2, ROW, LANES], with a match in each lane. Those that fill up the last run fit no motion."""
    runs = np.zeros((-(-len(rows) // LANES), 2, ROW, LANES), np.float32)
    for n in range(len(rows)):
        for side in range(2):
            for i in range(ROW):
                runs[np.uint64(n // LANES), side, i, np.uint64(n % LANES)] = rows[n, side, i]
    for n in range(len(rows), len(runs) * LANES):
        runs[-1, 0, PART_DOF, n % LANES] = _UNFIT
    return runs


@lean
def _misfit(runs: np.ndarray, change: np.ndarray, dof: int, chi2: np.ndarray) -> tuple[float, int]:
    cost, inliers = spread(0), spread(0)
    for run in range(len(runs)):
        at = run * 2 * _SIDE
        first, second = load(runs, at + PART_DOF * LANES), load(runs, at + _SIDE + PART_DOF * LANES)
        for i in range(dof):
            first = multiply_add(load(runs, at + i * LANES), -change[i], first)
            second = multiply_add(load(runs, at + _SIDE + i * LANES), -change[i], second)
        squares = multiply_add(first, first, second * second)
        store(chi2, run * LANES, squares)
        cost = cost + squares * INLIER_CHI2 / (squares + INLIER_CHI2)
        inliers = inliers + if_greater(INLIER_CHI2, squares, 1, 0)
    return float(total(cost)), int(total(inliers))


@lean
def _add_match(system: np.ndarray, rows: np.ndarray, n: int) -> None:
    """For a rigid motion."""
    for i in range(RIGID_DOF):
        first, second = rows[n, 0, i], rows[n, 1, i]
        system[i, PART_DOF] += first * rows[n, 0, PART_DOF] + second * rows[n, 1, PART_DOF]
        for j in range(RIGID_DOF):
            system[i, j] += first * rows[n, 0, j] + second * rows[n, 1, j]


@lean
def _weigh_matches(runs: np.ndarray, chi2: np.ndarray, share: float, weighted: np.ndarray, system: np.ndarray) -> None:
    """Fills `system` with the normal equations. `weighted` has room for one column of all the rows."""
    for at in range(0, len(chi2), LANES):
        damping = load(chi2, at) * (1 / INLIER_CHI2) + 1
        store(chi2, at, if_greater(_MAX_DAMPING, damping, spread(1) / (damping * damping), 0))
    for i in range(PART_DOF):
        for side in range(2 * len(runs)):
            store(weighted, side * LANES, load(runs, side * _SIDE + i * LANES) * load(chi2, side // 2 * LANES))
        for j in range(i, ROW):
            first, second = spread(0), spread(0)
            for side in range(0, 2 * len(runs), 2):
                at = side * _SIDE + j * LANES
                first = multiply_add(load(weighted, side * LANES), load(runs, at), first)
                second = multiply_add(load(weighted, (side + 1) * LANES), load(runs, at + _SIDE), second)
            system[i, j] = share * total(first + second)
        for j in range(i):
            system[i, j] = system[j, i]


@inlined
def _solve(
    matches: np.ndarray, prior: np.ndarray, offset: np.ndarray, dof: int, room: np.ndarray, out: np.ndarray
) -> float:
    """The first `dof` numbers of the change, into `out`; returns the prior's cost there."""
    system = room[:dof]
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
    count, prior, runs = len(rows), inverse(prior_cov), _in_lanes(rows)
    change, guess, system = np.zeros(PART_DOF), np.zeros(PART_DOF), np.zeros((PART_DOF, ROW))
    chi2, weighted = np.empty(len(runs) * LANES, np.float32), np.empty(2 * len(runs) * LANES, np.float32)
    best_cost, inliers = _misfit(runs, change, RIGID_DOF, chi2)
    draw, room = 1, np.empty((PART_DOF, ROW))
    for _ in range(_HYPOTHESES):
        if inliers >= _CONSENSUS * count or count < _MINIMAL_MATCHES:
            break
        system.fill(0)
        for _ in range(_MINIMAL_MATCHES):
            draw = draw * 48271 % 2147483647  # a fixed sequence keeps runs repeatable
            _add_match(system, rows, draw % count)
        surprise = _solve(system, prior, prior_offset, RIGID_DOF, room, guess)
        cost, agreeing = _misfit(runs, guess, RIGID_DOF, chi2)
        if cost + surprise < best_cost:
            best_cost, inliers = cost + surprise, agreeing
            change, guess = guess, change
    inliers = _misfit(runs, change, PART_DOF, chi2)[1]
    for _ in range(_REWEIGHTINGS):
        _weigh_matches(runs, chi2, independent_matches / (independent_matches + inliers), weighted, system)
        _solve(system, prior, prior_offset, PART_DOF, room, change)
        inliers = _misfit(runs, change, PART_DOF, chi2)[1]
    information, pull = np.empty((PART_DOF, PART_DOF)), np.empty(PART_DOF)
    for i in range(PART_DOF):
        pull[i] = system[i, PART_DOF]
        for j in range(PART_DOF):
            information[i, j] = system[i, j]
    return Fit(change, information, pull, chi2[:count], inliers)
