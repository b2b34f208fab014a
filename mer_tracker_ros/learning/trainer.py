"""The trainer that every learned method shares: stages, optimizers, processes, checkpoints and curves."""

import csv
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.atomic import replacing

FORMAT_VERSION = 1
CHECKPOINT_NAME, CURVES_NAME = "checkpoint.safetensors", "curves.csv"
_WARM_UP, _COOL_DOWN = 0.02, 0.6  # shares of a stage
_WEIGHT_DECAY = 0.02

Losses = dict[str, Tensor]  # by name, already weighted; their sum is minimized
Episode = Callable[[np.random.Generator], Iterator[Losses]]


@dataclass(frozen=True)
class Stage:
    """An episode draws its data from the generator that it is given, and yields the losses of one or more steps.

    The weights change after each yield. Every process must yield equally often, and nothing may outlive an episode.
    """

    name: str
    episodes: int
    learning_rate: float
    parameters: Sequence[nn.Parameter]  # the others are frozen
    episode: Episode


class Team(NamedTuple):
    """This process among those that torchrun started."""

    rank: int
    size: int
    device: torch.device

    def wait(self) -> None:
        if self.size > 1:
            dist.barrier()

    def average(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor / self.size


@contextmanager
def joined_team(device: str) -> Iterator[Team]:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu or cuda, not {device!r}")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device here; use --device cpu")
    on_cuda = device != "cpu" and torch.cuda.is_available()
    own = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_cuda else torch.device("cpu")
    if on_cuda:
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > (gpus := torch.cuda.device_count()):
            raise InputError(f"each process needs a GPU, and there are {gpus}; start fewer, or use --device cpu")
        torch.cuda.set_device(own)
    if not dist.is_torchelastic_launched():
        yield Team(0, 1, own)
        return
    dist.init_process_group("nccl" if on_cuda else "gloo")
    try:
        yield Team(dist.get_rank(), dist.get_world_size(), own)
    finally:
        dist.destroy_process_group()


class Progress(NamedTuple):
    stage: str
    episode: int  # how many of the stage's are done
    losses: dict[str, float]  # means since the last report


class _Optimizer:
    """Muon for matrices and kernels, which small networks need far fewer steps with, and AdamW for the rest."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self._parameters = list(parameters)
        is_matrix = [p.ndim > 1 and min(len(p), p[0].numel()) >= 8 for p in parameters]
        # Muon takes only two axes, so it is given flat views of the same memory.
        self._views = [p.detach().view(len(p), -1) for p in parameters]
        matrices, others = ([v for v, m in zip(self._views, is_matrix, strict=True) if m == kind] for kind in (1, 0))
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, weight_decay=0, fused=True)]
        if matrices:
            self._parts.append(torch.optim.Muon(matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"))

    def step(self, loss: Tensor, learning_rate: float, team: Team) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        flat = team.average(torch.cat([gradient.flatten() for gradient in gradients]))
        if not (norm := flat.norm()).isfinite():
            raise InputError("training has diverged; start again with a lower --learning-rate")
        for view, gradient in zip(
            self._views, (flat / norm.clamp(min=1)).split([v.numel() for v in self._views]), strict=True
        ):
            view.grad = gradient.view_as(view)
        for part in self._parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"optimizer/{number}/{index}/{key}": value
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for number, part in enumerate(self._parts):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for name in tensors:
                if name.startswith(f"optimizer/{number}/"):
                    index, key = name.split("/")[2:]
                    state[int(index)][key] = tensors[name]
            part.load_state_dict({**part.state_dict(), "state": state})


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its record (settings, stage, episode and curves) and its tensors."""
    try:
        with safe_open(path, "pt") as file:
            record, names = json.loads((file.metadata() or {})["record"]), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, KeyError, ValueError):
        raise InputError(f"{path} is not a checkpoint of mer-tracker train") from None
    if record["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path} has format version {record['format_version']}; this program reads {FORMAT_VERSION}")
    return record, tensors


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    model.load_state_dict({name[len("model/") :]: tensors[name] for name in tensors if name.startswith("model/")})


def train(
    model: nn.Module,
    stages: Sequence[Stage],
    settings: Mapping[str, Any],
    folder: Path,
    team: Team,
    report_every: int = 25,
) -> Iterator[Progress]:
    """Carries on from the folder's checkpoint, and ends on the same weights as a run that was never stopped.

    `settings` are JSON values that decide the result, with a `seed`. Each report follows a checkpoint.
    """
    record, tensors = _resumed(folder, settings)
    if tensors:
        load_weights(model, tensors)
    for number, stage in list(enumerate(stages))[record["stage"] :]:
        model.requires_grad_(False)
        for parameter in stage.parameters:
            parameter.requires_grad_(True)
        optimizer, first, steps = _Optimizer(stage.parameters), 0, []
        if number == record["stage"]:
            first = record["episode"]
            optimizer.restore(tensors)
        for episode in range(first, stage.episodes):
            rng = np.random.default_rng([settings["seed"], number, episode, team.rank])
            torch.manual_seed(int(rng.integers(2**63)))
            for losses in stage.episode(rng):
                values = torch.stack(list(losses.values()))
                optimizer.step(values.sum(), stage.learning_rate * _schedule(episode, stage.episodes), team)
                steps.append(values.detach())
            if (episode + 1) % report_every and episode + 1 < stage.episodes:
                continue
            means = dict(zip(losses, team.average(torch.stack(steps).mean(0)).tolist(), strict=True))
            record["curves"] += [[stage.name, episode + 1, name, round(mean, 5)] for name, mean in means.items()]
            record, steps = record | {"stage": number, "episode": episode + 1}, []
            if team.rank == 0:
                _save(folder, record, {f"model/{k}": v for k, v in model.state_dict().items()} | optimizer.tensors())
            yield Progress(stage.name, episode + 1, means)


def _schedule(episode: int, episodes: int) -> float:
    return min((episode + 1) / math.ceil(_WARM_UP * episodes), 1, (episodes - episode) / (_COOL_DOWN * episodes))


def _resumed(folder: Path, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The folder's checkpoint, or an empty one. One that was made with other settings is refused."""
    if not (path := folder / CHECKPOINT_NAME).exists():
        return {
            "format_version": FORMAT_VERSION,
            "settings": dict(settings),
            "stage": 0,
            "episode": 0,
            "curves": [],
        }, {}
    record, tensors = read_checkpoint(path)
    for key, value in settings.items():
        if (stored := record["settings"].get(key, value)) != value:
            raise InputError(f"{path.parent} holds a run whose {key} is {stored}, not {value}; choose another folder")
    return record, tensors


def _save(folder: Path, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    with replacing(folder / CHECKPOINT_NAME) as temporary:
        save_file(
            {name: tensor.contiguous() for name, tensor in tensors.items()}, temporary, {"record": json.dumps(record)}
        )
    with replacing(folder / CURVES_NAME) as temporary, temporary.open("w", newline="") as file:
        csv.writer(file).writerows([("stage", "episode", "loss", "value"), *record["curves"]])
