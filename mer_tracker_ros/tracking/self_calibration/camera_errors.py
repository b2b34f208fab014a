"""Each frame camera's turn and lateness, estimated from residuals with the parts' poses eliminated."""

from collections.abc import Sequence

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate, inverse
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.model.motion import PART_DOF
from mer_tracker_ros.tracking.self_calibration.residuals import ERROR_SIZE, FRAME, LATE, PICTURE, RESIDUAL, Residuals

_SIGMA = np.array([np.radians(0.5), np.radians(0.5), np.radians(0.3), 0.010])  # of a camera that is wrong
_OUTLIER_CHI2 = (60.0, 15.0, 6.0)  # a wrong camera's matches all start as outliers
_INDEPENDENT_MATCHES = 10.0  # of one part in one view
_RIGID_FIT = 0.8  # a part whose matches fit worse than this bends or is ill known, and says much less
_ONE_VIEW_TRUST = 0.15  # alone, a view is judged only against the prediction, which is surer than it should be
_POSE_SLACK = np.repeat([3e-4, 5e-3, 1e-3], [3, 3, 6])
_MEMORY = 0.97  # per set of frames
# A fault is believed once it explains this much chi-square. Each pair is for a turn and for lateness.
_MIN_GAIN, _SUSPECT_GAIN, _SURE_GAIN = 35.0, 15.0, 300.0
_LEAST, _USUAL = np.array([np.radians(0.15), 0.0015]), np.array([np.radians(0.5), 0.008])
_EARLY_ODDS = 0.8  # stamps are far more often late than early
_FURTHER_FAULT_ODDS = 0.3  # what one fault has spoilt makes other cameras look wrong
_KINDS = np.eye(2)[[0, 0, 0, 1]]  # by number: part of a turn, or lateness
_APART = _KINDS @ _KINDS.T


class CameraErrors:
    """Most cameras are right. That also settles which clock and which axes are the true ones."""

    def __init__(self, cameras: int) -> None:
        self._size = ERROR_SIZE * cameras
        self._information, self._pull = np.zeros((self._size, self._size)), np.zeros(self._size)
        self._prior = np.tile(_SIGMA**-2.0, cameras)
        self._is_proven = np.zeros((cameras, 2), bool)
        self.proven = np.zeros((cameras, ERROR_SIZE))
        self.is_unsettled = False  # more evidence may soon change the answer

    def add(self, parts: Sequence[Residuals], applied: np.ndarray, suspect: int | None, is_triggered: bool) -> None:
        """The residuals are left after correcting by `applied`. No other camera is blamed before `suspect`."""
        rows, cameras = np.concatenate([p.rows for p in parts]), np.concatenate([p.cameras for p in parts])
        firsts, changes = np.cumsum([0, *(len(p.rows) for p in parts)]), np.array([p.change for p in parts])
        trust = np.array([1.0 if len(p.votes) > 1 else _ONE_VIEW_TRUST for p in parts])
        prior_cov, prior_offset = np.array([p.prior_cov for p in parts]), np.array([p.prior_offset for p in parts])
        self._information *= _MEMORY
        self._pull *= _MEMORY
        left = self.proven.ravel() - applied.ravel()
        for outlier_chi2 in _OUTLIER_CHI2:
            systems, fits = _normal_equations(rows, cameras, firsts, changes, left, outlier_chi2)
            if outlier_chi2 == _OUTLIER_CHI2[-1]:
                systems *= np.minimum(fits / _RIGID_FIT, 1)[:, None, None] ** 3
            reduced = _without_poses(systems, prior_cov, prior_offset, trust)
            coupled = systems[:, :PART_DOF, PART_DOF:]
            information = self._information + reduced[:, :-1]
            pull = self._pull + reduced[:, -1] + reduced[:, :-1] @ applied.ravel()
            left = np.linalg.solve(information + np.diag(self._prior), pull) - applied.ravel()
            changes = coupled[..., -1] - coupled[..., :-1] @ left
        self._information, self._pull = information, pull
        self._prove(suspect, is_triggered)

    def _prove(self, suspect: int | None, is_triggered: bool) -> None:
        """Admits faults one at a time, each time the one that explains most."""
        cameras, numbers, values = np.arange(len(self.proven)), np.zeros(0, int), np.zeros(0)
        chosen, information, pull = np.zeros_like(self._is_proven), self._information + np.diag(self._prior), self._pull
        left_information, left_pull, self.is_unsettled = information, pull, False
        while True:
            blocks = left_information.reshape(*self.proven.shape, *self.proven.shape)[cameras, :, cameras]
            blocks = blocks * _APART + 1e-9 * np.eye(ERROR_SIZE)
            error = np.linalg.solve(blocks, left_pull.reshape(-1, ERROR_SIZE, 1))[..., 0]
            size, gain = np.sqrt(error**2 @ _KINDS), (error * left_pull.reshape(error.shape)) @ _KINDS
            # Frames that share a stamp may be stale, but none is from the future.
            gain[:, 1] *= np.where(error[:, LATE] < 0, 0 if is_triggered else _EARLY_ODDS, 1)
            # A large fault needs as much precision as a usual one, and one that is believed already needs less proof.
            gain /= np.maximum(size / _USUAL, 1) ** 2
            gain *= np.where(self._is_proven, 2, _FURTHER_FAULT_ODDS if len(numbers) else 1)
            gain[chosen | (size * (1 + self._is_proven) < _LEAST)] = 0
            if suspect is not None and not chosen[suspect].any():
                gain[(cameras != suspect)[:, None] & ~self._is_proven] = 0
            self.is_unsettled |= _SUSPECT_GAIN < float(gain.max()) < _SURE_GAIN
            if not gain.max() > _MIN_GAIN:
                break
            chosen.flat[gain.argmax()] = True
            numbers = np.flatnonzero(chosen @ _KINDS.T)
            solved = np.linalg.solve(
                information[numbers][:, numbers], np.column_stack([information[numbers], pull[numbers]])
            )
            values, explained = solved[:, -1], information[numbers].T @ solved
            left_information, left_pull = information - explained[:, :-1], pull - explained[:, -1]
        self._is_proven, self.proven = chosen, np.zeros_like(self.proven)
        self.proven.flat[numbers] = values


@kernel
def _without_poses(
    systems: np.ndarray, prior_cov: np.ndarray, prior_offset: np.ndarray, trust: np.ndarray
) -> np.ndarray:
    """The parts' equations for the errors alone, summed. Each system is left with how its pose depends on those."""
    size = systems.shape[1]
    reduced = np.zeros((size - PART_DOF, size - PART_DOF + 1))
    for part in range(len(systems)):
        system, cov = systems[part], prior_cov[part].copy()
        for i in range(PART_DOF):
            cov[i, i] += _POSE_SLACK[i] ** 2
        prior = inverse(cov)
        for i in range(PART_DOF):
            for j in range(PART_DOF):
                system[i, j] += prior[i, j]
                system[i, size] += prior[i, j] * prior_offset[part, j]
        eliminate(system, PART_DOF, size + 1)
        for i in range(len(reduced)):
            for j in range(len(reduced) + 1):
                reduced[i, j] += trust[part] * system[PART_DOF + i, PART_DOF + j]
    return reduced


@kernel
def _normal_equations(
    rows: np.ndarray,
    cameras: np.ndarray,
    firsts: np.ndarray,
    changes: np.ndarray,
    errors: np.ndarray,
    outlier_chi2: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Per part, over its pose and all cameras' errors, with the right side last; and how well its matches fit."""
    size = PART_DOF + len(errors)
    systems, columns = np.zeros((len(changes), size, size + 1)), np.arange(RESIDUAL + 1)
    columns[RESIDUAL], fits = size, np.zeros(len(changes))
    for part in range(len(changes)):
        first, system = firsts[part], systems[part]
        while first < firsts[part + 1]:  # the matches of one view
            end = first
            while end < firsts[part + 1] and cameras[end, 0] == cameras[first, 0]:
                end += 1
            for i in range(ERROR_SIZE):
                columns[FRAME + i] = PART_DOF + ERROR_SIZE * cameras[first, 0] + i
                columns[PICTURE + i] = PART_DOF + ERROR_SIZE * cameras[first, 1] + i
            own, inliers = np.zeros((RESIDUAL, RESIDUAL + 1)), 0.0
            for n in range(first, end):
                u, v = rows[n, 0, RESIDUAL], rows[n, 1, RESIDUAL]
                for i in range(RESIDUAL):
                    value = changes[part, i] if i < PART_DOF else errors[columns[i] - PART_DOF]
                    u, v = u - rows[n, 0, i] * value, v - rows[n, 1, i] * value
                weight = 1 / (1 + (u * u + v * v) / outlier_chi2) ** 2
                if weight > 0.02:
                    inliers += weight
                    for i in range(RESIDUAL):
                        u, v = weight * rows[n, 0, i], weight * rows[n, 1, i]
                        for j in range(i, RESIDUAL + 1):
                            own[i, np.uint64(j)] += u * rows[n, 0, np.uint64(j)] + v * rows[n, 1, np.uint64(j)]
            share = _INDEPENDENT_MATCHES / (_INDEPENDENT_MATCHES + inliers)
            for i in range(RESIDUAL):
                for j in range(RESIDUAL + 1):
                    system[columns[i], columns[j]] += share * own[min(i, j), max(i, j)]
            fits[part] += inliers / (firsts[part + 1] - firsts[part])
            first = end
    return systems, fits
