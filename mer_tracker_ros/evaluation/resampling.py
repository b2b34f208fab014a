"""Tracks between their ticks, and what is left of them at a frame camera's rate."""

import numpy as np

from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import NS_PER_S

FRAME_RATE = 30
# Each fills in from the latest frame and from the frame this many after it.
FILLINGS = {"held": 0, "interpolated": 1, "extrapolated": -1}


def positions_at(tracks: TrackArrays, t_ns: int) -> np.ndarray:
    """[N, D], interpolated linearly; NaN outside each track."""
    after = int(np.searchsorted(tracks.t_ns, t_ns))
    if after < len(tracks.t_ns) and tracks.t_ns[after] == t_ns:
        return tracks.position[after]
    if not 0 < after < len(tracks.t_ns):
        return np.full(tracks.position.shape[1:], np.nan)
    fraction = (t_ns - tracks.t_ns[after - 1]) / (tracks.t_ns[after] - tracks.t_ns[after - 1])
    return (1 - fraction) * tracks.position[after - 1] + fraction * tracks.position[after]


def at_frame_rate(tracks: TrackArrays, filling: str) -> TrackArrays:
    """Keep the tick nearest to each 30 Hz frame and fill in the rest. Only `interpolated` reads the future."""
    t_s = (tracks.t_ns - tracks.t_ns[0]) / NS_PER_S
    frames_s = np.arange(0, t_s[-1] + 1e-6, 1 / FRAME_RATE)
    kept = np.unique(np.rint(np.interp(frames_s, t_s, np.arange(len(t_s))))).astype(int)
    frame = np.searchsorted(kept, np.arange(len(t_s)), "right") - 1
    latest, other = kept[frame], kept[(frame + FILLINGS[filling]).clip(0, len(kept) - 1)]
    fraction = np.divide(t_s - t_s[latest], t_s[other] - t_s[latest], np.zeros(len(t_s)), where=other != latest)
    change = np.nan_to_num(tracks.position[other] - tracks.position[latest])
    position = (tracks.position[latest] + fraction[:, None, None] * change).astype(np.float32)
    return TrackArrays.from_positions(tracks.header, tracks.t_ns, tracks.ids, position, tracks.visible[latest])
