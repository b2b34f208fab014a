"""What each camera can see of the parts."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_point
from mer_tracker_ros.geometry.rigid import Vector, along, dot, inverted, map_direction, map_point, row_of, unit
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.surface import MAX_SURFELS
from mer_tracker_ros.tracking.model.views import parts_from_camera, pixel_of

_MIN_FACING = 0.3  # cosine; a patch seen flatter than this is mostly silhouette
_FRAME_MARGIN = 0.05  # of an occluder's radius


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
