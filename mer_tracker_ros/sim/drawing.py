"""Textured, lit images of the shapes, tile by tile.

Each step runs over a whole tile, so that its long divisions overlap. Unsigned indices skip Numba's wrap-around test.
"""

import math
from typing import Any

import numpy as np

from mer_tracker_ros.jit import inlined, kernel
from mer_tracker_ros.sim.raycast import (
    BODY,
    DISTANCE,
    RAY_FIELDS,
    Vector,
    X,
    Y,
    Z,
    cast,
    face_at,
    local_hit,
    local_ray,
    pose_of,
    slab,
    surface_at,
)
from mer_tracker_ros.sim.textures import TEXEL_WHITE

TILE_PX = 8
_AMBIENT = 0.7
# A rotated grid gives near-level and near-upright edges four steps of coverage.
_SUBPIXELS = np.array([[0.375, 0.125], [0.875, 0.375], [0.625, 0.875], [0.125, 0.625]])
_LUMA = 3  # a texel's fourth number
_SAMPLE = np.dtype(
    [(name, np.uint64) for name in ("row", "column", "is_whole", "texture")]
    + [(name, np.float64) for name in ("share", "gain", "u", "v", "span")]
)


@inlined
def _bodies_in_cone(
    cone: np.ndarray, spheres: np.ndarray, local_from_camera: np.ndarray, candidates: np.ndarray
) -> int:
    """List the bodies that a cone (axis, half angle) may touch; `spheres` holds centre, radius and farthest reach."""
    count, m = 0, local_from_camera
    for body in range(len(spheres)):
        x, y, z, margin = spheres[body, 0], spheres[body, 1], spheres[body, 2], spheres[body, 4] * cone[3]
        along = x * cone[0] + y * cone[1] + z * cone[2]
        if x * x + y * y + z * z - along * along < (spheres[body, 3] + margin) ** 2:
            origin, step = local_ray(pose_of(m, body), (cone[0], cone[1], cone[2]))
            near, far = 0.0, math.inf
            for axis in range(3):
                per_metre = math.sqrt(m[body, axis, 0] ** 2 + m[body, axis, 1] ** 2 + m[body, axis, 2] ** 2)
                near, far = slab(origin[axis], step[axis], 1 + margin * per_metre, near, far)
            if near <= far:
                candidates[count] = body
                count += 1
    return count


@inlined
def _ray_within(corner_rays: np.ndarray, row: int, column: int, right: float, down: float) -> Vector:
    r, i, j = corner_rays, row, column
    a, b, c, d = (1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down
    return (
        a * r[i, j, 0] + b * r[i, j + 1, 0] + c * r[i + 1, j, 0] + d * r[i + 1, j + 1, 0],
        a * r[i, j, 1] + b * r[i, j + 1, 1] + c * r[i + 1, j, 1] + d * r[i + 1, j + 1, 1],
        a * r[i, j, 2] + b * r[i, j + 1, 2] + c * r[i + 1, j, 2] + d * r[i + 1, j + 1, 2],
    )


@inlined
def _find_faces(
    corner_rays: np.ndarray,
    top: int,
    left: int,
    shapes: np.ndarray,
    local_from_camera: np.ndarray,
    bodies: np.ndarray,
    first_drawn: int,
    rays: np.ndarray,
    faces: np.ndarray,
) -> None:
    """A number for the face at each corner of a tile's pixels; -1 where nothing is drawn."""
    rows, columns = faces.shape
    for i in range(rows):
        for j in range(columns):
            for axis in range(3):
                rays[axis, i * columns + j] = corner_rays[np.uint64(top + i), np.uint64(left + j), axis]
    cast(shapes, local_from_camera, bodies, rays, faces.size)
    for i in range(rows):
        for j in range(columns):
            n = np.uint64(i * columns + j)
            body, faces[i, j] = int(rays[BODY, n]), -1
            if body >= first_drawn:
                faces[i, j] = 6 * body + face_at(shapes[body], local_hit(local_from_camera, rays, n))


@inlined
def _choose_samples(
    corner_rays: np.ndarray, top: int, left: int, faces: np.ndarray, weight: float, rays: np.ndarray, samples: Any
) -> int:
    """One ray for a pixel that lies wholly on a face, and four for one on an edge. Returns their count."""
    n = 0
    for i in range(faces.shape[0] - 1):
        for j in range(faces.shape[1] - 1):
            row, column, face = top + i, left + j, faces[i, j]
            is_whole = face == faces[i, j + 1] and face == faces[i + 1, j] == faces[i + 1, j + 1]
            if is_whole and face < 0:
                continue
            for k in range(1 if is_whole else len(_SUBPIXELS)):
                right, down = (0.5, 0.5) if is_whole else (_SUBPIXELS[k, 0], _SUBPIXELS[k, 1])
                rays[X, n], rays[Y, n], rays[Z, n] = _ray_within(corner_rays, row, column, right, down)
                sample, n = samples[n], n + 1
                sample.row, sample.column, sample.is_whole = row, column, is_whole
                sample.share = weight if is_whole else weight / len(_SUBPIXELS)
    return n


@inlined
def _light(
    shapes: np.ndarray,
    local_from_camera: np.ndarray,
    face_texture: np.ndarray,
    face_mapping: np.ndarray,
    light_camera: np.ndarray,
    pixel_rad: float,
    rays: np.ndarray,
    n: int,
    samples: Any,
) -> None:
    """How bright sample `n` is, where it lies in its texture, and how many texels it spans."""
    sample, body, m, to_texels = samples[n], np.uint64(rays[BODY, n]), local_from_camera, face_mapping
    face, a, b, (x, y, z) = surface_at(shapes[body], local_hit(m, rays, n))
    nx = m[body, 0, 0] * x + m[body, 1, 0] * y + m[body, 2, 0] * z
    ny = m[body, 0, 1] * x + m[body, 1, 1] * y + m[body, 2, 1] * z
    nz = m[body, 0, 2] * x + m[body, 1, 2] * y + m[body, 2, 2] * z
    unit = 1 / math.sqrt(nx * nx + ny * ny + nz * nz)
    facing = (nx * rays[X, n] + ny * rays[Y, n] + nz * rays[Z, n]) * unit
    lit = (nx * light_camera[0] + ny * light_camera[1] + nz * light_camera[2]) * math.copysign(unit, -facing)
    sample.gain = sample.share * (_AMBIENT + (1 - _AMBIENT) * lit) / TEXEL_WHITE
    sample.texture = face_texture[body, face]
    sample.u = to_texels[body, face, 0] * a + to_texels[body, face, 1] * b + to_texels[body, face, 2]
    sample.v = to_texels[body, face, 3] * a + to_texels[body, face, 4] * b + to_texels[body, face, 5]
    sample.span = max(rays[DISTANCE, n] * pixel_rad * to_texels[body, face, 6] / math.sqrt(abs(facing) + 0.01), 1.0)


@inlined
def _paint(sample: Any, texels: np.ndarray, mip_levels: np.ndarray, behind: np.ndarray, image: np.ndarray) -> None:
    """Trilinear, between the two levels of the texture that suit the sample's span."""
    row, column, channels, u, v = sample.row, sample.column, image.shape[2], sample.u, sample.v
    level, scale = 0, 1.0
    while sample.span * scale >= 2 and level < mip_levels.shape[1] - 2:
        level, scale = level + 1, scale / 2
    coarse = min(sample.span * scale - 1, 1.0)
    for channel in range(channels):
        image[row, column, channel] -= sample.share * behind[row, column, channel]
    for k in range(2):
        first, size = mip_levels[sample.texture, level + k, 0], mip_levels[sample.texture, level + k, 1]
        x, y, gain = u * scale - 0.5, v * scale - 0.5, sample.gain * (coarse if k else 1 - coarse)
        left, top = math.floor(x), math.floor(y)
        right, down = x - left, y - top
        j0, j1 = np.uint64(left & (size - 1)), np.uint64((left + 1) & (size - 1))
        i0, i1 = np.uint64(first + (top & (size - 1)) * size), np.uint64(first + ((top + 1) & (size - 1)) * size)
        for channel in range(channels):
            c = channel if channels == 3 else _LUMA
            upper = texels[i0 + j0, c] * (1 - right) + texels[i0 + j1, c] * right
            lower = texels[i1 + j0, c] * (1 - right) + texels[i1 + j1, c] * right
            image[row, column, channel] += gain * (upper + down * (lower - upper))
        scale /= 2


@kernel
def draw(
    corner_rays: np.ndarray,
    tile_cones: np.ndarray,
    shapes: np.ndarray,
    local_from_camera: np.ndarray,
    spheres: np.ndarray,
    face_texture: np.ndarray,
    face_mapping: np.ndarray,
    texels: np.ndarray,
    mip_levels: np.ndarray,
    light_camera: np.ndarray,
    first_drawn: int,
    behind: np.ndarray,
    weight: float,
    image: np.ndarray,
    depth_m: np.ndarray,
    body_at: np.ndarray,
) -> None:
    """Add weight * (bodies - behind) to `image`, [H, W, 3] BGR or [H, W, 1] luma, where bodies cover it.

    Bodies before `first_drawn` only hide others. Pixels that lie wholly on one face also get their depth and body.
    `face_mapping[B, 6, 7]` is a 2x3 map from face coordinates to texels, then texels per metre.
    """
    candidates = np.empty(len(shapes), np.int64)
    corner_face = np.empty((TILE_PX + 1, TILE_PX + 1), np.int64)
    most = TILE_PX**2 * len(_SUBPIXELS)
    rays, samples = np.empty((RAY_FIELDS, most)), np.empty(most, _SAMPLE)
    for tile in range(len(tile_cones)):
        bodies = candidates[: _bodies_in_cone(tile_cones[tile], spheres, local_from_camera, candidates)]
        if len(bodies) == 0 or bodies[-1] < first_drawn:
            continue
        pixel_rad, top, left = tile_cones[tile, 4], int(tile_cones[tile, 5]), int(tile_cones[tile, 6])
        rows, columns = min(TILE_PX, image.shape[0] - top), min(TILE_PX, image.shape[1] - left)
        faces = corner_face[: rows + 1, : columns + 1]
        _find_faces(corner_rays, top, left, shapes, local_from_camera, bodies, first_drawn, rays, faces)
        count = _choose_samples(corner_rays, top, left, faces, weight, rays, samples)
        cast(shapes, local_from_camera, bodies, rays, count)
        for n in range(count):
            if rays[BODY, n] >= first_drawn:
                _light(shapes, local_from_camera, face_texture, face_mapping, light_camera, pixel_rad, rays, n, samples)
        for n in range(count):
            if rays[BODY, n] >= first_drawn:
                sample = samples[n]
                _paint(sample, texels, mip_levels, behind, image)
                depth_m[sample.row, sample.column] = rays[DISTANCE, n] * rays[Z, n] if sample.is_whole else math.nan
                body_at[sample.row, sample.column] = rays[BODY, n] if sample.is_whole else -1
