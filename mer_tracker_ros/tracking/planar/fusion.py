"""The Kalman fusion of 2D points.

Unlike a 3D part's, a measurement here has a covariance, so a correction is a 2x2 inverse and no system is solved.
"""

from typing import Any, NamedTuple

import numpy as np

from mer_tracker_ros.jit import inlined, lean
from mer_tracker_ros.tracking.fusion.history import History
from mer_tracker_ros.tracking.model.motion import AT_REST, JOLT_S, MEASURED, NOTHING, Dynamics

Record = Any  # one row of an array with named fields
STATE = np.dtype([("t_ns", "i8"), ("mean", "f8", 4), ("cov", "f8", (4, 4)), ("agility", "f8")])
# Index 0 of the first three fields is for the place, and 1 for its rate. AT_REST puts a point at its place.
# `jump` is a change of state that was seen but not expected; the filter makes room for it.
MEASUREMENT = np.dtype([("kind", "i8", 2), ("value", "f8", (2, 2)), ("cov", "f8", (2, 2, 2)), ("jump", "f8", 4)])
PLACE, RATE = 0, 1

_STILL_PX, _STILL_GAIN = 1.0, 0.3

_Tuning = tuple[float, float, float, float, float, float]  # noise, slip, memory, caution, least and most agility


class Evidence(NamedTuple):
    t_ns: int
    rows: np.ndarray  # a MEASUREMENT for each point that there was at the time

    @classmethod
    def blank(cls, t_ns: int, count: int) -> "Evidence":
        return cls(t_ns, np.zeros(count, MEASUREMENT))


class PointFusion:
    def __init__(self, dynamics: Dynamics, usual_noise: float) -> None:
        self.usual_noise, self._dynamics = usual_noise, dynamics
        self._tuning = self._tuned(dynamics)
        self._history = History[np.ndarray, Evidence](np.zeros(0, STATE))

    def expect_period(self, period_s: float) -> None:
        """For a camera without events: how far apart its frames are."""
        self._tuning = self._tuned(self._dynamics.paced(period_s, 0.0))

    def add(self, t_ns: int, uv: np.ndarray) -> None:
        born = np.zeros(len(uv), STATE)
        born["t_ns"], born["mean"][:, :2], born["agility"] = t_ns, uv, 1
        born["cov"][:, (2, 3), (2, 3)] = self.usual_noise * JOLT_S
        # As bytes, since NumPy joins named fields slowly.
        self._history.edit_states(lambda old: np.concatenate([old.view(np.uint8), born.view(np.uint8)]).view(STATE))

    def keep(self, rows: np.ndarray) -> None:
        """Only these rising indices remain."""
        self._history.edit_states(lambda states: states.take(rows))
        self._history.edit_evidence(lambda old: Evidence(old.t_ns, old.rows.take(rows[rows < len(old.rows)])))

    def remembers(self, t_ns: int) -> bool:
        return self._history.remembers(t_ns)

    def estimate(self, t_ns: int, lookahead_ns: int = 0) -> np.ndarray:
        """Every point's STATE at `t_ns`, from the evidence up to `lookahead_ns` after it."""
        states = self._history.state_at(t_ns + lookahead_ns)
        _predict_all(states, t_ns, self._tuning, out := np.empty(len(states), STATE))
        return out

    def update(self, evidence: Evidence) -> None:
        self._history.insert(evidence.t_ns, evidence, self._updated)

    def relocate(self, evidence: Evidence) -> None:
        """Like `update`, for a frame. Newer places from events were found from the old track, so they move with it."""
        prior, kind = self.estimate(evidence.t_ns), evidence.rows["kind"][:, PLACE]
        mean, place = prior["mean"], evidence.rows["value"][:, PLACE]
        # A frame's noise must not set a resting point in motion.
        miss = place - mean[:, :2]
        still = (kind == MEASURED) & (prior["cov"][:, 0, 0] < 1) & ~mean[:, 2:].any(1) & (np.hypot(*miss.T) < _STILL_PX)
        kind[still] = AT_REST
        place[still] -= (1 - _STILL_GAIN) * miss[still]
        correction = (self._updated(prior, evidence)["mean"] - mean)[:, :2]
        for _, newer in self._history.evidence_after(evidence.t_ns):
            newer["value"][:, PLACE] += correction[: len(newer)]
        self.update(evidence)

    def _updated(self, states: np.ndarray, evidence: Evidence) -> np.ndarray:
        _update_all(states, evidence.t_ns, evidence.rows, self._tuning, after := np.empty(len(states), STATE))
        return after

    def _tuned(self, dynamics: Dynamics) -> _Tuning:
        least, most = dynamics.min_agility.item(), dynamics.max_agility.item()
        return self.usual_noise, dynamics.slip_s, dynamics.memory_s, dynamics.caution, least, most


@inlined
def record(row: Record, what: int, u: float, v: float, cov_uu: float, cov_uv: float, cov_vv: float) -> None:
    """Makes a MEASUREMENT say this of the PLACE or the RATE."""
    row.kind[what], row.value[what, 0], row.value[what, 1] = MEASURED, u, v
    row.cov[what, 0, 0], row.cov[what, 0, 1], row.cov[what, 1, 0], row.cov[what, 1, 1] = cov_uu, cov_uv, cov_uv, cov_vv


@inlined
def _predict(state: Record, t_ns: int, tuning: _Tuning) -> None:
    mean, cov, dt_s = state.mean, state.cov, (t_ns - state.t_ns) * 1e-9
    gained, slip = tuning[0] * state.agility * abs(dt_s), tuning[1] * (mean[2] ** 2 + mean[3] ** 2) * abs(dt_s)
    state.t_ns = t_ns
    for i in range(2):
        mean[i] += dt_s * mean[i + 2]
        for k in range(4):
            cov[i, k] += dt_s * cov[i + 2, k]
    for i in range(2):
        for k in range(4):
            cov[k, i] += dt_s * cov[k, i + 2]
        cov[i, i] += gained * dt_s**2 / 3 + slip
        cov[i, i + 2] += gained * dt_s / 2
        cov[i + 2, i] += gained * dt_s / 2
        cov[i + 2, i + 2] += gained


@inlined
def _correct(state: Record, row: Record, what: int, dt_s: float, tuning: _Tuning) -> None:
    mean, cov, u, v = state.mean, state.cov, 2 * what, 2 * what + 1
    uu, uv, vv = cov[u, u] + row.cov[what, 0, 0], cov[u, v] + row.cov[what, 0, 1], cov[v, v] + row.cov[what, 1, 1]
    scale, miss_u, miss_v = 1 / (uu * vv - uv * uv), row.value[what, 0] - mean[u], row.value[what, 1] - mean[v]
    with_u, with_v = (cov[u, 0], cov[u, 1], cov[u, 2], cov[u, 3]), (cov[v, 0], cov[v, 1], cov[v, 2], cov[v, 3])
    shown = 0.0
    for i in range(4):
        gain_u, gain_v = (with_u[i] * vv - with_v[i] * uv) * scale, (with_v[i] * uu - with_u[i] * uv) * scale
        change = gain_u * miss_u + gain_v * miss_v
        mean[i] += change
        shown += change**2 / 2 * (i >= 2)
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = cov[i, j] - gain_u * with_u[j] - gain_v * with_v[j]
    # In a filter whose noise is right, the squared corrections of the rate add up to that noise.
    noise, _, memory_s, caution, least, most = tuning
    share = 1 / max(memory_s, 3 * dt_s)
    state.agility = max(min(state.agility * (1 - dt_s * share) + caution * shown / noise * share, most), least)


@lean
def _predict_all(states: np.ndarray, t_ns: int, tuning: _Tuning, out: np.ndarray) -> None:
    for n in range(len(states)):
        out[n] = states[n]
        _predict(out[n], t_ns, tuning)


@lean
def _update_all(states: np.ndarray, t_ns: int, rows: np.ndarray, tuning: _Tuning, out: np.ndarray) -> None:
    """Points that the evidence says nothing of, or that were born after it, keep their state and its time."""
    for n in range(len(states)):
        out[n] = states[n]
        if n >= len(rows) or t_ns < states[n].t_ns or rows[n].kind[PLACE] == NOTHING == rows[n].kind[RATE]:
            continue
        state, row, dt_s = out[n], rows[n], (t_ns - states[n].t_ns) * 1e-9
        _predict(state, t_ns, tuning)
        if row.kind[RATE] == MEASURED:
            _correct(state, row, RATE, dt_s, tuning)
            dt_s = 0.0
        if row.kind[PLACE] == MEASURED:
            for i in range(4):
                for j in range(4):
                    state.cov[i, j] += row.jump[i] * row.jump[j]
            _correct(state, row, PLACE, dt_s, tuning)
        elif row.kind[PLACE] == AT_REST:
            for i in range(4):
                state.mean[i] = row.value[PLACE, i] if i < 2 else 0.0
                for j in range(4):
                    state.cov[i, j] = tuning[0] * JOLT_S * (i == j >= 2)
