"""Kalman fusion: one motion state per part, from evidence that comes in any order."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.motion import Dynamics, Evidence, Motion, newborn, predicted, recentred, updated

HISTORY_NS = NS_PER_S // 4  # evidence that is later than this is dropped
_MAX_EDITS = 100

_Value = TypeVar("_Value", Motion, Evidence)


@dataclass(slots=True)
class _Kept(Generic[_Value]):
    """Most of the history is never read again, so parts are added and ended in it only when it is."""

    value: _Value
    edits: tuple[Callable[[_Value], _Value], ...] = ()

    def read(self) -> _Value:
        for edit in self.edits:
            self.value = edit(self.value)
        self.edits = ()
        return self.value


class KalmanFusion:
    """Keeps the recent steps, so that a late frame corrects the past and the newer evidence is applied again."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = self._quick_dynamics = dynamics
        self._evidence: list[_Kept[Evidence]] = []
        nobody = np.zeros((0, len(dynamics.group)))
        self._motions = [_Kept(newborn(0, nobody, nobody, dynamics))]  # before each evidence, and after the last
        self._forgotten_ns = -(2**63)
        self._latest: tuple[Motion, int, Motion] | None = None  # the last estimate, after its basis and time

    def expect_period(self, period_s: float, misalignment_s3: float = 0.0) -> None:
        """For rigs without events: how far apart each camera's frames are, and how far the cameras disagree."""
        self._dynamics, self._latest = self._quick_dynamics.paced(period_s, misalignment_s3), None

    def add(self, t_ns: int, poses: np.ndarray, usual_noise: np.ndarray) -> None:
        """New parts take the next indices."""
        _edit(self._motions, partial(joined, second=newborn(t_ns, poses, usual_noise, self._dynamics)))

    def hand_down(self, parents: np.ndarray, centres: np.ndarray) -> None:
        """New parts carry on the newest state of these, about these places in them."""
        _edit(self._motions, partial(joined, second=recentred(picked(self._motions[-1].read(), parents), centres)))

    def keep(self, parts: np.ndarray) -> None:
        """Only these rising indices remain."""

        def narrowed(evidence: Evidence) -> Evidence:
            known = parts[parts < len(evidence.kind)]
            return Evidence(evidence.t_ns, evidence.on_rate, *(column[known] for column in evidence[2:]))

        _edit(self._motions, partial(picked, rows=parts))
        _edit(self._evidence, narrowed)

    def remembers(self, t_ns: int) -> bool:
        return t_ns >= self._forgotten_ns

    def estimate(self, t_ns: int, lookahead_ns: int = 0) -> Motion:
        """Every part at `t_ns`, from the evidence up to `lookahead_ns` after it. Do not change it."""
        basis = self._motions[self._steps_until(t_ns + lookahead_ns)].read()
        if not (self._latest and self._latest[0] is basis and self._latest[1] == t_ns):
            self._latest = basis, t_ns, predicted(basis, t_ns, self._dynamics)
        return self._latest[2]

    def update(self, evidence: Evidence) -> None:
        first = self._steps_until(evidence.t_ns)
        self._evidence.insert(first, _Kept(evidence))
        del self._motions[first + 1 :]
        for step in self._evidence[first:]:
            self._motions.append(_Kept(updated(self._motions[-1].read(), step.read(), self._dynamics)))
        if stale := self._steps_until(self._evidence[-1].value.t_ns - HISTORY_NS):
            self._forgotten_ns = self._evidence[stale - 1].value.t_ns
            del self._evidence[:stale], self._motions[:stale]

    def _steps_until(self, t_ns: int) -> int:
        return bisect.bisect_right(self._evidence, t_ns, key=attrgetter("value.t_ns"))


def _edit(history: list[_Kept[_Value]], edit: Callable[[_Value], _Value]) -> None:
    for kept in history:
        kept.edits += (edit,)
        if len(kept.edits) > _MAX_EDITS:  # without evidence, the history does not move on
            kept.read()
