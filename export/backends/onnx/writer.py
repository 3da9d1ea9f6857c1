"""A lowered graph as an ONNX model."""

import json
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from export.backends.onnx.answers import Rule
from export.backends.onnx.operations import Operations
from export.backends.onnx.step import Part, State, Step, state_shapes
from export.model import INPUT, OUTPUT, Delay, Graph, Shape
from export.model.metadata import Header, Metadata
from export.model.prototypes import classifier_shares
from export.model.rounding import weight_step
from export.model.storing import serialise_graph

LOGITS, KNOWN, FAMILIARITY = "logits", "known", "familiarity"
# Inside a model that applies the rule: the graph's outputs in one step, their mean, and the summed features
STEP, MEAN, FEATURES = "step_outputs", "mean_outputs", "features"


def onnx_model(graph: Graph, header: Header) -> onnx.ModelProto:
    """All steps, from a sample to its logits; or, if `streaming`, one step and its state.

    The graph's doc string lists our nodes, so that export/importers/onnx.py need not infer them.
    """
    writer = _Writer(_with_steps(graph, header.bits), header)
    if header.streaming:
        writer.one_step()
    else:
        writer.all_steps()
    entries, model = serialise_graph(writer.graph)[0], writer.op.model
    model.graph.doc_string = json.dumps(entries, separators=(",", ":"), default=np.generic.item)
    return model


def applies_rule(header: Header) -> bool:
    """Whether the model works out an answer, and does not just give the graph's outputs."""
    return header.known or (_has_learnt(header) and not header.streaming)


def _has_learnt(header: Header) -> bool:
    return isinstance(header, Metadata) and bool(header.prototypes and header.prototypes.learnt)


def _with_steps(graph: Graph, bits: int | None) -> Graph:
    """Synapses have a `step` exactly if 16-bit integers hold them. Those from an older file had none."""
    nodes = {}
    for name, node in graph.synapses.items():
        step = node.step or (bits and weight_step(node.weight, bits))
        is_whole = step and not (node.weight % step).any() and abs(node.weight).max() < 2**15 * step
        nodes[name] = replace(node, step=step if is_whole else None)
    return graph.replaced(nodes)


class _Writer:
    def __init__(self, graph: Graph, header: Header) -> None:
        self.op, self.graph, self.header = Operations(), graph, header
        self.summed = {OUTPUT: [graph.last]}  # the nodes whose values are added up over a sample or a window
        if applies_rule(header) and _has_learnt(header):
            self.summed[FEATURES] = [source for source, _ in classifier_shares(graph)]
        self.sizes = {name: sum(map(graph.size, nodes)) for name, nodes in self.summed.items()}

    def one_step(self) -> None:
        """With `known`, the answer is that of the last `time_steps` steps, which are part of the state."""
        op, steps = self.op, self.header.steps or 1
        windows = {(name, "past"): (steps, size) for name, size in self.sizes.items() if self.header.known}
        step, shapes = (
            Step(op, self.graph, op.input(INPUT, self.graph.shapes[INPUT])),
            state_shapes(self.graph),
        )
        state = self._state_inputs(shapes | windows)
        step.write(state)
        if windows:
            op.named(STEP, step.flat(self.graph.last))
            for name, part in windows:
                state[name, part] = op.shifted(state[name, part], steps, step.joined(self.summed[name]))
            self._answer(
                {key[0]: op("ReduceSum", state[key], op.integers([1]), keepdims=0) for key in windows}
            )
        else:
            op.output(LOGITS, step.flat(self.graph.last), self.graph.shapes[OUTPUT])
        self._state_outputs(state, shapes | windows)

    def all_steps(self) -> None:
        assert isinstance(self.header, Metadata)
        op, graph, steps, has_frames = self.op, self.graph, self.header.steps, bool(self.header.input.frames)
        op.input(INPUT, (steps, *graph.shapes[INPUT]) if has_frames else graph.shapes[INPUT])
        if steps > 1 or graph.of(Delay):
            self._answer(self._scan(steps, has_frames))
        else:
            step = Step(op, graph, op("Gather", INPUT, op.integers(0), axis=1) if has_frames else INPUT)
            step.write({})
            self._answer({name: step.joined(nodes) for name, nodes in self.summed.items()})

    def _scan(self, steps: int, has_frames: bool) -> dict[str, str]:
        """Gives the totals. It runs along the frames or, for a static image, along the steps' indices."""
        op, step = self.op, Step(self.op, self.graph, "frame" if has_frames else INPUT)
        if not has_frames:
            step.write_memoryless()
        shapes: dict[Part, Shape] = {(name, "total"): (size,) for name, size in self.sizes.items()}
        shapes |= state_shapes(self.graph)
        with op.subgraph("step") as body:
            state = self._state_inputs(shapes)
            if has_frames:
                op.input("frame", self.graph.shapes[INPUT])
            else:
                body.input.append(helper.make_tensor_value_info("index", TensorProto.INT64, []))
            step.write(state)
            for name, nodes in self.summed.items():
                state[name, "total"] = op("Add", state[name, "total"], step.joined(nodes))
            self._state_outputs(state, shapes)
        batch, rest = op("Shape", INPUT, end=1), op.number("rest", 0)
        first = [
            op("Expand", rest, op("Concat", batch, op.integers([*each]), axis=0)) for each in shapes.values()
        ]
        last = [f"{name}_last_{part}" for name, part in shapes]
        along, axis = (INPUT, 1) if has_frames else (op.constant("indices", np.arange(steps)), 0)
        scan = helper.make_node(
            "Scan", [*first, along], last, body=body, num_scan_inputs=1, scan_input_axes=[axis]
        )
        op.graph.node.append(scan)
        return dict(zip(self.summed, last, strict=False))

    def _answer(self, totals: dict[str, str]) -> None:
        assert isinstance(self.header, Metadata)
        op = self.op
        logits = op("Div", totals[OUTPUT], op.number("time_steps", self.header.steps))
        if applies_rule(self.header):
            features = op.named(FEATURES, totals[FEATURES]) if FEATURES in totals else None
            logits, known, familiarity = Rule(op, self.header).write(op.named(MEAN, logits), features)
        op.output(LOGITS, logits, self.graph.shapes[OUTPUT])
        if self.header.known:
            op.output(KNOWN, known, (), TensorProto.BOOL)
            op.output(FAMILIARITY, familiarity, ())

    def _state_inputs(self, shapes: dict[Part, Shape]) -> State:
        return {
            (name, part): self.op.input(f"{name}_{part}", shape) for (name, part), shape in shapes.items()
        }

    def _state_outputs(self, state: State, shapes: dict[Part, Shape]) -> None:
        for (name, part), shape in shapes.items():
            self.op.output(f"{name}_next_{part}", state[name, part], shape)
