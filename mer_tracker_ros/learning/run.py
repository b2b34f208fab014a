"""One training run, from data to exported networks."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.learning.blinktrack.recipe import BlinkTrack
from mer_tracker_ros.learning.gmae.recipe import Gmae
from mer_tracker_ros.learning.mer.recipe import Mer
from mer_tracker_ros.learning.settings import TrainSettings
from mer_tracker_ros.learning.trainer import (
    CHECKPOINT_NAME,
    Stage,
    joined_team,
    load_weights,
    read_checkpoint,
    train,
)
from mer_tracker_ros.networks import SHIPPED


class Method(Protocol):
    """A learned method. It is made from the settings, with fresh weights."""

    @property
    def model(self) -> torch.nn.Module: ...

    @property
    def clip_count(self) -> int: ...

    def make_clips(self, folder: Path, workers: int | None, on_done: Callable[[str], None]) -> None: ...

    def read_clips(self, folder: Path, indices: Sequence[int]) -> Any: ...

    def stages(self, clips: Callable[[], Any]) -> Sequence[Stage]: ...

    def export(self, folder: Path) -> None: ...


METHODS: dict[str, Callable[[TrainSettings], Method]] = {"blinktrack": BlinkTrack, "mer": Mer, "gmae": Gmae}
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
        torch.manual_seed(settings.seed)
        method = METHODS[settings.method](settings)
        if (count := method.clip_count) < team.size:
            raise InputError(f"{team.size} processes need at least as many clips, not {count}")
        identity = settings.model_dump() | {"start_from": start_from and _load_start(method, settings, start_from)}
        data, made = data or folder / "clips", itertools.count(1)

        @cache
        def clips() -> Any:
            """Made at the first episode, so that bad settings are refused at once."""
            if team.rank == 0:
                method.make_clips(data, workers, lambda _: report("clips", next(made), count, {}))
            team.wait()
            return method.read_clips(data, range(count * team.rank // team.size, count * (team.rank + 1) // team.size))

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
    if settings.method == "gmae" and path == Path("shipped") and not path.exists():
        path = SHIPPED / "gmae.safetensors"
    path = path / CHECKPOINT_NAME if path.is_dir() else path
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    record, tensors = read_checkpoint(path)
    theirs = record["settings"]["method"], record["settings"]["size"]
    if theirs != (settings.method, settings.size):
        raise InputError(f"{path} is of {theirs[0]} at size {theirs[1]}, not {settings.method} at size {settings.size}")
    if bool(record["settings"].get("adapt_to")) != bool(settings.adapt_to):
        raise InputError(f"{path}: an adapter can only start from an adapter, and a base from a base")
    load_weights(method.model, tensors)
    return digest
