"""The graph of an ONNX file that nmcil wrote."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from export.model import INPUT, Conv, Dense, Graph, Neuron, Node, Pool, Shape, Sum
from export.model.storing import deserialise_graph


def import_onnx(model: onnx.ModelProto, input_shape: Shape) -> Graph:
    """From export format 3 on, the file lists its nodes, and their arrays are its constants."""
    if not model.graph.doc_string:
        return _import_unrolled(model, input_shape)
    entries = json.loads(model.graph.doc_string)
    arrays = {f"layers.{tensor.name}": numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for entry in entries:
        if "step" in entry:
            weight = f"layers.{entry['name']}.weight"
            arrays[weight] = arrays[weight] * np.float32(entry["step"])
    return deserialise_graph(entries, arrays)


def _import_unrolled(model: onnx.ModelProto, input_shape: Shape) -> Graph:
    """Reads backwards from the logits of the last step. Only synapses have kept their names."""
    reader = _Reader(model, input_shape)
    logits = reader.makers[model.graph.output[0].name].input[0]
    if reader.comes_from(logits, "Div", "time_steps"):
        logits, steps = reader.makers[logits].input
        if reader.constants[steps] > 1:
            logits = reader.makers[logits].input[1]
    return reader.graph.finish(reader.read(logits))


class _Reader:
    def __init__(self, model: onnx.ModelProto, input_shape: Shape) -> None:
        self.graph, self.names = Graph(input_shape), {INPUT: INPUT}
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.makers = {op.output[0]: op for op in model.graph.node}
        self.users: dict[str, dict[str, NodeProto]] = defaultdict(dict)  # by their first input and their type
        for op in model.graph.node:
            self.users[op.input[0]][op.op_type] = op

    def read(self, value: str) -> str:
        """The name of the node that sends this value. It is added after its sources."""
        if value not in self.names:
            op = self.makers[value]
            if op.op_type in ("Gather", "Flatten"):
                return self.read(op.input[0])
            node, inputs = self.node(op)
            sources = [self.read(each) for each in inputs]
            name = f"{type(node).__name__.lower()}_{len(self.graph.nodes)}"
            if isinstance(node, Conv | Dense):
                name = op.input[1].removesuffix(".weight")
            self.names[value] = self.graph.add(name, node, *sources)
        return self.names[value]

    def node(self, op: NodeProto) -> tuple[Node, list[str]]:
        """The node that ends in this operation, and the values that it takes."""
        x, *rest = op.input
        pairs = {each.name: tuple(each.ints[:2]) for each in op.attribute}
        match op.op_type:
            case "Gemm":
                return Dense(*self.weight_and_bias(rest)), [x]
            case "Conv" if "group" not in pairs:
                sliding = pairs["strides"], pairs["pads"], pairs.get("dilations", (1, 1))
                return Conv(*self.weight_and_bias(rest), *sliding), [x]
            case "Conv" | "MaxPool":
                window = pairs["kernel_shape"], pairs["strides"], pairs["pads"]
                return Pool("sum" if op.op_type == "Conv" else "max", *window), [x]
            case "Div":
                pool, inputs = self.node(self.makers[x])
                assert isinstance(pool, Pool)
                return replace(pool, kind="avg"), inputs
            case "ReduceSum":
                return Pool("sum"), [x]
            case "Relu":
                return Neuron("relu"), [x]
            case "Cast":
                return self.spiking(self.makers[x], 1)
            case "Clip":
                return self.spiking(self.makers[self.makers[x].input[0]], int(self.constants[rest[1]]))
            case "Add" if not self.comes_from(x, "Mul", "decay"):
                return Sum(), [x, *rest]
        return self.integrating(Neuron("integrator"), op.output[0])

    def weight_and_bias(self, names: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
        return self.constants[names[0]], self.constants[names[1]] if len(names) > 1 else None

    def spiking(self, comparison: NodeProto, max_spikes: int) -> tuple[Neuron, list[str]]:
        membrane, threshold = comparison.input
        neuron = Neuron(threshold=float(self.constants[threshold]), max_spikes=max_spikes)
        if reset := self.users[membrane].get("Sub"):
            is_delayed = self.comes_from(reset.input[1], "Mul", "drop")
            neuron = replace(neuron, reset="delayed" if is_delayed else "subtract")
        return self.integrating(neuron, membrane)

    def integrating(self, neuron: Neuron, x: str) -> tuple[Neuron, list[str]]:
        """Follows the membrane x back to the neuron's input. A network of one step shows no decays."""
        settings: dict[str, Any] = {}
        if self.comes_from(x, "Max", "floor"):
            x, settings["floor"] = self.makers[x].input
        for decay in ("decay", "synaptic_decay"):
            if x != INPUT and self.comes_from(self.makers[x].input[0], "Mul", decay):
                kept, x = self.makers[x].input
                settings[decay] = self.makers[kept].input[1]
        settings = {name: float(self.constants[constant]) for name, constant in settings.items()}
        return replace(neuron, **settings), [x]

    def comes_from(self, value: str, kind: str, constant: str) -> bool:
        """Whether the value comes from that operation with such a constant, as `decay` or `decay_2`."""
        op = self.makers.get(value)
        return op is not None and op.op_type == kind and op.input[1].startswith(constant)
