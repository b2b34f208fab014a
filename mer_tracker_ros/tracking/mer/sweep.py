"""The causal form: each sighting updates every point's residual, visibility and variance.

An update is a `Step`, which stops wherever a network is needed, so that tracking and training share all the rest.
"""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.mer.cloud import INFORMATION, PULL, SEEN, STEP_S, Anchors, Cloud, Switches, relate
from mer_tracker_ros.tracking.mer.nodes import (
    FIRST,
    LATEST,
    MAX_DEPTH_GAP_PX,
    Lifter,
    Looks,
    Nodes,
    Sights,
    frame_patches,
    lengths,
    no_looks,
    take_sights,
    unit,
)
from mer_tracker_ros.tracking.mer.sightings import Sighting, matching_rows
from mer_tracker_ros.tracking.mer.verdicts import LOGIT, OWN_VARIANCE, PERIOD_S, VERDICT
from mer_tracker_ros.tracking.model.columns import picked

POINT_CUES, BASES = 25, 11
SUMMARY_CUES = POINT_CUES + 10 + BASES * (BASES + 1) // 2
_MAX_RESIDUAL_PX = 80.0
_LIFT_PX = 4.0  # toward the camera, so that sampling can tell a point's views apart
_PAIRS = np.triu_indices(BASES, 1)

_Table = TypeVar("_Table", bound=tuple[Any, ...])


class Belief(NamedTuple):
    """A row for each track. Vectors are in the world's axes, in metres and seconds."""

    ids: np.ndarray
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
    axes: np.ndarray  # the point's own, which were the world's at its first look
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

    def for_ids(self, ids: np.ndarray) -> "Update":
        return Update(self.t_ns, *(reordered(table, self.belief.ids, ids) for table in self[1:]))  # type: ignore


def reordered(table: _Table, ids: np.ndarray, wanted: np.ndarray) -> _Table:
    """Rows of unknown ids are zero."""
    if np.array_equal(ids, wanted):
        return table
    old, new = matching_rows(ids, wanted)
    result = type(table)(*(np.zeros((len(wanted), *column.shape[1:]), column.dtype) for column in table))
    for target, column in zip(result, table, strict=True):
        target[new] = column[old]
    return result


def summary(cues: np.ndarray, vectors: list[np.ndarray], pixel_m: np.ndarray) -> dict[str, np.ndarray]:
    """The transformer's inputs for whole points. It sees only lengths of and angles between the vectors, and answers
    with a weighted sum of them, so the choice of the world's axes changes nothing."""
    bases = np.zeros((len(cues), BASES, 3), np.float32)
    bases[:, : len(vectors)] = np.stack(vectors, 1) / pixel_m[:, None, None]
    sizes = lengths(bases)
    directions = bases / (sizes[..., None] + 0.5)
    angles = (directions @ directions.transpose(0, 2, 1))[:, _PAIRS[0], _PAIRS[1]]
    return {"bases": bases, "cues": np.hstack([cues, np.log1p(sizes), angles]).astype(np.float32)}


def outlook_cues(cloud: Cloud, verdict: np.ndarray) -> np.ndarray:
    """[N, 6]: how well the best views face the point, how sure they are of seeing it, and the last verdict."""
    is_there = cloud.presence > 0
    facing = np.sort(np.where(is_there, cloud.facing, -1), axis=1)[:, [-1, -min(2, is_there.shape[1])]]
    seen = np.where(is_there, cloud.nodes[..., SEEN], -8).max(1)
    return np.column_stack(
        [2 * facing, np.tanh(8 * facing[:, 0]), seen / 3, np.tanh(verdict[:, [LOGIT, OWN_VARIANCE]] / 4) * 2]
    )


class Sweep:
    """What one update leaves for the next."""

    def __init__(self, node_width: int, memory_width: int, switches: Switches) -> None:
        self.node_width, self.memory_width, self.switches = node_width, memory_width, switches
        self.latest: Update | None = None
        self.looks: Looks | None = None


class Step:
    """Encode `nodes`, give the results to `questions`, and give the transformer's answers to `finish`."""

    def __init__(self, sweep: Sweep, sighting: Sighting) -> None:
        self._sweep, ids, t_ns = sweep, sighting.tracks.ids, sighting.tracks.t_ns
        if not sweep.switches.events:
            sighting = _frames_only(sighting)
        latest = sweep.latest or self._nothing(sighting)
        self._before, self._dt_s = latest.for_ids(ids), (t_ns - latest.t_ns) / NS_PER_S
        self._looks = reordered(sweep.looks or no_looks(0, sighting.streams), latest.belief.ids, ids)
        old = self._before.belief
        is_new = old.pixel_m == 0
        if not sweep.switches.geometry:
            sighting = _without_geometry(sighting, old, is_new, self._dt_s)
            old = old._replace(residual=0 * old.residual)
        self.sighting, self._old, geometry = sighting, old, sighting.geometry
        # A point that has changed parts has no pose to compare with, so it turns by its new part's spin.
        stayed = ~is_new & (old.part_id == geometry.part_id)
        turn = Rotation.from_rotvec(geometry.spin * self._dt_s).as_matrix()
        turn[stayed] = geometry.pose[stayed] @ np.linalg.inv(old.pose[stayed])
        self._axes = np.where(is_new[:, None, None], np.eye(3), turn @ old.axes)
        # Strain is left out: across a sheet nothing measures it, and it would multiply the residual.
        left, _, right = np.linalg.svd(turn)
        self.start = np.einsum("nij,nj->ni", left @ right, old.residual)
        self._sights = take_sights(sighting, self.start)
        self._take_first_looks()
        self._cues = self._point_cues(stayed)
        self.rows = np.flatnonzero(~geometry.resting)
        lifter = Lifter(sighting, self._sights, self._looks, self._axes, self._cues)
        is_events = np.array([view.is_events for view in sighting.views])
        kinds = {"frames": (~is_events, lifter.frames), "events": (is_events, lifter.events)}
        self.nodes: dict[str, Nodes] = {
            kind: lift() for kind, (views, lift) in kinds.items() if self._sights.has_node[:, views].any()
        }

    def questions(self, encoded: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The transformer's inputs for `rows`, and which encoded nodes, end to end, its first tokens are."""
        sighting, old, rows, sights = self.sighting, self._old, self.rows, self._sights
        tracks, geometry = sighting.tracks, sighting.geometry
        self._cloud = cloud = _no_cloud(len(tracks.ids), sighting.streams, self._sweep.node_width)
        encoded_row, first = np.zeros(cloud.presence.shape, np.int64), 0
        for kind, nodes in self.nodes.items():
            at, own = (nodes.point, self._streams[nodes.view]), picked(sights, (nodes.point, nodes.view))
            lift_px = _LIFT_PX - np.where(np.abs(own.gap_px) < MAX_DEPTH_GAP_PX, own.gap_px, 0)
            lift_m = own.toward * (lift_px * geometry.pixel_m[nodes.point])[:, None]
            for column, values in zip(
                cloud, (encoded[kind], 1, own.facing, own.toward, lift_m, kind == "events"), strict=True
            ):
                column[at] = values
            encoded_row[at], first = first + np.arange(len(nodes.point)), first + len(nodes.point)
        position, velocity = tracks.position + self.start, tracks.velocity
        anchors = Anchors(
            position, self.start, velocity, geometry.spin, geometry.normal, geometry.part_id, geometry.pixel_m
        )
        inputs, nodes_now = relate([cloud, self._before.cloud], anchors, rows, self._sweep.switches)
        vectors = [self.start, STEP_S * velocity, STEP_S * (velocity - old.velocity), sighting.jump]
        vectors += [geometry.normal * geometry.pixel_m[:, None], old.change, PERIOD_S * old.rate, old.jump]
        # The first three are the full form's.
        timing = np.tile([0, 0, 0, period_cue(self._dt_s)], (len(position), 1))
        whole = summary(np.hstack([self._cues, outlook_cues(cloud, old.verdict), timing]), vectors, geometry.pixel_m)
        whole["memory"] = old.memory * np.float32(self._sweep.switches.temporal)
        return inputs | {name: values[rows] for name, values in whole.items()}, encoded_row.ravel()[nodes_now]

    def finish(self, answers: list[np.ndarray] | None) -> Update:
        """Without answers if there are no rows."""
        sighting, old, rows = self.sighting, self._old, self.rows
        tracks, geometry, pixel_m = sighting.tracks, sighting.geometry, sighting.geometry.pixel_m[:, None]
        shift_px, rate_px, verdict, memory = (np.zeros_like(a) for a in (old.change, old.rate, old.verdict, old.memory))
        cloud = self._cloud if answers else _no_cloud(len(tracks.ids), sighting.streams, self._sweep.node_width)
        if answers:
            shift_px[rows], rate_px[rows], verdict[rows], memory[rows] = answers
        residual = self.start + shift_px * pixel_m
        residual /= np.maximum(lengths(residual)[:, None] / (_MAX_RESIDUAL_PX * pixel_m), 1)
        change = residual - self.start
        # What a node still pulls by, now that its point has moved.
        information = cloud.nodes[..., INFORMATION].reshape(*cloud.presence.shape, 3, 3)
        cloud.nodes[..., PULL] -= np.einsum("nsij,nj->nsi", information, (change / pixel_m).astype(np.float32))
        if nodes := self.nodes.get("frames"):
            own = picked(self._sights, (nodes.point, nodes.view))
            is_seen = cloud.nodes[nodes.point, self._streams[nodes.view], SEEN] > 0
            own = own._replace(facing=np.where(is_seen, own.facing.clip(0.25), own.facing.clip(max=0)))
            self._store(LATEST, nodes.point, nodes.view, nodes.patches, own, change[nodes.point])
        belief = Belief(
            ids=tracks.ids,
            is_active=~geometry.resting,
            visible=tracks.visible,
            xyz=tracks.position,
            velocity=tracks.velocity,
            jump=sighting.jump,
            axes=self._axes,
            residual=residual,
            change=change,
            rate=rate_px * pixel_m / PERIOD_S,
            verdict=verdict,
            memory=memory,
            cues=self._cues,
            **{name: getattr(geometry, name) for name in ("is_fresh", "spin", "normal", "part_id", "pixel_m", "pose")},
        )
        self._sweep.latest, self._sweep.looks = Update(tracks.t_ns, belief, cloud), self._looks
        return self._sweep.latest

    @property
    def _streams(self) -> np.ndarray:
        return np.array([view.stream for view in self.sighting.views])

    def _nothing(self, sighting: Sighting) -> Update:
        vector, matrix, scalar, none = np.zeros((0, 3)), np.zeros((0, 3, 3)), np.zeros(0), np.zeros(0, np.int64)
        wide = (np.zeros((0, width), np.float32) for width in (VERDICT, self._sweep.memory_width, POINT_CUES))
        belief = Belief(
            none, none > 0, none > 0, none > 0, *[vector] * 5, none, scalar, matrix, matrix, *[vector] * 3, *wide
        )  # type: ignore
        t_ns = sighting.tracks.t_ns - round(PERIOD_S * NS_PER_S)
        return Update(t_ns, belief, _no_cloud(0, sighting.streams, self._sweep.node_width))

    def _take_first_looks(self) -> None:
        wanted = self._sights.is_inside & (np.abs(self._looks.toward[:, :, FIRST]).sum((1, 2)) == 0)[:, None]
        if wanted.any():
            point, view, patches = frame_patches(self.sighting, self._sights, wanted)
            for look in (FIRST, LATEST):
                self._store(look, point, view, patches, picked(self._sights, (point, view)), np.zeros((len(point), 3)))

    def _store(
        self, look: int, point: np.ndarray, view: np.ndarray, patches: np.ndarray, sights: Sights, moved: np.ndarray
    ) -> None:
        axes = self._axes[point]
        toward = unit(np.einsum("nij,nj->ni", np.linalg.inv(self._axes)[point], sights.toward))
        centre_px = np.einsum("nij,nj->ni", sights.to_px, moved)
        taken = Looks(patches + 0.5, sights.to_px @ axes, toward, centre_px, lengths(sights.blur_px), sights.facing)
        for column, values in zip(self._looks, taken, strict=True):
            column[point, self._streams[view], look] = values

    def _point_cues(self, stayed: np.ndarray) -> np.ndarray:
        tracks, geometry, old = self.sighting.tracks, self.sighting.geometry, self._old
        sizes = [np.sqrt(np.einsum("nii->n", tracks.cov)), *map(lengths, (self.start, self.sighting.jump, old.change))]
        cues = [
            *(np.log1p(size / geometry.pixel_m) for size in sizes),
            np.log1p(lengths(geometry.spin) / 5),
            np.tanh(3 * tracks.age_s),
            np.tanh(old.verdict[:, LOGIT] / 4),
            np.tanh(old.verdict[:, OWN_VARIANCE] / 4) * 2,
            tracks.visible,
            geometry.is_fresh,
            geometry.is_sided,
            ~stayed,
            np.full(len(stayed), not self._sweep.switches.geometry),
        ]
        return np.column_stack([*cues, geometry.health]).astype(np.float32)


def period_cue(dt_s: float) -> float:
    """Clipped to what training has shown."""
    return float(np.log(dt_s / PERIOD_S).clip(-0.5, 0.5))


def _no_cloud(count: int, streams: int, width: int) -> Cloud:
    floats = (np.zeros((count, streams, *shape), np.float32) for shape in ((width,), (), (), (3,), (3,)))
    return Cloud(*floats, np.zeros((count, streams), np.bool_))  # type: ignore[call-arg]


def _frames_only(sighting: Sighting) -> Sighting:
    kept = [k for k, view in enumerate(sighting.views) if not view.is_events]
    geometry = sighting.geometry._replace(cover=sighting.geometry.cover[:, kept])
    return sighting._replace(views=tuple(sighting.views[k] for k in kept), geometry=geometry)


def _without_geometry(sighting: Sighting, old: Belief, is_new: np.ndarray, dt_s: float) -> Sighting:
    """Only where a point begins, and its scale, are kept. From there it goes on at the velocity that it was given."""
    tracks, velocity = sighting.tracks, old.velocity + old.rate
    xyz = np.where(is_new[:, None], tracks.position, old.xyz + old.residual + dt_s * velocity)
    pixel_m, ones = np.where(is_new, sighting.geometry.pixel_m, old.pixel_m), np.ones(len(xyz), np.bool_)
    geometry = type(sighting.geometry)(*map(np.zeros_like, sighting.geometry))
    geometry = geometry._replace(pose=geometry.pose + np.eye(3), pixel_m=pixel_m, is_fresh=ones)
    views = tuple(
        view._replace(
            xyz=xyz + velocity * ((view.t_ns - tracks.t_ns) / NS_PER_S), velocity=velocity, crowding=0 * view.crowding
        )
        for view in sighting.views
    )
    tracks = replace(tracks, position=xyz, velocity=velocity, cov=0 * tracks.cov, visible=ones)
    return Sighting(tracks, geometry, 0 * sighting.jump, views, sighting.streams)
