"""Tracks for RViz. Markers are slow to build in Python, so this is a process of its own and never delays a tick."""

import time
from array import array
from collections import deque
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Vector3
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from mer_tracker_ros.evaluation.pictures.colours import track_colours
from mer_tracker_ros.io.tracks.track_message import deserialize
from mer_tracker_ros.live.settings import DisplaySettings
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.msg import PointTrack3D
from mer_tracker_ros.nodes.conversions import header
from mer_tracker_ros.nodes.process import declare, new_node, spinning, steady_timer, stopping

_TRAIL_SEGMENTS = 6
_MAX_KEPT_TICKS = 1000
_SIGMAS_95 = 2.796  # of a 3D Gaussian
_COLOURS = {
    TrackState.TRACKED: ColorRGBA(r=0.2, g=0.9, b=0.3, a=1.0),
    TrackState.PREDICTED: ColorRGBA(r=1.0, g=0.7, b=0.1, a=1.0),
    TrackState.LOST: ColorRGBA(r=0.9, g=0.2, b=0.2, a=0.5),
}
_TRAIL_COLOUR, _COVARIANCE_COLOUR = ColorRGBA(r=0.3, g=0.7, b=1.0, a=0.8), ColorRGBA(r=1.0, g=1.0, b=1.0, a=0.4)
_CLOUD = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "rgb", "vx", "vy", "vz")] + [("id", "<u4"), ("state", "<u4")]
)


class DisplayNode:
    def __init__(self) -> None:
        self.node = node = new_node("display")
        self._settings = declare(node, DisplaySettings)
        self._cloud = node.create_publisher(PointCloud2, "points", 1)
        self._markers = node.create_publisher(MarkerArray, "markers", 1)
        self._subscription: Any = None
        self._recent: deque[Tracks] = deque(maxlen=_MAX_KEPT_TICKS)
        self._frame, self._is_new = "", False
        steady_timer(node, 1 / self._settings.display_rate, self._show)

    def _on_tracks(self, data: bytes) -> None:
        tracks, frame = deserialize(data)
        if frame != self._frame or (self._recent and tracks.t_ns <= self._recent[-1].t_ns):
            self._recent.clear()
        self._recent.append(tracks)
        self._frame, self._is_new = frame, tracks.position.shape[1] == 3
        while tracks.t_ns - self._recent[0].t_ns > self._settings.trail_s * NS_PER_S:
            self._recent.popleft()

    def _show(self) -> None:
        wants_cloud, wants_markers = self._cloud.get_subscription_count(), self._markers.get_subscription_count()
        if (wants_cloud or wants_markers) and not self._subscription:
            self._subscription = self.node.create_subscription(PointTrack3D, "tracks", self._on_tracks, 10, raw=True)
        elif self._subscription and not (wants_cloud or wants_markers):
            self.node.destroy_subscription(self._subscription)
            self._subscription = None
        if self._is_new and wants_cloud:
            self._cloud.publish(self._point_cloud(self._recent[-1]))
        if self._is_new and wants_markers:
            self._markers.publish(MarkerArray(markers=self._marker_list(self._recent[-1])))
        self._is_new = False

    def _point_cloud(self, tracks: Tracks) -> PointCloud2:
        rgb = (track_colours(tracks.ids).astype(np.uint32) << np.array([16, 8, 0], np.uint32)).sum(1, np.uint32)
        columns = *tracks.position.T, rgb.view(np.float32), *tracks.velocity.T, tracks.ids, tracks.state
        rows = np.rec.fromarrays(columns, _CLOUD)[tracks.state != TrackState.LOST]
        fields = [
            PointField(
                name=name, offset=4 * n, datatype=PointField.FLOAT32 if kind == "<f4" else PointField.UINT32, count=1
            )
            for n, (name, kind, *_) in enumerate(_CLOUD.descr)
        ]
        return PointCloud2(
            header=header(tracks.t_ns, self._frame),
            height=1,
            width=len(rows),
            fields=fields,
            point_step=_CLOUD.itemsize,
            row_step=rows.nbytes,
            data=array("B", rows.tobytes()),
        )

    def _marker_list(self, tracks: Tracks) -> list[Marker]:
        size_m, live = self._settings.point_size_m, tracks.state != TrackState.LOST
        variance, axes = np.linalg.eigh(np.nan_to_num(tracks.cov[live]))
        half_axes = (axes * _SIGMAS_95 * np.sqrt(variance.clip(0))[:, None]).transpose(0, 2, 1)
        crosses = tracks.position[live, None, None] + np.stack([half_axes, -half_axes], 2)
        return [
            *(
                self._marker(state.name.lower(), tracks.position[tracks.state == state, None], size_m, colour)
                for state, colour in _COLOURS.items()
            ),
            self._marker("trails", self._trails(tracks.ids[live]), size_m / 4, _TRAIL_COLOUR),
            self._marker("covariance", crosses.reshape(-1, 2, 3), size_m / 8, _COVARIANCE_COLOUR),
        ]

    def _trails(self, ids: np.ndarray) -> np.ndarray:
        """Segments [S, 2, 3]."""
        path = np.full((len(ids), _TRAIL_SEGMENTS + 1, 3), np.nan)
        for step, at in enumerate(np.linspace(0, len(self._recent) - 1, _TRAIL_SEGMENTS + 1).round().astype(int)):
            _, rows, found = np.intersect1d(ids, self._recent[at].ids, return_indices=True)
            path[rows, step] = self._recent[at].position[found]
        segments = np.stack([path[:, :-1], path[:, 1:]], 2).reshape(-1, 2, 3)
        return segments[(segments[:, 0] != segments[:, 1]).any(axis=1)]

    def _marker(self, name: str, items: np.ndarray, size_m: float, colour: ColorRGBA) -> Marker:
        """Of spheres [N, 1, 3] or lines [N, 2, 3]. RViz rejects a marker with one NaN, or with no points."""
        points = items[np.isfinite(items).all(axis=(1, 2))].reshape(-1, 3).tolist()
        is_spheres = items.shape[1] == 1
        marker = Marker(
            header=header(self._recent[-1].t_ns, self._frame),
            ns=name,
            type=Marker.SPHERE_LIST if is_spheres else Marker.LINE_LIST,
            action=Marker.ADD if points else Marker.DELETE,
            scale=Vector3(x=size_m, y=size_m * is_spheres, z=size_m * is_spheres),
            color=colour,
            points=[Point(x=x, y=y, z=z) for x, y, z in points],
        )
        marker.lifetime.sec = 1
        return marker


def display() -> None:
    with spinning(DisplayNode().node):
        while not stopping.is_set():
            time.sleep(0.2)
