"""Ray casting of affinely mapped unit shapes, through any lens.

`local_from_camera[B, 3, 4]` takes camera coordinates into each body's own, where it is a box, ball or can
within -1 to 1, or the half of the square at z = 0 in which x + y < 0. An affine map keeps distances along a ray.
"""

import math

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sim.textures import TEXEL_WHITE

SHAPES = ("box", "ball", "can", "triangle")
BOX, BALL, CAN, TRIANGLE = range(4)
TILE_PX = 8
_AMBIENT = 0.7
# A rotated grid gives near-level and near-upright edges four steps of coverage.
_SUBPIXELS = np.array([[0.375, 0.125], [0.875, 0.375], [0.625, 0.875], [0.125, 0.625]])

Vector = tuple[float, float, float]


@kernel
def _local_ray(local_from_camera: np.ndarray, body: int, ray: Vector) -> tuple[Vector, Vector]:
    m = local_from_camera
    x, y, z = ray
    return (m[body, 0, 3], m[body, 1, 3], m[body, 2, 3]), (
        m[body, 0, 0] * x + m[body, 0, 1] * y + m[body, 0, 2] * z,
        m[body, 1, 0] * x + m[body, 1, 1] * y + m[body, 1, 2] * z,
        m[body, 2, 0] * x + m[body, 2, 1] * y + m[body, 2, 2] * z,
    )


@kernel
def _slab(origin: float, step: float, half: float, near: float, far: float) -> tuple[float, float]:
    inverse = 1 / (step if step != 0 else 1e-30)
    middle, reach = -origin * inverse, abs(half * inverse)
    return max(near, middle - reach), min(far, middle + reach)


@kernel
def _distance(shape: int, origin: Vector, step: Vector) -> float:
    """To the first surface ahead, which for the room is seen from within; infinite on a miss."""
    (ox, oy, oz), (dx, dy, dz) = origin, step
    if shape == TRIANGLE:
        t = -oz / dz
        x, y = ox + t * dx, oy + t * dy
        return t if t > 0 and min(x, y) > -1.000001 and x + y < 1e-6 else math.inf
    if shape == BOX:
        near, far = _slab(ox, dx, 1.0, -math.inf, math.inf)
        near, far = _slab(oy, dy, 1.0, near, far)
    else:
        round_z = 1.0 if shape == BALL else 0.0
        a = dx * dx + dy * dy + round_z * dz * dz + 1e-30
        middle = -(ox * dx + oy * dy + round_z * oz * dz) / a
        reach2 = middle * middle - (ox * ox + oy * oy + round_z * oz * oz - 1) / a
        if reach2 < 0:
            return math.inf
        near, far = middle - math.sqrt(reach2), middle + math.sqrt(reach2)
    near, far = _slab(oz, dz, 1.0, near, far)
    if near > far or far < 0:
        return math.inf
    return near if near > 0 else far


@kernel
def _surface(shape: int, origin: Vector, step: Vector, t: float) -> tuple[int, float, float, Vector]:
    """Face, coordinates on it and local normal at distance t. A ball is mapped like the cube around it."""
    x, y, z = origin[0] + t * step[0], origin[1] + t * step[1], origin[2] + t * step[2]
    if shape == TRIANGLE:
        return 0, x, y, (0.0, 0.0, 1.0)
    if shape == CAN and x * x + y * y > z * z:
        return 0, math.atan2(y, x), z, (x, y, 0.0)
    if abs(z) >= max(abs(x), abs(y)):
        face, a, b, c, normal = 4, x, y, z, (0.0, 0.0, 1.0)
    elif abs(y) >= abs(x):
        face, a, b, c, normal = 2, x, z, y, (0.0, 1.0, 0.0)
    else:
        face, a, b, c, normal = 0, y, z, x, (1.0, 0.0, 0.0)
    return face + (c > 0), a / abs(c), b / abs(c), (x, y, z) if shape == BALL else normal


@kernel
def first_hits(shapes: np.ndarray, local_from_camera: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Distance to the nearest body along each ray [N, 3], in units of the ray's length."""
    distances = np.empty(len(rays))
    for n in range(len(rays)):
        nearest = math.inf
        for body in range(len(shapes)):
            origin, step = _local_ray(local_from_camera, body, (rays[n, 0], rays[n, 1], rays[n, 2]))
            nearest = min(nearest, _distance(shapes[body], origin, step))
        distances[n] = nearest
    return distances


@kernel
def _bodies_in_cone(
    cone: np.ndarray, spheres: np.ndarray, local_from_camera: np.ndarray, candidates: np.ndarray
) -> int:
    """List the bodies that a cone (axis, half angle) may touch; `spheres` holds centre, radius and farthest reach."""
    count, m = 0, local_from_camera
    for body in range(len(spheres)):
        x, y, z, margin = spheres[body, 0], spheres[body, 1], spheres[body, 2], spheres[body, 4] * cone[3]
        along = x * cone[0] + y * cone[1] + z * cone[2]
        if x * x + y * y + z * z - along * along < (spheres[body, 3] + margin) ** 2:
            origin, step = _local_ray(m, body, (cone[0], cone[1], cone[2]))
            near, far = 0.0, math.inf
            for axis in range(3):
                per_metre = math.sqrt(m[body, axis, 0] ** 2 + m[body, axis, 1] ** 2 + m[body, axis, 2] ** 2)
                near, far = _slab(origin[axis], step[axis], 1 + margin * per_metre, near, far)
            if near <= far:
                candidates[count] = body
                count += 1
    return count


@kernel
def _ray_within(corner_rays: np.ndarray, row: int, column: int, right: float, down: float) -> Vector:
    r, i, j = corner_rays, row, column
    a, b, c, d = (1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down
    return (
        a * r[i, j, 0] + b * r[i, j + 1, 0] + c * r[i + 1, j, 0] + d * r[i + 1, j + 1, 0],
        a * r[i, j, 1] + b * r[i, j + 1, 1] + c * r[i + 1, j, 1] + d * r[i + 1, j + 1, 1],
        a * r[i, j, 2] + b * r[i, j + 1, 2] + c * r[i + 1, j, 2] + d * r[i + 1, j + 1, 2],
    )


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
    height, width, channels = image.shape
    first_channel = 0 if channels == 3 else 3
    candidates = np.empty(len(shapes), np.int64)
    corner_face = np.empty((TILE_PX + 1, TILE_PX + 1), np.int64)
    m = local_from_camera

    def nearest(ray: Vector, count: int) -> tuple[int, float]:
        found, found_t = -1, math.inf
        for k in range(count):
            origin, step = _local_ray(m, candidates[k], ray)
            t = _distance(shapes[candidates[k]], origin, step)
            if t < found_t:
                found, found_t = candidates[k], t
        return found, found_t

    def shade(row: int, column: int, body: int, ray: Vector, t: float, pixel_rad: float, share: float) -> None:
        origin, step = _local_ray(m, body, ray)
        face, a, b, (x, y, z) = _surface(shapes[body], origin, step, t)
        nx = m[body, 0, 0] * x + m[body, 1, 0] * y + m[body, 2, 0] * z
        ny = m[body, 0, 1] * x + m[body, 1, 1] * y + m[body, 2, 1] * z
        nz = m[body, 0, 2] * x + m[body, 1, 2] * y + m[body, 2, 2] * z
        unit = 1 / math.sqrt(nx * nx + ny * ny + nz * nz)
        facing = (nx * ray[0] + ny * ray[1] + nz * ray[2]) * unit
        lit = (nx * light_camera[0] + ny * light_camera[1] + nz * light_camera[2]) * math.copysign(unit, -facing)
        gain = share * (_AMBIENT + (1 - _AMBIENT) * lit) / TEXEL_WHITE
        u = face_mapping[body, face, 0] * a + face_mapping[body, face, 1] * b + face_mapping[body, face, 2]
        v = face_mapping[body, face, 3] * a + face_mapping[body, face, 4] * b + face_mapping[body, face, 5]
        footprint = max(t * pixel_rad * face_mapping[body, face, 6] / math.sqrt(abs(facing) + 0.01), 1.0)
        level, texel_size = 0, 1.0
        while footprint >= 2 * texel_size and level < mip_levels.shape[1] - 2:
            level, texel_size = level + 1, texel_size * 2
        coarse = min(footprint / texel_size - 1, 1.0)
        for channel in range(channels):
            image[row, column, channel] -= share * behind[row, column, channel]
        for k in range(2):
            first = mip_levels[face_texture[body, face], level + k, 0]
            size = mip_levels[face_texture[body, face], level + k, 1]
            x, y = u / texel_size - 0.5, v / texel_size - 0.5
            left, top = math.floor(x), math.floor(y)
            right, down = x - left, y - top
            j0, j1 = left & (size - 1), (left + 1) & (size - 1)
            i0, i1 = first + (top & (size - 1)) * size, first + ((top + 1) & (size - 1)) * size
            for channel in range(channels):
                c = first_channel + channel
                upper = texels[i0 + j0, c] * (1 - right) + texels[i0 + j1, c] * right
                lower = texels[i1 + j0, c] * (1 - right) + texels[i1 + j1, c] * right
                image[row, column, channel] += gain * (coarse if k else 1 - coarse) * (upper + down * (lower - upper))
            texel_size *= 2

    for tile in range(len(tile_cones)):
        count = _bodies_in_cone(tile_cones[tile], spheres, m, candidates)
        if count == 0 or candidates[count - 1] < first_drawn:
            continue
        top, left = int(tile_cones[tile, 5]), int(tile_cones[tile, 6])
        rows, columns = min(TILE_PX, height - top), min(TILE_PX, width - left)
        for i in range(rows + 1):
            for j in range(columns + 1):
                row, column = top + i, left + j
                ray = corner_rays[row, column, 0], corner_rays[row, column, 1], corner_rays[row, column, 2]
                body, t = nearest(ray, count)
                corner_face[i, j] = -1
                if body >= first_drawn:
                    origin, step = _local_ray(m, body, ray)
                    corner_face[i, j] = 6 * body + _surface(shapes[body], origin, step, t)[0]
        for i in range(rows):
            for j in range(columns):
                row, column, face = top + i, left + j, corner_face[i, j]
                whole = face == corner_face[i, j + 1] and face == corner_face[i + 1, j] == corner_face[i + 1, j + 1]
                if whole and face < 0:
                    continue
                for k in range(1 if whole else len(_SUBPIXELS)):
                    right, down = (0.5, 0.5) if whole else (_SUBPIXELS[k, 0], _SUBPIXELS[k, 1])
                    ray = _ray_within(corner_rays, row, column, right, down)
                    body, t = nearest(ray, count)
                    if body >= first_drawn:
                        share = weight if whole else weight / len(_SUBPIXELS)
                        shade(row, column, body, ray, t, tile_cones[tile, 4], share)
                        depth_m[row, column] = t * ray[2] if whole else math.nan
                        body_at[row, column] = body if whole else -1
