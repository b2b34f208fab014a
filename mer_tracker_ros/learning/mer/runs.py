"""Training data: runs of the geometric tracker on simulated scenes, stored as the learned stage is shown them."""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.jobs import run_jobs
from mer_tracker_ros.messages import Query, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sim import recordings
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sim.truth import make_queries
from mer_tracker_ros.sync.measurements import Tick, Viewpoint, pyramid_of
from mer_tracker_ros.tracker import Tracker
from mer_tracker_ros.tracking.fusion.smoothing import Smoother
from mer_tracker_ros.tracking.mer.depth import DepthImage
from mer_tracker_ros.tracking.mer.geometry import Geometry
from mer_tracker_ros.tracking.mer.sightings import Describer, Sighting, View, Watcher

_FORMAT_VERSION = 1
_TRUTH_KEYS = ("t_ns", "ids", "xyz", "visible", "moving", "query_tick", "visible_in")


def make_runs(
    folder: Path,
    specs: dict[str, SceneSpec],
    rig: Rig | None,
    variants: int,
    workers: int | None,
    on_done: Callable[[str], None] = lambda name: None,
) -> None:
    """`scenes/` gets the recordings and `runs/` the runs. Those that the folder has are kept."""
    scenes = {name: recordings.scene_settings(spec, rig) for name, spec in specs.items()}
    run_jobs(recordings.simulate_scene, scenes, folder / "scenes", workers=workers)
    for variant in range(variants):
        shared = {"variant": variant, "version": _FORMAT_VERSION}
        jobs = {f"{name}.{variant}": {"name": name, **scene, **shared} for name, scene in scenes.items()}
        run_jobs(write_run, jobs, folder / "runs", workers=workers, on_done=on_done)


def write_run(settings: dict[str, Any], folder: Path) -> None:
    """Variant 0 is the scene as it is. The others ask for other points, and some use fewer cameras or no depth."""
    scene, variant = folder.parents[1] / "scenes" / settings["name"], settings["variant"]
    truth, cameras, use_depth, in_pixels = dict(np.load(scene / "truth.npz")), None, True, False
    if variant:
        spec = SceneSpec(**settings["scene"])
        rng = spec.rng(f"variant/{variant}")
        count = rng.integers(16, 64) if rng.random() < 0.12 else rng.integers(140, 260)
        spec = spec.changed({"moving_points": int(count), "still_points": 16})
        truth = Simulation(spec, recordings.rig_of(settings)).truth
        use_depth, in_pixels = rng.random() < 0.8, rng.random() < 0.1
        if not in_pixels and len(truth["cameras"]) > 3 and rng.random() < 0.3:
            kept = np.sort(rng.permutation(len(truth["cameras"]))[rng.integers(1, len(truth["cameras"]) // 2) :])
            cameras, truth["visible_in"] = truth["cameras"][kept].tolist(), truth["visible_in"][:, kept]
            truth["visible"] = np.asarray(truth["visible_in"].any(1))
    recording = open_recording(scene / "bag", cameras=cameras, use_depth=use_depth)
    # Images are stored once for all the runs of a scene.
    recorder = _Recorder(recording.rig, folder.parent / ".images" / settings["name"])
    queries: list[Query] = make_queries(truth, in_pixels=in_pixels)
    for _ in Tracker(recording.rig, queries=queries, learned=recorder).run(recording.messages()):
        pass
    names = truth["cameras"].tolist() if cameras is None else cameras
    streams = [
        names.index(c.name) for has in ("has_frames", "has_events") for c in recording.rig.cameras if getattr(c, has)
    ]
    truth["visible_in"] = truth["visible_in"][:, streams]
    np.savez(folder / "truth.npz", **{key: truth[key] for key in _TRUTH_KEYS})
    recorder.write(folder)


class _Recorder:
    """Arrays go end to end into one file, and the tree that holds them into JSON."""

    def __init__(self, rig: Rig, images: Path) -> None:
        self._watcher, self._images = Watcher(rig), images
        self._ticks: list[Any] = []
        self._bytes = bytearray()
        images.mkdir(parents=True, exist_ok=True)

    def __call__(self, tick: Tick, tracks: Tracks, describe: Describer) -> Tracks:
        sighting = self._watcher.watch(tick, tracks, describe)
        rest = sighting and (sighting.geometry, sighting.jump, [*map(self._lean, sighting.views)], sighting.streams)
        self._ticks.append(self._packed((astuple(tracks), rest)))
        return tracks

    def write(self, folder: Path) -> None:
        (folder / "arrays.bin").write_bytes(self._bytes)
        (folder / "ticks.json").write_text(json.dumps(self._ticks))

    def _lean(self, view: View) -> dict[str, Any]:
        images = self._stored(np.array(view.images) if view.is_events else view.images[0])
        depth = view.depth and view.depth._asdict() | {"depth_m": self._stored(view.depth.depth_m)}
        return view._asdict() | {"images": images, "depth": depth}

    def _stored(self, image: np.ndarray) -> str:
        path = self._images / f"{zlib.crc32(image.tobytes()):08x}{zlib.adler32(image.tobytes()):08x}.npy"
        if not path.exists():
            with replacing(path) as temporary, temporary.open("wb") as file:
                np.save(file, image)
        return f"{self._images.name}/{path.name}"

    def _packed(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self._bytes += bytes(-len(self._bytes) % 8) + value.tobytes()
            return {"at": len(self._bytes) - value.nbytes, "shape": value.shape, "dtype": value.dtype.str}
        if isinstance(value, dict):
            return {key: self._packed(entry) for key, entry in value.items()}
        return [self._packed(entry) for entry in value] if isinstance(value, tuple | list) else value


class Run:
    """Arrays stay on disk until they are used."""

    def __init__(self, folder: Path) -> None:
        self.name, self._images = folder.name, folder.parent / ".images"
        self.truth = dict(np.load(folder / "truth.npz"))
        stored = np.memmap(folder / "arrays.bin", mode="c")

        def unpacked(entry: dict[str, Any]) -> Any:
            return np.ndarray(entry["shape"], entry["dtype"], stored, entry["at"]) if "at" in entry else entry

        ticks = json.loads((folder / "ticks.json").read_text(), object_hook=unpacked)
        self.tracks, self._sightings = [Tracks(*fields) for fields, _ in ticks], [rest for _, rest in ticks]
        self.sighted = [tick for tick, rest in enumerate(self._sightings) if rest]

    @cached_property
    def smoothed(self) -> list[Tracks]:
        smoother = Smoother()
        return smoother.push(self.tracks) + smoother.finish()

    def sighting(self, tick: int) -> Sighting:
        geometry, jump, views, streams = self._sightings[tick]
        return Sighting(self.tracks[tick], Geometry(*geometry), jump, tuple(map(self._view, views)), streams)

    def replay(self) -> Iterator[tuple[Tracks, Sighting | None]]:
        for tick, tracks in enumerate(self.tracks):
            yield tracks, self._sightings[tick] and self.sighting(tick)

    def _view(self, fields: dict[str, Any]) -> View:
        image, depth = self._image(fields["images"]), fields["depth"]
        if depth:
            depth = DepthImage(
                depth["t_ns"], Viewpoint(*depth["viewpoint"]), self._image(depth["depth_m"]), depth["stride"]
            )
        images = tuple(image) if fields["is_events"] else pyramid_of(image)
        return View(**fields)._replace(images=images, depth=depth, viewpoint=Viewpoint(*fields["viewpoint"]))

    def _image(self, name: str) -> np.ndarray:
        return np.asarray(np.load(f"{self._images}/{name}", mmap_mode="c"))


def read_runs(folder: Path, names: Sequence[str], variants: int) -> list[Run]:
    return [Run(folder / "runs" / f"{name}.{variant}") for name in names for variant in range(variants)]
