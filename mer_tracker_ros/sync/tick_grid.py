"""When ticks fall."""

import math
from fractions import Fraction

from mer_tracker_ros.messages import NS_PER_S


class TickGrid:
    """Whole multiples of 1/rate, in exact arithmetic: a float cannot hold today's time to the nanosecond."""

    def __init__(self, rate: float) -> None:
        self._period_ns = NS_PER_S / Fraction(str(rate))

    def first_from(self, t_ns: int) -> int:
        """The index of the first tick at or after this time."""
        return math.ceil(t_ns / self._period_ns)

    def time_ns(self, index: int) -> int:
        return (2 * index * self._period_ns.numerator // self._period_ns.denominator + 1) // 2
