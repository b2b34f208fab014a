"""The full form: each tick is estimated anew, from the updates before and after it."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.tracking.mer.beliefs import Belief, Update
from mer_tracker_ros.tracking.mer.cloud import STEP_S, Anchors, Cloud, Switches, choose_nodes, interpolated, relate
from mer_tracker_ros.tracking.mer.summary import outlook_cues, period_cue, summary

_MAX_SPAN_NS = 300_000_000  # between two updates that are interpolated


class Review(NamedTuple):
    rows: np.ndarray  # of the tracks; the rest are left as the causal form has them
    start: np.ndarray  # [rows, 3], the interpolated residual
    pixel_m: np.ndarray
    is_fresh: np.ndarray
    inputs: dict[str, np.ndarray]  # of the transformer


class Reviewer:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        # What the ticks between two updates share, as long as they have the same tracks.
        self._span: tuple[int, int, bytes] | None = None
        self._around: list[Update] = []
        self._chosen: list[np.ndarray] = []

    def review(self, updates: Sequence[Update], smoothed: Tracks, causal: Tracks) -> Review | None:
        """`smoothed` and `causal` are the geometric stage's tracks for one tick. None if no updates surround it."""
        index = bisect.bisect_right(updates, smoothed.t_ns, key=lambda update: update.t_ns) - 1
        if not 0 <= index < len(updates) - 1 or updates[index + 1].t_ns - updates[index].t_ns > _MAX_SPAN_NS:
            return None
        around = [updates[min(max(index + k, 0), len(updates) - 1)] for k in (-1, 0, 1, 2)]
        if self._span != (span := (around[1].t_ns, around[3].t_ns, smoothed.ids.tobytes())):
            self._span, self._around, self._chosen = span, [update.for_ids(smoothed.ids) for update in around], []
        a, b = self._around[1].belief, self._around[2].belief
        rows = np.flatnonzero((a.pixel_m > 0) & b.is_active)
        return self._review(rows, smoothed, causal) if len(rows) else None

    def _review(self, rows: np.ndarray, smoothed: Tracks, causal: Tracks) -> Review:
        (_, a, b, c), switches = (update.belief for update in self._around), self._switches
        span_ns = self._around[2].t_ns - self._around[1].t_ns
        share, span_s = (smoothed.t_ns - self._around[1].t_ns) / span_ns, span_ns / NS_PER_S

        def mixed(name: str) -> np.ndarray:
            return (1 - share) * getattr(a, name) + share * getattr(b, name)

        start, normal, pixel_m = mixed("residual"), mixed("normal"), np.where(b.pixel_m > 0, b.pixel_m, 1)
        xyz, clouds = smoothed.position + start, self._clouds(share)
        if not (self._chosen and switches.interpolation):
            self._chosen = choose_nodes(self._clouds(0.5) if switches.interpolation else clouds, xyz, rows, switches)
        anchors = Anchors(xyz, start, smoothed.velocity, b.spin, normal, b.part_id, pixel_m)
        inputs = relate(clouds, self._chosen, anchors, rows, switches)
        vectors = [start, STEP_S * smoothed.velocity, STEP_S * (b.velocity - a.velocity), a.jump]
        vectors += [normal * pixel_m[:, None], a.change, b.change, smoothed.position - causal.position, b.jump]
        vectors += [c.change * switches.temporal, _on_curve(a, b, share, span_s) - xyz]
        # The two updates' own verdicts on this tick.
        verdict = mixed("verdict")
        verdict[a.is_active == 0] = b.verdict[a.is_active == 0]
        timing = np.column_stack(
            [2 * causal.visible - 1, np.tile([2 * share - 1, 1, period_cue(span_s)], (len(xyz), 1))]
        )
        whole = summary(np.hstack([mixed("cues"), outlook_cues(clouds[0], verdict), timing]), vectors, pixel_m)
        whole["memory"] = mixed("memory") * np.float32(switches.temporal)
        inputs |= {name: values[rows] for name, values in whole.items()}
        return Review(rows, start[rows], pixel_m[rows], (a.is_fresh | b.is_fresh)[rows], inputs)

    def _clouds(self, share: float) -> list[Cloud]:
        around = self._around
        return [interpolated(around[k].cloud, around[k + 1].cloud, share, self._switches) for k in (1, 0, 2)]


def _on_curve(a: Belief, b: Belief, share: float, span_s: float) -> np.ndarray:
    """The cubic through both updates' positions, with their velocities."""
    first, chord = a.xyz + a.residual, b.xyz + b.residual - a.xyz - a.residual
    bend = (1 - share) * (span_s * a.velocity - chord) - share * (span_s * b.velocity - chord)
    return first + share * chord + share * (1 - share) * bend
