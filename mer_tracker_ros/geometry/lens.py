"""Projection through the lens models of sensor_msgs/CameraInfo, and Kalibr's omni model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import inlined, kernel, lean

_COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4, "omni": 5}
# Layout of `Lens.packed`: fx, fy, cx, cy, eight coefficients, then these.
_IS_FISHEYE, _MAX_RADIUS, _XI = 12, 13, 14


@dataclass(frozen=True)
class Lens:
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()  # in CameraInfo's order; missing terms are zero. omni has k1, k2, p1, p2, xi

    def __post_init__(self) -> None:
        if self.model not in _COEFFICIENT_COUNTS:
            raise InputError(f"distortion model {self.model!r} is not one of {', '.join(_COEFFICIENT_COUNTS)}")
        if any(self.distortion[_COEFFICIENT_COUNTS[self.model] :]):
            raise InputError(f"{self.model} has {_COEFFICIENT_COUNTS[self.model]} terms, not {len(self.distortion)}")
        if not (
            np.isfinite([self.fx, self.fy, self.cx, self.cy, *self.distortion]).all() and min(self.fx, self.fy) > 0
        ):
            raise InputError(f"a lens needs finite numbers and positive focal lengths: {self}")
        if self.model == "omni" and not (len(self.distortion) == 5 and 0 <= self.distortion[4] < 100):
            raise InputError("an omni lens needs k1, k2, p1, p2 and xi, with xi from 0 to 100")

    def cropped(self, left: int, top: int, bin_x: int, bin_y: int) -> "Lens":
        """Of the images that start at this sensor pixel and are then binned, as ROS defines it."""
        return replace(
            self, fx=self.fx / bin_x, fy=self.fy / bin_y, cx=(self.cx - left) / bin_x, cy=(self.cy - top) / bin_y
        )

    @cached_property
    def packed(self) -> np.ndarray:
        """The form that kernels take. Its first two numbers are always the pixels per radian at the centre."""
        packed = np.zeros(15)
        terms = self.distortion[:8]
        packed[: 4 + len(terms)] = self.fx, self.fy, self.cx, self.cy, *terms
        packed[_IS_FISHEYE] = self.model == "equidistant"
        if self.model == "omni":
            packed[_XI], packed[8] = terms[4], 0
            packed[[0, 1, 4, 5, 6, 7]] /= (1 + terms[4]) ** np.array([1, 1, 2, 4, 1, 1])
        packed[_MAX_RADIUS] = _fold_radius(packed)
        return packed

    def project(self, xyz_camera: np.ndarray) -> np.ndarray:
        """Raw pixels [..., 2] of points [..., 3]; NaN where the lens cannot see."""
        points = np.array(xyz_camera, np.float64, order="C").reshape(-1, 3)
        return project_points(self.packed, points).reshape(*np.shape(xyz_camera)[:-1], 2)

    def rays(self, uv: np.ndarray) -> np.ndarray:
        """Unit directions [..., 3] through raw pixels [..., 2]; NaN outside the lens's field."""
        pixels = np.array(uv, np.float64, order="C").reshape(-1, 2)
        return unproject_pixels(self.packed, pixels).reshape(*np.shape(uv)[:-1], 3)


@inlined
def _radial_gain(lens: np.ndarray, r2: float) -> float:
    if lens[_IS_FISHEYE]:
        return 1 + r2 * (lens[4] + r2 * (lens[5] + r2 * (lens[6] + r2 * lens[7])))
    return (1 + r2 * (lens[4] + r2 * (lens[5] + r2 * lens[8]))) / (1 + r2 * (lens[9] + r2 * (lens[10] + r2 * lens[11])))


@lean
def _fold_radius(lens: np.ndarray) -> float:
    """Past this the polynomial turns back, and would put points far outside the view inside the image."""
    limit = 3.0 if lens[_IS_FISHEYE] else 8.0
    if lens[_XI] > 1:
        limit = min(limit, (1 + lens[_XI]) / math.sqrt(lens[_XI] ** 2 - 1) - 0.005)
    radius, distorted = 0.0, 0.0
    while radius < limit:
        further = (radius + 0.005) * _radial_gain(lens, (radius + 0.005) ** 2)
        if not further > distorted:
            break
        radius, distorted = radius + 0.005, further
    return radius


@inlined
def _distort(lens: np.ndarray, a: float, b: float) -> tuple[float, float]:
    r2 = a * a + b * b
    gain = _radial_gain(lens, r2)
    if lens[_IS_FISHEYE]:
        return a * gain, b * gain
    p1, p2 = lens[6], lens[7]
    return a * gain + 2 * p1 * a * b + p2 * (r2 + 2 * a * a), b * gain + p1 * (r2 + 2 * b * b) + 2 * p2 * a * b


@inlined
def project_point(lens: np.ndarray, x: float, y: float, z: float) -> tuple[float, float]:
    if lens[_IS_FISHEYE]:
        off_axis = max(math.sqrt(x * x + y * y), 1e-12)
        scale = math.atan2(off_axis, z) / off_axis
    elif lens[_XI]:
        xi, distance = lens[_XI], math.sqrt(x * x + y * y + z * z)
        scale = (1 + xi) / (z + xi * distance) if z > -distance * min(xi, 1 / xi) else math.nan
    else:
        scale = 1 / z if z > 0 else math.nan
    a, b = x * scale, y * scale
    if not a * a + b * b < lens[_MAX_RADIUS] ** 2:
        return math.nan, math.nan
    a, b = _distort(lens, a, b)
    return lens[0] * a + lens[2], lens[1] * b + lens[3]


@lean
def pixel_ray(lens: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    goal_a, goal_b = (u - lens[2]) / lens[0], (v - lens[3]) / lens[1]
    a, b, step = 0.0, 0.0, 1e-6
    for _ in range(30):
        at_a, at_b = _distort(lens, a, b)
        miss_a, miss_b = goal_a - at_a, goal_b - at_b
        radius = math.sqrt(a * a + b * b)
        if abs(miss_a) + abs(miss_b) < 1e-9 and radius < lens[_MAX_RADIUS]:
            angle = radius if lens[_IS_FISHEYE] else math.atan(radius / (1 + lens[_XI]))
            angle += math.asin(lens[_XI] * math.sin(angle))
            scale = math.sin(angle) / max(radius, 1e-12)
            return a * scale, b * scale, math.cos(angle)
        aa, ba = _distort(lens, a + step, b)
        ab, bb = _distort(lens, a, b + step)
        aa, ba, ab, bb = aa - at_a, ba - at_b, ab - at_a, bb - at_b
        scale = step / (aa * bb - ab * ba)
        a, b = a + scale * (bb * miss_a - ab * miss_b), b + scale * (aa * miss_b - ba * miss_a)
        overshoot = math.sqrt(a * a + b * b) / lens[_MAX_RADIUS]
        if overshoot > 1:
            shrink = 0.5 * (1 + radius / lens[_MAX_RADIUS]) / overshoot
            a, b = a * shrink, b * shrink
    return math.nan, math.nan, math.nan


@kernel
def project_points(lens: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    uv = np.empty((len(xyz), 2))
    for n in range(len(xyz)):
        uv[n, 0], uv[n, 1] = project_point(lens, xyz[n, 0], xyz[n, 1], xyz[n, 2])
    return uv


@kernel
def unproject_pixels(lens: np.ndarray, uv: np.ndarray) -> np.ndarray:
    rays = np.empty((len(uv), 3))
    for n in range(len(uv)):
        rays[n, 0], rays[n, 1], rays[n, 2] = pixel_ray(lens, uv[n, 0], uv[n, 1])
    return rays
