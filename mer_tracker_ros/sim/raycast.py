"""Ray casting of affinely mapped unit shapes, through any lens.

`local_from_camera[B, 3, 4]` takes camera coordinates into each body's own, where it is a box, ball or can
within -1 to 1, or the half of the square at z = 0 in which x + y < 0. An affine map keeps distances along a ray.
"""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, lean

SHAPES = ("box", "ball", "can", "triangle")
BOX, BALL, CAN, TRIANGLE = range(4)
# Rays are the columns of an array with these rows: direction, then the distance and body that each meets.
X, Y, Z, DISTANCE, BODY, RAY_FIELDS = range(6)

Vector = tuple[float, float, float]
Pose = tuple[Vector, Vector, Vector, Vector]  # three rows, and the shift


@inlined
def pose_of(local_from_camera: np.ndarray, body: int | np.uint64) -> Pose:
    m, b = local_from_camera, body
    return (
        (m[b, 0, 0], m[b, 0, 1], m[b, 0, 2]),
        (m[b, 1, 0], m[b, 1, 1], m[b, 1, 2]),
        (m[b, 2, 0], m[b, 2, 1], m[b, 2, 2]),
        (m[b, 0, 3], m[b, 1, 3], m[b, 2, 3]),
    )


@inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def local_ray(pose: Pose, ray: Vector) -> tuple[Vector, Vector]:
    return pose[3], (_dot(pose[0], ray), _dot(pose[1], ray), _dot(pose[2], ray))


@inlined
def slab(origin: float, step: float, half: float, near: float, far: float) -> tuple[float, float]:
    inverse = 1 / (step if step != 0 else 1e-30)
    middle, reach = -origin * inverse, abs(half * inverse)
    return max(near, middle - reach), min(far, middle + reach)


@inlined
def _distance(shape: int, origin: Vector, step: Vector) -> float:
    """To the first surface ahead, which for the room is seen from within; infinite on a miss."""
    (ox, oy, oz), (dx, dy, dz) = origin, step
    if shape == TRIANGLE:
        t = -oz / dz
        x, y = ox + t * dx, oy + t * dy
        return t if t > 0 and min(x, y) > -1.000001 and x + y < 1e-6 else math.inf
    if shape == BOX:
        near, far = slab(ox, dx, 1.0, -math.inf, math.inf)
        near, far = slab(oy, dy, 1.0, near, far)
    else:
        round_z = 1.0 if shape == BALL else 0.0
        a = dx * dx + dy * dy + round_z * dz * dz + 1e-30
        middle = -(ox * dx + oy * dy + round_z * oz * dz) / a
        reach2 = middle * middle - (ox * ox + oy * oy + round_z * oz * oz - 1) / a
        if reach2 < 0:
            return math.inf
        near, far = middle - math.sqrt(reach2), middle + math.sqrt(reach2)
    near, far = slab(oz, dz, 1.0, near, far)
    if near > far or far < 0:
        return math.inf
    return near if near > 0 else far


@inlined
def face_at(shape: int, local: Vector) -> int:
    """A ball has the faces of the cube around it."""
    x, y, z = local
    if shape == TRIANGLE or (shape == CAN and x * x + y * y > z * z):
        return 0
    if abs(z) >= max(abs(x), abs(y)):
        return 4 + (z > 0)
    return 2 + (y > 0) if abs(y) >= abs(x) else int(x > 0)


@inlined
def surface_at(shape: int, local: Vector) -> tuple[int, float, float, Vector]:
    """Face, coordinates on it and local normal."""
    face, (x, y, z) = face_at(shape, local), local
    if shape == TRIANGLE:
        return face, x, y, (0.0, 0.0, 1.0)
    if shape == CAN and x * x + y * y > z * z:
        return face, math.atan2(y, x), z, (x, y, 0.0)
    if face >= 4:
        a, b, c, normal = x, y, z, (0.0, 0.0, 1.0)
    elif face >= 2:
        a, b, c, normal = x, z, y, (0.0, 1.0, 0.0)
    else:
        a, b, c, normal = y, z, x, (1.0, 0.0, 0.0)
    return face, a / abs(c), b / abs(c), (x, y, z) if shape == BALL else normal


@inlined
def _meet(shape: int, body: int, pose: Pose, rays: np.ndarray, count: int) -> None:
    for n in range(count):
        origin, step = local_ray(pose, (rays[X, n], rays[Y, n], rays[Z, n]))
        t = _distance(shape, origin, step)
        is_nearer = t < rays[DISTANCE, n]
        rays[DISTANCE, n], rays[BODY, n] = t if is_nearer else rays[DISTANCE, n], body if is_nearer else rays[BODY, n]


@lean
def cast(shapes: np.ndarray, local_from_camera: np.ndarray, bodies: np.ndarray, rays: np.ndarray, count: int) -> None:
    """Fills in what the first `count` rays meet. Body by body and shape by shape, the loops run on vectors."""
    for n in range(count):
        rays[DISTANCE, n], rays[BODY, n] = math.inf, -1
    for body in bodies:
        shape, pose = shapes[body], pose_of(local_from_camera, body)
        if shape == BOX:
            _meet(BOX, body, pose, rays, count)
        elif shape == TRIANGLE:
            _meet(TRIANGLE, body, pose, rays, count)
        else:
            _meet(BALL if shape == BALL else CAN, body, pose, rays, count)


@inlined
def local_hit(local_from_camera: np.ndarray, rays: np.ndarray, n: int | np.uint64) -> Vector:
    ray, t = (rays[X, n], rays[Y, n], rays[Z, n]), rays[DISTANCE, n]
    origin, step = local_ray(pose_of(local_from_camera, np.uint64(rays[BODY, n])), ray)
    return origin[0] + t * step[0], origin[1] + t * step[1], origin[2] + t * step[2]


def first_hits(shapes: np.ndarray, local_from_camera: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Distance to the nearest body along each direction [N, 3], in units of its length."""
    rays = np.empty((RAY_FIELDS, len(directions)))
    rays[:3] = directions.T
    cast(shapes, local_from_camera, np.arange(len(shapes)), rays, len(directions))
    return rays[DISTANCE]
