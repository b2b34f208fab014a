"""BlinkTrack's stages of training, and its exported networks."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torch import Tensor, nn

from mer_tracker_ros.learning.blinktrack import event_module, image_module
from mer_tracker_ros.learning.blinktrack.clips import Clips, make_clips
from mer_tracker_ros.learning.blinktrack.event_module import EventModule
from mer_tracker_ros.learning.blinktrack.image_module import ImageModule
from mer_tracker_ros.learning.blinktrack.layers import Measurement
from mer_tracker_ros.learning.blinktrack.rollouts import event_losses, image_losses
from mer_tracker_ros.learning.export import export_network
from mer_tracker_ros.learning.settings import TrainSettings
from mer_tracker_ros.learning.trainer import Episode, Stage
from mer_tracker_ros.tracking.blinktrack.patches import SPACINGS_PX


class BlinkTrack:
    def __init__(self, settings: TrainSettings) -> None:
        self._settings, is_small = settings, settings.size == "small"
        self.events = EventModule(event_module.SMALL if is_small else event_module.PAPER)
        self.images = ImageModule(image_module.SMALL if is_small else image_module.PAPER)
        self.model: nn.Module = nn.ModuleDict({"events": self.events, "images": self.images})
        self.clip_count = settings.clips

    def make_clips(self, folder: Path, workers: int | None, on_done: Callable[[str], None]) -> None:
        make_clips(folder, self.clip_count, self._settings.clip_width, workers, on_done)

    def read_clips(self, folder: Path, indices: Sequence[int]) -> Clips:
        return Clips(folder, indices)

    def stages(self, clips: Callable[[], Clips]) -> list[Stage]:
        """The paper's three, and one in which the whole event module learns through the filter."""
        settings, head = self._settings, set(self.events.uncertainty.parameters())
        whole = list(self.events.parameters())

        def events(with_filter: bool) -> Episode:
            return lambda rng: event_losses(self.events, clips(), settings.batch, with_filter, rng)

        def stage(name: str, share: float, parameters: Iterable[nn.Parameter], episode: Episode) -> Stage:
            return Stage(name, math.ceil(share * settings.episodes), settings.learning_rate, list(parameters), episode)

        return [
            stage("displacement", 0.1, (p for p in whole if p not in head), events(False)),
            stage("uncertainty", 0.02, (p for p in whole if p in head), events(True)),
            stage("joint", 0.8, whole, events(True)),
            stage(
                "image",
                1,
                self.images.parameters(),
                lambda rng: image_losses(self.images, clips(), settings.batch, rng),
            ),
        ]

    def export(self, folder: Path) -> None:
        events, images, levels, found = self.events, self.images, len(SPACINGS_PX), ["shift", "doubt", "cov"]
        side, small, large = events.size.side, images.size.reference_side, images.size.search_side
        for name, module, shape in (("event", events, (1, side, side)), ("image", images, (levels, small, small))):
            path = folder / f"blinktrack_{name}_reference.onnx"
            export_network(path, module, type(module).encode, {"grey": shape}, ["reference"])
        inputs = {"events": [events.size.planes, side, side], "reference": [events.reference_length], "context": [3]}
        inputs["state"] = [sum(events.state_lengths)]
        export_network(
            folder / "blinktrack_event.onnx",
            events,
            _event_step,
            inputs,
            [*found, *(f"rate_{name}" for name in found), "next_state"],
        )
        reference = [images.reference_length]
        inputs = {"grey": [levels, large, large], "anchor": reference, "latest": reference, "context": [4]}
        export_network(folder / "blinktrack_image.onnx", images, _image_step, inputs, found)


def _outputs(found: Measurement) -> tuple[Tensor, ...]:
    return found.shift, found.doubt_logit.sigmoid(), found.cov


def _event_step(module: EventModule, *inputs: Tensor) -> tuple[Tensor, ...]:
    found, rate, state = module(*inputs)
    return *_outputs(found), *_outputs(rate), state


def _image_step(module: ImageModule, *inputs: Tensor) -> tuple[Tensor, ...]:
    return _outputs(module(*inputs))
