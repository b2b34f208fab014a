"""All parts' surfaces in flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.lanes import LANES
from mer_tracker_ros.tracking.model.motion import Motion
from mer_tracker_ros.tracking.model.surface import Surface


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


def build_scene(part_ids: Sequence[int], surfaces: Sequence[Surface]) -> Scene:
    return Scene(
        np.array(part_ids, np.int64),
        np.cumsum([0, *(len(surface.xyz) for surface in surfaces)]),
        np.concatenate([np.zeros((0, 3)), *(surface.xyz for surface in surfaces)]),
        np.concatenate([np.zeros((0, 3)), *(surface.normal for surface in surfaces)]),
        np.concatenate([np.zeros(0), *(surface.sigma_m for surface in surfaces)]),
        np.concatenate([np.zeros(0), *(surface.trust for surface in surfaces)]),
        np.cumsum([0, *(len(surface.planes) for surface in surfaces)]),
        np.concatenate([np.zeros((0, 4, LANES), np.float32), *(surface.planes for surface in surfaces)]),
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
