"""Named sets of scenes. Textures come from a scene's seed, and each suite has its own range of seeds."""

from collections.abc import Mapping
from typing import Any

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sim.spec import BY_CAMERA, Kind, SceneSpec

SUITE_SIZES = {"train": 48, "validation": 12, "test": 24}
MAX_SCENES = 100_000
_FIRST_SEED = {"train": 1_000_000, "validation": 2_000_000, "test": 3_000_000}

_CONDITIONS: dict[str, dict[str, Any]] = {
    "plain": {},
    "fisheye": {"fisheye": True},
    "dim": {"light": 0.05},
    "moving-rig": {"moving_rig": True},
    "lossy": {
        "frames": {"triggered": False},
        "events": {"packet_ms": 4, "lost_packets": 0.02, "hot_pixels": 40, "drift_ppm": 100},
        "silent_s": {"rgb3": (0.3, 0.6)},
        "flicker": 0.03,
    },
    "depth": {"frames": {"depth": True}},
    "weak": {"look": "weak"},
    "repeated": {"look": "repeated"},
    "occluded": {"occluders": 6},
    "under-way": {"moving_at_start": True},
    "table": {"scale": 0.5},
    "room": {"scale": 2.5},
    "two-plus-one": {"rgb_cameras": 2, "event_cameras": 1},
    "davis": {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 3, "width": 346, "height": 260},
    "miscalibrated": {"turned_deg": {"rgb1": 0.3}, "focal_error": {"rgb2": 0.005}, "late_ms": {"event0": 2}},
}
_SCENES: list[tuple[Kind, str]] = [
    ("thrown", "plain"),
    ("rotor", "plain"),
    ("chain", "plain"),
    ("jelly", "plain"),
    ("thrown", "fisheye"),
    ("chain", "dim"),
    ("thrown", "moving-rig"),
    ("chain", "lossy"),
    ("jelly", "depth"),
    ("figure", "plain"),
    ("cloth", "plain"),
    ("shapes", "plain"),
    ("thrown", "weak"),
    ("rotor", "repeated"),
    ("thrown", "occluded"),
    ("rotor", "under-way"),
    ("shapes", "table"),
    ("figure", "room"),
    ("thrown", "two-plus-one"),
    ("thrown", "davis"),
    ("thrown", "miscalibrated"),
    ("cloth", "depth"),
    ("figure", "moving-rig"),
    ("jelly", "under-way"),
]


def suite(
    name: str, count: int | None = None, changes: Mapping[str, Any] | None = None, rig: Rig | None = None
) -> dict[str, SceneSpec]:
    """Scenes by name. The list of scenes repeats with new seeds, so a suite can be as long as training needs."""
    if name not in SUITE_SIZES:
        raise InputError(f"there is no suite {name!r}; the suites are {', '.join(SUITE_SIZES)}")
    count = SUITE_SIZES[name] if count is None else count
    if not 0 < count <= MAX_SCENES:
        raise InputError(f"a suite has 1 to {MAX_SCENES} scenes, not {count}")
    scenes = {}
    for index in range(count):
        kind, condition = _SCENES[index % len(_SCENES)]
        duration_s = 0.6 if kind in ("rotor", "jelly") else 0.8
        spec = SceneSpec(kind=kind, seed=_FIRST_SEED[name] + index, duration_s=duration_s, **_CONDITIONS[condition])
        scenes[f"{index:03d}-{kind}-{condition}"] = _fitted(spec, changes or {}, rig)
    return scenes


def _fitted(spec: SceneSpec, changes: Mapping[str, Any], rig: Rig | None) -> SceneSpec:
    """A suite's own faults are left out for cameras that the user's rig lacks."""
    names = rig.names if rig else spec.changed(changes).camera_names
    kept = {key: {name: fault for name, fault in getattr(spec, key).items() if name in names} for key in BY_CAMERA}
    return spec.changed(kept).changed(changes)
