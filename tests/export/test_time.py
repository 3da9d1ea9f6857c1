"""Loops, delays and per-neuron constants compute the same everywhere, however a stream is cut."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.firmware import needs_compiler
from support.networks import as_onnx, event_format, image_format, model_of
from support.random_graphs import by_the_equations, event_counts, graphs_in_time
from support.stepping import stepped
from support.theirs import NAMES, theirs

import hw_sim
import nmcil
from export.backends import OnnxFile
from export.backends.c.compiler import compile_graph
from export.backends.nir.writer import simulated
from export.model import INPUT
from export.model.metadata import DT
from export.model.trace import Batch
from export.passes import lower
from export.passes.kernels import dense_as_conv, square_kernels
from export.passes.pooling import fold_output_pools, pools_as_synapses
from export.passes.rounding import round_weights
from export.passes.spreading import lower_max_pools, spread_spikes
from nmcil.execution.extractor import Extractor

STEPS = 10
CUTS = st.sets(st.integers(1, STEPS - 1), max_size=3)


def in_onnxruntime(graph, pieces, folder):
    path, state = as_onnx(model_of(graph, STEPS, streaming=True), folder).path, None
    for piece in pieces:
        session = onnxruntime.InferenceSession(path)  # a new one, so that only `state` carries over
        shapes = {each.name: (len(piece), *each.shape[1:]) for each in session.get_inputs()[1:]}
        state = state or {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        for frame in Batch(piece).frames():
            outputs, *after = session.run(None, {"input": frame, **state})
            state = dict(zip(state, after, strict=True))
            yield outputs[:, None]


@torch.no_grad()
def in_torch(graph, pieces, folder, kernels=False):
    module, state = Extractor(graph, 1).eval(), None
    module.use_kernels = kernels
    for piece in pieces:
        outputs, state = module.step(torch.from_numpy(piece).float(), state)
        yield outputs.transpose(0, 1).numpy()


def in_the_kernels(graph, pieces, folder):
    return in_torch(graph, pieces, folder, kernels=True)


def in_the_simulator(graph, pieces, folder):
    state = None
    for piece in pieces:
        simulator = hw_sim.Simulator(simulated(graph), dt=DT)
        for frame in piece.swapaxes(0, 1):
            outputs, state = simulator.step(frame, state)
            yield outputs.reshape(len(frame), 1, -1)


def in_c(graph, pieces, folder):
    form = event_format(graph.shapes[INPUT], STEPS)
    assume(not compile_graph(graph, form, STEPS).approximations)
    yield stepped(folder, graph, form, *(piece[0] for piece in pieces))[None]


def check(executor, graph, cuts, folder, samples=4):
    x = event_counts(graph, STEPS, samples)
    expected, spikes = by_the_equations(graph, x)
    assume(all(each.any() for each in spikes.values()))
    pieces = [x[:, start:end] for start, end in pairwise([0, *sorted(cuts), STEPS])]
    np.testing.assert_array_equal(np.concatenate(list(executor(graph, pieces, folder)), axis=1), expected)


@pytest.mark.parametrize("executor", [in_torch, in_the_kernels, in_the_simulator, in_onnxruntime])
@given(graphs_in_time(), CUTS)
def test_an_executor_follows_the_equations_in_any_pieces(tmp_path_factory, executor, graph, cuts):
    check(executor, graph, cuts, tmp_path_factory.mktemp("pieces"))


@needs_compiler
@settings(max_examples=5)
@given(graphs_in_time(), CUTS)
def test_so_does_c(tmp_path_factory, graph, cuts):
    check(in_c, graph, cuts, tmp_path_factory.mktemp("pieces"), samples=1)


@given(graphs_in_time())
def test_every_pass_leaves_the_outputs_as_they_are(graph):
    x = event_counts(graph, STEPS)
    expected = by_the_equations(graph, x)[0]
    rewritten = [each(graph) for each in (lower, fold_output_pools, pools_as_synapses, square_kernels)]
    rewritten += [round_weights(graph, 8), lower_max_pools(graph, one_step=False)]
    rewritten += [dense_as_conv(graph)] if len(graph.shapes[INPUT]) == 3 else []
    for each, steps in [*((each, STEPS) for each in rewritten), (spread_spikes(graph), 1)]:
        np.testing.assert_array_equal(next(in_torch(each, [x[:, :steps]], None)), expected[:, :steps])


@given(graphs_in_time(), st.sampled_from([1, 2, 8]), st.booleans(), st.sampled_from([None, 8]))
def test_onnx_runs_a_whole_sample_and_reads_back(tmp_path_factory, graph, steps, is_static, bits):
    x = event_counts(graph, steps)
    if is_static:
        x[:] = x[:, :1]
    expected = by_the_equations(graph, x)[0]
    model = model_of(graph, steps, image_format(graph.shapes[INPUT]) if is_static else None, bits=bits)
    file = as_onnx(model, tmp_path_factory.mktemp("whole"))
    batch = Batch(x[:, 0], steps) if is_static else Batch(x)
    np.testing.assert_array_equal(file.trace(batch).logits, expected.mean(1))
    np.testing.assert_array_equal(by_the_equations(file.graph, x)[0], expected)


@pytest.mark.parametrize("name", NAMES)
def test_another_frameworks_network_fires_in_onnx_as_in_nirs_equations(name, real_data):
    network = theirs(name, real_data)
    nmcil.export(network.write(), out="ours.onnx", **network.options)
    expected = network.by_the_equations()[0]
    assert expected.any(axis=(1, 2)).mean() > 0.5
    np.testing.assert_array_equal(OnnxFile(Path("ours.onnx")).trace(Batch(network.x)).outputs, expected)
