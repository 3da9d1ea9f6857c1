"""Delays, loops, per-neuron constants and state in the torch executor."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import graph_of
from support.random_graphs import by_the_equations, event_counts, graphs_in_time

from export.model import Neuron
from export.model.rounding import round_to_bits
from export.model.storing import serialise_graph
from nmcil import InputError
from nmcil.backbones.builder import Builder
from nmcil.config.settings import Settings
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network, linear

STEPS = 9


def in_pieces(module, frames, cuts):
    outputs, state = [], None
    for piece in frames.tensor_split(sorted(cuts), dim=1):
        output, state = module.step(piece, state)
        outputs.append(output)
    return torch.cat(outputs)


def plain_copy(extractor):
    copy = deepcopy(extractor)
    copy.use_kernels = False
    return copy


def gradients(extractor, outputs):
    upstream = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad(outputs, list(extractor.parameters()), upstream, materialize_grads=True)


def assert_same_gradients(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() <= 1e-3 * b.norm() + 1e-4


@settings(max_examples=60)
@given(graphs_in_time(), st.lists(st.integers(0, STEPS), max_size=4))
def test_a_stream_follows_the_equations_whole_or_in_any_pieces(graph, cuts):
    counts = event_counts(graph, STEPS)
    expected = torch.tensor(by_the_equations(graph, counts)[0]).float().transpose(0, 1)
    fast, frames = Extractor(graph, STEPS), torch.tensor(counts).float()
    for module in (fast, slow := plain_copy(fast)):
        assert torch.equal(module(frames), expected)
        assert torch.equal(in_pieces(module, frames, cuts), expected)
    assert_same_gradients(gradients(fast, fast(frames)), gradients(slow, slow(frames)))


@pytest.mark.parametrize("backbone", ["recurrent", "delayed"])
@pytest.mark.parametrize("neuron", [Neuron(), Neuron(reset="subtract", max_spikes=3, floor=-1)])
def test_the_kernels_train_as_plain_torch_does_from_a_state(backbone, neuron):
    torch.manual_seed(0)
    fast = Extractor(graph_of(backbone, (5,), neuron, width=40), 12)
    slow, frames = plain_copy(fast), torch.randn(30, 24, 5)  # more than one tile, and a part of the next
    results = []
    for module in (fast, slow):
        outputs, _ = module.step(frames[:, 12:], module.step(frames[:, :12])[1])
        results.append((outputs, gradients(module, outputs)))
    assert results[0][0].mean() > 0.03 and torch.equal(results[0][0], results[1][0])
    assert all(each.any() for each in results[0][1])
    assert_same_gradients(results[0][1], results[1][1])
    torch.testing.assert_close(fast.state_dict(), slow.state_dict())


def test_taps_are_a_causal_convolution_with_one_batch_norm():
    torch.manual_seed(0)
    net = Builder((5,), Settings())
    ours, frames = Extractor(net.output(net.taps(net.input, 4, [4, 2, 0])), 1), torch.randn(8, 20, 5)
    convolution = torch.nn.Conv1d(5, 4, 3, dilation=2, bias=False)
    convolution.weight.data = torch.stack([layer.weight for layer in ours.synapses.values()], -1)
    theirs = torch.nn.Sequential(torch.nn.ZeroPad1d((4, 0)), convolution, torch.nn.BatchNorm1d(4, momentum=1))
    for training in (True, False):
        expected = theirs.train(training)(frames.transpose(1, 2)).permute(2, 0, 1)
        torch.testing.assert_close(ours.train(training)(frames), expected)


@pytest.mark.parametrize("backbone", ["recurrent", "delayed"])
def test_a_graph_comes_back_as_it_went_in_and_rounding_it_changes_no_more(backbone):
    torch.manual_seed(0)
    graph, frames = graph_of(backbone, (5,), width=16), torch.randn(8, 12, 5)
    extractor = Extractor(graph, 12)
    np.testing.assert_equal(serialise_graph(extractor.graph()), serialise_graph(graph))
    extractor(frames)
    for layer in extractor.synapses.values():
        layer.bits = 4
    rounded = extractor.eval()(frames)
    for layer in extractor.synapses.values():
        layer.fix_rounding()
    assert rounded.any() and torch.equal(Extractor(extractor.graph(), 12).eval()(frames), rounded)
    assert all(
        torch.equal(w := each.folded()[0].detach(), round_to_bits(w, 4))
        for each in extractor.synapses.values()
    )


def test_a_network_steps_frame_by_frame_and_leaves_the_callers_state_alone():
    torch.manual_seed(0)
    extractors = [Extractor(graph_of(name, (5,), width=8), 12) for name in ("recurrent", "delayed")]
    network, frames = Network(extractors, linear(torch.randn(3, 16))), torch.randn(4, 12, 5)
    network(frames)
    whole, state = network.eval()(frames), None
    for frame, expected in zip(frames.unbind(1), whole.split(1), strict=True):
        network.step(frame, state)
        logits, state = network.step(frame, state)
        torch.testing.assert_close(logits, expected)
    assert whole.std(0).min() > 0


def test_a_static_sample_is_the_same_frame_in_every_step():
    torch.manual_seed(0)
    extractor, samples = Extractor(graph_of("delayed", (5,), width=8), 6), torch.randn(4, 5)
    assert torch.equal(extractor(samples), extractor(samples[:, None].repeat(1, 6, 1)))


def test_batch_norm_in_a_loop_trains_as_it_runs():
    torch.manual_seed(0)
    net = Builder((5,), Settings())
    earlier = net.open_loop(net.input)
    spikes = net.neurons(net.dense(net.sum(net.input, earlier), 5))
    net.close_loop(earlier, spikes)
    extractor, frames = Extractor(net.output(spikes), 6), 3 * torch.randn(4, 6, 5)
    assert extractor(frames).any() and torch.equal(extractor(frames), extractor.eval()(frames))


def test_the_builder_refuses_loops_and_delays_that_cannot_run():
    net = Builder((5,), Settings())
    earlier = net.open_loop(net.input)
    for call, message in [
        (lambda: net.close_loop(earlier, net.dense(earlier, 4)), "its own shape"),
        (lambda: net.close_loop(net.delay(net.input), earlier), "Give an open loop"),
        (lambda: net.output(net.sum(net.input, earlier)), "left open"),
        (lambda: net.delay(net.input, 0), "whole number from 1"),
        (lambda: net.taps(net.input, 4, [0, -1]), "whole numbers from 0"),
        (lambda: net.neurons(net.input, decay=torch.ones(4)), "has the shape"),
        (lambda: graph_of("recurrent", (3, 1, 50)), "Set encoding to 'stream'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
