"""Tracks and cameras in an Open3D window."""

import os
import sys
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from mer_tracker_ros.errors import InputError, missing_extra
from mer_tracker_ros.evaluation.pictures.colours import track_colours
from mer_tracker_ros.evaluation.views import RecordedViews, View
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import NS_PER_S, TrackState

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Recording

Lines = tuple[np.ndarray, np.ndarray, np.ndarray]  # points [P, 3], pairs of their indices [L, 2], RGB 0 to 1 [L, 3]

_MAX_TRAIL_SEGMENTS = 500_000
_FRAME_CAMERA_RGB, _EVENT_CAMERA_RGB = (0.9, 0.9, 0.9), (1.0, 0.6, 0.1)
_PYRAMID_EDGES = np.array([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)])


def followed_positions(tracks: TrackArrays) -> np.ndarray:
    return np.where((tracks.state != TrackState.LOST)[..., None], tracks.xyz, np.nan)


def trail_lines(tracks: TrackArrays) -> Lines:
    xyz = followed_positions(tracks)[:: 1 + tracks.state.size // _MAX_TRAIL_SEGMENTS]
    known = np.isfinite(xyz).all(-1)
    index = (np.cumsum(known) - 1).reshape(known.shape)
    tick, track = np.nonzero(known[:-1] & known[1:])
    pairs = np.column_stack([index[tick, track], index[tick + 1, track]])
    return xyz[known], pairs, 0.6 * track_colours(tracks.ids[track]) / 255


def camera_lines(view: View, depth_m: float, rgb: tuple[float, float, float]) -> Lines:
    height, width = view.image.shape
    # A little inside the image, as a fisheye's corners may have no ray.
    rays = view.rays(np.array([(0.15, 0.15), (0.85, 0.15), (0.85, 0.85), (0.15, 0.85)]) * (width, height))
    points = np.vstack([rays[0, 0], rays[:, 0] + depth_m * np.nan_to_num(rays[:, 1])])
    return points, _PYRAMID_EDGES, np.tile(rgb, (len(_PYRAMID_EDGES), 1))


def show(tracks: TrackArrays, recording: "Recording | None" = None, speed: float = 0.2) -> None:
    """Returns when the window is closed. A moving rig's cameras are drawn where they are at the first tick."""
    if tracks.header.dimensions != 3:
        raise InputError("the viewer needs 3D tracks; `mer-tracker render` shows 2D ones")
    xyz, trails = followed_positions(tracks), trail_lines(tracks)
    if not len(trails[1]):
        raise InputError("there are no tracks to show in this span")
    lines, views = [trails], []
    if recording is not None:
        poses = RecordedViews(recording)
        for index, camera in enumerate(recording.rig.cameras):
            if view := poses.at(index, int(tracks.t_ns[0])):
                depth_m = 0.12 * float(np.linalg.norm(view.world_from_camera[:3, 3] - np.median(trails[0], 0)))
                lines.append(camera_lines(view, depth_m, _EVENT_CAMERA_RGB if camera.has_events else _FRAME_CAMERA_RGB))
                views.append(view)
    # Open3D would draw off screen for ever.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("the viewer needs a display; `mer-tracker render` and `eval` work without one")
    try:
        import open3d
    except ImportError as error:
        raise missing_extra(f"Open3D does not load ({error}); the viewer", "view") from None

    def vectors(values: np.ndarray) -> Any:
        return open3d.utility.Vector3dVector(np.array(values, np.float64))

    window = open3d.visualization.VisualizerWithKeyCallback()
    if not window.create_window("mer-tracker: space pauses, Q quits", 1280, 800):
        raise InputError("cannot open a window; the viewer needs a display with OpenGL")
    for points, pairs, colours in lines:
        line_set = open3d.geometry.LineSet(vectors(points), open3d.utility.Vector2iVector(pairs.astype(np.int32)))
        line_set.colors = vectors(colours)
        window.add_geometry(line_set)
    heads = open3d.geometry.PointCloud(vectors(trails[0][:1]))
    window.add_geometry(heads, reset_bounding_box=False)
    window.get_render_option().background_color = (0.08, 0.09, 0.11)
    window.get_render_option().point_size = 6
    _look_as_cameras_do(window.get_view_control(), views)
    is_playing, played_s, previous_s = True, 0.0, time.monotonic()

    def toggle(_: Any) -> bool:
        nonlocal is_playing
        is_playing = not is_playing
        return False

    window.register_key_callback(ord(" "), toggle)
    t_s = (tracks.t_ns - tracks.t_ns[0]) / NS_PER_S
    try:
        while window.poll_events():
            played_s, previous_s = played_s + is_playing * speed * (time.monotonic() - previous_s), time.monotonic()
            now = xyz[np.searchsorted(t_s, played_s % t_s[-1])]
            known = np.isfinite(now).all(1)
            heads.points, heads.colors = vectors(now[known]), vectors(track_colours(tracks.ids[known]) / 255)
            window.update_geometry(heads)
            window.update_renderer()
            time.sleep(1 / 60)
    finally:
        window.destroy_window()


def _look_as_cameras_do(control: Any, views: list[View]) -> None:
    """Worlds differ in which axis is up, but cameras are mostly upright."""
    up, back = np.array([0.0, 0.0, 1.0]), np.array([0.6, -0.8, 0.0])
    if views:
        cameras_up = -np.sum([view.world_from_camera[:3, 1] for view in views], 0)
        axis = np.abs(cameras_up).argmax()
        up, back = np.eye(3)[axis] * np.copysign(1, cameras_up[axis]), -views[0].world_from_camera[:3, 2]
    control.set_front(back + 0.4 * np.cross(up, back) + 0.25 * up)
    control.set_up(up)
    control.set_zoom(0.55)
