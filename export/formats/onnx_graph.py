"""A lowered network as an ONNX model without control flow."""

from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.lowering import INPUT, Lowered, Population, Synapses

OPSET, IR_VERSION = 17, 8  # onnx's own defaults are newer than onnxruntime accepts
OUTPUT = "logits"


def onnx_model(graph: Lowered, streaming: bool = False) -> onnx.ModelProto:
    """All steps, from a sample to its mean logits; or, if `streaming`, one step and its membranes."""
    builder = _Builder(graph)
    if streaming:
        _one_step(builder, graph)
    else:
        _all_steps(builder, graph)
    return builder.model


def _all_steps(builder: "_Builder", graph: Lowered) -> None:
    events = graph.input.kind == "events"
    builder.declare("input", INPUT, (graph.time_steps,) * events + graph.input.shape)
    membranes: dict[str, str] = {}
    logits = []
    for step in range(graph.time_steps):
        index = builder.constant(f"step_{step}", np.int64(step)) if events else None
        logits.append(builder.step(builder.op("Gather", INPUT, index, axis=1) if index else INPUT, membranes))
    steps = builder.constant("time_steps", np.float32(graph.time_steps))
    builder.give(OUTPUT, builder.op("Div", builder.sum(logits), steps), (graph.classes,))


def _one_step(builder: "_Builder", graph: Lowered) -> None:
    builder.declare("input", INPUT, graph.input.shape)
    stateful = graph.populations if graph.neuron.kind == "lif" else []
    membranes = {
        each.name: builder.declare("input", f"{each.name}_membrane", each.shape) for each in stateful
    }
    builder.give(OUTPUT, builder.step(INPUT, membranes), (graph.classes,))
    for each in stateful:
        builder.give(f"{each.name}_next_membrane", membranes[each.name], each.shape)


class _Builder:
    """Writes into the model in place: protobuf cannot copy a message of over 2 GB."""

    def __init__(self, graph: Lowered) -> None:
        self.graph = graph
        self.model = onnx.ModelProto(
            ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)], producer_name="nmcil"
        )
        self.model.graph.name = "nmcil"
        self.constants: set[str] = set()
        self.results: dict[tuple[str, ...], str] = {}

    def declare(self, side: str, name: str, shape: tuple[int, ...]) -> str:
        value = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        getattr(self.model.graph, side).append(value)
        return name

    def give(self, name: str, value: str, shape: tuple[int, ...]) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.declare("output", name, shape)

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        if name not in self.constants:
            self.constants.add(name)
            self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """A repeated operation is computed once, as the first layer is on a static image."""
        key = (kind, *inputs)
        if key not in self.results:
            self.results[key] = f"{kind.lower()}_{len(self.results)}"
            self.model.graph.node.append(helper.make_node(kind, inputs, [self.results[key]], **attributes))
        return self.results[key]

    def sum(self, values: list[str]) -> str:
        return reduce(lambda total, value: self.op("Add", total, value), values)

    def step(self, frame: str, membranes: dict[str, str]) -> str:
        """One step's logits. Updates `membranes`, where a missing one is at rest."""
        outputs, shares = {INPUT: frame}, []
        for branch in self.graph.branches:
            for population in branch.populations:
                currents = [
                    outputs[part] if isinstance(part, str) else self.weigh(part, outputs[part.source])
                    for part in (population.synapses, population.shortcut)
                    if part
                ]
                outputs[population.name] = self.fire(population, self.sum(currents), membranes)
            counts = outputs[branch.share.source]
            if len(branch.populations[-1].shape) > 1:
                counts = self.op("ReduceSum", counts, self.constant("map_axes", np.array([2, 3])), keepdims=0)
            shares.append(self.weigh(branch.share, counts))
        return self.sum(shares)

    def weigh(self, synapses: Synapses, x: str) -> str:
        weight = self.constant(f"{synapses.name}.weight", synapses.weight)
        bias = self.constant(f"{synapses.name}.bias", synapses.bias)
        if synapses.dense:
            return self.op(
                "Gemm", self.op("Flatten", x) if synapses.source == INPUT else x, weight, bias, transB=1
            )
        padding = synapses.weight.shape[-1] // 2
        return self.op("Conv", x, weight, bias, strides=[synapses.stride] * 2, pads=[padding] * 4)

    def fire(self, population: Population, current: str, membranes: dict[str, str]) -> str:
        neuron, membrane = self.graph.neuron, current
        if neuron.kind == "relu":
            return self.op("Relu", current)
        if population.name in membranes:
            decay = self.constant("decay", np.float32(neuron.decay))
            membrane = self.op("Add", self.op("Mul", membranes[population.name], decay), current)
        fires = self.op("GreaterOrEqual", membrane, self.constant("threshold", np.float32(neuron.threshold)))
        membranes[population.name] = self.op("Where", fires, self.constant("rest", np.float32(0)), membrane)
        return self.op("Cast", fires, to=TensorProto.FLOAT)
