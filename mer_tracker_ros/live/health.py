"""Figures for /diagnostics, and saying each trouble once."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

_log = logging.getLogger(__name__)

_REPEAT_AFTER_S = 30.0


@dataclass(frozen=True)
class Status:
    name: str
    trouble: str = ""  # empty if all is well
    figures: dict[str, float | str] = field(default_factory=dict)
    is_error: bool = False


class Complaints:
    """Logs a trouble when it begins, and again only after it has been gone for a while."""

    def __init__(self) -> None:
        self._last_s: dict[str, float] = {}

    def log(self, troubles: Iterable[str]) -> None:
        now_s = time.monotonic()
        self._last_s = {text: t_s for text, t_s in self._last_s.items() if now_s - t_s < _REPEAT_AFTER_S}
        for text in filter(None, troubles):
            if text not in self._last_s:
                _log.warning("%s", text)
            self._last_s[text] = now_s
