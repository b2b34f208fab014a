"""A TF tree without ROS: static edges, and moving edges with a short history."""

import math
from bisect import bisect_left

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S, Transform

HISTORY_NS = 10 * NS_PER_S
MAX_SAMPLES = 20_000
# A pose is extrapolated for three of its edge's sample intervals, kept within these bounds.
MIN_REACH_NS, MAX_REACH_NS = 50_000_000, 250_000_000
# Velocity is taken over at least this long, or samples that come in bursts would fling the pose away.
_MIN_BASELINE_NS = 2_000_000


class TransformTree:
    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}  # by child: a frame has one parent

    def add(self, transform: Transform) -> None:
        parent, child = _plain(transform.parent), _plain(transform.child)
        pose = np.array(transform.parent_from_child, np.float64, order="C")
        if pose.shape != (4, 4) or not np.isfinite(pose).all():
            raise InputError(f"the transform from {child} to {parent} is not a finite 4x4 matrix")
        edge = self._edges.get(child)
        if edge is None or edge.parent != parent:
            if child in self._ancestry(parent):
                raise InputError(f"TF has a loop: {child} is both a child and an ancestor of {parent}")
            edge = self._edges[child] = _Edge(parent)
        edge.add(transform.t_ns, pose)

    def lookup(self, target: str, source: str, t_ns: int) -> np.ndarray | None:
        """target_from_source, or None if the frames are not linked or a moving edge has no sample near `t_ns`."""
        source_up, target_up = self._ancestry(_plain(source)), self._ancestry(_plain(target))
        if source_up[-1] != target_up[-1]:
            return None
        while source_up and target_up and source_up[-1] == target_up[-1]:
            del source_up[-1], target_up[-1]
        common_from_source = self._compose(source_up, t_ns)
        if common_from_source is None or not target_up:
            return common_from_source
        common_from_target = self._compose(target_up, t_ns)
        return None if common_from_target is None else np.linalg.solve(common_from_target, common_from_source)

    def default_frame(self, source: str) -> str:
        """`odom` if it is linked to `source`, since it never jumps; else the root above `source`."""
        root = self._ancestry(_plain(source))[-1]
        return "odom" if self._ancestry("odom")[-1] == root else root

    def _ancestry(self, frame: str) -> list[str]:
        frames = [frame]
        while edge := self._edges.get(frames[-1]):
            frames.append(edge.parent)
        return frames

    def _compose(self, children: list[str], t_ns: int) -> np.ndarray | None:
        top_from_first = _IDENTITY.copy()
        for child in children:
            parent_from_child = self._edges[child].at(t_ns)
            if parent_from_child is None:
                return None
            top_from_first = parent_from_child.dot(top_from_first)
        return top_from_first


_IDENTITY = np.eye(4)


def _plain(frame: str) -> str:
    return frame.lstrip("/")  # ROS 1 wrote both /world and world


class _Edge:
    def __init__(self, parent: str) -> None:
        self.parent = parent
        self._times_ns: list[int] = []
        self._poses: list[np.ndarray] = []
        self._has_moved = False  # fixed mounts are often repeated slowly on /tf, and hold for any time

    def add(self, t_ns: int | None, pose: np.ndarray) -> None:
        times_ns = self._times_ns
        if t_ns is None or not times_ns or t_ns < times_ns[-1] - HISTORY_NS:
            self._times_ns, self._poses, self._has_moved = [] if t_ns is None else [t_ns], [pose], False
            return
        self._has_moved = self._has_moved or not np.array_equal(pose, self._poses[-1])
        at = bisect_left(times_ns, t_ns)
        end = at + (times_ns[at : at + 1] == [t_ns])
        times_ns[at:end], self._poses[at:end] = [t_ns], [pose]
        stale = max(bisect_left(times_ns, times_ns[-1] - HISTORY_NS) - 1, len(times_ns) - MAX_SAMPLES, 0)
        del times_ns[:stale], self._poses[:stale]

    def at(self, t_ns: int) -> np.ndarray | None:
        times_ns = self._times_ns
        if not self._has_moved or len(times_ns) == 1:
            return self._poses[-1]
        after = min(max(bisect_left(times_ns, t_ns), 1), len(times_ns) - 1)
        before = after - 1
        if t_ns > times_ns[-1]:
            before = max(bisect_left(times_ns, times_ns[-1] - _MIN_BASELINE_NS + 1) - 1, 0)
        interval_ns = times_ns[after] - times_ns[before]
        if max(t_ns - times_ns[-1], times_ns[0] - t_ns) > min(max(3 * interval_ns, MIN_REACH_NS), MAX_REACH_NS):
            return None
        return _blend(self._poses[before], self._poses[after], (t_ns - times_ns[before]) / interval_ns)


@kernel
def _blend(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    """The pose `fraction` of the way along a straight line and a steady turn; outside 0 to 1 it carries on."""
    turn = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for k in range(3):
                turn[i, j] += end[i, k] * start[j, k]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    twice_sine = max(math.sqrt(x * x + y * y + z * z), 1e-30)
    angle = fraction * math.atan2(twice_sine, turn[0, 0] + turn[1, 1] + turn[2, 2] - 1)
    axis = (x / twice_sine, y / twice_sine, z / twice_sine)
    sine, cosine = math.sin(angle), math.cos(angle)
    pose = start.copy()
    for j in range(3):
        along = axis[0] * start[0, j] + axis[1] * start[1, j] + axis[2] * start[2, j]
        for i in range(3):
            a, b = (i + 1) % 3, (i + 2) % 3
            across = axis[a] * start[b, j] - axis[b] * start[a, j]
            pose[i, j] = cosine * start[i, j] + sine * across + (1 - cosine) * along * axis[i]
        pose[j, 3] += fraction * (end[j, 3] - start[j, 3])
    return pose
