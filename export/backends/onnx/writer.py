"""A lowered graph as an ONNX model. export/importers/onnx.py reads these patterns back."""

from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.model import INPUT, OUTPUT, Conv, Dense, Graph, Neuron, Pool, Shape, Synapses
from export.model.metadata import Header, Metadata

OPSET, IR_VERSION = 17, 8  # onnx's own defaults are newer than onnxruntime accepts
LOGITS = "logits"
State = dict[tuple[str, str], str]  # each neuron's "membrane" and "current"; a missing one is zero


def onnx_model(graph: Graph, header: Header) -> onnx.ModelProto:
    """All steps, from a sample to its mean logits; or, if `streaming`, one step and its state."""
    writer = _Writer(graph)
    if header.streaming:
        _one_step(writer, graph)
    else:
        assert isinstance(header, Metadata)
        _all_steps(writer, graph, header.time_steps, header.input.kind == "events")
    return writer.model


def _all_steps(writer: "_Writer", graph: Graph, steps: int, events: bool) -> None:
    writer.declare("input", INPUT, (steps, *graph.shapes[INPUT]) if events else graph.shapes[INPUT])
    state: State = {}
    logits = []
    for step in range(steps):
        index = writer.constant(f"step_{step}", np.int64(step)) if events else None
        logits.append(writer.step(writer.op("Gather", INPUT, index, axis=1) if index else INPUT, state))
    count = writer.constant("time_steps", np.float32(steps))
    writer.output(LOGITS, writer.op("Div", writer.sum(logits), count), graph.shapes[OUTPUT])


def _one_step(writer: "_Writer", graph: Graph) -> None:
    writer.declare("input", INPUT, graph.shapes[INPUT])
    state = {
        (name, part): writer.declare("input", f"{name}_{part}", graph.shapes[name])
        for name, neuron in graph.neurons.items()
        if neuron.kind != "relu"
        for part in (["membrane", "current"] if neuron.synaptic_decay else ["membrane"])
    }
    writer.output(LOGITS, writer.step(INPUT, state), graph.shapes[OUTPUT])
    for (name, part), value in state.items():
        writer.output(f"{name}_next_{part}", value, graph.shapes[name])


class _Writer:
    """Writes into the model in place: protobuf cannot copy a message of over 2 GB."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.model = onnx.ModelProto(
            ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)], producer_name="nmcil"
        )
        self.model.graph.name = "nmcil"
        self.constants: set[str] = set()
        self.numbers: dict[str, list[float]] = {}
        self.results: dict[tuple[str, ...], str] = {}

    def declare(self, side: str, name: str, shape: Shape) -> str:
        value = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        getattr(self.model.graph, side).append(value)
        return name

    def output(self, name: str, value: str, shape: Shape) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.declare("output", name, shape)

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        if name not in self.constants:
            self.constants.add(name)
            self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def number(self, name: str, value: float) -> str:
        """Neurons that agree share a constant, and the others get `threshold_2` and so on."""
        if value not in (values := self.numbers.setdefault(name, [])):
            values.append(value)
        index = values.index(value)
        return self.constant(f"{name}_{index + 1}" if index else name, np.float32(value))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """A repeated operation is computed once, as the first layer is on a static image."""
        key = (kind, *inputs, repr(attributes))
        if key not in self.results:
            self.results[key] = f"{kind.lower()}_{len(self.results)}"
            self.model.graph.node.append(helper.make_node(kind, inputs, [self.results[key]], **attributes))
        return self.results[key]

    def sum(self, values: list[str]) -> str:
        return reduce(lambda total, value: self.op("Add", total, value), values)

    def step(self, frame: str, state: State) -> str:
        """One step's logits. Updates `state`."""
        values = {INPUT: frame}
        for name, node, sources in self.graph.inner():
            x = self.sum([values[source] for source in sources])
            if isinstance(node, Synapses):
                x = self.synapses(name, node, x)
            elif isinstance(node, Pool):
                x = self.pool(name, node, x)
            elif isinstance(node, Neuron):
                x = self.op("Relu", x) if node.kind == "relu" else self.fire(name, node, x, state)
            values[name] = x
        return self.flat(self.graph.last, values[self.graph.last])

    def flat(self, name: str, x: str) -> str:
        is_flat = name != INPUT and (len(self.graph.shapes[name]) == 1 or self.drops_map(name))
        return x if is_flat else self.op("Flatten", x)

    def drops_map(self, name: str) -> bool:
        """A sum over the whole map gives a vector, if it feeds only dense layers."""
        targets = (self.graph.nodes[each] for each in self.graph.targets[name])
        return self.graph.nodes[name] == Pool("sum") and all(isinstance(each, Dense) for each in targets)

    def synapses(self, name: str, node: Synapses, x: str) -> str:
        arrays = {"weight": node.weight, "bias": node.bias}
        constants = [
            self.constant(f"{name}.{key}", array) for key, array in arrays.items() if array is not None
        ]
        if isinstance(node, Conv):
            dilations = {} if node.dilation == (1, 1) else {"dilations": node.dilation}
            return self.op("Conv", x, *constants, strides=node.stride, pads=node.padding * 2, **dilations)
        return self.op("Gemm", self.flat(self.graph.sources[name][0], x), *constants, transB=1)

    def pool(self, name: str, pool: Pool, x: str) -> str:
        if pool == Pool("sum"):
            axes = self.constant("map_axes", np.array([2, 3]))
            return self.op("ReduceSum", x, axes, keepdims=int(not self.drops_map(name)))
        channels, window = self.graph.shapes[name][0], pool.window(self.graph.input_shape(name))
        sliding = {"kernel_shape": window, "strides": pool.stride, "pads": pool.padding * 2}
        if pool.kind == "max":
            return self.op("MaxPool", x, **sliding)
        # ONNX has no sum pool, and its mean would round.
        ones = self.constant(f"{name}.ones", np.ones((channels, 1, *window), np.float32))
        total = self.op("Conv", x, ones, group=channels, **sliding)
        if pool.kind == "sum":
            return total
        return self.op("Div", total, self.number("window", window[0] * window[1]))

    def fire(self, name: str, neuron: Neuron, x: str, state: State) -> str:
        def leaky(part: str, x: str, setting: str) -> str:
            if (name, part) in state:
                decay = self.number(setting, getattr(neuron, setting))
                x = self.op("Add", self.op("Mul", state[name, part], decay), x)
            state[name, part] = x
            return x

        current = leaky("current", x, "synaptic_decay") if neuron.synaptic_decay else x
        membrane = leaky("membrane", current, "decay")
        if neuron.floor is not None:
            membrane = state[name, "membrane"] = self.op("Max", membrane, self.number("floor", neuron.floor))
        if not neuron.spiking:
            return membrane
        threshold = self.number("threshold", neuron.threshold)
        fires = self.op("GreaterOrEqual", membrane, threshold)
        if neuron.reset == "zero":
            state[name, "membrane"] = self.op("Where", fires, self.number("rest", 0), membrane)
        if neuron.max_spikes == 1:
            spikes = self.op("Cast", fires, to=TensorProto.FLOAT)
        else:
            limits = self.number("rest", 0), self.number("max_spikes", neuron.max_spikes)
            spikes = self.op("Clip", self.op("Floor", self.op("Div", membrane, threshold)), *limits)
        if neuron.drop:
            drop = threshold if neuron.reset == "subtract" else self.number("drop", neuron.drop)
            state[name, "membrane"] = self.op("Sub", membrane, self.op("Mul", spikes, drop))
        return spikes
