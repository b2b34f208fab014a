"""Which way a lost part may face at a known place, from its grey levels alone."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros.geometry.rigid import Vector, inverted, scaled, unit
from mer_tracker_ros.jit import inlined, lean
from mer_tracker_ros.lanes import LANES, Lanes, if_greater, interpolate, load, spread, total
from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS, FrameView, Viewpoint
from mer_tracker_ros.tracking.matching.keyframes import Keyframe
from mer_tracker_ros.tracking.model.motion import PART_DOF
from mer_tracker_ros.tracking.model.points import to_world
from mer_tracker_ros.tracking.model.surface import MIN_TRUST, Surface
from mer_tracker_ros.tracking.model.views import camera_from_part, pixel_of, pixels_of

_TURNS, _SURFELS = 1500, (96, 192)  # for the first look, and for the closer ones
_RADIUS_PX = 12.0  # the part is compared at about this size
_MIN_SURFELS, _MIN_FACING = 24, 0.35
# Each round tries this many nudges of each of the best poses so far, with this spread in radians.
_ROUNDS = (24, 16, 0.16), (8, 24, 0.1), (3, 32, 0.05)
_MIN_SCORE = 0.35


def likely_poses(
    surface: Surface, keyframes: Iterable[Keyframe], views: Sequence[FrameView], centre: np.ndarray, pixel_m: float
) -> Iterator[np.ndarray]:
    """At most three states, the best first."""
    level = min(max(round(math.log2(surface.radius_m / pixel_m / _RADIUS_PX)), 0), PYRAMID_LEVELS - 1)
    grey = _greys(surface, keyframes, level)
    known = np.flatnonzero(np.isfinite(grey) & (surface.trust > MIN_TRUST))
    if len(known) < _MIN_SURFELS:
        return

    def scores(means: np.ndarray, surfels: np.ndarray) -> np.ndarray:
        sums, columns = np.zeros((len(means), 6)), np.zeros((7, -(-len(surfels) // LANES) * LANES), np.float32)
        columns[:, : len(surfels)] = np.column_stack([surface.xyz, surface.normal, grey - 128])[surfels].T
        for view in views:
            compare_greys(columns, surface.radius_m, means, view.viewpoint, view.pyramid[level], 0.5**level, sums)
        count, a, b, aa, bb, ab = sums.T + 1e-9
        return (ab - a * b / count) / np.sqrt((aa - a * a / count + 1) * (bb - b * b / count + 1)) * count / (count + 8)

    means, rng = np.zeros((_TURNS, 2 * PART_DOF)), np.random.default_rng(0)
    means[:, :3], means[:, 3:6] = centre, _turns()
    score = scores(means, known[: _SURFELS[0]])
    for kept, nudges, sigma in _ROUNDS:
        means = np.repeat(means[np.argsort(-score, kind="stable")[:kept]], nudges, axis=0)
        nudge = rng.normal(0, sigma, (len(means), 6)) * (np.arange(len(means)) % nudges > 0)[:, None]
        means[:, :3] += nudge[:, :3] * surface.radius_m / 2
        means[:, 3:6] = (Rotation.from_rotvec(nudge[:, 3:]) * Rotation.from_rotvec(means[:, 3:6])).as_rotvec()
        score = scores(means, known[: _SURFELS[1]])
        best = np.arange(kept) * nudges + score.reshape(kept, nudges).argmax(axis=1)
        means, score = means[best], score[best]
    yield from (means[n] for n in np.argsort(-score, kind="stable") if score[n] > _MIN_SCORE)


@cache
def _turns() -> np.ndarray:
    """Rotation vectors, evenly spread by Alexa's super-Fibonacci spiral."""
    step = np.arange(_TURNS) + 0.5
    inner, outer = np.sqrt(step / _TURNS), np.sqrt(1 - step / _TURNS)
    a, b = 2 * np.pi * step / np.sqrt(2), 2 * np.pi * step / 1.533751168755204
    quaternions = np.column_stack([inner * np.sin(a), inner * np.cos(a), outer * np.sin(b), outer * np.cos(b)])
    return Rotation.from_quat(quaternions).as_rotvec()


def _greys(surface: Surface, keyframes: Iterable[Keyframe], level: int) -> np.ndarray:
    """Each surfel's in the oldest picture that shows it, or NaN."""
    grey = np.full(len(surface.xyz), np.nan)
    for picture, mean, seen, _ in keyframes:
        new, image = np.flatnonzero(np.isnan(grey) & seen[: len(grey)]), picture.pyramid[level]
        if len(new) and image.size:
            uv = pixels_of(picture.viewpoint, to_world(mean, surface.xyz[new]))
            u, v = np.nan_to_num((uv - (picture.left, picture.top)) * 0.5**level, nan=-9).astype(np.float32).T
            found = cv2.remap(image.astype(np.float32), u[None], v[None], cv2.INTER_LINEAR, borderValue=(math.nan,))
            grey[new] = found[0]
    return grey


@lean
def compare_greys(
    columns: np.ndarray,
    radius_m: float,
    means: np.ndarray,
    viewpoint: Viewpoint,
    image: np.ndarray,
    scale: float,
    sums: np.ndarray,
) -> None:
    """Adds this view to each pose's sums for a correlation. `columns` are the surfels' places, normals and greys."""
    lens, size, right, bottom = viewpoint.lens, columns.shape[1], image.shape[1] - 1.01, image.shape[0] - 1.01
    for n in range(len(means) if min(right, bottom) > 0 else 0):
        pose = camera_from_part(viewpoint, means[n], 0.0)
        # At this resolution a part is small enough to be projected linearly.
        eye, gain, centre = unit(inverted(pose)[3]), scale / radius_m, pixel_of(lens, pose, (0.0, 0.0, 0.0))
        x, y = pixel_of(lens, pose, (radius_m, 0.0, 0.0)), pixel_of(lens, pose, (0.0, radius_m, 0.0))
        z = pixel_of(lens, pose, (0.0, 0.0, radius_m))
        across = scaled((x[0] - centre[0], y[0] - centre[0], z[0] - centre[0]), gain)
        down = scaled((x[1] - centre[1], y[1] - centre[1], z[1] - centre[1]), gain)
        count = a = b = aa = bb = ab = spread(0)
        for at in range(0, size, LANES):
            u, v = _along(columns, at, across) + centre[0] * scale, _along(columns, at, down) + centre[1] * scale
            is_seen = if_greater(_along(columns, at + 3 * size, eye), _MIN_FACING, 1, 0)
            is_seen = if_greater(
                u, 0, if_greater(right, u, if_greater(v, 0, if_greater(bottom, v, is_seen, 0), 0), 0), 0
            )
            shown = interpolate(image, if_greater(is_seen, 0, u, 0), if_greater(is_seen, 0, v, 0))
            known, shown = load(columns, at + 6 * size) * is_seen, (shown - 128) * is_seen
            count, a, b = count + is_seen, a + known, b + shown
            aa, bb, ab = aa + known * known, bb + shown * shown, ab + known * shown
        for i, lanes in enumerate((count, a, b, aa, bb, ab)):
            sums[n, i] += total(lanes)


@inlined
def _along(columns: np.ndarray, at: int, vector: Vector) -> Lanes:
    """Its product with three rows, from this flat index on."""
    x, y, z = load(columns, at), load(columns, at + columns.shape[1]), load(columns, at + 2 * columns.shape[1])
    return x * vector[0] + y * vector[1] + z * vector[2]
