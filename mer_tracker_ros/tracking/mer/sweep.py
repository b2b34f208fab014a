"""The causal form: each sighting updates every point's residual, visibility and variance.

An update is a `Step`, which stops wherever a network is needed, so that tracking and training share all the rest.
"""

import math
from dataclasses import replace

import numpy as np

from mer_tracker_ros.geometry.rigid import dot, row_of, vector_at
from mer_tracker_ros.halves import Halves
from mer_tracker_ros.jit import lean
from mer_tracker_ros.lanes import LANES
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.mer.beliefs import Belief, Update
from mer_tracker_ros.tracking.mer.cloud import (
    INFORMATION,
    NOW,
    PULL,
    SEEN,
    STEP_S,
    Anchors,
    Cloud,
    Switches,
    choose_nodes,
    no_cloud,
    relate,
)
from mer_tracker_ros.tracking.mer.looks import FIRST, LATEST, Album, store_looks
from mer_tracker_ros.tracking.mer.nodes import Riders, cut_patches, lift, runs_of
from mer_tracker_ros.tracking.mer.patches import SCALES
from mer_tracker_ros.tracking.mer.sightings import Sighting
from mer_tracker_ros.tracking.mer.sights import take_sights
from mer_tracker_ros.tracking.mer.summary import lengths, outlook_cues, period_cue, summary
from mer_tracker_ros.tracking.mer.turning import turn_along
from mer_tracker_ros.tracking.mer.verdicts import LOGIT, OWN_VARIANCE, PERIOD_S

_MAX_RESIDUAL_PX = 80.0
_NODES_FOR_TWO_THREADS = 200
_INFORMATION, _PULL = INFORMATION.start, PULL.start
_LIFT_PX = 4.0  # toward the camera, so that sampling can tell a point's views apart


class Sweep:
    """What one update leaves for the next."""

    def __init__(self, node_width: int, memory_width: int, switches: Switches) -> None:
        self.node_width, self.memory_width, self.switches = node_width, memory_width, switches
        self.latest: Update | None = None
        self.halves = Halves(_NODES_FOR_TWO_THREADS)
        self.album: Album | None = None


class Step:
    """Encode `nodes`, give the results to `questions`, and give the transformer's answers to `finish`."""

    def __init__(self, sweep: Sweep, sighting: Sighting) -> None:
        self._sweep, ids, t_ns = sweep, sighting.tracks.ids, sighting.tracks.t_ns
        if not sweep.switches.events:
            sighting = _frames_only(sighting)
        widths = sweep.node_width, sweep.memory_width
        latest = sweep.latest or Update.empty(t_ns - round(PERIOD_S * NS_PER_S), sighting.streams, *widths)
        self._before, self._dt_s = latest.for_ids(ids), (t_ns - latest.t_ns) / NS_PER_S
        old = self._before.belief
        is_new, sweep.album = old.pixel_m == 0, sweep.album or Album(sighting.streams)
        self._pages, self._looks = sweep.album.pages(old.page, is_new), sweep.album.looks
        if not sweep.switches.geometry:
            sighting = _without_geometry(sighting, old, is_new, self._dt_s)
            old = old._replace(residual=0 * old.residual)
        self.sighting, self._old, geometry = sighting, old, sighting.geometry
        stayed = ~is_new & (old.part_id == geometry.part_id)
        spun = geometry.spin * self._dt_s
        self._axes, self.start = turn_along(old.axes, old.residual, old.pose, geometry.pose, spun, stayed, is_new)
        self._streams = np.array([view.stream for view in sighting.views])
        self._sights = take_sights(sighting, self.start)
        self._take_first_looks()
        self._cues = self._point_cues(stayed)
        self.rows = np.flatnonzero(~geometry.resting)
        riders = Riders(self._pages, self._axes, geometry.normal, geometry.pixel_m, self._cues)
        shown = sighting.views, self._sights, self._looks, riders, sweep.halves
        lifted = {kind: lift(kind, *shown) for kind in ("frames", "events")}
        self.nodes = {kind: nodes for kind, nodes in lifted.items() if len(nodes.point)}

    def questions(self, encoded: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The transformer's inputs for `rows`, and which encoded nodes, end to end, its first tokens are."""
        sighting, old, rows = self.sighting, self._old, self.rows
        tracks, geometry = sighting.tracks, sighting.geometry
        self._cloud = cloud = no_cloud(len(tracks.ids), sighting.streams, self._sweep.node_width)
        encoded_row, first = np.zeros(cloud.presence.shape, np.int64), 0
        for kind, (point, view, *_) in self.nodes.items():
            _place(encoded[kind], kind == "events", point, view, self._streams, self._sights, geometry.pixel_m, cloud)
            encoded_row[point, self._streams[view]], first = first + np.arange(len(point)), first + len(point)
        position, velocity = tracks.position + self.start, tracks.velocity
        anchors = Anchors(
            position, self.start, velocity, geometry.spin, geometry.normal, geometry.part_id, geometry.pixel_m
        )
        clouds = cloud, self._before.cloud
        chosen = choose_nodes(clouds, position, rows, self._sweep.switches)
        inputs = relate(clouds, chosen, anchors, rows, self._sweep.switches)
        vectors = [self.start, STEP_S * velocity, STEP_S * (velocity - old.velocity), sighting.jump]
        vectors += [geometry.normal * geometry.pixel_m[:, None], old.change, PERIOD_S * old.rate, old.jump]
        # The first three are the full form's.
        timing = np.tile([0, 0, 0, period_cue(self._dt_s)], (len(position), 1))
        whole = summary(np.hstack([self._cues, outlook_cues(cloud, old.verdict), timing]), vectors, geometry.pixel_m)
        whole["memory"] = old.memory * np.float32(self._sweep.switches.temporal)
        return inputs | {name: values[rows] for name, values in whole.items()}, encoded_row.ravel()[chosen[NOW].clip(0)]

    def finish(self, answers: list[np.ndarray] | None) -> Update:
        """Without answers if there are no rows."""
        sighting, old, rows = self.sighting, self._old, self.rows
        tracks, geometry, pixel_m = sighting.tracks, sighting.geometry, sighting.geometry.pixel_m[:, None]
        shift_px, rate_px, verdict, memory = (np.zeros_like(a) for a in (old.change, old.rate, old.verdict, old.memory))
        cloud = self._cloud if answers else no_cloud(len(tracks.ids), sighting.streams, self._sweep.node_width)
        if answers:
            shift_px[rows], rate_px[rows], verdict[rows], memory[rows] = answers
        residual = self.start + shift_px * pixel_m
        residual /= np.maximum(lengths(residual)[:, None] / (_MAX_RESIDUAL_PX * pixel_m), 1)
        change = residual - self.start
        _relax(cloud.nodes, change / pixel_m)
        if nodes := self.nodes.get("frames"):
            facing = self._sights["facing"][nodes.view, nodes.point]
            is_seen = cloud.nodes[nodes.point, self._streams[nodes.view], SEEN] > 0
            facing = np.where(is_seen, np.maximum(facing, 0.25), np.minimum(facing, 0))
            for k, run in runs_of(nodes.view):
                self._store(LATEST, k, nodes.point[run], nodes.patches[run], facing[run], change)
        belief = Belief(
            ids=tracks.ids,
            page=self._pages,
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
        self._sweep.latest = Update(tracks.t_ns, belief, cloud)
        return self._sweep.latest

    def _take_first_looks(self) -> None:
        wanted = self._sights["is_inside"] & ~self._looks["is_taken"][self._pages, FIRST].any(1)
        for k in np.flatnonzero(wanted.any(1) & [not view.is_events for view in self.sighting.views]).tolist():
            points = np.flatnonzero(wanted[k])
            patches = np.empty((len(points), SCALES, LANES, LANES), np.uint8)
            cut_patches(self.sighting.views[k].images[:3], points, self._sights[k], patches)
            for age in (FIRST, LATEST):
                self._store(age, k, points, patches, self._sights["facing"][k, points], np.zeros_like(self.start))

    def _store(
        self, age: int, view: int, points: np.ndarray, patches: np.ndarray, facing: np.ndarray, moved: np.ndarray
    ) -> None:
        slot = age, self.sighting.views[view].stream
        store_looks(self._looks, self._pages, slot, points, patches, self._sights[view], facing, self._axes, moved)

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


@lean
def _place(
    encoded: np.ndarray,
    is_events: bool,
    points: np.ndarray,
    views: np.ndarray,
    streams: np.ndarray,
    sights: np.ndarray,
    pixel_m: np.ndarray,
    cloud: Cloud,
) -> None:
    for n, point in enumerate(points):
        sight, at = sights[views[n], point], (point, streams[views[n]])
        lift_m = (_LIFT_PX - (sight.gap_px if math.isfinite(sight.gap_px) else 0)) * pixel_m[point]
        cloud.presence[at], cloud.facing[at], cloud.is_events[at] = 1, sight.facing, is_events
        for k in range(encoded.shape[1]):
            cloud.nodes[at][k] = encoded[n, k]
        for axis in range(3):
            cloud.toward[at][axis], cloud.lift_m[at][axis] = sight.toward[axis], sight.toward[axis] * lift_m


@lean
def _relax(nodes: np.ndarray, change_px: np.ndarray) -> None:
    """Leaves each node with what it still pulls by, now that its point has moved."""
    for point in range(len(nodes)):
        for node in nodes[point]:
            for i in range(3):
                node[_PULL + i] -= dot(vector_at(node, _INFORMATION + 3 * i), row_of(change_px, point))


def _frames_only(sighting: Sighting) -> Sighting:
    kept = [k for k, view in enumerate(sighting.views) if not view.is_events]
    geometry = sighting.geometry._replace(cover=sighting.geometry.cover.take(kept, 1))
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
