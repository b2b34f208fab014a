"""Truth without labels, for a camera that slides along its x axis past a still scene (Event-Camera Dataset)."""

import itertools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.messages import NS_PER_S, Frame
from mer_tracker_ros.tracking.finding.corners import find_corners

_SPAN_NS, _LEAD_S = NS_PER_S, 0.15
_BORDER_PX = 8
_MAX_DEPTH_M = 10.0  # a track that stands still fits a line perfectly, but at a depth that no room has


class SliderScore(NamedTuple):
    lasted: bool
    error_px: float  # the mean over the samples that it has
    depth_m: float
    scatter_px: float  # the root mean square about the best line, which need not pass through the start


class SliderWindow:
    """One second from the first frame after `start_s`. The messages begin a little sooner."""

    def __init__(self, folder: Path | str, start_s: float) -> None:
        recording = open_recording(folder, start_s=start_s - _LEAD_S, duration_s=_LEAD_S + 1.06)
        self.rig, self.messages = recording.rig, list(recording.messages())
        frames = [message for message in self.messages if isinstance(message, Frame)]
        self.start_ns = next(frame.t_ns for frame in frames if frame.t_ns >= recording.start_ns + _LEAD_S * NS_PER_S)
        self._frames = [frame for frame in frames if 0 <= frame.t_ns - self.start_ns <= _SPAN_NS]
        self._rail_s, self._rail_m = np.loadtxt(Path(folder, "groundtruth.txt"), usecols=(0, 1)).T

    def corners(self, count: int) -> np.ndarray:
        return find_corners(self._frames[0].image, np.zeros((0, 2)), count)

    def lucas_kanade(self, uv: np.ndarray) -> np.ndarray:
        """OpenCV's track of a pixel through the frames, as rows of time and pixel."""
        path: list[np.ndarray] = [np.array([uv], np.float32)]
        for before, after in itertools.pairwise(self._frames):
            path.append(cv2.calcOpticalFlowPyrLK(before.image, after.image, path[-1], path[-1].copy())[0])
        return np.column_stack([[frame.t_ns for frame in self._frames], np.concatenate(path)])

    def stays_in_view(self, uv: np.ndarray) -> bool:
        """By Lucas-Kanade, so that the tracker under test has no say."""
        path, camera = self.lucas_kanade(uv)[:, 1:], self.rig.cameras[0]
        return bool(((path > _BORDER_PX) & (path < (camera.width - _BORDER_PX, camera.height - _BORDER_PX))).all())

    def score(self, track: np.ndarray) -> SliderScore:
        """Of rows of time in ns and pixel. A still point keeps its row, and one depth decides how its column moves."""
        lens, track = self.rig.cameras[0].lens, track[track[:, 0] <= self.start_ns + _SPAN_NS]
        assert lens
        rays = lens.rays(np.ascontiguousarray(track[:, 1:]))
        moved_px = (rays[:, :2] / rays[:, 2:] - rays[0, :2] / rays[0, 2]) * lens.fx
        slid_m = np.interp(track[:, 0] / NS_PER_S, self._rail_s, self._rail_m)
        slid_m -= slid_m[0]
        px_per_m = slid_m @ moved_px[:, 0] / (slid_m @ slid_m + 1e-12)
        errors_px = np.nan_to_num(np.hypot(moved_px[:, 0] - px_per_m * slid_m, moved_px[:, 1]), nan=np.inf)
        lasted = track[-1, 0] > self.start_ns + 0.95 * _SPAN_NS
        line = np.column_stack([np.ones(len(track)), slid_m])
        off_px = moved_px - moved_px.mean(0)
        off_px[:, 0] -= line @ np.linalg.pinv(line) @ off_px[:, 0]
        scatter_px = np.nan_to_num(np.sqrt((off_px**2).sum(1).mean()), nan=np.inf)
        depth_m = -lens.fx / (px_per_m - 1e-9)
        if lasted and not 0 < depth_m < _MAX_DEPTH_M:
            return SliderScore(lasted, np.inf, depth_m, np.inf)
        return SliderScore(lasted, errors_px.mean(), depth_m, scatter_px)
