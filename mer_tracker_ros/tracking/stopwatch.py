"""CPU time per stage."""

import time
from collections import defaultdict


class Stopwatch:
    """For one thread: each lap is charged the CPU time since the lap before."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._since_s = 0.0

    def start(self) -> None:
        self._since_s = time.thread_time()

    def lap(self, stage: str) -> None:
        now_s = time.thread_time()
        self.seconds[stage] += now_s - self._since_s
        self._since_s = now_s
