"""One training run, from data to exported networks."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import torch

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.learning.blinktrack.recipe import BlinkTrack
from mer_tracker_ros.learning.clips import Clips, make_clips
from mer_tracker_ros.learning.settings import TrainSettings
from mer_tracker_ros.learning.trainer import (
    CHECKPOINT_NAME,
    Stage,
    joined_team,
    load_weights,
    read_checkpoint,
    train,
)


class Method(Protocol):
    """A learned method. It is made from the settings, with fresh weights."""

    model: torch.nn.Module

    def stages(self, clips: Callable[[], Clips]) -> Sequence[Stage]: ...

    def export(self, folder: Path) -> None: ...


METHODS: dict[str, Callable[[TrainSettings], Method]] = {"blinktrack": BlinkTrack}
# Told a task's name, how much of it is done, how much there is, and the latest losses.
Reporter = Callable[[str, int, int, dict[str, float]], None]


def run_training(
    settings: TrainSettings,
    folder: Path,
    *,
    data: Path | None = None,
    start_from: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    report: Reporter = lambda task, done, total, losses: None,
) -> bool:
    """Whether this is the leading process, which alone reports and writes."""
    with joined_team(device) as team:
        if settings.clips < team.size:
            raise InputError(f"{team.size} processes need at least as many clips, not {settings.clips}")
        torch.manual_seed(settings.seed)
        method = METHODS[settings.method](settings)
        identity = settings.model_dump() | {"start_from": start_from and _load_start(method, settings, start_from)}
        data, made = data or folder / "clips", itertools.count(1)

        @cache
        def clips() -> Clips:
            """Made at the first episode, so that bad settings are refused at once."""
            count = settings.clips
            if team.rank == 0:
                make_clips(data, count, settings.clip_width, workers, lambda _: report("clips", next(made), count, {}))
            team.wait()
            return Clips(data, range(count * team.rank // team.size, count * (team.rank + 1) // team.size))

        method.model.to(team.device)
        stages = _chosen(method.stages(clips), settings.stages)
        totals = {stage.name: stage.episodes for stage in stages}
        for stage, episode, losses in train(method.model, stages, identity, folder, team):
            if team.rank == 0:
                report(stage, episode, totals[stage], losses)
        if team.rank == 0:
            method.model.cpu().eval()
            method.export(folder)
        return team.rank == 0


def _chosen(stages: Sequence[Stage], names: str) -> Sequence[Stage]:
    wanted, known = names.lower().replace(",", " ").split(), [stage.name for stage in stages]
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"there is no stage {unknown[0]!r}; the stages are {', '.join(known)}")
    return [stage for stage in stages if stage.name in wanted or not wanted]


def _load_start(method: Method, settings: TrainSettings, path: Path) -> str:
    """Gives a digest of the checkpoint."""
    path = path / CHECKPOINT_NAME if path.is_dir() else path
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    record, tensors = read_checkpoint(path)
    theirs = record["settings"]["method"], record["settings"]["size"]
    if theirs != (settings.method, settings.size):
        raise InputError(f"{path} is of {theirs[0]} at size {theirs[1]}, not {settings.method} at size {settings.size}")
    load_weights(method.model, tensors)
    return digest
