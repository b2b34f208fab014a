"""How well each frame camera's patches fit the pose that all views give, and which camera is past correcting."""

import logging

import numpy as np

_log = logging.getLogger(__name__)

_MEMORY, _ENOUGH, _ENOUGH_TO_SUSPECT = 2000.0, 600.0, 150.0  # patches
_OUTCAST, _SUSPECT = 0.35, 0.7  # a camera's share over that of the others


class Agreement:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._tried, self._agreed = np.zeros((2, len(names)))
        self.left_out: set[int] = set()
        self.suspect: int | None = None

    @property
    def shares(self) -> np.ndarray:
        """NaN for a camera without patches."""
        return self._agreed / np.where(self._tried > 0, self._tried, np.nan)

    def count(self, votes: np.ndarray) -> None:
        """Rows of a camera, its patches that were tried, and those that agree."""
        tried, agreed = (np.bincount(votes[:, 0], votes[:, column], len(self._names)) for column in (1, 2))
        kept = np.exp(-tried / _MEMORY)
        self._tried, self._agreed, self.suspect = self._tried * kept + tried, self._agreed * kept + agreed, None
        judged = [
            camera
            for camera in np.flatnonzero(self._tried > _ENOUGH_TO_SUSPECT).tolist()
            if camera not in self.left_out
        ]
        if len(judged) < 3:  # of two, either may be the wrong one
            return
        shares = self.shares[judged]
        worst, ratio = judged[shares.argmin()], shares.min() / (np.sort(shares)[1:].mean() + 1e-9)
        if ratio < _OUTCAST and self._tried[worst] > _ENOUGH:
            self.left_out.add(worst)
            _log.warning(
                f"camera {self._names[worst]} is left out: only {shares.min():.0%} of its patches agree "
                "with the others; check its calibration and its clock"
            )
        elif ratio < _SUSPECT:
            self.suspect = worst
