"""Good places to start a track."""

import cv2
import numpy as np

_BORDER_PX = 10
_MIN_RESPONSE = 4e-4  # cv2.cornerMinEigenVal; noise on a blank wall stays under it


def find_corners(image: np.ndarray, taken_uv: np.ndarray, count: int, allowed: np.ndarray | None = None) -> np.ndarray:
    """At most `count` pixels [n, 2], strongest first, away from `taken_uv` and where `allowed` is not zero."""
    spacing_px = max(5, round(max(image.shape) / 100))
    response = cv2.cornerMinEigenVal(image, 5)
    free = np.zeros_like(image)
    free[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = 1
    if allowed is not None:
        free &= allowed != 0
    for u, v in taken_uv[(np.abs(taken_uv) < 2**15).all(axis=1)].round().astype(int).tolist():
        cv2.circle(free, (u, v), spacing_px, (0,), -1)
    is_peak = response == cv2.dilate(response, np.ones((spacing_px | 1, spacing_px | 1), np.uint8))
    rows, columns = np.nonzero(is_peak & (response > _MIN_RESPONSE) & (free > 0))
    strongest = np.argsort(-response[rows, columns], kind="stable")[:count]
    return np.column_stack([columns[strongest], rows[strongest]]).astype(float)
