"""Each point's first and latest patches in each frame camera, and how they map into another view."""

import math
from typing import Any

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    affine_of,
    along,
    dot,
    inverted,
    map_direction,
    map_transposed,
    row_of,
    unit,
)
from mer_tracker_ros.jit import inlined, lean
from mer_tracker_ros.lanes import BYTES, LANES, load_bytes, store
from mer_tracker_ros.tracking.matching.matcher import Pixel, Warp
from mer_tracker_ros.tracking.mer.patches import SCALES
from mer_tracker_ros.tracking.mer.sights import Sight, toward_of, world_steps

FIRST, LATEST = 0, 1
LOOK_CUES = 5

Look = Any  # one LOOK
# Vectors are in the point's own axes, which turn with its part.
LOOK = np.dtype(
    [
        ("patches", "u1", (SCALES, LANES, LANES)),
        ("to_px", "f8", (2, 3)),
        ("toward", "f8", 3),
        ("centre_px", "f8", 2),  # where the point is in the patches
        ("blur_px", "f8"),
        ("facing", "f8"),
        ("is_taken", "?"),
    ],
    align=True,
)


class Album:
    """Every point has a page, which stays where it is when the tracks change their order."""

    def __init__(self, streams: int) -> None:
        self.looks = np.zeros((0, 2, streams), LOOK)  # [page, FIRST or LATEST, stream]

    def pages(self, old: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """New points get blank pages that no other point has."""
        if not is_new.any():
            return old
        as_bytes = self.looks.view(np.uint8)  # since NumPy copies named fields slowly
        if len(as_bytes) < len(old):
            as_bytes = np.pad(as_bytes, [(0, len(old) * 5 // 4 - len(as_bytes)), (0, 0), (0, 0)])
        pages, self.looks = old.copy(), as_bytes.view(LOOK)
        pages[is_new] = np.delete(np.arange(len(as_bytes)), old[~is_new])[: is_new.sum()]
        as_bytes[pages[is_new]] = 0
        return pages


@lean
def store_looks(
    looks: np.ndarray,
    pages: np.ndarray,
    slot: tuple[int, int],
    points: np.ndarray,
    patches: np.ndarray,
    sights: np.ndarray,
    facing: np.ndarray,
    axes: np.ndarray,
    moved: np.ndarray,
) -> None:
    """From one view's `sights`, into a `slot` of age and stream. Since those were taken, each point has `moved`."""
    for n, point in enumerate(points):
        look, sight, own_axes = looks[pages[point], slot[0], slot[1]], sights[point], affine_of(axes[point])
        for at in range(0, look.patches.size, BYTES):
            store(look.patches, at, load_bytes(patches[n], at))
        for k in range(2):
            look.to_px[k, 0], look.to_px[k, 1], look.to_px[k, 2] = map_transposed(own_axes, row_of(sight.to_px, k))
            look.centre_px[k] = dot(row_of(sight.to_px, k), row_of(moved, point))
        look.toward[0], look.toward[1], look.toward[2] = unit(map_direction(inverted(own_axes), toward_of(sight)))
        look.blur_px = math.sqrt(sight.flow_px_per_s[0] ** 2 + sight.flow_px_per_s[1] ** 2) * sight.exposure_s
        look.facing, look.is_taken = facing[n], True


@lean
def choose_look(
    looks: np.ndarray, sight: Sight, stream: int, axes: Affine, normal: Vector, cues: np.ndarray
) -> tuple[int, Warp]:
    """Of a point's looks in each stream, the one from the most similar direction. It fills LOOK_CUES `cues`.

    The warp leads from the sight's pixels through the point's tangent plane to that look's.
    """
    to_own, toward = inverted(axes), toward_of(sight)
    own_toward, chosen, best = unit(map_direction(to_own, toward)), 0, -math.inf
    for k in range(len(looks)):
        merit = dot(toward_of(looks[k]), own_toward) + 1.5 * min(looks[k].facing - 0.25, 0) + 9 * looks[k].is_taken
        if merit > best:
            chosen, best = k, merit
    look = looks[chosen]
    between = unit(along(toward, unit(map_direction(axes, toward_of(look))), 1.0))
    normal = unit(along(along((0.0, 0.0, 0.0), between, 0.3), normal, np.sign(dot(normal, between))))
    across, down = world_steps(sight)
    (uu, vu), (uv, vv) = _in_look(across, normal, toward, to_own, look), _in_look(down, normal, toward, to_own, look)
    cues[0], cues[1] = 2 * dot(toward_of(look), own_toward) - 1, 2 * look.facing
    cues[2], cues[3] = math.log(1 + look.blur_px / 4), chosen == stream
    cues[4] = min(math.log((uu * uu + uv * uv + vu * vu + vv * vv) / 2 + 0.05), 4.0)
    return chosen, (uu, uv, vu, vv)


@inlined
def _in_look(step: Vector, normal: Vector, toward: Vector, to_own: Affine, look: Look) -> Pixel:
    own_step = map_direction(to_own, along(step, toward, -dot(normal, step) / max(dot(normal, toward), 0.2)))
    return dot(row_of(look.to_px, 0), own_step), dot(row_of(look.to_px, 1), own_step)
