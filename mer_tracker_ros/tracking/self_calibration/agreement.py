"""How well each frame camera's patches fit the pose that all views give, and which camera is past correcting."""

import logging
from statistics import median_high

import numpy as np

from mer_tracker_ros.messages import NS_PER_S

_log = logging.getLogger(__name__)

_MEMORY, _ENOUGH, _ENOUGH_TO_SUSPECT = 1000.0, 350.0, 100.0  # patches
_OUTCAST, _DOUBTED, _SUSPECT = 0.38, 0.5, 0.65  # a camera's share over that of the others
_SOUND_SHARE = 0.5
_FIRST_BAN_NS, _LONGEST_BAN_NS = NS_PER_S, 30 * NS_PER_S


class Agreement:
    """A camera that is left out is tried again after ever longer waits: its view may only have been blocked."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._tried, self._agreed = np.zeros((2, len(names)))
        self._now_ns, self._worst_ratio = 0, 1.0
        self._banned_until_ns: dict[int, int] = {}
        self.outcasts: dict[int, int] = {}  # with the length of the latest ban; a camera stays here until it agrees
        self.suspect: int | None = None
        self.can_blame = True  # not while most cameras fit badly: then it is the parts that are wrong

    @property
    def shares(self) -> np.ndarray:
        """NaN for a camera without patches."""
        return self._agreed / np.where(self._tried > 0, self._tried, np.nan)

    def left_out_at(self, t_ns: int) -> set[int]:
        self._now_ns = t_ns
        for camera in [camera for camera, until_ns in self._banned_until_ns.items() if until_ns <= t_ns]:
            del self._banned_until_ns[camera]
            self._tried[camera] = self._agreed[camera] = 0
        return set(self._banned_until_ns)

    @property
    def is_in_doubt(self) -> bool:
        return self._worst_ratio < _DOUBTED or len(self.outcasts) > len(self._banned_until_ns)

    def count(self, votes: np.ndarray) -> None:
        """Rows of a camera, its patches that were tried, and those that agree."""
        tried, agreed = (np.bincount(votes[:, 0], votes[:, column], len(self._names)) for column in (1, 2))
        kept = np.exp(-tried / _MEMORY)
        self._tried, self._agreed, self.suspect = self._tried * kept + tried, self._agreed * kept + agreed, None
        judged = [
            c for c in np.flatnonzero(self._tried > _ENOUGH_TO_SUSPECT).tolist() if c not in self._banned_until_ns
        ]
        self._worst_ratio = 1.0
        self.can_blame = not judged or median_high(self.shares[judged].tolist()) > _SOUND_SHARE
        if len(judged) < 3:  # of two, either may be the wrong one
            return
        shares = self.shares[judged]
        ratios = dict(zip(judged, shares * (len(judged) - 1) / (shares.sum() - shares + 1e-9), strict=True))
        for camera in judged:
            if camera in self.outcasts and ratios[camera] > _SUSPECT and self._tried[camera] > 2 * _ENOUGH:
                del self.outcasts[camera]
                _log.warning("camera %s agrees with the others again", self._names[camera])
        if not self.can_blame:
            return
        worst = judged[shares.argmin()]
        if ratios[worst] < _OUTCAST and self._tried[worst] > _ENOUGH:
            if worst not in self.outcasts:
                _log.warning(
                    f"camera {self._names[worst]} is left out: only {shares.min():.0%} of its patches agree "
                    "with the others; check its view, its calibration and its clock"
                )
            self.outcasts[worst] = min(2 * self.outcasts.get(worst, _FIRST_BAN_NS // 2), _LONGEST_BAN_NS)
            self._banned_until_ns[worst] = self._now_ns + self.outcasts[worst]
        elif ratios[worst] < _SUSPECT:
            self.suspect, self._worst_ratio = worst, ratios[worst]
