"""Simulated recordings on disk: `bag/`, `queries.csv` and `truth.npz`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.atomic import writing_errors
from mer_tracker_ros.io.queries import write_queries
from mer_tracker_ros.io.rigs.rig_file import RIG_FILE_SUFFIXES, read_rig_file
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sim.bag import write_bag
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import GENERATOR_VERSION, SceneSpec
from mer_tracker_ros.sim.video import convert_video


def write_recording(simulation: Simulation, folder: Path) -> None:
    with writing_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        queries, truth = simulation.queries, simulation.truth
        write_bag(folder / "bag", simulation.rig, simulation.messages(colour=True))
        write_queries(folder / "queries.csv", queries)
        np.savez_compressed(folder / "truth.npz", **truth)  # type: ignore[arg-type]


def scene_settings(spec: SceneSpec, rig: Rig | None = None) -> dict[str, Any]:
    """All that `simulate_scene` needs, as the settings of a job."""
    settings = {"generator_version": GENERATOR_VERSION, "scene": spec.model_dump(mode="json")}
    if rig:
        settings["rig"] = {"frame": rig.frame, "cameras": [_camera_settings(camera) for camera in rig.cameras]}
    return settings


def simulate_scene(settings: dict[str, Any], folder: Path) -> None:
    write_recording(Simulation(SceneSpec(**settings["scene"]), rig_of(settings)), folder)


def rig_of(settings: dict[str, Any]) -> Rig | None:
    """The rig that `scene_settings` was given."""
    rig = settings.get("rig")
    return rig and Rig(tuple(map(_camera, rig["cameras"])), rig["frame"])


def video_settings(path: Path, spec: SceneSpec, fps: float | None) -> dict[str, Any]:
    """All that `simulate_video` needs, as the settings of a job."""
    files = [path]
    if path.suffix.lower() in RIG_FILE_SUFFIXES:
        rig_file = read_rig_file(path)
        named = [rig_file.timestamps, *(name for e in rig_file.cameras.values() for name in (e.video, e.timestamps))]
        files += [(rig_file.recording or path.parent) / name for name in named if name]
        files += filter(None, [rig_file.calibration])
    versions = {str(file.resolve()): [file.stat().st_size, file.stat().st_mtime_ns] for file in files}
    return scene_settings(spec) | {"video": str(path.absolute()), "fps": fps, "files": versions}


def simulate_video(settings: dict[str, Any], folder: Path) -> None:
    rig, messages = convert_video(Path(settings["video"]), SceneSpec(**settings["scene"]), settings["fps"])
    with writing_errors(folder):
        write_bag(folder / "bag", rig, messages)


def _camera_settings(camera: Camera) -> dict[str, Any]:
    pose = camera.world_from_camera
    return asdict(camera) | {"world_from_camera": None if pose is None else pose.tolist()}


def _camera(settings: dict[str, Any]) -> Camera:
    lens, pose = settings["lens"], settings["world_from_camera"]
    lens = lens and Lens(**lens | {"distortion": tuple(lens["distortion"])})
    return replace(Camera(**settings), lens=lens, world_from_camera=pose and np.array(pose))
