"""Causal, real-time point tracking from RGB and event cameras."""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

# Under ROS, the generated `msg` and `srv` packages lie in another folder of this name.
__path__ = extend_path(__path__, __name__)

# Imported on first use, so that `mer-tracker --help` does not wait for Numba and OpenCV.
_HOMES = {
    "api": ["track"],
    "config": ["Config"],
    "errors": ["InputError"],
    "geometry.lens": ["Lens"],
    "io.recording": ["open_recording"],
    "io.track_files": ["TrackArrays", "read_tracks"],
    "messages": ["Depth", "EventPacket", "Events", "Frame", "Query", "Tracks", "TrackState", "Transform"],
    "rig": ["Camera", "Rig"],
    "tracker": ["Tracker"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
