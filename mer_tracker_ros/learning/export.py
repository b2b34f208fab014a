"""From torch to ONNX files, which tracking runs without torch."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.networks import FORMAT_VERSION


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, call: Callable[..., Tensor | tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.owner, self._call = owner, call

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self._call(self.owner, *inputs)


def export_network(
    path: Path,
    owner: nn.Module,
    call: Callable[..., Tensor | tuple[Tensor, ...]],
    inputs: Mapping[str, Sequence[int]],
    outputs: Sequence[str],
) -> None:
    """Writes `call(owner, *inputs)`. The inputs' shapes leave out the first axis, which may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own insides
        program = torch.onnx.export(
            _Call(owner, call).eval(),
            tuple(torch.ones(3, *shape) for shape in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple({0: "points"} for _ in inputs),),
            opset_version=18,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.helper.set_model_props(model, {"format_version": str(FORMAT_VERSION)})
    with replacing(path) as temporary:
        onnx.save(model, temporary)
