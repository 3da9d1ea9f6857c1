"""ONNX files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from export.formats.metadata import KEY, Metadata, digest, parse_metadata
from export.formats.onnx_graph import onnx_model
from export.lowering import INPUT, Lowered
from export.trace import Trace, frames
from nmcil.errors import InputError

MAX_EMBEDDED_BYTES = 2_000_000_000  # a protobuf message ends at 2 GiB


class OnnxFile:
    """An ONNX file that nmcil wrote."""

    def __init__(self, path: Path, dt: float | None = None) -> None:
        self.path = path
        with self._reading():
            model = onnx.load(path, "protobuf", load_external_data=False)
        metadata = parse_metadata({entry.key: entry.value for entry in model.metadata_props}.get(KEY), path)
        if metadata is None:
            raise InputError(
                f"{path} has no nmcil metadata: it is cut short, or not from nmcil. Use `nmcil export`."
            )
        self.metadata, self.dt, self.neurons = metadata, metadata.dt, metadata.neurons
        self.input_shape, self.outputs = metadata.input.shape, len(metadata.class_names)
        if [_shape(value) for value in model.graph.output[:1]] != [[self.outputs]]:
            raise InputError(f"The graph in {path} does not fit its nmcil metadata. Export the file again.")
        self._membranes = {value.name: _shape(value) for value in model.graph.input[1:]}

    @staticmethod
    def write(graph: Lowered, metadata: Metadata, path: Path) -> None:
        model = onnx_model(graph, metadata.streaming)
        model.metadata_props.add(key=KEY, value=metadata.sealed(_digests(model)).model_dump_json())
        large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_EMBEDDED_BYTES
        if large:
            for tensor in model.graph.initializer:
                if tensor.name.endswith(".weight"):
                    onnx.external_data_helper.set_external_data(tensor, f"{path.name}.data")
        onnx.save(model, path, "protobuf")
        if large:
            shutil.copymode(path, f"{path}.data")  # onnx makes it private

    @staticmethod
    def expected_digests(graph: Lowered, metadata: Metadata) -> dict[str, str]:
        return _digests(onnx_model(graph, metadata.streaming))

    def digests(self) -> dict[str, str]:
        with self._reading():  # a tensor may hold too few bytes for its shape
            return _digests(self.load())

    def load(self) -> onnx.ModelProto:
        with self._reading():
            return onnx.load(self.path, "protobuf")

    def trace(self, x: np.ndarray, steps: int | None, session: Any = None) -> Trace:
        """Runs the file in onnxruntime, or in another `session` with the same `run`."""
        session = session or self._session
        with self._reading():
            if not self.metadata.streaming:
                return Trace(session.run(None, {INPUT: x.astype(np.float32)})[0][:, None])
            state = {name: np.zeros((len(x), *shape), np.float32) for name, shape in self._membranes.items()}
            outputs = []
            for frame in frames(x, steps):
                logits, *membranes = session.run(None, {INPUT: frame, **state})
                state = dict(zip(state, membranes, strict=True))
                outputs.append(logits)
        return Trace(np.stack(outputs, axis=1))

    @cached_property
    def _session(self) -> Any:
        import onnxruntime
        import torch

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors come as exceptions too
        options.intra_op_num_threads = torch.get_num_threads()
        with self._reading():
            return onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError):
            raise
        except Exception as error:  # protobuf, onnx and onnxruntime share no narrower class
            raise InputError(
                f"{self.path} is damaged, or is not an ONNX file ({str(error)[:200]}). Export it again."
            ) from None


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """Without the batch axis."""
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]]


def _digests(model: onnx.ModelProto) -> dict[str, str]:
    """A hash of each constant, and one of the operations."""
    constants = {tensor.name: digest(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    parts = [*model.graph.input, *model.graph.node, *model.graph.output]
    return constants | {"the operations": digest(*(part.SerializeToString().hex() for part in parts))}
