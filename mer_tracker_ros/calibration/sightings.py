"""Where and when each camera saw the board's corners."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from mer_tracker_ros.calibration.board import Board, CornerFinder
from mer_tracker_ros.calibration.event_pictures import EventPictures
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S, Events, Frame, Message
from mer_tracker_ros.read_ahead import read_ahead
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.decoding import decoded

MIN_SIGHTINGS = 10
_SHORTEST_PERIOD_NS = 14_000_000  # faster cameras skip frames
_PICTURES_AHEAD = 32
_MAX_GAP_PERIODS = 1.6


@dataclass
class Sightings:
    """Of one camera."""

    t_s: np.ndarray  # [K], rising
    uv: np.ndarray  # [K, N, 2], NaN where a corner was not found

    @cached_property
    def period_s(self) -> float:
        return float(np.quantile(np.diff(self.t_s), 0.25))

    @cached_property
    def rates(self) -> np.ndarray:
        """[2, K, N, 2]: each corner's velocity and acceleration in the image; NaN where it was seen only once."""
        rates = np.full((2, *self.uv.shape), np.nan)
        for corner in range(self.uv.shape[1]):
            seen = np.flatnonzero(np.isfinite(self.uv[:, corner, 0]))
            for run in np.split(seen, 1 + np.flatnonzero(np.diff(self.t_s[seen]) > _MAX_GAP_PERIODS * self.period_s)):
                if len(run) > 1:
                    path = CubicSpline(self.t_s[run], self.uv[run, corner])
                    rates[:, run, corner] = path(self.t_s[run], 1), path(self.t_s[run], 2)
        return rates


def find_sightings(rig: Rig, messages: Iterable[Message], board: Board, start_ns: int) -> list[Sightings]:
    """A camera with both frames and events is calibrated by its frames."""
    finders = {name: CornerFinder(board) for name in rig.names}
    found: dict[str, list[tuple[float, np.ndarray]]] = {name: [] for name in rig.names}
    for name, t_ns, image in read_ahead(_pictures(rig, messages), _PICTURES_AHEAD):
        if (uv := finders[name].find(image)) is not None:
            found[name].append(((t_ns - start_ns) / NS_PER_S, uv))
    for name, seen in found.items():
        if len(seen) < MIN_SIGHTINGS:
            raise InputError(
                f"camera {name} saw the {board.columns}x{board.rows} board {len(seen)} times, "
                f"and needs {MIN_SIGHTINGS}; check --board and --dictionary, or bring the board nearer"
            )
    return [Sightings(*map(np.array, zip(*seen, strict=True))) for seen in found.values()]


def _pictures(rig: Rig, messages: Iterable[Message]) -> Iterator[tuple[str, int, np.ndarray]]:
    painters = {camera.name: EventPictures(camera) for camera in rig.cameras if not camera.has_frames}
    latest_ns: dict[str, int] = {}
    for message in decoded(messages, rig.cameras):
        if isinstance(message, Frame):
            pictures = [(message.t_ns, message.image)]
        elif isinstance(message, Events) and message.camera in painters:
            pictures = list(painters[message.camera].push(message))
        else:
            continue
        for t_ns, image in pictures:
            if message.camera not in latest_ns or t_ns - latest_ns[message.camera] > _SHORTEST_PERIOD_NS:
                latest_ns[message.camera] = t_ns
                yield message.camera, t_ns, image
