"""What each camera can see of the parts."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_point
from mer_tracker_ros.geometry.rigid import Vector, along, dot, inverted, map_direction, map_point, row_of, unit
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, if_greater, largest, load, spread
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.surface import MAX_SURFELS, along_normals
from mer_tracker_ros.tracking.model.views import pixel_of, placed

_MIN_FACING = 0.3  # cosine; a patch seen flatter than this is mostly silhouette
_FRAME_MARGIN = 0.05  # of an occluder's radius


@lean
def entry_distance(planes: np.ndarray, first: int, end: int, origin: Vector, ray: Vector, margin_m: float) -> float:
    """Where a ray enters a convex solid grown by `margin_m`, in lengths of `ray`; infinite if it misses."""
    enter, leave = spread(0), spread(math.inf)
    for run in range(first, end):
        climb = along_normals(planes, run, ray)
        depth = spread(margin_m) - along_normals(planes, run, origin) - load(planes, (4 * run + 3) * LANES)
        crossing = depth / climb
        enter = if_greater(0, climb, if_greater(crossing, enter, crossing, enter), enter)
        leave = if_greater(0, climb, leave, if_greater(leave, crossing, crossing, leave))
    return largest(enter) if largest(enter) <= -largest(0 - leave) else math.inf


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
        part_from_camera = placed(placement, other)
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
    backward, first, count = placed(placement, part), scene.first_surfel[part], 0
    forward, eye = inverted(backward), backward[3]
    # Most parts lie so far inside the image that no surfel need be projected.
    u, v, distance_m, radius_px = _outline(scene, placement, part, viewpoint)
    is_inside = distance_m > 4 * scene.radius_m[part] and _is_in_image(viewpoint, u, v, 2 * radius_px)
    for surfel in range(first, scene.first_surfel[part + 1]):
        point = row_of(scene.xyz, surfel)
        if not (scene.trust[surfel] >= min_trust) & faces(eye, point, row_of(scene.normal, surfel), _MIN_FACING):
            continue
        if not is_inside:
            u, v = pixel_of(viewpoint.lens, forward, point)
            if not _is_in_image(viewpoint, u, v, 0.0):
                continue
        if len(occluders) == 0 or not is_hidden(scene, placement, occluders, map_point(forward, point), margin):
            found[count], count = surfel - first, count + 1
            if count == len(found):
                break
    return count


@inlined
def _is_in_image(viewpoint: Viewpoint, u: float, v: float, reach_px: float) -> bool:
    border_px = 4 + reach_px
    return border_px <= u < viewpoint.width - border_px and border_px <= v < viewpoint.height - border_px


@lean
def _outline(scene: Scene, placement: np.ndarray, part: int, viewpoint: Viewpoint) -> tuple[float, float, float, float]:
    (x, y, z), radius_m = row_of(placement[part], 4), scene.radius_m[part]
    u, v = project_point(viewpoint.lens, x, y, z)
    distance_m = math.sqrt(x * x + y * y + z * z)
    return u, v, distance_m, radius_m * viewpoint.lens[0] / max(distance_m, radius_m)


class Sight(NamedTuple):
    """What one camera sees of one part."""

    surfels: np.ndarray
    seen: np.ndarray  # the same, as MAX_SURFELS flags
    direction: Vector  # to the camera, in the part's axes
    u: float  # of its centre
    v: float
    distance_m: float
    radius_px: float


@kernel
def sight_of(scene: Scene, placement: np.ndarray, part: int, viewpoint: Viewpoint, min_trust: float) -> Sight:
    spare, found = np.empty(len(placement), np.int64), np.empty(MAX_SURFELS, np.int64)
    surfels = found[: visible_surfels(scene, placement, part, viewpoint, _FRAME_MARGIN, min_trust, spare, found)]
    seen, (u, v, distance_m, radius_px) = np.zeros(MAX_SURFELS, np.bool_), _outline(scene, placement, part, viewpoint)
    for n in range(len(surfels)):
        seen[surfels[n]] = True
    return Sight(surfels, seen, unit(row_of(placement[part], 3)), u, v, distance_m, radius_px)
