"""Trained networks, as ONNX files. ONNX Runtime is imported only when one is loaded."""

import os
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.halves import Halves

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"
_BATCH = 16  # rows; more would spill from the cache


class Network:
    """Inputs and outputs are float32, with a row for each point. Batches of rows run on two threads."""

    def __init__(
        self, name: str, folder: str = "", replaced: Mapping[str, np.ndarray] | None = None, batch: int = _BATCH
    ) -> None:
        """`replaced` are weights, by name, to use in place of the file's."""
        path = (Path(folder).expanduser() if folder else SHIPPED) / f"{name}.onnx"
        if not path.is_file():
            raise InputError(f"there is no {path}; weights are a folder that mer-tracker train has finished")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._batch = batch
        # ONNX Runtime does not copy these, so they must be kept.
        self._replaced = {key: onnxruntime.OrtValue.ortvalue_from_numpy(a) for key, a in (replaced or {}).items()}
        for key, value in self._replaced.items():
            options.add_initializer(key, value)
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"cannot load {path}: {error}") from None
        version = self._session.get_modelmeta().custom_metadata_map.get("format_version")
        if version != str(FORMAT_VERSION):
            raise InputError(f"{path} has format version {version}; this program reads {FORMAT_VERSION}")
        # These networks' layers are too small for ONNX Runtime's own threads to share.
        self._halves = Halves(batch // 2)
        self.shapes: dict[str, list[int]] = {entry.name: entry.shape[1:] for entry in self._session.get_inputs()}

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """There must be at least one row."""

        def run(first: int, end: int) -> list[list[np.ndarray]]:
            count = -(-(end - first) // self._batch)
            batches = pairwise(first + (end - first) * k // count for k in range(count + 1))
            return [self._session.run(None, {name: rows[a:b] for name, rows in inputs.items()}) for a, b in batches]

        results = [batch for half in self._halves.run(run, len(next(iter(inputs.values())))) for batch in half]
        return results[0] if len(results) == 1 else [np.concatenate(parts) for parts in zip(*results, strict=True)]
