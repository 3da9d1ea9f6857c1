import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from math import prod
from unittest.mock import MagicMock

import nir
import numpy as np
import pytest
import torch
from support.chips import list_projections
from support.graphs import DT, Builder, chain, full
from torch import nn

import hw_sim
from hw_sim import InputError
from hw_sim.devices.placing import place
from hw_sim.devices.speck import simulate_events, spread_frames
from hw_sim.graph.extensions import MaxPool2d, Neuron

NEURON = Neuron((1,), decay=1, threshold=10, reset="subtract", floor=-10)


def branching_network(seed):
    """With stand-in LIF nodes, and weights of up to twice the thresholds that replace them."""
    rng = np.random.default_rng(seed)
    net = Builder((2, 9, 7), seed, grid=8, zeros=0.3, biases=False)
    first = net.pool(net.lif(net.conv("input", 3, (3, 2), padding=(1, 0))))
    second = net.lif(net.conv(first, 11, stride=rng.integers(1, 3)))
    again = net.conv(net.lif(net.conv(second, 4)), 11)
    merged = net.lif(net.conv(second, 11, 1, padding=0), again) if seed % 2 else net.lif(again)
    last = net.lif(net.affine(net.flatten(merged, *[second] * (seed % 3 == 0)), 5))
    graph = net.finish(last)
    for node in graph.nodes.values():
        if hasattr(node, "weight"):
            node.weight = node.weight * 8 + (node.weight != 0)
    return graph


def one_event_at_a_time(graph, neurons, events):
    """Each input event crosses all layers, synapse by synapse, before the next enters."""
    projections = [(p, p.weights.toarray(), p.synapses.toarray()) for p in list_projections(graph)]
    names = {id(node): name for name, node in graph.nodes.items()}
    projections.sort(key=lambda each: (names.get(id(each[0].node), ""), each[0].source))
    voltages = {name: np.zeros(neuron.shape) for name, neuron in neurons.items()}
    totals, operations = {name: np.zeros(prod(neuron.shape), int) for name, neuron in neurons.items()}, 0
    for event in events:
        sent = {"input": [np.ravel_multi_index(event, graph.nodes["input"].input_type["input"])]}
        for name, neuron in neurons.items():
            sent[name], voltage = [], voltages[name].reshape(-1)
            by_position = np.arange(voltage.size).reshape(neuron.shape[0], -1).T.ravel()
            for projection, weights, synapses in (each for each in projections if each[0].target == name):
                for source in sent[projection.source]:
                    operations += synapses[source].sum()
                    for target in by_position[weights[source, by_position] != 0]:
                        voltage[target] = max(voltage[target] + weights[source, target], neuron.floor)
                        if voltage[target] >= neuron.threshold:
                            voltage[target] = (voltage[target] - neuron.threshold) * (
                                neuron.reset == "subtract"
                            )
                            sent[name].append(target)
                            totals[name][target] += 1
    return totals, operations


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_a_plain_reference_on_chains_and_merges(seed):
    graph = branching_network(seed)
    settings = {"threshold": 9 + seed, "reset": "zero" if seed > 3 else "subtract", "floor": -4 * seed}
    neurons = {
        name: replace(NEURON, shape=node.tau.shape, **settings)
        for name, node in graph.nodes.items()
        if isinstance(node, nir.LIF)
    }
    events = np.random.default_rng(seed).integers(0, (2, 9, 7), (40, 3))
    totals, operations = one_event_at_a_time(graph, neurons, events)
    twice, _ = one_event_at_a_time(graph, neurons, np.concatenate([events, events]))
    graph.nodes |= neurons
    run = simulate_events(graph, [events, events[:0], events], reset=True)
    last = list(totals.values())[-1]
    assert last.any()
    np.testing.assert_array_equal(run.outputs, [last, 0 * last, last])
    assert run.spikes == {name: 2 * spikes.sum() for name, spikes in totals.items()}
    assert sum(run.synaptic_ops.values()) == 2 * operations

    unbroken = simulate_events(graph, [events, events])
    np.testing.assert_array_equal(unbroken.outputs, [last, list(twice.values())[-1] - last])
    assert unbroken.spikes == {name: spikes.sum() for name, spikes in twice.items()}


def test_a_cores_load_counts_each_neuron_in_reach_even_behind_a_weight_of_zero():
    weight = np.zeros((5, 1, 3, 3), np.float32)
    weight[0] = 1
    conv = nir.Conv2d(None, weight, 1, 1, 1, 1, full(5, 0))
    corner, middle = [0, 0, 0], [0, 2, 2]
    run = simulate_events(
        chain((1, 4, 4), conv, replace(NEURON, shape=(5, 4, 4))), np.array([[corner] * 2, [corner, middle]])
    )
    assert run.loads["n1"].tolist() == [5 * (4 + 4), 5 * (4 + 9)]


def test_order_matters_and_an_event_fires_a_neuron_once_at_most():
    graph = chain([3], nir.Linear(np.float32([[35, -30, 0]])), NEURON)
    orders = [[0], [0, 1], [1, 0], [1, 1, 0, 0], [0, 2, 2]]
    run = simulate_events(graph, [np.array(order)[:, None] for order in orders], reset=True)
    assert run.outputs.ravel().tolist() == [1, 1, 1, 2, 1]


def test_long_recordings_lose_no_spike():
    graph = chain([1], nir.Linear(full((50, 1), 7)), replace(NEURON, shape=(50,)))
    assert (simulate_events(graph, [np.zeros((10**4, 1), int)]).outputs == 7000).all()


def test_frames_are_spread_in_a_fixed_order_within_their_steps():
    frames = np.random.default_rng(0).integers(0, 3, (4, 2, 5, 6), np.uint8)
    events = spread_frames(frames)
    for frame, own in zip(frames, np.split(events, np.cumsum(frames.sum(axis=(1, 2, 3)))[:-1]), strict=True):
        assert Counter(map(tuple, own)) == +Counter(dict(np.ndenumerate(frame)))
    np.testing.assert_array_equal(events, spread_frames(frames))
    assert not np.array_equal(events, spread_frames(frames, seed=1))


WEIGHTS = nir.Conv2d(None, full((1, 1, 1, 1), 3), 1, 0, 1, 1, full(1, 0))
CELLS = replace(NEURON, shape=(1, 4, 4))


@pytest.mark.parametrize(
    ("nodes", "event", "message"),
    [
        ([WEIGHTS, replace(CELLS, decay=0.5)], 0, "'n1'.*decay of 1"),
        ([WEIGHTS, replace(CELLS, threshold=0.5)], 0, "'n1'.*integers of 16 bits"),
        ([replace(WEIGHTS, weight=full((1, 1, 1, 1), 128)), CELLS], 0, "'n0'.*-128 to 127"),
        ([replace(WEIGHTS, bias=full(1, 1)), CELLS], 0, "'n0'.*bias"),
        ([WEIGHTS, CELLS, MaxPool2d((2, 2), (2, 2))], 0, "'n2'.*out of place"),
        ([WEIGHTS, CELLS, WEIGHTS], 0, "'n2'.*out of place"),
        ([WEIGHTS, CELLS, nir.SumPool2d(2, 1, 0)], 0, "'n2'.*overlap"),
        ([CELLS], 0, "only from their own weights"),
        ([WEIGHTS, CELLS], 4, r"\[0, 0, 4\] lies outside"),
        ([WEIGHTS, CELLS], 0.5, "must be integers"),
    ],
)
def test_what_speck_cannot_do_is_named(nodes, event, message):
    with pytest.raises(InputError, match=message):
        simulate_events(chain((1, 4, 4), *nodes), [np.array([[0, 0, event]])])


@pytest.mark.parametrize(
    ("reset", "right", "spikes", "operations"),
    [("subtract", 94, 9.99e6, 10.2e6), ("zero", 95, 7.31e6, 7.9e6)],
)
def test_the_sinabs_network_reads_nmnist_event_by_event(real_data, reset, right, spikes, operations):
    """The figures are those of a separate simulator, whose order within an event differs."""
    graph = hw_sim.read_graph(real_data / "nir-paper/cnn_sinabs.nir")
    for source, name in graph.edges:
        if isinstance(neuron := graph.nodes[name], nir.IF):
            weights = graph.nodes[source]
            scale = min(127 / weights.weight.max(), -128 / weights.weight.min())
            weights.weight, threshold = (
                np.rint(weights.weight * scale),
                np.rint(neuron.v_threshold.max() * scale),
            )
            graph.nodes[name] = Neuron(
                neuron.r.shape, decay=1, threshold=threshold, reset=reset, floor=-threshold
            )
    files = sorted(real_data.glob("NMNIST/Test/*/*.bin"))
    words = [np.fromfile(path, np.uint8).reshape(-1, 5) for path in files]
    run = simulate_events(
        graph, (np.column_stack([each[:, 2] >> 7, each[:, 1], each[:, 0]]) for each in words), reset=True
    )
    assert np.sum(run.outputs.argmax(axis=1) == [int(path.parent.name) for path in files]) == pytest.approx(
        right, abs=2
    )
    assert sum(run.spikes.values()) == pytest.approx(spikes, rel=0.02)
    assert sum(run.synaptic_ops.values()) / len(files) == pytest.approx(operations, rel=0.02)


@pytest.fixture
def sinabs_backend(monkeypatch):
    """Its mapper is plain Python. Importing the real samna would run pip, so placeholders stand in."""
    if not find_spec("sinabs"):
        pytest.skip("sinabs is not installed")
    for name in (
        "samna",
        "samnagui",
        *(f"samna.speck2{v}{part}" for v in "ef" for part in ("", ".configuration")),
    ):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    return import_module("sinabs.backend.dynapcnn")


def random_chain(seed, layers):
    """The same network as a NIR graph and for Sinabs, within Speck's limits on shapes."""
    rng = np.random.default_rng(seed)
    net, last, modules = Builder((2, *[int(rng.integers(6, 50))] * 2), biases=False), "input", []
    for _ in range(rng.integers(1, 10)):
        inputs, *sides = net.shapes[last]
        outputs, kernel, stride = (
            int(rng.choice([4, 16, 17, 32, 33, 64, 65])),
            int(rng.choice([1, 3, 3, 5])),
            int(rng.choice([1, 1, 2])),
        )
        last = net.lif(net.conv(last, outputs, kernel, stride, kernel // 2))
        modules += [
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
            layers.IAFSqueeze(batch_size=1),
        ]
        if min(net.shapes[last][1:]) > 1 and rng.random() < 0.5:
            last = net.pool(last)
            modules.append(layers.SumPool2d(2, 2))
    if max(sides := net.shapes[last][1:]) <= 16 and rng.random() < 0.5:
        modules += [
            nn.Flatten(),
            nn.Linear(net.shapes[last][0] * prod(sides), 10, bias=False),
            layers.IAFSqueeze(batch_size=1),
        ]
        last = net.lif(net.affine(net.flatten(last), 10))
    return net.finish(last), nn.Sequential(*modules), net.shapes["input"]


@torch.no_grad()
def test_the_verdict_on_memory_equals_that_of_sinabs_mapper(sinabs_backend):
    builder = import_module("sinabs.backend.dynapcnn.chips.speck2f").Speck2FConfigBuilder
    verdicts = Counter()
    for seed in range(200):
        graph, model, shape = random_chain(seed, import_module("sinabs.layers"))
        theirs = sinabs_backend.DynapcnnNetwork(
            model, shape, 1, dvs_input=False, discretize=False
        ).dynapcnn_layers
        fit = place(graph, "speck", DT)
        try:
            builder.map_layers_to_cores(theirs)
        except ValueError:
            causes = " ".join(limit.to_json()["message"] for limit in fit.broken)
            assert "entries" in causes or "no room left" in causes
            verdicts["layer" if "entries" in causes else "cores"] += 1
        else:
            cores = list(map(int, fit.places))
            assert not fit.broken
            assert len(set(cores)) == len(theirs)
            assert all(
                builder.get_constraints()[core].fits(theirs[index]) for index, core in enumerate(cores)
            )
            verdicts["fits"] += 1
    assert min(verdicts[kind] for kind in ("fits", "layer", "cores")) >= 3
