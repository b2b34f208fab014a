"""Points from rays, for the KLT baseline. Rays are [N, C, 2, 3]: origin and direction, NaN where there is none."""

from itertools import combinations

import numpy as np

# Small enough to count only along a single ray, where it keeps the distance that was expected.
_PRIOR_WEIGHT = 1e-5


def intersect(rays: np.ndarray, use: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The points nearest to the rays marked in `use` [N, C]."""
    origin, direction = np.moveaxis(np.where(use[..., None, None], rays, 1), -2, 0)
    direction = direction / np.linalg.norm(direction, axis=-1, keepdims=True)
    across = use[..., None, None] * (np.eye(3) - direction[..., None] * direction[..., None, :])
    pull = np.einsum("ncij,ncj->ni", across, origin - expected[:, None])
    return expected + np.linalg.solve(across.sum(1) + _PRIOR_WEIGHT * np.eye(3), pull[..., None])[..., 0]


def agreeing_rays(rays: np.ndarray, expected: np.ndarray, tolerance_rad: np.ndarray) -> np.ndarray:
    """[N, C]: the largest set of rays that meet, or else the one that passes nearest to the expected point."""
    valid = np.isfinite(rays).all((2, 3))
    best = valid & (np.arange(valid.shape[1]) == _miss_rad(rays, expected).argmin(1)[:, None])
    best_jump = np.zeros(len(rays))
    for pair in map(list, combinations(range(valid.shape[1]), 2)):
        rows = np.flatnonzero(valid[:, pair].all(1))
        point = intersect(rays[rows][:, pair], valid[rows][:, pair], expected[rows])
        agree, jump = _miss_rad(rays[rows], point) < tolerance_rad, np.linalg.norm(point - expected[rows], axis=1)
        gain = agree.sum(1) - best[rows].sum(1)
        wins = (gain > 0) | ((gain == 0) & (jump < best_jump[rows]))
        best[rows[wins]], best_jump[rows[wins]] = agree[wins], jump[wins]
    return best


def _miss_rad(rays: np.ndarray, points: np.ndarray) -> np.ndarray:
    towards, direction = points[:, None] - rays[..., 0, :], rays[..., 1, :]
    miss = np.arctan2(np.linalg.norm(np.cross(towards, direction), axis=-1), (towards * direction).sum(-1))
    return np.nan_to_num(miss, nan=np.inf)
