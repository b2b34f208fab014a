"""The full form: each tick is estimated anew, from the updates before and after it."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.tracking.mer.cloud import STEP_S, Anchors, Switches, interpolated, relate
from mer_tracker_ros.tracking.mer.summary import outlook_cues, period_cue, summary
from mer_tracker_ros.tracking.mer.sweep import Belief, Update

_MAX_SPAN_NS = 300_000_000  # between two updates that are interpolated


class Review(NamedTuple):
    rows: np.ndarray  # of the tracks; the rest are left as the causal form has them
    start: np.ndarray  # [rows, 3], the interpolated residual
    pixel_m: np.ndarray
    is_fresh: np.ndarray
    inputs: dict[str, np.ndarray]  # of the transformer


def review(updates: Sequence[Update], smoothed: Tracks, causal: Tracks, switches: Switches) -> Review | None:
    """`smoothed` and `causal` are the geometric stage's tracks for one tick. None if no updates surround it."""
    index = bisect.bisect_right(updates, smoothed.t_ns, key=lambda update: update.t_ns) - 1
    if not 0 <= index < len(updates) - 1 or (span_ns := updates[index + 1].t_ns - updates[index].t_ns) > _MAX_SPAN_NS:
        return None
    around = [updates[min(max(index + k, 0), len(updates) - 1)].for_ids(smoothed.ids) for k in (-1, 0, 1, 2)]
    _, a, b, c = (update.belief for update in around)
    rows = np.flatnonzero((a.pixel_m > 0) & b.is_active)
    if not len(rows):
        return None
    share, span_s = (smoothed.t_ns - updates[index].t_ns) / span_ns, span_ns / NS_PER_S

    def mixed(name: str) -> np.ndarray:
        return (1 - share) * getattr(a, name) + share * getattr(b, name)

    clouds = [interpolated(around[k].cloud, around[k + 1].cloud, share, switches) for k in (1, 0, 2)]
    start, normal, pixel_m = mixed("residual"), mixed("normal"), np.where(b.pixel_m > 0, b.pixel_m, 1)
    xyz = smoothed.position + start
    inputs, _ = relate(
        clouds, Anchors(xyz, start, smoothed.velocity, b.spin, normal, b.part_id, pixel_m), rows, switches
    )
    vectors = [start, STEP_S * smoothed.velocity, STEP_S * (b.velocity - a.velocity), a.jump, normal * pixel_m[:, None]]
    vectors += [a.change, b.change, smoothed.position - causal.position, b.jump, c.change * switches.temporal]
    vectors.append(_on_curve(a, b, share, span_s) - xyz)
    # The two updates' own verdicts on this tick.
    verdict = mixed("verdict")
    verdict[a.is_active == 0] = b.verdict[a.is_active == 0]
    timing = np.column_stack([2 * causal.visible - 1, np.tile([2 * share - 1, 1, period_cue(span_s)], (len(xyz), 1))])
    whole = summary(np.hstack([mixed("cues"), outlook_cues(clouds[0], verdict), timing]), vectors, pixel_m)
    whole["memory"] = mixed("memory") * np.float32(switches.temporal)
    inputs |= {name: values[rows] for name, values in whole.items()}
    return Review(rows, start[rows], pixel_m[rows], (a.is_fresh | b.is_fresh)[rows], inputs)


def _on_curve(a: Belief, b: Belief, share: float, span_s: float) -> np.ndarray:
    """The cubic through both updates' positions, with their velocities."""
    first, chord = a.xyz + a.residual, b.xyz + b.residual - a.xyz - a.residual
    bend = (1 - share) * (span_s * a.velocity - chord) - share * (span_s * b.velocity - chord)
    return first + share * chord + share * (1 - share) * bend
