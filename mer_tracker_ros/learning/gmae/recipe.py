"""Video-GMAE's stages of training."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from mer_tracker_ros.jobs import run_jobs
from mer_tracker_ros.learning.gmae.footage import (
    Footage,
    recording_jobs,
    simulation_jobs,
    write_recorded,
    write_simulated,
)
from mer_tracker_ros.learning.gmae.model import Model
from mer_tracker_ros.learning.gmae.network import CLIP_FRAMES
from mer_tracker_ros.learning.gmae.readout import Readout
from mer_tracker_ros.learning.gmae.splatting import colour_error, gap_error, render, shrunk
from mer_tracker_ros.learning.settings import TrainSettings
from mer_tracker_ros.learning.trainer import Episode, Losses, Stage

_LENGTHS = (4, 4, 8, CLIP_FRAMES)  # of an episode's clips; short ones keep Gaussians within reach of their gradient


class Gmae:
    def __init__(self, settings: TrainSettings) -> None:
        self._settings, self.model = settings, Model(settings.size)
        side = self.model.size.side
        self._jobs = recording_jobs(settings.videos, side) if settings.videos else simulation_jobs(settings.clips, side)
        self.clip_count = max(len(self._jobs), dist.get_world_size() if dist.is_initialized() else 1)

    def make_clips(self, folder: Path, workers: int | None, on_done: Callable[[str], None]) -> None:
        work = write_recorded if self._settings.videos else write_simulated
        run_jobs(work, self._jobs, folder, workers=workers, on_done=on_done)

    def read_clips(self, folder: Path, indices: Sequence[int]) -> Footage:
        """Clips stay on disk, so every process draws from all of them."""
        return Footage([folder / name for name in self._jobs], self.model.device)

    def stages(self, clips: Callable[[], Footage]) -> list[Stage]:
        """The readout needs labels, so the user's videos serve only for pretraining."""
        settings, model, readout = self._settings, self.model, self.model.readout

        def stage(name: str, share: float, pace: float, parameters: Iterable[nn.Parameter], episode: Episode) -> Stage:
            episodes = math.ceil(share * settings.episodes)
            return Stage(name, episodes, pace * settings.learning_rate, list(parameters), episode)

        def pretrain(rng: np.random.Generator) -> Iterator[Losses]:
            model.decoder.use_residuals(settings.residuals)
            return pretraining_losses(model, clips(), settings.batch, rng)

        def finetune(rng: np.random.Generator) -> Iterator[Losses]:
            readout.is_trained.fill_(True)
            return readout_losses(readout, clips(), settings.batch, rng)

        def frozen(rng: np.random.Generator) -> Iterator[Losses]:
            readout.encoder.load_state_dict(model.encoder.state_dict())
            return finetune(rng)

        stages = [
            stage("pretrain", 1, 1, [*model.encoder.parameters(), *model.decoder.parameters()], pretrain),
            stage("readout", 0.4, 1, readout.own_parameters(), frozen),
            stage("finetune", 0.6, 0.5, readout.parameters(), finetune),
        ]
        return stages[:1] if settings.videos else stages

    def export(self, folder: Path) -> None:
        self.model.save(folder, self._settings.model_dump(include={"method", "size"}))


def pretraining_losses(model: Model, footage: Footage, batch: int, rng: np.random.Generator) -> Iterator[Losses]:
    for length in _LENGTHS:
        frames = footage.batch(rng, math.ceil(batch / length), length).frames
        kept = model.encoder.choose_patches(length).to(frames.device)
        pictures = render(model.decoder(model.encoder(frames, kept)).projected(), model.size.drawn_side)
        error = colour_error(pictures, shrunk(frames, model.size.drawn_side))
        yield {"colour": 10 * error, "gaps": 10 * gap_error(pictures[:, 0])}


def readout_losses(readout: Readout, footage: Footage, batch: int, rng: np.random.Generator) -> Iterator[Losses]:
    for length in _LENGTHS[2:]:
        frames, tracks = footage.batch(rng, math.ceil(batch / length), length, labelled=True)
        places, logits = readout(frames, tracks[:, 0, :, :2])
        counted, seen = tracks[:, :1, :, 2], tracks[:, 1:, :, 2]
        error_px = 128 * ((places - tracks[:, 1:, :, :2]).square().sum(-1) + 1e-6).sqrt()
        yield {
            "place": (counted * (0.2 + 0.8 * seen) * (error_px / 2).log1p()).mean(),
            "visibility": (counted * F.binary_cross_entropy_with_logits(logits, seen, reduction="none")).mean(),
        }
