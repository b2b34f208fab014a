"""The 3D feature cloud: interpolation, merging, farthest-point sampling, and each point's relation tokens.

Nodes ride on their points, so a cloud of another time is already compensated for the motion since.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.mer.nodes import dots, lengths

SAMPLED_SHARE = 0.3
NOW = 0  # the first of three times; then come the one before and the one after
OWN_NODES, NEIGHBOURS = (6, 4, 4), (12, 4, 4)  # a point's tokens at those three times
RELATION_CUES = 13
STEP_S = 0.01  # a velocity is shown to the networks as the step that it makes in this time
# After its features, a node has its information matrix, that matrix times its offset, and the logit that it is seen.
INFORMATION, PULL, SEEN = slice(-13, -4), slice(-4, -1), -1
_MIN_FACING = 0.1


class Switches(NamedTuple):
    """The paper's parts, to be turned off for its ablation."""

    events: bool = True
    interpolation: bool = True
    sampling: bool = True
    temporal: bool = True
    geometry: bool = True  # start from the geometric estimate


ALL_ON = Switches()


class Cloud(NamedTuple):
    """[N, streams, ...]"""

    nodes: np.ndarray
    presence: np.ndarray  # 0 where there is no node
    facing: np.ndarray
    toward: np.ndarray
    lift_m: np.ndarray  # from the point to the node
    is_events: np.ndarray


class Anchors(NamedTuple):
    """The points, at the time that is being estimated."""

    xyz: np.ndarray
    residual: np.ndarray
    velocity: np.ndarray
    spin: np.ndarray
    normal: np.ndarray
    part_id: np.ndarray
    pixel_m: np.ndarray


def interpolated(earlier: Cloud, later: Cloud, share: float, switches: Switches) -> Cloud:
    """`share` of the way to `later`, so that the nearer cloud weighs more."""
    if not switches.interpolation:
        nearer = later if share > 0.5 else earlier
        return nearer._replace(presence=nearer.presence * (nearer.is_events | (share == 0)))
    presence = (1 - share) * earlier.presence + share * later.presence
    weight = share * later.presence / presence.clip(1e-6)

    def mixed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + (b - a) * weight.reshape(*weight.shape, *[1] * (a.ndim - 2))

    nodes, _, facing, toward, lift_m = map(mixed, earlier[:-1], later[:-1])
    return Cloud(nodes, presence, facing, toward, lift_m, earlier.is_events | later.is_events)


@kernel
def farthest_points(xyz: np.ndarray, count: int) -> np.ndarray:
    """Rows of [3, n] in the order that keeps them furthest apart, from the first."""
    order, gap = np.zeros(count, np.int64), np.full(xyz.shape[1], np.inf, np.float32)
    for k in range(1, count):
        x, y, z = xyz[0, order[k - 1]], xyz[1, order[k - 1]], xyz[2, order[k - 1]]
        for n in range(len(gap)):
            gap[n] = min(gap[n], (xyz[0, n] - x) ** 2 + (xyz[1, n] - y) ** 2 + (xyz[2, n] - z) ** 2)
        order[k] = gap.argmax()
    return order


def _chosen_nodes(cloud: Cloud, xyz: np.ndarray, rows: np.ndarray, time: int, sampling: bool) -> np.ndarray:
    """Flat indices of each row's own best nodes, then of its nearest in the merged cloud; -1 where they run out."""
    own, streams = OWN_NODES[time], cloud.presence.shape[1]
    chosen = np.full((len(rows), own + NEIGHBOURS[time]), -1)
    best = np.argsort(np.where(cloud.presence > 0, -cloud.facing, np.inf)[rows], axis=1, kind="stable")[:, :own]
    chosen[:, : best.shape[1]] = rows[:, None] * streams + best
    merged = np.flatnonzero((cloud.presence > 0) & (cloud.facing > _MIN_FACING))
    if len(merged):
        places = (xyz[:, None] + cloud.lift_m).reshape(-1, 3)[merged]
        if sampling:
            centred = np.ascontiguousarray((places - places[0]).T, np.float32)
            kept = farthest_points(centred, math.ceil(SAMPLED_SHARE * len(merged)))
            merged, places = merged[kept], places[kept]
        chosen[:, own:] = np.append(merged, -1)[KDTree(places).query(xyz[rows], NEIGHBOURS[time])[1]]
    return chosen


def relate(
    clouds: Sequence[Cloud], anchors: Anchors, rows: np.ndarray, switches: Switches
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The transformer's token inputs for these rows, and which of the present cloud's nodes the first tokens are."""
    chosen = [_chosen_nodes(cloud, anchors.xyz, rows, time, switches.sampling) for time, cloud in enumerate(clouds)]
    times = np.concatenate([np.full(index.shape[1], time) for time, index in enumerate(chosen)])
    index, streams = np.hstack(chosen), clouds[0].presence.shape[1]
    flat = index.clip(0) + times * clouds[0].presence.size
    tokens = Cloud(*(np.concatenate(c).reshape(-1, *c[0].shape[2:]).take(flat, 0) for c in zip(*clouds, strict=True)))
    presence = tokens.presence * (index >= 0) * ((times == NOW) | switches.temporal)
    other, own, per_px = index.clip(0) // streams, rows[:, None], 1 / anchors.pixel_m[rows, None, None]
    apart, normal = anchors.xyz[other] - anchors.xyz[own], anchors.normal[own]
    slip = anchors.velocity[other] - anchors.velocity[own] - np.cross(anchors.spin[own], apart)
    vectors = np.stack([anchors.residual[other] - anchors.residual[own], STEP_S * slip], 2) * per_px[..., None]
    apart = apart * per_px
    relations = np.empty((*index.shape, RELATION_CUES), np.float32)
    relations[..., :3] = np.eye(3)[times]
    relations[..., 3:5] = np.log1p(lengths(vectors))
    for column, cue in enumerate(
        [
            presence,
            other == own,
            anchors.part_id[other] == anchors.part_id[own],
            np.log1p(lengths(apart) / 6),
            np.arcsinh(dots(apart, tokens.toward) / 6),
            dots(anchors.normal[other], normal),
            dots(tokens.toward, normal),
            tokens.is_events,
        ],
        start=5,
    ):
        relations[..., column] = cue
    vectors = vectors.reshape(*index.shape, 6).astype(np.float32)
    inputs = {"nodes": tokens.nodes, "relations": relations, "vectors": vectors}
    return inputs | {"present": (presence > 0).astype(np.float32)}, chosen[NOW].clip(0)
