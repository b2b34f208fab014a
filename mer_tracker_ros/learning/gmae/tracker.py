"""`--tracker gmae`: chains clips into 2D tracks of any length. It is offline, but its memory stays flat."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.learning.gmae.footage import network_frame
from mer_tracker_ros.learning.gmae.model import Model
from mer_tracker_ros.learning.gmae.network import CLIP_FRAMES
from mer_tracker_ros.messages import NS_PER_S, Frame, Message, Query, Tracks, TrackState
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.tick_grid import TickGrid
from mer_tracker_ros.tracker import check_queries
from mer_tracker_ros.tracking.finding.corners import find_corners
from mer_tracker_ros.tracking.self_calibration.corrections import CameraError
from mer_tracker_ros.tracking.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

CLIP_STEPS = CLIP_FRAMES - 1  # a clip starts on the last frame of the one before
_HALFWAY = CLIP_FRAMES // 2
_SAME_TIME_NS = 100_000
_MAX_GAP_NS = 10 * NS_PER_S  # no ticks are made up between frames that are further apart
_POINTS_AT_ONCE = 1024


@dataclass
class _Moment:
    """One frame, and the points in it by id."""

    number: int
    frame: Frame
    small: np.ndarray
    points: dict[int, tuple[float, float, bool]] = field(default_factory=dict)  # u, v, and whether it is seen
    starting: list[int] = field(default_factory=list)  # the ids that are to be followed from here
    is_last: bool = False


def frames_of(messages: Iterable[Message]) -> Iterator[Frame]:
    """Without any whose stamp goes back."""
    latest_ns = -math.inf
    for message in messages:
        if isinstance(message, Frame) and message.t_ns > latest_ns:
            latest_ns = message.t_ns
            yield message


class ClipTracker:
    def __init__(self, rig: Rig, config: Config, queries: list[Query] | None, model: Model | None = None) -> None:
        """With `queries` None it chooses corners itself."""
        if rig.dimensions != 2 or not rig.cameras[0].has_frames:
            names = ", ".join(camera.name for camera in rig.cameras if camera.has_frames) or "none here"
            raise InputError(f"the gmae tracker takes one frame camera ({names}): use --cameras NAME --no-depth")
        check_queries(rig, queries or ())
        self.config, self._model = config, model or Model.load(config.weights)
        if config.gmae == "readout" and not self._model.readout.is_trained:
            raise InputError(f"the readout in {config.weights} has not been trained; use --gmae refined or zero-shot")
        self._size_px = np.array([rig.cameras[0].width, rig.cameras[0].height])
        self._waiting = deque(sorted(queries or (), key=lambda query: query.t_ns))
        self._free_ids = itertools.count() if queries is None else None
        self._born_ns: dict[int, int] = {}
        self._stopwatch = Stopwatch()

    @property
    def stage_seconds(self) -> dict[str, float]:
        return dict(self._stopwatch.seconds)

    def warm_up(self) -> None:
        self._model.follower([np.zeros((self._model.size.side,) * 2 + (3,), np.uint8)] * 2, self.config.gmae)

    def calibration_errors(self) -> list[CameraError]:
        return []

    def run(self, messages: Iterable[Message]) -> Iterator[Tracks]:
        """Ticks between two frames are interpolated."""
        grid, tick = TickGrid(self.config.rate), -(2**63)
        for before, after in itertools.pairwise(self._moments(messages)):
            first_ns, last_ns = before.frame.t_ns, after.frame.t_ns
            from_ns = first_ns if last_ns - first_ns < _MAX_GAP_NS else last_ns
            tick = max(tick, grid.first_from(from_ns - _SAME_TIME_NS))
            ids = np.array(sorted(before.points.keys() & after.points.keys()), np.int64)
            start, end = (np.array([moment.points[n] for n in ids]).reshape(-1, 3) for moment in (before, after))
            born_ns = np.array([self._born_ns[n] for n in ids], np.int64)
            for ended in before.points.keys() - after.points.keys():
                del self._born_ns[ended]
            while (t_ns := grid.time_ns(tick)) <= last_ns + (_SAME_TIME_NS if after.is_last else -_SAME_TIME_NS):
                live, tick = born_ns <= t_ns + _SAME_TIME_NS, tick + 1
                yield _between(t_ns, first_ns, last_ns, ids[live], start[live], end[live], born_ns[live])

    def _moments(self, messages: Iterable[Message]) -> Iterator[_Moment]:
        """Each once the points that start in it have been followed."""
        window: deque[_Moment] = deque()
        self._stopwatch.start()
        for number, frame in enumerate(frames_of(messages)):
            window.append(_Moment(number, frame, network_frame(frame.image, self._model.size.side)))
            if len(window) == CLIP_FRAMES:
                self._follow(list(window))
                yield window.popleft()
        while window:
            self._follow(list(window))
            window[0].is_last = len(window) == 1
            yield window.popleft()
        if self._waiting:
            logger.warning(
                f"left out {len(self._waiting)} queries, the first with id {self._waiting[0].id}: no frame follows"
            )

    def _follow(self, clip: list[_Moment]) -> None:
        self._stopwatch.lap("reading")
        if len(clip) < 2:
            return
        first = clip[0]
        self._start_queries(first, clip[1].frame.t_ns)
        if self._free_ids and first.number % CLIP_STEPS == 0:
            self._top_up(first, self._free_ids)
        if not first.starting:
            return
        follower = self._model.follower([moment.small for moment in clip], self.config.gmae)

        def paths(uv: np.ndarray) -> np.ndarray:
            points = torch.tensor((2 * uv + 1) / self._size_px - 1, dtype=torch.float32, device=self._model.device)
            found = map(follower, points.split(_POINTS_AT_ONCE))
            places, seen = (torch.cat(parts, 1).cpu().numpy() for parts in zip(*found, strict=True))
            return np.dstack([((places + 1) * self._size_px - 1) / 2, seen])

        uv = np.array([first.points[n][:2] for n in first.starting])
        lateness = np.array([max(self._born_ns[n] - first.frame.t_ns, 0) for n in first.starting])
        if lateness.any():  # a query between two frames is first carried back to the earlier
            uv -= (paths(uv)[0, :, :2] - uv) * lateness[:, None] / (clip[1].frame.t_ns - first.frame.t_ns)
        for n, place, path in zip(first.starting, uv.tolist(), paths(uv).transpose(1, 0, 2).tolist(), strict=True):
            for moment, (u, v, is_seen) in zip(clip, [(*place, True), *path], strict=True):
                moment.points[n] = u, v, bool(is_seen)
            _hand_on(n, clip[1:])
        self._stopwatch.lap("gmae")

    def _start_queries(self, moment: _Moment, next_frame_ns: int) -> None:
        while self._waiting and self._waiting[0].t_ns < next_frame_ns - _SAME_TIME_NS:
            query = self._waiting.popleft()
            self._start(moment, query.id, query.position, query.t_ns)

    def _top_up(self, moment: _Moment, free_ids: Iterator[int]) -> None:
        """Points that are about to end count too, so that there are never more than `max_points`."""
        image, taken_uv = moment.frame.image, np.array(list(moment.points.values())).reshape(-1, 3)[:, :2]
        grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        for uv in find_corners(grey, taken_uv, self.config.max_points - len(taken_uv)).tolist():
            self._start(moment, next(free_ids), uv, moment.frame.t_ns)

    def _start(self, moment: _Moment, point_id: int, uv: Iterable[float], t_ns: int) -> None:
        (u, v), self._born_ns[point_id] = uv, t_ns
        moment.points[point_id] = u, v, True
        moment.starting.append(point_id)


def _hand_on(point_id: int, later: list[_Moment]) -> None:
    """To the next clip, or if it is hidden there, to one that starts halfway. Else it would stick to what hides it."""
    for phase in (0, _HALFWAY):
        for moment in later:
            if moment.number % CLIP_STEPS == phase and moment.points[point_id][2]:
                moment.starting.append(point_id)
                return


def _between(
    t_ns: int, first_ns: int, last_ns: int, ids: np.ndarray, start: np.ndarray, end: np.ndarray, born_ns: np.ndarray
) -> Tracks:
    part, step = (t_ns - first_ns) / (last_ns - first_ns), (end - start)[:, :2]
    visible = (start if part < 0.5 else end)[:, 2] > 0
    return Tracks(
        t_ns,
        ids,
        (start[:, :2] + part * step).astype(np.float32),
        (step * NS_PER_S / (last_ns - first_ns)).astype(np.float32),
        np.full((len(ids), 2, 2), np.nan, np.float32),
        visible,
        np.where(visible, TrackState.TRACKED, TrackState.PREDICTED).astype(np.uint8),
        ((t_ns - born_ns).clip(0) / NS_PER_S).astype(np.float32),
    )
