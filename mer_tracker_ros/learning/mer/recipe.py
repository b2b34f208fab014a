"""MER-Tracker's training, of a base or of a LoRA adapter on the shipped base, and its exported files."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from mer_tracker_ros.errors import InputError, missing_extra
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.learning.export import export_network
from mer_tracker_ros.learning.mer.model import PAPER, SMALL, MerModel, Refiner
from mer_tracker_ros.learning.mer.rollouts import episode_losses
from mer_tracker_ros.learning.mer.runs import Run, make_runs, read_runs
from mer_tracker_ros.learning.settings import TrainSettings
from mer_tracker_ros.learning.trainer import Losses, Stage
from mer_tracker_ros.sim.own_rig import read_rig
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sim.suites import suite
from mer_tracker_ros.tracking.mer import weights
from mer_tracker_ros.tracking.mer.cloud import token_shapes
from mer_tracker_ros.tracking.mer.nodes import input_shapes
from mer_tracker_ros.tracking.mer.summary import BASES, SUMMARY_CUES

_RANK, _LORA_ALPHA = 2, 4
_ADAPTED = r"(frames|events)\.head\.(first|second|out)|refiner\.(begin|recall|last|layers\.\d+\.(query|read|up|down))"
_SHARE_OF_EPISODES = {"base": 0.25, "adapter": 0.025}


class Mer:
    def __init__(self, settings: TrainSettings) -> None:
        self._settings, self._rig = settings, None
        self.model = MerModel(SMALL if settings.size == "small" else PAPER)
        if settings.adapt_to:
            self._rig = read_rig(Path(settings.adapt_to).expanduser(), SceneSpec().width, SceneSpec().height)
            if self._rig.dimensions != 3 or not any(camera.has_frames for camera in self._rig.cameras):
                raise InputError(f"{settings.adapt_to}: the learned fusion needs a rig with frames that tracks in 3D")
            self._add_lora()
        self._specs = suite("train", settings.scenes, rig=self._rig)

    def _add_lora(self) -> None:
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ImportError:
            raise missing_extra("an adapter", "train") from None
        self.model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.shipped_base().items()})
        inject_adapter_in_model(LoraConfig(r=_RANK, lora_alpha=_LORA_ALPHA, target_modules=_ADAPTED), self.model)

    @property
    def clip_count(self) -> int:
        return len(self._specs) * self._settings.variants

    def make_clips(self, folder: Path, workers: int | None, on_done: Callable[[str], None]) -> None:
        make_runs(folder, self._specs, self._rig, self._settings.variants, workers, on_done)

    def read_clips(self, folder: Path, indices: Sequence[int]) -> list[Run]:
        runs = read_runs(folder, list(self._specs), self._settings.variants)
        return [runs[index] for index in indices]

    def stages(self, clips: Callable[[], list[Run]]) -> list[Stage]:
        settings, name = self._settings, "adapter" if self._rig else "base"
        parameters = [p for key, p in self.model.named_parameters() if "lora_" in key or not self._rig]
        episodes = math.ceil(_SHARE_OF_EPISODES[name] * settings.episodes)

        def episode(rng: np.random.Generator) -> Iterator[Losses]:
            return episode_losses(self.model, clips(), settings.batch, rng)

        return [Stage(name, episodes, settings.learning_rate, parameters, episode)]

    def export(self, folder: Path) -> None:
        if self._rig:
            _save(folder / weights.ADAPTER_NAME, _adapter(self.model))
            return
        model, size = self.model, self.model.size
        _save(folder / weights.BASE_NAME, {name: tensor.numpy() for name, tensor in model.state_dict().items()})
        for name, encoder in (("frames", model.frames), ("events", model.events)):
            path = folder / f"mer_{name}.onnx"
            export_network(path, encoder, type(encoder).forward, input_shapes(name), ["nodes", "is_right"])
        whole = {"bases": (BASES, 3), "cues": (SUMMARY_CUES,), "memory": (size.width,)}
        for name, times in (("causal", 2), ("full", 3)):
            call, inputs = partial(Refiner.forward, is_full=name == "full"), token_shapes(times, size.node) | whole
            outputs = ["shift", "rate", "verdict", "next_memory"]
            export_network(folder / f"mer_{name}.onnx", model.refiner, call, inputs, outputs)


def _adapter(model: nn.Module) -> dict[str, np.ndarray]:
    arrays = {"format_version": np.array(weights.FORMAT_VERSION), "base": np.array(weights.base_digest())}
    state = model.state_dict()
    for key in (key for key in state if ".lora_A." in key):
        factors = [state[key], _LORA_ALPHA / _RANK * state[key.replace("lora_A", "lora_B")].T]
        arrays[f"{key.partition('.lora_A.')[0]}.weight"] = torch.cat(factors, 1).numpy()
    return arrays


def _save(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with replacing(path) as temporary:
        np.savez(temporary, **arrays)  # type: ignore[arg-type]
