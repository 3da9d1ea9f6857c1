"""A lowered graph as an ONNX model."""

import json
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from export.backends.onnx.operations import Operations
from export.backends.onnx.step import Step, state_shapes
from export.model import INPUT, OUTPUT, Delay, Graph
from export.model.metadata import Header, Metadata
from export.model.rounding import weight_step
from export.model.storing import serialise_graph

LOGITS = "logits"


def onnx_model(graph: Graph, header: Header) -> onnx.ModelProto:
    """All steps, from a sample to its mean logits; or, if `streaming`, one step and its state.

    The graph's doc string lists our nodes, so that export/importers/onnx.py need not infer them.
    """
    op, graph = Operations(), _with_steps(graph, header.bits)
    if header.streaming:
        _one_step(op, graph)
    else:
        assert isinstance(header, Metadata)
        op.output(LOGITS, _mean_over_steps(op, graph, header), graph.shapes[OUTPUT])
    op.graph.doc_string = json.dumps(
        serialise_graph(graph)[0], separators=(",", ":"), default=np.generic.item
    )
    return op.model


def _with_steps(graph: Graph, bits: int | None) -> Graph:
    """Synapses have a `step` exactly if 16-bit integers hold them. Those from an older file had none."""
    nodes = {}
    for name, node in graph.synapses.items():
        step = node.step or (bits and weight_step(node.weight, bits))
        is_whole = step and not (node.weight % step).any() and abs(node.weight).max() < 2**15 * step
        nodes[name] = replace(node, step=step if is_whole else None)
    return graph.replaced(nodes)


def _one_step(op: Operations, graph: Graph) -> None:
    step, shapes = Step(op, graph, op.input(INPUT, graph.shapes[INPUT])), state_shapes(graph)
    state = {(name, part): op.input(f"{name}_{part}", shape) for (name, part), shape in shapes.items()}
    op.output(LOGITS, step.write(state), graph.shapes[OUTPUT])
    for (name, part), shape in shapes.items():
        op.output(f"{name}_next_{part}", state[name, part], shape)


def _mean_over_steps(op: Operations, graph: Graph, header: Metadata) -> str:
    steps, has_frames = header.time_steps, bool(header.input.frames)
    op.input(INPUT, (steps, *graph.shapes[INPUT]) if has_frames else graph.shapes[INPUT])
    if steps == 1 and not graph.of(Delay):
        return Step(op, graph, op("Gather", INPUT, op.integers(0), axis=1) if has_frames else INPUT).write({})

    step = Step(op, graph, "frame" if has_frames else INPUT)
    if not has_frames:
        step.write_memoryless()
    shapes = {(OUTPUT, "total"): graph.shapes[OUTPUT], **state_shapes(graph)}
    with op.subgraph("step") as body:
        state = {(name, part): op.input(f"{name}_{part}", shape) for (name, part), shape in shapes.items()}
        if has_frames:
            op.input("frame", graph.shapes[INPUT])
        else:
            body.input.append(helper.make_tensor_value_info("index", TensorProto.INT64, []))
        state[OUTPUT, "total"] = op("Add", state[OUTPUT, "total"], step.write(state))
        for (name, part), shape in shapes.items():
            op.output(f"{name}_next_{part}", state[name, part], shape)

    batch = op("Shape", INPUT, end=1)
    zeros = {
        shape: op("Expand", op.number("rest", 0), op("Concat", batch, op.integers(list(shape)), axis=0))
        for shape in dict.fromkeys(shapes.values())
    }
    scanned = INPUT if has_frames else op.constant("indices", np.arange(steps))
    inputs, last = (
        [*(zeros[shape] for shape in shapes.values()), scanned],
        [f"{name}_last_{part}" for name, part in shapes],
    )
    axes = [1 if has_frames else 0]
    op.graph.node.append(
        helper.make_node("Scan", inputs, last, body=body, num_scan_inputs=1, scan_input_axes=axes)
    )
    return op("Div", last[0], op.number("time_steps", steps))
