"""All of Video-GMAE's networks together, their file, and what they make of one clip."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.learning.gmae.gaussians import Splats
from mer_tracker_ros.learning.gmae.network import SIZES, Decoder, Encoder
from mer_tracker_ros.learning.gmae.readout import Readout
from mer_tracker_ros.learning.gmae.refinement import refined
from mer_tracker_ros.learning.gmae.zero_shot import follow
from mer_tracker_ros.learning.trainer import FORMAT_VERSION, load_weights, read_checkpoint
from mer_tracker_ros.networks import SHIPPED

FILE_NAME = "gmae.safetensors"
# Points [N, 2] of a clip's first frame give places [T - 1, N, 2] in the other frames, and whether they are seen there.
Follower = Callable[[Tensor], tuple[Tensor, Tensor]]


class Model(nn.Module):
    def __init__(self, size: str) -> None:
        super().__init__()
        self.size = SIZES[size]
        self.encoder, self.decoder, self.readout = Encoder(self.size), Decoder(self.size), Readout(self.size)

    @classmethod
    def load(cls, folder: str = "") -> "Model":
        """The shipped weights, or those of a finished run. They go to CUDA where torch has it."""
        path = Path(folder).expanduser() if folder else SHIPPED
        if not (path := path / FILE_NAME if path.is_dir() else path).is_file():
            raise InputError(f"there is no {path}; weights are a folder that mer-tracker train --method gmae finished")
        record, tensors = read_checkpoint(path)
        try:
            model = cls(record["settings"]["size"])
            load_weights(model, tensors)
        except (KeyError, RuntimeError):
            raise InputError(f"{path} does not hold the weights of a gmae tracker") from None
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval().requires_grad_(False)

    def save(self, folder: Path, settings: dict[str, Any]) -> None:
        """As a checkpoint without the optimizer, so that training can start from it."""
        record = json.dumps({"format_version": FORMAT_VERSION, "settings": settings})
        with replacing(folder / FILE_NAME) as temporary:
            save_file(
                {f"model/{name}": value for name, value in self.state_dict().items()}, temporary, {"record": record}
            )

    def splats(self, frames: Sequence[np.ndarray], refine: bool) -> Splats:
        """The moving Gaussians of up to 16 frames at the network's size."""
        clip = self._clip(frames)
        splats = self.decoder(self.encoder(clip)).projected().at(0)
        return refined(splats, clip[0]) if refine else splats

    def follower(self, frames: Sequence[np.ndarray], mode: str) -> Follower:
        """The mode is one of `Config.gmae`."""
        if mode != "readout":
            return partial(follow, self.splats(frames, mode == "refined"))

        def read(points: Tensor) -> tuple[Tensor, Tensor]:
            places, logits = self.readout(self._clip(frames), points[None])
            return places[0], (logits[0] > 0) & (places[0].abs() <= 1).all(-1)

        return read

    @property
    def device(self) -> torch.device:
        return self.encoder.places.device

    def _clip(self, frames: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.array(frames)).to(self.device)[None] / 255
