"""Offline smoothing: what a late measurement corrected in a track is carried back to the samples before it."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, Tracks

_MEMORY_S = 0.017  # further back than this, the velocities' errors outweigh the correction
_LAG_NS = round(6 * _MEMORY_S * NS_PER_S)


class Smoother:
    """Holds each tick back until what follows can no longer change it."""

    def __init__(self) -> None:
        self._held: list[Tracks] = []

    def push(self, ticks: Iterable[Tracks]) -> list[Tracks]:
        done = []
        for tracks in ticks:
            self._held.append(tracks)
            if tracks.t_ns - self._held[0].t_ns >= 2 * _LAG_NS:
                done += [old for old in self._smoothed() if old.t_ns <= tracks.t_ns - _LAG_NS]
                self._held = [old for old in self._held if old.t_ns > tracks.t_ns - _LAG_NS]
        return done

    def finish(self) -> list[Tracks]:
        done, self._held = self._smoothed(), []
        return done

    def _smoothed(self) -> list[Tracks]:
        ticks = self._held.copy()
        for index in reversed(range(len(ticks) - 1)):
            now, later = ticks[index], ticks[index + 1]
            _, ours, theirs = np.intersect1d(now.ids, later.ids, assume_unique=True, return_indices=True)
            dt_s, position = (later.t_ns - now.t_ns) / NS_PER_S, now.position.copy()
            from_later = later.position[theirs] - dt_s * (now.velocity[ours] + later.velocity[theirs]) / 2
            position[ours] += math.exp(-dt_s / _MEMORY_S) * (from_later - position[ours])
            ticks[index] = replace(now, position=position)
        return ticks
