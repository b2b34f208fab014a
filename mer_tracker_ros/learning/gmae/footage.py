"""Video to learn from, shrunk to the network's size and kept on disk: the user's own, or simulated and labelled."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.bag_files import in_natural_order, is_bag
from mer_tracker_ros.io.files.camera_files import images_in
from mer_tracker_ros.io.files.frame_files import VIDEO_SUFFIXES, Images
from mer_tracker_ros.io.recording import take_inventory
from mer_tracker_ros.learning.gmae.network import CLIP_FRAMES
from mer_tracker_ros.learning.gmae.simulated import HEIGHT, WIDTH, simulated_clip
from mer_tracker_ros.messages import Frame
from mer_tracker_ros.sim.spec import GENERATOR_VERSION

_FORMAT_VERSION = 1
_POINTS = 64  # of each clip in a batch
_PIECE_FRAMES = 1024


Jobs = dict[str, dict[str, Any]]


def network_frame(image: np.ndarray, side: int) -> np.ndarray:
    small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small


def simulation_jobs(count: int, side: int) -> Jobs:
    shared = {"side": side, "version": [_FORMAT_VERSION, GENERATOR_VERSION]}
    return {f"layers-{side}-{seed:05d}": {"seed": seed, **shared} for seed in range(count)}


def recording_jobs(paths: Sequence[str], side: int) -> Jobs:
    """A folder of videos stands for each of them. A job's name changes when its files do."""
    jobs = {}
    for path in (Path(text).expanduser().resolve(strict=True) for text in paths):
        inside = [file for file in path.iterdir() if not file.name.startswith(".")] if path.is_dir() else []
        videos = in_natural_order(file for file in inside if file.suffix.lower() in VIDEO_SUFFIXES)
        for source in videos if videos and not is_bag(path) else [path]:
            files = sorted(filter(Path.is_file, inside)) if source.is_dir() else [source]
            state = [source, side, _FORMAT_VERSION, *((file.stat().st_size, file.stat().st_mtime_ns) for file in files)]
            digest = hashlib.sha256(ascii(state).encode()).hexdigest()[:8]
            jobs[f"{source.name[:40]}-{digest}"] = {"path": str(source), "side": side}
    return jobs


def write_recorded(settings: dict[str, Any], folder: Path) -> None:
    pieces, numbers = defaultdict[str, list[np.ndarray]](list), itertools.count()

    def save(camera: str) -> None:
        if len(frames := pieces.pop(camera)) >= CLIP_FRAMES:
            np.save(folder / f"frames-{next(numbers):05d}.npy", np.array(frames))

    for camera, image in _images(Path(settings["path"])):
        pieces[camera].append(network_frame(image, settings["side"]))
        if len(pieces[camera]) == _PIECE_FRAMES:
            save(camera)
    for camera in list(pieces):
        save(camera)
    if not next(numbers):
        raise InputError(f"no camera of {settings['path']} has the {CLIP_FRAMES} frames that a clip takes")


def _images(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """With their cameras' names. Neither times nor calibration are needed."""
    if path.is_dir() and not is_bag(path) and (files := images_in(path)):
        return (("", image) for _, image in Images(files).images(range(len(files)), colour=True))
    inventory = take_inventory(path, None, None, False, 0, None)
    cameras = [camera for camera in inventory.cameras if camera.has_frames]
    messages = replace(inventory, cameras=cameras).unplaced().messages(colour=True) if cameras else ()
    return ((message.camera, message.image) for message in messages if isinstance(message, Frame))


def write_simulated(settings: dict[str, Any], folder: Path) -> None:
    frames, truth = simulated_clip(settings["seed"], (settings["side"], settings["side"]))
    places = (2 * truth["uv"][:, 0] + 1) / (WIDTH, HEIGHT) - 1
    np.save(folder / "frames.npy", frames)
    np.save(folder / "tracks.npy", np.dstack([places, truth["visible"]]).astype(np.float32))


class Batch(NamedTuple):
    frames: Tensor  # [B, T, side, side, 3]
    tracks: Tensor  # [B, T, N, 3]: the place, and 1 where it is seen; without labels N is 0


class Footage:
    def __init__(self, folders: Sequence[Path], device: torch.device) -> None:
        self._files = [file for folder in folders for file in sorted(folder.glob("frames*.npy"))]
        lengths = np.array([len(np.load(file, mmap_mode="r")) for file in self._files])
        self._shares, self._device = lengths / lengths.sum(), device

    def batch(self, rng: np.random.Generator, clips: int, length: int, labelled: bool = False) -> Batch:
        """Each clip is played either way, mirrored and turned at random, and has its colours swapped."""
        drawn = [self._clip(rng, length, labelled) for _ in range(clips)]
        frames, tracks = (torch.from_numpy(np.array(part)).to(self._device) for part in zip(*drawn, strict=True))
        return Batch(frames / 255, tracks)

    def _clip(self, rng: np.random.Generator, length: int, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
        file = self._files[rng.choice(len(self._files), p=self._shares)]
        video = np.load(file, mmap_mode="r")
        times = (rng.integers(len(video) - length + 1) + np.arange(length))[:: rng.choice([1, -1])]
        frames, tracks = video[times][..., rng.permutation(3)], np.zeros((length, 0, 3), np.float32)
        if labelled:
            tracks = np.load(file.with_name("tracks.npy"))[times]
            tracks = tracks[:, np.argsort(-tracks[0, :, 2] + 0.5 * rng.random(tracks.shape[1]))[:_POINTS]]
        for _ in range(rng.integers(4)):
            frames, tracks = np.rot90(frames, axes=(1, 2)), tracks[..., [1, 0, 2]] * np.array([1, -1, 1], np.float32)
        if rng.random() < 0.5:
            frames, tracks = frames[:, :, ::-1], tracks * np.array([-1, 1, 1], np.float32)
        return frames, tracks
