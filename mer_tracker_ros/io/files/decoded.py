"""Messages from files that hold decoded events and do not say when anything arrived."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import Events
from mer_tracker_ros.rig import Camera

_BATCH_NS = 2_000_000
_MAX_DISORDER_NS = 10_000_000  # sensors read out a little out of order; more than this is a clock reset

EventArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # as in Events: t_ns, x, y, polarity


def event_batches(
    path: Path, camera: Camera, blocks: Iterable[EventArrays], start_ns: int, end_ns: int
) -> Iterator[Events]:
    """Cuts blocks of any size into short batches, each of which arrives with its last event."""
    latest_ns = np.iinfo(np.int64).min
    for stored_ns, x, y, polarity in blocks:
        if not len(stored_ns):
            continue
        t_ns = stored_ns
        if t_ns[0] < latest_ns or (t_ns[1:] < t_ns[:-1]).any():
            t_ns = np.maximum(np.maximum.accumulate(stored_ns), latest_ns)
            if (fallen := np.flatnonzero((t_ns - stored_ns > _MAX_DISORDER_NS) & (t_ns <= end_ns))).size:
                before_s, after_s = t_ns[fallen[0]] / 1e9, stored_ns[fallen[0]] / 1e9
                raise InputError(f"{path}: the events' time falls from {before_s:.6f} s to {after_s:.6f} s")
        latest_ns = t_ns[-1]
        if x.max() >= camera.width or y.max() >= camera.height:
            raise InputError(
                f"{path}: events reach x={x.max()}, y={y.max()} on a {camera.width}x{camera.height} sensor"
            )
        begin, stop = np.searchsorted(t_ns, [start_ns, end_ns + 1]).tolist()
        while begin < stop:
            end = min(int(t_ns.searchsorted((t_ns.item(begin) // _BATCH_NS + 1) * _BATCH_NS)), stop)
            batch, begin = slice(begin, end), end
            yield Events(camera.name, t_ns[batch], x[batch], y[batch], polarity[batch], t_ns.item(end - 1))
        if latest_ns > end_ns:
            return
