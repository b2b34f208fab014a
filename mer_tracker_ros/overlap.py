"""How much of each camera's view the others share, from the calibration alone."""

import numpy as np

from mer_tracker_ros.rig import Rig

_GRID = np.stack(np.meshgrid(np.linspace(0.05, 0.95, 10), np.linspace(0.05, 0.95, 8)), axis=-1).reshape(-1, 2)
_DISTANCES = np.geomspace(0.2, 50, 24)  # in multiples of the rig's extent
_MAX_EXTENT_M = 100.0


def shared_view(rig: Rig) -> dict[str, float]:
    """By camera: the share of its pixels whose ray passes through another camera's view. Empty for a moving rig."""
    if len(rig.cameras) < 2 or not rig.is_fixed:
        return {}
    shares = {}
    for camera in rig.cameras:
        pose = camera.world_from_camera
        assert camera.lens and pose is not None
        rays = camera.lens.rays(_GRID * [camera.width, camera.height]) @ pose[:3, :3].T
        xyz = (pose[:3, 3] + rays[:, None] * _DISTANCES[:, None] * max(_extent_m(rig), 0.01)).reshape(-1, 3)
        is_seen = np.any([other.sees(xyz) for other in rig.cameras if other is not camera], axis=0)
        shares[camera.name] = float(is_seen.reshape(len(rays), -1).any(axis=1).mean())
    return shares


def layout_faults(rig: Rig) -> list[str]:
    shares = shared_view(rig)
    faults = [
        f"camera {camera.name} shares no view with another camera; "
        "its pose must be that of its optical frame (z forward) in the parent, not the inverse"
        for camera in rig.cameras
        if shares.get(camera.name) == 0 and not camera.has_depth
    ]
    if shares and (extent_m := _extent_m(rig)) > _MAX_EXTENT_M:
        faults.append(f"the cameras are up to {extent_m:.0f} m apart; translations must be in metres")
    return faults


def _extent_m(rig: Rig) -> float:
    places = np.array(
        [camera.world_from_camera[:3, 3] for camera in rig.cameras if camera.world_from_camera is not None]
    )
    return float(np.linalg.norm(places[:, None] - places, axis=-1).max())
