"""All parts' surfaces in flat arrays, and what each camera can see of them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_point
from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    affine_of,
    along,
    composed,
    dot,
    inverted,
    map_direction,
    map_point,
    row_of,
    unit,
)
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.motion import Motion, world_from_part
from mer_tracker_ros.tracking.surface import MAX_SURFELS, Surface

_MIN_FACING = 0.3  # cosine; a patch seen flatter than this is mostly silhouette
_FRAME_MARGIN = 0.05  # of an occluder's radius


class Scene(NamedTuple):
    """Part p owns rows first[p] to first[p + 1] of the surfel and plane arrays."""

    part_ids: np.ndarray  # [P], never reused
    first_surfel: np.ndarray
    xyz: np.ndarray
    normal: np.ndarray
    sigma_m: np.ndarray
    trust: np.ndarray
    first_plane: np.ndarray
    planes: np.ndarray
    axes: np.ndarray  # [P, 3, 3]
    radius_m: np.ndarray  # [P]
    has_shape: np.ndarray  # [P]
    is_solid: np.ndarray  # [P]
    occludes: np.ndarray  # [P]


class Outlook(NamedTuple):
    """Where to look next: what the fusion stages tell the two matching stages."""

    scene: Scene
    motion: Motion
    resting: np.ndarray  # [P]
    rest_pose: np.ndarray  # [P, 12]
    wanted: np.ndarray  # [P], the others need no evidence
    effort: float = 1.0  # the share of the usual patches to match


class Cameras(NamedTuple):
    """Viewpoints as columns, so that one kernel can go through them all."""

    lens: np.ndarray
    camera_from_world: np.ndarray
    camera_from_world_per_s: np.ndarray
    width: np.ndarray
    height: np.ndarray


def cameras_of(viewpoints: Iterable[Viewpoint | None]) -> Cameras:
    if columns := list(zip(*filter(None, viewpoints), strict=True)):
        return Cameras(*map(np.array, columns))
    return Cameras(np.zeros((0, 1)), np.zeros((0, 4, 4)), np.zeros((0, 4, 4)), *np.zeros((2, 0), np.int64))


@kernel
def viewpoint_at(cameras: Cameras, n: int) -> Viewpoint:
    lens, pose, per_s, width, height = cameras
    return Viewpoint(lens[n], pose[n], per_s[n], width[n], height[n])


def build_scene(part_ids: Sequence[int], surfaces: Sequence[Surface]) -> Scene:
    return Scene(
        np.array(part_ids, np.int64),
        np.cumsum([0, *(len(surface.xyz) for surface in surfaces)]),
        np.concatenate([np.zeros((0, 3)), *(surface.xyz for surface in surfaces)]),
        np.concatenate([np.zeros((0, 3)), *(surface.normal for surface in surfaces)]),
        np.concatenate([np.zeros(0), *(surface.sigma_m for surface in surfaces)]),
        np.concatenate([np.zeros(0), *(surface.trust for surface in surfaces)]),
        np.cumsum([0, *(len(surface.planes) for surface in surfaces)]),
        np.concatenate([np.zeros((0, 4)), *(surface.planes for surface in surfaces)]),
        np.reshape([surface.axes for surface in surfaces], (-1, 3, 3)),
        np.array([surface.radius_m for surface in surfaces], np.float64),
        np.array([surface.has_shape for surface in surfaces], np.bool_),
        np.array([surface.is_solid for surface in surfaces], np.bool_),
        np.array([surface.occludes for surface in surfaces], np.bool_),
    )


def surface_of(scene: Scene, part: int) -> Surface:
    surfels = slice(scene.first_surfel.item(part), scene.first_surfel.item(part + 1))
    planes = scene.planes[scene.first_plane.item(part) : scene.first_plane.item(part + 1)]
    return Surface(
        scene.xyz[surfels],
        scene.normal[surfels],
        scene.sigma_m[surfels],
        scene.trust[surfels],
        planes,
        scene.axes[part],
        scene.radius_m[part],
        scene.has_shape[part],
        scene.is_solid[part],
        scene.occludes[part],
    )


@inlined
def camera_from_world(viewpoint: Viewpoint, dt_s: float) -> Affine:
    now, rate = affine_of(viewpoint.camera_from_world), affine_of(viewpoint.camera_from_world_per_s)
    x, y, z = along(now[0], rate[0], dt_s), along(now[1], rate[1], dt_s), along(now[2], rate[2], dt_s)
    return x, y, z, along(now[3], rate[3], dt_s)


@lean
def camera_from_part(viewpoint: Viewpoint, mean: np.ndarray, dt_s: float) -> Affine:
    return composed(camera_from_world(viewpoint, dt_s), world_from_part(mean, dt_s))


@inlined
def pixel_of(lens: np.ndarray, camera_from_frame: Affine, point: Vector) -> tuple[float, float]:
    x, y, z = map_point(camera_from_frame, point)
    return project_point(lens, x, y, z)


@kernel
def parts_from_camera(viewpoint: Viewpoint, means: np.ndarray) -> np.ndarray:
    """[P, 5, 3]: each part's Affine from the camera's frame, then its centre in that frame."""
    table = np.empty((len(means), 5, 3))
    for part in range(len(means)):
        forward = camera_from_part(viewpoint, means[part], 0.0)
        backward = inverted(forward)
        for k in range(4):
            table[part, k, 0], table[part, k, 1], table[part, k, 2] = backward[k]
        table[part, 4, 0], table[part, 4, 1], table[part, 4, 2] = forward[3]
    return table


@lean
def entry_distance(planes: np.ndarray, first: int, end: int, origin: Vector, ray: Vector, margin_m: float) -> float:
    """Where a ray enters a convex solid grown by `margin_m`, in lengths of `ray`; infinite if it misses."""
    enter = 0.0
    # The first pass moves the entry past each plane that shuts it out, and the second checks where it ended up.
    for is_final in (False, True):
        point = along(origin, ray, enter)
        for h in range(first, end):
            normal = row_of(planes, h)
            height = dot(normal, point) + planes[h, 3] - margin_m
            if height > 0:
                climb = dot(normal, ray)
                if climb >= 0:
                    return math.inf
                if not is_final:
                    enter -= height / climb
                    point = along(origin, ray, enter)
    return enter


@lean
def find_occluders(scene: Scene, placement: np.ndarray, part: int, margin: float, found: np.ndarray) -> int:
    """Lists and counts the parts whose bounding spheres overlap this one's. `placement` is `parts_from_camera`."""
    count = 0
    centre = placement[part, 4, 0], placement[part, 4, 1], placement[part, 4, 2]
    distance = math.sqrt(dot(centre, centre))
    for other in range(len(placement)):
        if other != part and scene.occludes[other]:
            there = placement[other, 4, 0], placement[other, 4, 1], placement[other, 4, 2]
            other_distance = math.sqrt(dot(there, there))
            apart = along(unit(centre), there, -1 / other_distance)
            reach = (1.1 + margin) * (scene.radius_m[part] / distance + scene.radius_m[other] / other_distance)
            if (
                dot(apart, apart) < reach**2
                and other_distance - scene.radius_m[other] < distance + scene.radius_m[part]
            ):
                found[count], count = other, count + 1
    return count


@lean
def is_hidden(scene: Scene, placement: np.ndarray, occluders: np.ndarray, point_camera: Vector, margin: float) -> bool:
    """`margin` grows each occluder by that share of its radius."""
    for other in occluders:
        rows = placement[other]
        part_from_camera = row_of(rows, 0), row_of(rows, 1), row_of(rows, 2), row_of(rows, 3)
        ray, radius_m = map_direction(part_from_camera, point_camera), scene.radius_m[other]
        nearest = along(part_from_camera[3], ray, -dot(part_from_camera[3], ray) / dot(ray, ray))
        if dot(nearest, nearest) < (radius_m * (1 + margin)) ** 2:
            first, end = scene.first_plane[other], scene.first_plane[other + 1]
            entry = entry_distance(scene.planes, first, end, part_from_camera[3], ray, margin * radius_m)
            # A neighbour that the point touches is no occluder.
            if entry < 1 - (0.1 + 2 * margin) * radius_m / math.sqrt(dot(ray, ray)):
                return True
    return False


@inlined
def faces(eye: Vector, point: Vector, normal: Vector, min_cosine: float) -> bool:
    """A zero normal faces every way, by a cosine of zero."""
    sight = along(eye, point, -1.0)
    lean_m = dot(sight, normal)
    return lean_m * abs(lean_m) >= min_cosine**2 * dot(sight, sight)


@lean
def visible_surfels(
    scene: Scene,
    placement: np.ndarray,
    part: int,
    viewpoint: Viewpoint,
    margin: float,
    min_trust: float,
    spare: np.ndarray,
    found: np.ndarray,
) -> int:
    """Fills `found` with the first that face the camera, lie in its image and are not hidden; returns their count.

    They are counted from the part's first. `spare` has room for one index per part.
    """
    occluders = spare[: find_occluders(scene, placement, part, margin, spare)]
    rows, first, count = placement[part], scene.first_surfel[part], 0
    eye = row_of(rows, 3)
    forward = inverted((row_of(rows, 0), row_of(rows, 1), row_of(rows, 2), eye))
    for surfel in range(first, scene.first_surfel[part + 1]):
        point = row_of(scene.xyz, surfel)
        if not (scene.trust[surfel] >= min_trust) & faces(eye, point, row_of(scene.normal, surfel), _MIN_FACING):
            continue
        u, v = pixel_of(viewpoint.lens, forward, point)
        if not (4 <= u < viewpoint.width - 4 and 4 <= v < viewpoint.height - 4):
            continue
        if len(occluders) == 0 or not is_hidden(scene, placement, occluders, map_point(forward, point), margin):
            found[count], count = surfel - first, count + 1
            if count == len(found):
                break
    return count


class Sights(NamedTuple):
    """What one camera sees of each part."""

    seen: np.ndarray  # [P, MAX_SURFELS]
    direction: np.ndarray  # [P, 3], to the camera, in the part's axes
    centre: np.ndarray  # [P, 4]: its pixel, its distance, and its radius in pixels


@kernel
def sights_of(scene: Scene, viewpoint: Viewpoint, means: np.ndarray, wanted: np.ndarray, min_trust: float) -> Sights:
    """Only the wanted parts' rows are filled."""
    placement, count = parts_from_camera(viewpoint, means), len(means)
    seen, direction, centre = np.zeros((count, MAX_SURFELS), np.bool_), np.zeros((count, 3)), np.zeros((count, 4))
    spare, found = np.empty(count, np.int64), np.empty(MAX_SURFELS, np.int64)
    for part in range(count):
        if wanted[part]:
            for n in range(visible_surfels(scene, placement, part, viewpoint, _FRAME_MARGIN, min_trust, spare, found)):
                seen[part, found[n]] = True
            direction[part, 0], direction[part, 1], direction[part, 2] = unit(row_of(placement[part], 3))
            (x, y, z), radius_m = row_of(placement[part], 4), scene.radius_m[part]
            centre[part, 0], centre[part, 1] = project_point(viewpoint.lens, x, y, z)
            centre[part, 2] = math.sqrt(x * x + y * y + z * z)
            centre[part, 3] = radius_m * viewpoint.lens[0] / max(centre[part, 2], radius_m)
    return Sights(seen, direction, centre)
