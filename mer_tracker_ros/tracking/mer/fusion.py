"""The learned stage as the tracker calls it: geometric tracks in, refined tracks out."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.geometry.rigid import along, cross, row_of
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.mer.beliefs import Belief, Update
from mer_tracker_ros.tracking.mer.cloud import ALL_ON, Switches
from mer_tracker_ros.tracking.mer.hindsight import Reviewer
from mer_tracker_ros.tracking.mer.sightings import Describer, Rows, Sighting, Watcher, matching_rows
from mer_tracker_ros.tracking.mer.sweep import Step, Sweep
from mer_tracker_ros.tracking.mer.verdicts import MAX_LEAD_S, PERIOD_S, SINCE, carried, since_update
from mer_tracker_ros.tracking.mer.weights import load_networks
from mer_tracker_ros.tracking.model.columns import picked

_STALE_S = 0.1  # with no frames for this long, visibility and covariance are the geometric stage's again


class MerFusion:
    """With `in_hindsight` it passes the tracks on as they are, and `reviewed` refines them once they are smoothed."""

    def __init__(self, weights: str, in_hindsight: bool, switches: Switches = ALL_ON) -> None:
        self._networks, self._switches = load_networks(weights), switches
        shapes = self._networks["causal"].shapes
        self._sweep = Sweep(shapes["nodes"][-1], shapes["memory"][-1], switches)
        self._in_hindsight = in_hindsight and switches.geometry
        self._reviewer = Reviewer(switches)
        self._updates: list[Update] = []
        self._unreviewed: deque[Tracks] = deque()

    def push(self, tracks: Tracks, sighting: Sighting | None) -> Tracks:
        if sighting:
            earlier = self._updates if self._in_hindsight else []
            self._updates = [*earlier, self._update(sighting)]
        if self._in_hindsight:
            self._unreviewed.append(tracks)
            return tracks
        return self._held(tracks, self._updates[-1]) if self._updates else tracks

    def reviewed(self, smoothed: Iterable[Tracks]) -> list[Tracks]:
        """Every tick must come, in order."""
        return [self._reviewed(tracks) if self._in_hindsight else tracks for tracks in smoothed]

    def _update(self, sighting: Sighting) -> Update:
        step = Step(self._sweep, sighting)
        if not len(step.rows):
            return step.finish(None)
        encoded = {kind: self._networks[kind](**nodes.inputs)[0] for kind, nodes in step.nodes.items()}
        return step.finish(self._networks["causal"](**step.questions(encoded)[0]))

    def _held(self, tracks: Tracks, update: Update) -> Tracks:
        """The update's answer, carried on to a later tick."""
        age_s, (old, rows) = (tracks.t_ns - update.t_ns) / NS_PER_S, matching_rows(update.belief.ids, tracks.ids)
        belief = update.belief if isinstance(old, slice) else picked(update.belief, old)
        lead_s = min(age_s, MAX_LEAD_S)
        if not self._switches.geometry:
            tracks = _coasted(tracks, rows, belief, lead_s)
        now, pixel_m = (tracks.position[rows], tracks.visible[rows]), belief.pixel_m[:, None]
        since = since_update(age_s, belief.xyz, belief.velocity, belief.visible, *now, belief.pixel_m)
        step_px, logit, log_gains = carried(belief.rate * (PERIOD_S / pixel_m), belief.verdict, since)
        shift = _swung(belief.residual, belief.spin, lead_s) + step_px * pixel_m
        is_judged = belief.is_active & (age_s < _STALE_S)
        return self._refined(tracks, rows, shift, is_judged, (logit > 0) & belief.is_fresh, log_gains, belief.pixel_m)

    def _reviewed(self, smoothed: Tracks) -> Tracks:
        causal, past = self._unreviewed.popleft(), [u for u in self._updates if u.t_ns <= smoothed.t_ns]
        del self._updates[: max(len(past) - 2, 0)]
        found = self._reviewer.review(self._updates, smoothed, causal)
        is_partial = not found or len(found.rows) < len(smoothed.ids)
        held = self._held(smoothed, past[-1]) if past and is_partial else smoothed
        if not found:
            return held
        shift_px, rate, verdict, _ = self._networks["full"](**found.inputs)
        _, logit, log_gains = carried(rate, verdict, np.zeros((len(rate), SINCE)))
        shift, is_seen = found.start + shift_px * found.pixel_m[:, None], (logit > 0) & found.is_fresh
        tracks = self._refined(smoothed, found.rows, shift, np.ones_like(is_seen), is_seen, log_gains, found.pixel_m)
        others = np.delete(np.arange(len(tracks.ids)), found.rows)
        for name in ("position", "cov", "visible", "state"):
            getattr(tracks, name)[others] = getattr(held, name)[others]
        return tracks

    def _refined(self, tracks: Tracks, rows: Rows, *answers: np.ndarray) -> Tracks:
        position, cov, visible, state = (a.copy() for a in (tracks.position, tracks.cov, tracks.visible, tracks.state))
        _refine(position, cov, visible, state, np.arange(len(state))[rows], answers, self._switches.geometry)
        return replace(tracks, position=position, cov=cov, visible=visible, state=state)


@lean
def _refine(
    position: np.ndarray,
    cov: np.ndarray,
    visible: np.ndarray,
    state: np.ndarray,
    rows: np.ndarray,
    answers: tuple[np.ndarray, ...],
    keeps_lost: bool,
) -> None:
    shift, is_judged, is_seen, log_gains, pixel_m = answers
    for n, row in enumerate(rows):
        for i in range(3):
            position[row, i] += shift[n, i]
        if is_judged[n]:
            shared, own_m2 = math.exp(log_gains[n, 0]), math.exp(log_gains[n, 1]) * pixel_m[n] ** 2
            for i in range(3):
                for j in range(3):
                    cov[row, i, j] = shared * cov[row, i, j] + own_m2 * (i == j)
            is_lost = keeps_lost and state[row] == TrackState.LOST
            visible[row] = is_seen[n] and not is_lost
            if not is_lost:
                state[row] = (TrackState.TRACKED if is_seen[n] else TrackState.PREDICTED).value


@kernel
def _swung(residual: np.ndarray, spin: np.ndarray, dt_s: float) -> np.ndarray:
    out = np.empty_like(residual)
    for n in range(len(out)):
        out[n, 0], out[n, 1], out[n, 2] = along(row_of(residual, n), cross(row_of(spin, n), row_of(residual, n)), dt_s)
    return out


def _coasted(tracks: Tracks, rows: Rows, belief: Belief, lead_s: float) -> Tracks:
    """What stands in for the geometric estimate when the networks run alone."""
    position, velocity, cov, visible = (
        a.copy() for a in (tracks.position, tracks.velocity, tracks.cov, tracks.visible)
    )
    position[rows], velocity[rows] = belief.xyz + lead_s * belief.velocity, belief.velocity + belief.rate
    cov[rows], visible[rows] = 0, True
    return replace(tracks, position=position, velocity=velocity, cov=cov, visible=visible)


class MerStage(MerFusion):
    """For the pipeline, which has ticks."""

    def __init__(self, rig: Rig, config: Config) -> None:
        switches = Switches(geometry=config.fusion != "mer-alone")
        super().__init__(config.fusion_weights, config.preset == "accurate", switches)
        self._watcher = Watcher(rig)

    def __call__(self, tick: Tick, tracks: Tracks, describe: Describer) -> Tracks:
        return self.push(tracks, self._watcher.watch(tick, tracks, describe))
