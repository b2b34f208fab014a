"""Putting a recording's cameras in one frame."""

from dataclasses import replace

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.source import FoundCamera
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.transforms import TransformTree


def place_cameras(
    found: list[FoundCamera], transforms: list[Transform], frame: str | None
) -> tuple[Rig, list[Transform]]:
    """The rig, and the static transforms that go with it. A camera on a moving chain is left to TF."""
    cameras, edges = [], list(transforms)
    for one in found:
        frame_id = one.frame_id or one.name
        if one.frame_from_camera is not None:
            edges.append(Transform(frame_id, f"{one.name}_image_frame", one.frame_from_camera))
            frame_id = edges[-1].child
        cameras.append(replace(one.unplaced(), frame_id=frame_id))
    static_edges = [edge for edge in edges if edge.t_ns is None]
    still, whole = _tree(static_edges), _tree(edges)
    frames = {name for edge in edges for name in (edge.parent, edge.child)}
    if frame is None:
        frame = whole.default_frame(next((c for c in cameras if c.frame_id in frames), cameras[0]).frame_id)
    elif frame not in frames | {camera.frame_id for camera in cameras}:
        raise InputError(f"there is no frame {frame!r}; TF has {', '.join(sorted(frames)) or 'none'}")

    if Rig(tuple(cameras)).dimensions == 3:
        for one in found:
            if one.lens is None:
                raise InputError(
                    f"camera {one.name} has no lens, which 3D tracking needs ({one.why_no_lens}); "
                    "give one in a rig file, or choose other cameras"
                )
        _refuse_shared_frames(cameras)
    for camera in cameras:
        if _lookup(whole, frame, camera) is None:
            raise InputError(
                f"camera {camera.name} has no pose: no transform links its frame {camera.frame_id!r} to {frame!r}; "
                "give one in a rig file, or choose other cameras"
            )
    placed = tuple(replace(camera, world_from_camera=_lookup(still, frame, camera)) for camera in cameras)
    return Rig(placed, frame), static_edges


def _tree(edges: list[Transform]) -> TransformTree:
    tree = TransformTree()
    for edge in edges:
        tree.add(replace(edge, t_ns=None))
    return tree


def _lookup(tree: TransformTree, frame: str, camera: Camera) -> np.ndarray | None:
    return np.eye(4) if frame == camera.frame_id else tree.lookup(frame, camera.frame_id, 0)


def _refuse_shared_frames(cameras: list[Camera]) -> None:
    """Drivers left at their default frame_id would put every camera in one place."""
    first_in_frame: dict[str, Camera] = {}
    for camera in cameras:
        first = first_in_frame.setdefault(camera.frame_id, camera)
        is_one_sensor = first.lens == camera.lens and first.has_events != camera.has_events
        if first is not camera and not is_one_sensor:
            raise InputError(
                f"cameras {first.name} and {camera.name} both claim the frame {camera.frame_id!r}; "
                "give each its frame_id or pose in a rig file"
            )
