"""The learned stage as the tracker calls it: geometric tracks in, refined tracks out."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.mer.cloud import ALL_ON, Switches
from mer_tracker_ros.tracking.mer.hindsight import review
from mer_tracker_ros.tracking.mer.sightings import Describer, Sighting, Watcher, matching_rows
from mer_tracker_ros.tracking.mer.sweep import Belief, Step, Sweep, Update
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
        belief = picked(update.belief, old)
        pixel_m, lead_s = belief.pixel_m, min(age_s, MAX_LEAD_S)
        if not self._switches.geometry:
            tracks = _coasted(tracks, rows, belief, lead_s)
        since = since_update(age_s, belief.xyz, belief.velocity, belief.visible, tracks, rows, pixel_m)
        step_px, logit, log_gains = carried(belief.rate * (PERIOD_S / pixel_m[:, None]), belief.verdict, since)
        shift = belief.residual + lead_s * np.cross(belief.spin, belief.residual) + step_px * pixel_m[:, None]
        use = belief.is_active & (age_s < _STALE_S)
        tracks = _shifted(tracks, rows, shift)
        return self._judged(tracks, rows[use], (logit > 0)[use] & belief.is_fresh[use], log_gains[use], pixel_m[use])

    def _reviewed(self, smoothed: Tracks) -> Tracks:
        causal, past = self._unreviewed.popleft(), [u for u in self._updates if u.t_ns <= smoothed.t_ns]
        del self._updates[: max(len(past) - 2, 0)]
        held = self._held(smoothed, past[-1]) if past else smoothed
        if not (found := review(self._updates, smoothed, causal, self._switches)):
            return held
        shift_px, rate, verdict, _ = self._networks["full"](**found.inputs)
        _, logit, log_gains = carried(rate, verdict, np.zeros((len(rate), SINCE)))
        tracks = _shifted(smoothed, found.rows, found.start + shift_px * found.pixel_m[:, None])
        tracks = self._judged(tracks, found.rows, (logit > 0) & found.is_fresh, log_gains, found.pixel_m)
        others = np.setdiff1d(np.arange(len(tracks.ids)), found.rows, assume_unique=True)
        for name in ("position", "cov", "visible", "state"):
            getattr(tracks, name)[others] = getattr(held, name)[others]
        return tracks

    def _judged(
        self, tracks: Tracks, rows: np.ndarray, is_seen: np.ndarray, log_gains: np.ndarray, pixel_m: np.ndarray
    ) -> Tracks:
        cov, visible, state = tracks.cov.copy(), tracks.visible.copy(), tracks.state.copy()
        gains = np.exp(log_gains)[..., None, None]
        cov[rows] = gains[:, 0] * cov[rows] + gains[:, 1] * pixel_m[:, None, None] ** 2 * np.eye(3)
        is_lost = (state[rows] == TrackState.LOST) & self._switches.geometry
        visible[rows] = is_seen & ~is_lost
        state[rows] = np.select([visible[rows], is_lost], [TrackState.TRACKED, TrackState.LOST], TrackState.PREDICTED)
        return replace(tracks, cov=cov, visible=visible, state=state)


def _shifted(tracks: Tracks, rows: np.ndarray, shift: np.ndarray) -> Tracks:
    position = tracks.position.copy()
    position[rows] += shift
    return replace(tracks, position=position)


def _coasted(tracks: Tracks, rows: np.ndarray, belief: Belief, lead_s: float) -> Tracks:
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
