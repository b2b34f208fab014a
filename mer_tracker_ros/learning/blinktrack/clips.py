"""Simulated DAVIS clips for training, kept as the running sums and frames that the synchronizer would give."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.jobs import run_jobs
from mer_tracker_ros.messages import NS_PER_S, Events, Frame
from mer_tracker_ros.sim.layers import LayeredScene
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import GENERATOR_VERSION
from mer_tracker_ros.sim.suites import suite
from mer_tracker_ros.sim.truth import TRUTH_HZ
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS, pyramid_of
from mer_tracker_ros.sync.slicer import Slicer

SLICES_PER_TICK = SLICES_PER_S // TRUTH_HZ
_FORMAT_VERSION = 1
_DURATION_S, _POINTS, _FRAMES = 0.6, 256, 19
_NEIGHBOURS = 8


def make_clips(
    folder: Path, count: int, width: int, workers: int | None, on_done: Callable[[str], None] = lambda name: None
) -> None:
    """Layered scenes and 3D scenes of the train suite, in turn. Those that the folder has are kept."""
    shared = {"width": width, "version": [_FORMAT_VERSION, GENERATOR_VERSION]}
    jobs = {_name(index): {"index": index, **shared} for index in range(count)}
    run_jobs(write_clip, jobs, folder, workers=workers, on_done=on_done)


def _name(index: int) -> str:
    return f"{index:05d}"


def write_clip(settings: dict[str, Any], folder: Path) -> None:
    (index, is_3d), width = divmod(settings["index"], 2), settings["width"]
    scene: Simulation | LayeredScene
    if is_3d:
        changes = {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 1, "duration_s": _DURATION_S}
        changes |= {"width": width, "height": 3 * width // 4, "moving_points": _POINTS - 32, "still_points": 32}
        changes |= {"frames.triggered": True, "frames.depth": False}
        scene = Simulation(list(suite("train", index + 1, changes).values())[-1])
        messages = scene.messages(decoded=True)
    else:
        scene = LayeredScene(index, width, 3 * width // 4, _DURATION_S)
        messages = scene.messages()
    truth, slicer, frames, sums = scene.truth, Slicer(scene.rig.cameras[0]), [], list[np.ndarray]()
    start_ns, end_ns = truth["t_ns"][[0, -1]].tolist()
    first_slice = round(start_ns // 1000 * SLICES_PER_S / 1e6) - SUM_LAGS[-1] - 1
    total = np.zeros((3 * width // 4, width), np.uint8)
    for message in messages:
        if isinstance(message, Events):
            for closed, lagged, _ in slicer.push(message, False):
                sums += [total] * (closed - first_slice - len(sums)) + [lagged[0]] * (closed >= first_slice)
                total = lagged[0]
        elif isinstance(message, Frame) and start_ns - 1000 <= message.t_ns <= end_ns + 1000:
            frames.append(message)
    length = SUM_LAGS[-1] + 1 + SLICES_PER_TICK * (len(truth["t_ns"]) - 1)
    frames += frames[-1:] * (_FRAMES - len(frames))
    uv, visible = np.nan_to_num(truth["uv"][:, 0], nan=-100), truth["visible_in"][:, 0]
    kept = np.arange(_POINTS) % uv.shape[1]  # a scene may show none of the room
    arrays = {
        "sums": np.array((sums + [total] * length)[:length]),
        "frames": np.array([frame.image for frame in frames]),
        "frame_s": np.array([(frame.t_ns - start_ns) / NS_PER_S for frame in frames]),
        "pose": np.dstack([uv, _turn_rad(truth["xyz"][0], truth["body"], uv, visible)])[:, kept].astype(np.float32),
        "visible": visible[:, kept],
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def _turn_rad(xyz: np.ndarray, body: np.ndarray, uv: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """How far the image around each point has turned, from its visible neighbours on the same body."""
    near = KDTree(np.column_stack([xyz, 1e4 * body])).query(np.column_stack([xyz, 1e4 * body]), _NEIGHBOURS)[1]
    arms = (uv[:, near] - uv[:, :, None]) @ np.array([1, 1j])
    weight = (body[near] == body[:, None]) * (visible[1:, near] + 0.01)
    steps = np.angle((weight * arms[1:] * arms[:-1].conj()).sum(-1) + 1e-9)
    return np.cumsum(np.vstack([np.zeros(len(xyz)), steps]), axis=0)


class Clips:
    """All in memory. Images of all clips are stacked, and times are seconds from a clip's first tick."""

    def __init__(self, folder: Path, indices: Sequence[int]) -> None:
        def stacked(name: str) -> np.ndarray:
            return np.stack([np.load(folder / _name(index) / f"{name}.npy", mmap_mode="r") for index in indices])

        sums, frames = stacked("sums"), stacked("frames")
        self.sums, self._sums_per_clip = sums.reshape(-1, *sums.shape[2:]), sums.shape[1]
        pyramids = [pyramid_of(frame) for frame in frames.reshape(-1, *frames.shape[2:])]
        self.pyramid = tuple(np.array(level) for level in zip(*pyramids, strict=True))
        self.frame_s, self._pose, self.visible = stacked("frame_s"), stacked("pose"), stacked("visible")
        self.frame_counts = (np.diff(self.frame_s) > 0).sum(1) + 1
        self.ticks, self.points = self.visible.shape[1:]

    def frame_index(self, clip: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return clip * _FRAMES + frame

    def sum_indices(self, clip: np.ndarray, tick: np.ndarray) -> np.ndarray:
        """[N, lags]: the running sums at a tick and at each slice before it."""
        newest = clip * self._sums_per_clip + SUM_LAGS[-1] + SLICES_PER_TICK * tick
        return newest[:, None] - np.arange(SUM_LAGS[-1] + 1)

    def truth(self, clip: np.ndarray, point: np.ndarray, t_s: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pixel and angle [N, 3], their rates, and whether the point is visible."""
        tick = np.minimum(t_s * TRUTH_HZ - 1e-4, self.ticks - 2).astype(np.int64)
        part = t_s * TRUTH_HZ - tick
        before, after = self._pose[clip, tick, point], self._pose[clip, tick + 1, point]
        visible = self.visible[clip, tick + (part > 0.5), point]
        return before + part[:, None] * (after - before), (after - before) * TRUTH_HZ, visible
