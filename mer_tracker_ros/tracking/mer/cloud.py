"""The 3D feature cloud: interpolation, merging, farthest-point sampling, and each point's relation tokens.

Nodes ride on their points, so a cloud of another time is already compensated for the motion since.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.geometry.rigid import Vector, along, cross, dot, row_of
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, counting, if_greater, largest, load, multiply_add, spread, store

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


def no_cloud(count: int, streams: int, width: int) -> Cloud:
    floats = (np.zeros((count, streams, *shape), np.float32) for shape in ((width,), (), (), (3,), (3,)))
    return Cloud(*floats, np.zeros((count, streams), np.bool_))  # type: ignore[call-arg]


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
    pairs = [(getattr(earlier, name), getattr(later, name)) for name in ("nodes", "facing", "toward", "lift_m")]
    mixed = (_mixed(a.reshape(weight.size, -1), b.reshape(weight.size, -1), weight.ravel()) for a, b in pairs)
    nodes, facing, toward, lift_m = (flat.reshape(a.shape) for flat, (a, _) in zip(mixed, pairs, strict=True))
    return Cloud(nodes, presence, facing, toward, lift_m, earlier.is_events | later.is_events)


@kernel
def _mixed(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> np.ndarray:
    out = np.empty_like(a)
    for n in range(len(a)):
        for k in range(a.shape[1]):
            out[n, k] = a[n, k] + (b[n, k] - a[n, k]) * weight[n]
    return out


@kernel
def farthest_points(xyz: np.ndarray, count: int) -> np.ndarray:
    """Rows of [n, 3] in the order that keeps them furthest apart, from the first."""
    order, table = np.zeros(count, np.int64), np.zeros((4, len(xyz) + LANES), np.float32)
    x, y, z, gap = table[0], table[1], table[2], table[3]
    for n in range(len(xyz)):
        x[n], y[n], z[n], gap[n] = xyz[n, 0] - xyz[0, 0], xyz[n, 1] - xyz[0, 1], xyz[n, 2] - xyz[0, 2], np.inf
    for k in range(1, count):
        last_x, last_y, last_z = x[order[k - 1]], y[order[k - 1]], z[order[k - 1]]
        widest, widest_at = spread(0), spread(0)
        for at in range(0, len(xyz), LANES):
            dx, dy, dz = load(x, at) - last_x, load(y, at) - last_y, load(z, at) - last_z
            apart2 = multiply_add(dx, dx, multiply_add(dy, dy, dz * dz))
            apart2 = if_greater(load(gap, at), apart2, apart2, load(gap, at))
            store(gap, at, apart2)
            widest_at = if_greater(apart2, widest, counting() + at, widest_at)
            widest = if_greater(apart2, widest, apart2, widest)
        order[k] = int(largest(if_greater(largest(widest), widest, 0, widest_at)))
    return order


@kernel
def _merged(cloud: Cloud, xyz: np.ndarray, sampling: bool) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices and places of the nodes that other points may draw on."""
    streams, count = cloud.presence.shape[1], 0
    indices, places = np.empty(cloud.presence.size, np.int64), np.empty((cloud.presence.size, 3))
    for n in range(len(xyz)):
        for stream in range(streams):
            if cloud.presence[n, stream] > 0 and cloud.facing[n, stream] > _MIN_FACING:
                indices[count] = n * streams + stream
                for axis in range(3):
                    places[count, axis] = xyz[n, axis] + cloud.lift_m[n, stream, axis]
                count += 1
    if not sampling:
        return indices[:count], places[:count]
    kept = farthest_points(places[:count], math.ceil(SAMPLED_SHARE * count))
    return indices[kept], places[kept]


@lean
def _own_best(cloud: Cloud, rows: np.ndarray, count: int, chosen: np.ndarray) -> None:
    streams = cloud.presence.shape[1]
    for n, row in enumerate(rows):
        for stream in range(streams):
            rank = 0
            for rival in range(streams):
                key = cloud.presence[row, stream] > 0, cloud.facing[row, stream], -stream
                rank += (cloud.presence[row, rival] > 0, cloud.facing[row, rival], -rival) > key
            if rank < count:
                chosen[n, rank] = row * streams + stream


def choose_nodes(clouds: Sequence[Cloud], xyz: np.ndarray, rows: np.ndarray, switches: Switches) -> list[np.ndarray]:
    """In each cloud, the flat indices of each row's own best nodes, then of its nearest; -1 where they run out."""
    all_chosen = []
    for cloud, own, neighbours in zip(clouds, OWN_NODES, NEIGHBOURS, strict=False):
        all_chosen.append(chosen := np.full((len(rows), own + neighbours), -1))
        _own_best(cloud, rows, own, chosen)
        merged, places = _merged(cloud, xyz, switches.sampling)
        if len(merged):
            nearest = KDTree(places, compact_nodes=False, balanced_tree=False).query(xyz[rows], neighbours)[1]
            chosen[:, own:] = np.append(merged, -1)[nearest]
    return all_chosen


class Tokens(NamedTuple):
    """[rows, tokens, ...]"""

    nodes: np.ndarray
    relations: np.ndarray
    vectors: np.ndarray  # how the node's point differs from this one in residual, and in motion
    present: np.ndarray


def token_shapes(times: int, node_width: int) -> dict[str, tuple[int, ...]]:
    count = sum(OWN_NODES[:times] + NEIGHBOURS[:times])
    return dict(zip(Tokens._fields, [(count, node_width), (count, RELATION_CUES), (count, 6), (count,)], strict=True))


def relate(
    clouds: Sequence[Cloud], chosen: Sequence[np.ndarray], anchors: Anchors, rows: np.ndarray, switches: Switches
) -> dict[str, np.ndarray]:
    """The transformer's token inputs for these rows."""
    shapes, first = token_shapes(len(clouds), clouds[0].nodes.shape[-1]), 0
    tokens = Tokens(*(np.empty((len(rows), *shape), np.float32) for shape in shapes.values()))
    anchors = anchors._replace(velocity=anchors.velocity.astype(float))
    for time, cloud in enumerate(clouds):
        _fill_tokens(cloud, anchors, rows, chosen[time], time, time == NOW or switches.temporal, first, tokens)
        first += chosen[time].shape[1]
    return tokens._asdict()


@lean
def _fill_tokens(
    cloud: Cloud,
    anchors: Anchors,
    rows: np.ndarray,
    chosen: np.ndarray,
    time: int,
    is_used: bool,
    first: int,
    out: Tokens,
) -> None:
    for n, own in enumerate(rows):
        per_px, normal = 1 / anchors.pixel_m[own], row_of(anchors.normal, own)
        for k in range(chosen.shape[1]):
            other, stream = divmod(max(chosen[n, k], 0), cloud.presence.shape[1])
            presence, token = cloud.presence[other, stream] * (is_used and chosen[n, k] >= 0), first + k
            for i in range(cloud.nodes.shape[2]):
                out.nodes[n, token, i] = cloud.nodes[other, stream, i]
            apart, toward = _between(anchors.xyz, own, other), row_of(cloud.toward[other], stream)
            offset = _between(anchors.residual, own, other)
            slip = along(_between(anchors.velocity, own, other), cross(row_of(anchors.spin, own), apart), -1.0)
            for axis in range(3):
                out.vectors[n, token, axis] = offset[axis] * per_px
                out.vectors[n, token, 3 + axis] = slip[axis] * STEP_S * per_px
                out.relations[n, token, axis] = axis == time
            height, cues = dot(apart, toward) * per_px / 6, out.relations[n, token]
            cues[3], cues[4] = _log_length(offset, per_px), _log_length(slip, STEP_S * per_px)
            cues[5], cues[6], cues[7] = presence, other == own, anchors.part_id[other] == anchors.part_id[own]
            cues[8] = _log_length(apart, per_px / 6)
            cues[9] = math.copysign(math.log(np.float32(abs(height) + math.sqrt(height**2 + 1))), height)  # arsinh
            cues[10], cues[11] = dot(row_of(anchors.normal, other), normal), dot(toward, normal)
            cues[12], out.present[n, token] = cloud.is_events[other, stream], presence > 0


@inlined
def _between(vectors: np.ndarray, own: int, other: int) -> Vector:
    return along(row_of(vectors, other), row_of(vectors, own), -1.0)


@inlined
def _log_length(vector: Vector, scale: float) -> float:
    return math.log(np.float32(1 + math.sqrt(dot(vector, vector)) * scale))
