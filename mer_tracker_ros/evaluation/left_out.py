"""Error without truth: 3D tracks are projected into a frame camera that took no part in tracking."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.metrics import Scores, finished
from mer_tracker_ros.evaluation.resampling import positions_at
from mer_tracker_ros.evaluation.views import View, Views
from mer_tracker_ros.io.recording import Recording
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import Frame, Transform
from mer_tracker_ros.sync.decoding import decoded

_SMOOTHING_PX = 1.5
_NEIGHBOURS, _CONE_RAD = 8, 0.04
_STEEPEST_SLOPE, _DEPTH_MARGIN = 2.0, 0.005  # of a surface that does not hide itself; as a share of the distance


def score_left_out(recording: Recording, camera: str, tracks: TrackArrays) -> Scores:
    """`recording` must have the whole rig, in the tracks' frame. Tracks count whether claimed visible or not."""
    if camera in tracks.header.cameras:
        raise InputError(f"camera {camera} was used for these tracks, so it cannot check them")
    if tracks.header.dimensions != 3:
        raise InputError(f"only 3D tracks can be checked against camera {camera}")
    first_grey = np.full(len(tracks.ids), np.nan)
    squared_sum, samples = 0.0, 0
    for view in _views(recording, camera):
        xyz = positions_at(tracks, view.t_ns)
        grey = _grey_at(view, view.pixels(xyz))
        grey[_hidden(xyz - view.world_from_camera[:3, 3])] = np.nan
        change = (grey - first_grey)[np.isfinite(grey + first_grey)]
        squared_sum, samples = squared_sum + float(change @ change), samples + len(change)
        first_grey = np.where(np.isnan(first_grey), grey, first_grey)
    if not samples:
        raise InputError(f"no track is inside two frames of camera {camera}")
    return finished(left_out_masked_RMSE=np.sqrt(squared_sum / samples), left_out_samples=samples)


def _hidden(from_camera: np.ndarray) -> np.ndarray:
    """Whether another track lies in front, in a narrow cone about the line of sight."""
    hidden, rows = np.zeros(len(from_camera), bool), np.flatnonzero(np.isfinite(from_camera).all(1))
    if len(rows) > 1:
        distance = np.linalg.norm(from_camera[rows], axis=1).clip(1e-9)
        directions = from_camera[rows] / distance[:, None]
        angle, other = KDTree(directions).query(directions, min(len(rows), _NEIGHBOURS))
        nearer_by = 1 - distance[other] / distance[:, None]
        hidden[rows] = ((angle < _CONE_RAD) & (nearer_by > _STEEPEST_SLOPE * angle + _DEPTH_MARGIN)).any(1)
    return hidden


def _views(recording: Recording, name: str) -> Iterator[View]:
    index = recording.rig.index(name)
    camera, views = recording.rig.cameras[index], Views(recording.rig)
    if not camera.has_frames:
        raise InputError(f"camera {name} has no frames to check the tracks against")
    for message in decoded(recording.messages(depth=False, cameras=[camera]), [camera]):
        if isinstance(message, Transform):
            views.add(message)
        elif isinstance(message, Frame) and (view := views.at(index, message.t_ns, message.image)):
            yield view


def _grey_at(view: View, uv: np.ndarray) -> np.ndarray:
    """From 0 to 1; NaN outside the image."""
    smooth = cv2.GaussianBlur(view.image.astype(np.float32), (0, 0), _SMOOTHING_PX)
    inside, grey = view.contains(uv), np.full(len(uv), np.nan)
    u, v = np.rint(uv[inside]).astype(int).T
    grey[inside] = smooth[v, u] / 255
    return grey
