"""A filter's recent steps, so that late evidence corrects the past and the newer evidence is applied again."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from mer_tracker_ros.messages import NS_PER_S

HISTORY_NS = NS_PER_S // 4  # evidence that is later than this is dropped
_MAX_EDITS = 100


@dataclass(slots=True)
class _Kept[Value]:
    """Most of the history is never read again, so it is edited only where it is."""

    value: Value
    edits: tuple[Callable[[Value], Value], ...] = ()

    def edit(self, change: Callable[[Value], Value]) -> None:
        self.edits += (change,)
        if len(self.edits) > _MAX_EDITS:  # without evidence, the history does not move on
            self.read()

    def read(self) -> Value:
        for change in self.edits:
            self.value = change(self.value)
        self.edits = ()
        return self.value


class History[State, Evidence]:
    def __init__(self, first: State) -> None:
        self._times_ns: list[int] = []
        self._evidence: list[_Kept[Evidence]] = []
        self._states = [_Kept(first)]  # before each piece of evidence, and after the last
        self._forgotten_ns = -(2**63)

    def remembers(self, t_ns: int) -> bool:
        return t_ns >= self._forgotten_ns

    def newest(self) -> State:
        return self._states[-1].read()

    def state_at(self, t_ns: int) -> State:
        """After the evidence up to then."""
        return self._states[bisect.bisect_right(self._times_ns, t_ns)].read()

    def evidence_after(self, t_ns: int) -> list[Evidence]:
        return [kept.read() for kept in self._evidence[bisect.bisect_right(self._times_ns, t_ns) :]]

    def insert(self, t_ns: int, evidence: Evidence, apply: Callable[[State, Evidence], State]) -> None:
        first = bisect.bisect_right(self._times_ns, t_ns)
        self._times_ns.insert(first, t_ns)
        self._evidence.insert(first, _Kept(evidence))
        del self._states[first + 1 :]
        for kept in self._evidence[first:]:
            self._states.append(_Kept(apply(self.newest(), kept.read())))
        if stale := bisect.bisect_right(self._times_ns, self._times_ns[-1] - HISTORY_NS):
            self._forgotten_ns = self._times_ns[stale - 1]
            del self._times_ns[:stale], self._evidence[:stale], self._states[:stale]

    def edit_states(self, change: Callable[[State], State]) -> None:
        """`change` may be called much later, so what it refers to must not change."""
        for kept in self._states:
            kept.edit(change)

    def edit_evidence(self, change: Callable[[Evidence], Evidence]) -> None:
        for kept in self._evidence:
            kept.edit(change)
