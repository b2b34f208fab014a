"""What an update leaves: a belief about each point, and the feature cloud."""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.tracking.mer.cloud import Cloud, no_cloud
from mer_tracker_ros.tracking.mer.nodes import POINT_CUES
from mer_tracker_ros.tracking.mer.sightings import Rows, matching_rows
from mer_tracker_ros.tracking.mer.verdicts import VERDICT


class Belief(NamedTuple):
    """A row for each track. Vectors are in the world's axes, in metres and seconds."""

    ids: np.ndarray
    page: np.ndarray  # of the album
    is_active: np.ndarray  # the networks were asked; a point at rest only keeps its residual
    is_fresh: np.ndarray
    visible: np.ndarray  # as the geometric stage has it
    xyz: np.ndarray  # the geometric estimate
    velocity: np.ndarray
    jump: np.ndarray
    spin: np.ndarray
    normal: np.ndarray
    part_id: np.ndarray
    pixel_m: np.ndarray
    pose: np.ndarray
    axes: np.ndarray  # [N, 3, 4], the point's own, which were the world's at its first look
    residual: np.ndarray
    change: np.ndarray  # of the residual, by this update
    rate: np.ndarray  # of the residual
    verdict: np.ndarray
    memory: np.ndarray
    cues: np.ndarray


class Update(NamedTuple):
    t_ns: int
    belief: Belief
    cloud: Cloud

    @classmethod
    def empty(cls, t_ns: int, streams: int, node_width: int, memory_width: int) -> "Update":
        columns: dict[str, np.ndarray] = {name: np.zeros((0, 3)) for name in Belief._fields}
        columns |= {name: np.zeros(0, np.int64) for name in ("ids", "page", "part_id")}
        columns |= {name: np.zeros(0, np.bool_) for name in ("is_active", "is_fresh", "visible")}
        columns |= {"pixel_m": np.zeros(0), "pose": np.zeros((0, 3, 3)), "axes": np.zeros((0, 3, 4))}
        widths = {"verdict": VERDICT, "memory": memory_width, "cues": POINT_CUES}
        columns |= {name: np.zeros((0, width), np.float32) for name, width in widths.items()}
        return cls(t_ns, Belief(**columns), no_cloud(0, streams, node_width))

    def for_ids(self, ids: np.ndarray) -> "Update":
        rows = matching_rows(self.belief.ids, ids)
        if isinstance(rows[0], slice):
            return self
        belief, cloud = ([_reordered(column, *rows, len(ids)) for column in table] for table in self[1:])
        return Update(self.t_ns, Belief(*belief), Cloud(*cloud))


def _reordered(column: np.ndarray, old: Rows, new: Rows, count: int) -> np.ndarray:
    """Rows of unknown ids are zero."""
    result = np.zeros((count, *column.shape[1:]), column.dtype)
    result[new] = column[old]
    return result
