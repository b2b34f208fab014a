"""Smooth trails and dots. OpenCV would take a call for each, and several times as long to draw it."""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, lean

_RADIUS_PX = 3.0


@lean
def draw_marks(picture: np.ndarray, paths: np.ndarray, colours: np.ndarray, is_filled: np.ndarray) -> None:
    """`paths` [N, T, 2] are pixels in the picture, or NaN. Each ends in a dot or a ring."""
    for n in range(len(paths)):
        colour = float(colours[n, 0]), float(colours[n, 1]), float(colours[n, 2])
        for t in range(1, paths.shape[1]):
            _line(picture, paths[n, t - 1, 0], paths[n, t - 1, 1], paths[n, t, 0], paths[n, t, 1], colour)
        u, v = paths[n, -1, 0], paths[n, -1, 1]
        if math.isfinite(u + v):
            for y in range(math.ceil(v - _RADIUS_PX - 0.5), math.floor(v + _RADIUS_PX + 0.5) + 1):
                for x in range(math.ceil(u - _RADIUS_PX - 0.5), math.floor(u + _RADIUS_PX + 0.5) + 1):
                    depth_px = _RADIUS_PX + 0.5 - math.sqrt((x - u) ** 2 + (y - v) ** 2)
                    _blend(picture, x, y, colour, min(depth_px, 1.0 if is_filled[n] else 2 - depth_px))


@inlined
def _line(picture: np.ndarray, u0: float, v0: float, u1: float, v1: float, colour: tuple[float, float, float]) -> None:
    """Each step along the longer axis is shared between the two pixels across it."""
    if not math.isfinite(u0 + v0 + u1 + v1):
        return
    is_steep = abs(v1 - v0) > abs(u1 - u0)
    a0, b0, a1, b1 = (v0, u0, v1, u1) if is_steep else (u0, v0, u1, v1)
    for along in range(math.ceil(min(a0, a1)), math.ceil(max(a0, a1))):
        exact = b0 + (along - a0) * (b1 - b0) / (a1 - a0)
        for across in range(math.floor(exact), math.floor(exact) + 2):
            x, y = (across, along) if is_steep else (along, across)
            _blend(picture, x, y, colour, math.sqrt(1 - abs(exact - across)))


@inlined
def _blend(picture: np.ndarray, x: int, y: int, colour: tuple[float, float, float], cover: float) -> None:
    if cover > 0 and 0 <= x < picture.shape[1] and 0 <= y < picture.shape[0]:
        for channel in range(3):
            picture[y, x, channel] += round(cover * (colour[channel] - picture[y, x, channel]))
