"""The image module in 3D: it makes the matches for a part's final fit, in place of correlation."""

from functools import cache

import numpy as np

from mer_tracker_ros.tracking.blinktrack.conventions import MAX_IMAGE_DOUBT
from mer_tracker_ros.tracking.blinktrack.modules import ImageModule

_AGES_S = 1 / 30, 0.1  # what the module is told of its references; a warped key looks fresher than it is


@cache
def surfel_matcher(weights: str) -> "SurfelMatcher":
    return SurfelMatcher(weights)


class SurfelMatcher:
    def __init__(self, weights: str) -> None:
        self._module = ImageModule(weights)

    def answer(self, exchange: np.ndarray, key: tuple[np.ndarray, ...], shot: tuple[np.ndarray, ...]) -> None:
        """Fills in the matches that `match_surfels` has asked for, between two pyramids."""
        rows = np.flatnonzero(exchange[:, :8].any(1) & np.isfinite(exchange).all(1))
        if not len(rows) or min(key[2].shape) < 2:
            return
        key_uv, uv, warps = exchange[rows, :2], exchange[rows, 2:4], exchange[rows, 4:8].reshape(-1, 2, 2)
        looks = self._module.references(key, key_uv, np.ascontiguousarray(warps))
        upright, ages_s = np.tile(np.eye(2), (len(rows), 1, 1)), np.tile(_AGES_S, (len(rows), 1))
        found = self._module.find(shot, uv, upright, looks, looks, ages_s)
        score = np.where(found.doubt < MAX_IMAGE_DOUBT, 1 - found.doubt / 2, 0)
        exchange[rows, 8:] = np.column_stack([score, found.uv - uv, found.cov.reshape(-1, 4)[:, [0, 1, 3]]])
