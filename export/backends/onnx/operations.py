"""Adding operations and constants to an ONNX model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.model import Shape
from export.model.nodes import Constant

OPSET, IR_VERSION = 17, 8  # onnx's own defaults are newer than onnxruntime accepts


class Operations:
    """Each method gives the name of a value. It writes in place, since protobuf cannot copy more than 2 GB."""

    def __init__(self) -> None:
        self.model = onnx.ModelProto(
            ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)], producer_name="nmcil"
        )
        self.graph = self.model.graph  # the one that takes the operations
        self.graph.name = "nmcil"
        self._constants: set[str] = set()
        self._numbers: dict[str, list[float]] = {}
        self._count = count()

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        result = f"v{next(self._count)}"
        self.graph.node.append(helper.make_node(kind, inputs, [result], **attributes))
        return result

    def sum(self, values: list[str]) -> str:
        return reduce(lambda total, value: self("Add", total, value), values)

    def input(self, name: str, shape: Shape) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape]))
        return name

    def named(self, name: str, value: str) -> str:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        return name

    def output(self, name: str, value: str, shape: Shape, kind: int = TensorProto.FLOAT) -> None:
        self.graph.output.append(
            helper.make_tensor_value_info(self.named(name, value), kind, ["batch", *shape])
        )

    def shifted(self, past: str, steps: int, value: str) -> str:
        """The last `steps` values [batch, steps, ...], without the oldest and with this one."""
        newest = self("Unsqueeze", value, self.integers([1]))
        if steps == 1:
            return newest
        return self("Concat", self("Slice", past, *map(self.integers, ([1], [steps], [1]))), newest, axis=1)

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        """All of them belong to the main graph."""
        if name not in self._constants:
            self._constants.add(name)
            self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def integers(self, values: int | list[int]) -> str:
        name = f"index_{values}" if isinstance(values, int) else "_".join(["list", *map(str, values)])
        return self.constant(name, np.array(values, np.int64))

    def number(self, name: str, value: Constant, owner: str = "") -> str:
        """Layers that agree share a number, and the others get `threshold_2` and so on. An array is its owner's."""
        if isinstance(value, np.ndarray):
            return self.constant(f"{owner}.{name}", value)
        if value not in (values := self._numbers.setdefault(name, [])):
            values.append(value)
        index = values.index(value)
        return self.constant(f"{name}_{index + 1}" if index else name, np.float32(value))

    @contextmanager
    def subgraph(self, name: str) -> Iterator[onnx.GraphProto]:
        outer, self.graph = self.graph, onnx.GraphProto(name=name)
        yield self.graph
        self.graph = outer
