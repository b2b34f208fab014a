"""The trained networks, and the LoRA adapters that fit the shipped ones to a rig."""

import hashlib
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.tracks.track_arrays import load_arrays
from mer_tracker_ros.networks import SHIPPED, Network

FORMAT_VERSION = 1
BASE_NAME, ADAPTER_NAME = "mer_base.npz", "mer_adapter.npz"
# Each network's file, and the part of the model that it holds.
NETWORKS = {"frames": "frames", "events": "events", "causal": "refiner", "full": "refiner"}
_ROWS_AT_ONCE = 256


def load_networks(weights: str) -> dict[str, Network]:
    """`weights` is empty, an adapter's file, or a run's folder that holds either an adapter or whole networks."""
    path = Path(weights).expanduser()
    if not path.exists():
        raise InputError(f"there is no adapter or folder {path}")
    adapter = path if path.is_file() else path / ADAPTER_NAME
    is_adapted = bool(weights) and adapter.is_file()
    merged = _merged(adapter) if is_adapted else {}
    networks = {}
    for name, part in NETWORKS.items():
        own = {f"owner{key.removeprefix(part)}": matrix for key, matrix in merged.items() if key.startswith(part)}
        networks[name] = Network(f"mer_{name}", "" if is_adapted else weights, own, _ROWS_AT_ONCE)
    return networks


def shipped_base() -> dict[str, np.ndarray]:
    return load_arrays(SHIPPED / BASE_NAME)


def base_digest() -> str:
    return hashlib.sha256((SHIPPED / BASE_NAME).read_bytes()).hexdigest()[:16]


def _merged(path: Path) -> dict[str, np.ndarray]:
    """Each adapted layer's matrix. The adapter holds its two thin factors side by side, [rank, inputs + outputs]."""
    adapter, base = load_arrays(path), shipped_base()
    if not {"format_version", "base"} <= adapter.keys():
        raise InputError(f"{path} is not an adapter from mer-tracker train")
    if (version := str(adapter.pop("format_version"))) != str(FORMAT_VERSION):
        raise InputError(f"{path} has format version {version}; this program reads {FORMAT_VERSION}")
    if str(adapter.pop("base")) != base_digest():
        raise InputError(f"{path} adapts other networks than those that this version ships; train it again")
    merged = {}
    for name, factors in adapter.items():
        shape = base[name].shape if name in base else ()
        if len(shape) != 2 or factors.shape[1:] != (sum(shape),) or factors.dtype != np.float32:
            raise InputError(f"{path} is damaged: {name} fits no layer")
        if not np.isfinite(factors).all():
            raise InputError(f"{path} is damaged: {name} is not finite")
        merged[name] = base[name] + factors[:, shape[1] :].T @ factors[:, : shape[1]]
    return merged
