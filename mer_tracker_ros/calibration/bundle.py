"""One least-squares fit of every lens, camera pose, time offset and board pose to the corners.

The board has a free pose at each of a few hundred moments. Each camera's nearest sighting is carried to that moment
along its corners' own paths in the image, which is where its time offset enters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from mer_tracker_ros.geometry.lens import Lens

# A camera's numbers: fx, fy, cx, cy and five terms; its turn and shift from the first camera; how late it is.
LENS, TURN, SHIFT, LATE = slice(0, 9), slice(9, 12), slice(12, 15), 15
CAMERA_SIZE, BOARD_SIZE = 16, 6
_STEP = 1e-6
_OUTLIER_SIGMAS = 2.5
_UNSEEN_PX = 1000.0
_MIN_SIGMA_PX = 0.02
_MAX_ITERATIONS = 40


@dataclass
class Corners:
    """One row for each corner that a camera saw near a moment."""

    camera: np.ndarray
    moment: np.ndarray
    on_board_m: np.ndarray  # [R, 3]
    ahead_s: np.ndarray  # the moment, minus the sighting's stamp
    path: np.ndarray  # [3, R, 2]: pixel, velocity, acceleration


@dataclass
class Bundle:
    models: list[Lens]  # the lenses to start from, which also hold any terms that are not fitted
    cameras: np.ndarray  # [C, CAMERA_SIZE]
    prior_sigma: np.ndarray  # [C, CAMERA_SIZE], about the start; 0 holds a number fixed
    boards: np.ndarray  # [M, BOARD_SIZE]: turn and shift into the first camera
    corners: Corners

    def lens(self, index: int, numbers: np.ndarray | None = None) -> Lens:
        start = self.models[index]
        if not self.prior_sigma[index, LENS].any():
            return start
        fx, fy, cx, cy, *terms = (self.cameras[index] if numbers is None else numbers)[LENS].tolist()
        terms = terms[:4] if start.model == "equidistant" else [*terms, *start.distortion[5:]]
        return Lens(max(fx, 1), max(fy, 1), cx, cy, start.model, tuple(terms))

    def misses_px(self, cameras: np.ndarray, boards: np.ndarray) -> np.ndarray:
        """[R, 2]"""
        misses, turns = np.empty((len(self.corners.camera), 2)), Rotation.from_rotvec(boards[:, :3]).as_matrix()
        for index, (numbers, (own, rows)) in enumerate(zip(cameras, self._corners_by_camera, strict=True)):
            camera_turn = Rotation.from_rotvec(numbers[TURN]).as_matrix()
            to_camera = np.dstack([camera_turn @ turns, boards[:, 3:] @ camera_turn.T + numbers[SHIFT]])
            poses = to_camera.take(rows.moment, axis=0)
            seen = np.einsum("rij,rj->ri", poses[..., :3], rows.on_board_m) + poses[..., 3]
            dt_s, (uv, velocity, acceleration) = rows.ahead_s[:, None] + numbers[LATE], rows.path
            misses[own] = self.lens(index, numbers).project(seen) - uv - dt_s * (velocity + dt_s / 2 * acceleration)
        misses[np.isnan(misses)] = _UNSEEN_PX
        return misses

    @cached_property
    def _corners_by_camera(self) -> list[tuple[np.ndarray, Corners]]:
        c = self.corners
        return [
            (own, Corners(c.camera[own], c.moment[own], c.on_board_m[own], c.ahead_s[own], c.path[:, own].copy()))
            for own in (np.flatnonzero(c.camera == index) for index in range(len(self.cameras)))
        ]

    def errors_px(self) -> list[np.ndarray]:
        """By camera."""
        errors = np.hypot(*self.misses_px(self.cameras, self.boards).T)
        return [errors[self.corners.camera == index] for index in range(len(self.cameras))]

    def adjust(self, centre: np.ndarray) -> np.ndarray:
        """Levenberg-Marquardt with a Cauchy loss and priors about `centre`. Returns the cameras' standard errors."""
        is_free = np.r_[self.prior_sigma.ravel() > 0, np.ones(self.boards.size, bool)]
        prior = np.r_[
            np.where(self.prior_sigma > 0, self.prior_sigma, np.inf).ravel() ** -2, np.zeros(self.boards.size)
        ]
        damping = 1e-4
        for _ in range(_MAX_ITERATIONS):
            # One noise level for all: with its own, a camera that starts badly would never be listened to.
            sigma_px = max(float(np.median(np.concatenate(self.errors_px()))) / 1.18, _MIN_SIGMA_PX)

            def cost(cameras: np.ndarray, boards: np.ndarray, sigma_px: float = sigma_px) -> float:
                chi2 = ((self.misses_px(cameras, boards) / sigma_px) ** 2).sum(axis=1) / _OUTLIER_SIGMAS**2
                return (
                    _OUTLIER_SIGMAS**2 * np.log1p(chi2).sum() + prior[: centre.size] @ (cameras - centre).ravel() ** 2
                )

            misses = self.misses_px(self.cameras, self.boards)
            scale = 1 / np.sqrt(sigma_px**2 + (misses**2).sum(axis=1, keepdims=True) / _OUTLIER_SIGMAS**2)
            slopes = self._slopes(misses, scale)[:, is_free]
            normal = slopes.T @ slopes + sparse.diags(prior[is_free] + 1e-9)
            pull = prior * np.r_[(centre - self.cameras).ravel(), np.zeros(self.boards.size)]
            pull = pull[is_free] - slopes.T @ (misses * scale).ravel()
            before, gain, step = cost(self.cameras, self.boards), 0.0, np.zeros(len(is_free))
            while damping < 1e6:
                step[is_free] = splu((normal + sparse.diags(damping * normal.diagonal())).tocsc()).solve(pull)
                cameras = self.cameras + step[: centre.size].reshape(centre.shape)
                boards = self.boards + step[centre.size :].reshape(self.boards.shape)
                if (gain := before - cost(cameras, boards)) > 0:
                    self.cameras, self.boards, damping = cameras, boards, damping / 10
                    break
                damping = max(10 * damping, 1e-7)
            if gain < 0.05:
                break
        free, errors = int(np.count_nonzero(self.prior_sigma)), np.zeros(centre.shape)
        errors[self.prior_sigma > 0] = np.sqrt(splu(normal.tocsc()).solve(np.eye(normal.shape[0], free)).diagonal())
        return errors

    def _slopes(self, misses: np.ndarray, scale: np.ndarray) -> sparse.csc_matrix:
        """A corner depends on one camera and one board, so all cameras, and all boards, can be nudged at once."""
        nudged = [self.misses_px(self.cameras + nudge, self.boards) for nudge in _STEP * np.eye(CAMERA_SIZE)]
        nudged += [self.misses_px(self.cameras, self.boards + nudge) for nudge in _STEP * np.eye(BOARD_SIZE)]
        change = np.array(nudged) - misses
        values = np.where(np.abs(change) < 1, change / _STEP * scale, 0).transpose(1, 2, 0)
        camera_columns = CAMERA_SIZE * self.corners.camera[:, None] + np.arange(CAMERA_SIZE)
        board_columns = self.cameras.size + BOARD_SIZE * self.corners.moment[:, None] + np.arange(BOARD_SIZE)
        columns = np.repeat(np.hstack([camera_columns, board_columns]), 2, axis=0)
        starts, shape = np.arange(misses.size + 1) * len(nudged), (misses.size, self.cameras.size + self.boards.size)
        return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), shape).tocsc()
