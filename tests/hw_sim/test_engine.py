import os
import subprocess
import sys
import tracemalloc
from collections import Counter

import nir
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.dense import DenseNetwork, run_densely
from support.graphs import (
    DT,
    Builder,
    chain,
    full,
    lif,
    mlp,
    random_events,
    random_graph,
    random_images,
    resnet,
)

import hw_sim
from hw_sim.counts import COUNTS


def counts_of(simulation):
    return +Counter({(layer.name, key): getattr(layer, key) for layer in simulation.layers for key in COUNTS})


def assert_matches_dense(graph, inputs, simulation):
    outputs, spikes, counts = run_densely(graph, inputs)
    np.testing.assert_array_equal(simulation.outputs, outputs, strict=True)
    assert simulation.spikes.keys() == spikes.keys()
    for name, fired in spikes.items():
        np.testing.assert_array_equal(simulation.spikes[name], fired, strict=True)
    assert counts_of(simulation) == +counts


@settings(max_examples=80)
@given(seed=st.integers(0, 10**6), analog=st.booleans())
def test_random_graphs_match_torch_and_the_definitions(seed, analog):
    graph = random_graph(seed)
    inputs = random_events(graph, 3, 5, most=3, seed=seed)
    inputs = (inputs / 4).astype(np.float32) if analog else inputs
    assert_matches_dense(graph, inputs, hw_sim.simulate(graph, inputs, dt=DT, record=True))


@pytest.mark.parametrize(
    ("channels", "widths"), [((1, 16), [9, 16, 30]), ((25, 41), [59, 64, 128]), ((60, 140), [64, 125])]
)
@given(
    draw=st.data(),
    size=st.tuples(st.integers(5, 8), st.integers(5, 8)),
    window=st.tuples(*[st.tuples(st.integers(low, low + 2), st.integers(low, low + 1)) for low in (1, 1, 0)]),
    dilation=st.integers(1, 2),
    steps=st.integers(1, 5),
)
def test_a_convolution_of_few_or_many_channels_matches_torch(
    channels, widths, draw, size, window, dilation, steps
):
    shape, outputs = (draw.draw(st.integers(*channels)), *size), draw.draw(st.sampled_from(widths))
    (taps, stride, padding), rng = window, np.random.default_rng(0)
    weight, bias = (np.float32(rng.integers(-3, 4, size)) for size in ((outputs, shape[0], *taps), outputs))
    stride, padding, dilation = np.array([stride, padding, (dilation, dilation)])
    convolution = nir.Conv2d(size, weight, stride, padding, dilation, 1, bias)
    spiking, plain = chain(shape, lif(shape), convolution), chain(shape, convolution)
    counts = random_events(plain, 3, steps, rate=0.3, most=3)
    for graph, inputs in (spiking, counts), (plain, counts), (plain, np.float32(counts / 4)):
        assert_matches_dense(graph, inputs, hw_sim.simulate(graph, inputs, dt=DT, record=True))


@pytest.mark.parametrize(("width", "extractors"), [(12, 1), (12, 3), (32, 1)])
def test_an_export_on_a_static_image_matches_torch_bit_for_bit(width, extractors):
    graph = resnet(width, shape=(3, 16, 16), extractors=extractors)
    images = random_images(graph, 40)
    simulation = hw_sim.simulate(graph, images, dt=DT, steps=4, record=True)
    assert all(0.02 < fired.mean() < 0.6 for fired in simulation.spikes.values())
    assert_matches_dense(graph, np.repeat(images[:, None], 4, axis=1), simulation)


def test_long_runs_carry_their_state_from_stretch_to_stretch():
    graph = resnet(16, shape=(2, 32, 32))
    events = random_events(graph, 1, 70, rate=0.2)
    assert_matches_dense(graph, events, hw_sim.simulate(graph, events, dt=DT, record=True))


def test_a_membrane_exactly_at_the_threshold_fires():
    graph = chain([1], lif([1]))
    inputs = np.array([[[0.5], [0.75], [0.99]]], np.float32)  # 0.5 / 2 + 0.75 = 1
    assert hw_sim.simulate(graph, inputs, dt=DT).outputs.ravel().tolist() == [0, 1, 0]


def padded_convolution():
    net = Builder((1, 4, 4))
    return net.finish(net.conv("input", 2, weight=full((2, 1, 3, 3), 0.5)))


@pytest.mark.parametrize(
    ("value", "synaptic_ops", "macs"), [(True, 200, 0), (2, 400, 0), (-1, 200, 0), (1.0, 0, 200), (0.0, 0, 0)]
)
def test_the_type_of_the_input_decides_between_operations_and_macs(value, synaptic_ops, macs):
    result = hw_sim.profile(padded_convolution(), [np.full((1, 1, 1, 4, 4), value)], dt=None)
    assert result.per_sample == {"spikes": 0, "synaptic_ops": synaptic_ops, "macs": macs, "neuron_updates": 0}


def test_a_static_input_is_counted_in_every_step():
    result = hw_sim.profile(padded_convolution(), [np.ones((2, 1, 4, 4))], dt=None, steps=5)
    assert result.per_sample["macs"] == 5 * 200


@pytest.mark.parametrize("analog", [False, True])
def test_counts_equal_neurobench(analog):
    import torch
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import TorchModel

    net = Builder((2, 9, 9), zeros=0.3)
    hidden = net.block(net.lif(net.conv("input", 6)), 8, stride=2)
    graph = net.finish(net.lif(net.affine(net.flatten(hidden), 5)))
    inputs = random_events(graph, 4, 3) * (0.75 if analog else 1)
    loader = torch.utils.data.DataLoader([(torch.tensor(x, dtype=torch.float32), 0) for x in inputs], 4)
    benchmark = Benchmark(TorchModel(DenseNetwork(graph)), loader, [], [], [[], [SynapticOperations]])
    theirs = benchmark.run(quiet=True)["SynapticOperations"]
    ours = hw_sim.profile(graph, [inputs], dt=DT).per_sample
    assert (ours["synaptic_ops"], ours["macs"]) == (theirs["Effective_ACs"], theirs["Effective_MACs"])
    assert ours["synaptic_ops"] > 0 and (ours["macs"] > 0) == analog


def test_ordering_links_change_nothing():
    linked, plain = (resnet(4, shape=(1, 8, 8), extractors=2, links=links) for links in (True, False))
    for graph in (linked, plain):  # links draw random numbers too, so give both the same weights
        for node in graph.nodes.values():
            if isinstance(node, nir.Conv2d) and node.weight.any():
                node.weight, node.bias = Builder([1]).weights(*node.weight.shape), node.bias * 0
    images = random_images(plain, 3)
    a, b = (hw_sim.profile(g, [images], dt=DT, steps=4, targets=["loihi"]) for g in (linked, plain))
    assert a.per_sample == b.per_sample
    assert a.targets["loihi"]["energy_j"] == pytest.approx(b.targets["loihi"]["energy_j"])
    np.testing.assert_array_equal(a.mean_outputs, b.mean_outputs)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    graph = resnet(6, shape=(3, 12, 12), grid=None)
    images, results = random_images(graph, 150), []
    for threads in (1, 5):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(hw_sim.profile(graph, [images], dt=DT, steps=4, targets=["loihi"]))
    assert results[0].to_json() == results[1].to_json()
    np.testing.assert_array_equal(results[0].mean_outputs, results[1].mean_outputs)


def test_profile_averages_what_simulate_returns_however_it_is_batched():
    graph = mlp([20, 30, 4])
    events, buffer = random_events(graph, 70, 8), np.empty((7, 8, 20), np.uint8)

    def refilled():
        for batch in np.split(events, 10):
            buffer[:] = batch
            yield buffer

    simulation, result = hw_sim.simulate(graph, events, dt=DT), hw_sim.profile(graph, refilled(), dt=DT)
    np.testing.assert_array_equal(result.mean_outputs, simulation.outputs.mean(axis=1))
    assert result.per_sample["spikes"] == sum(layer.spikes for layer in simulation.layers) / 70
    assert result.layers[2]["firing_rate"] == simulation.layers[2].spikes / (70 * 8 * 30)


def test_profile_lets_go_of_batches_that_it_has_run():
    graph, held = mlp([4000, 2]), []

    def batches():
        for seed in range(12):
            held.append(tracemalloc.get_traced_memory()[0])
            yield random_images(graph, 64, seed)  # 1 MB

    hw_sim.profile(graph, [random_images(graph, 1)], dt=DT, steps=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
        tracemalloc.start()
        hw_sim.profile(graph, batches(), dt=DT, steps=2)
        tracemalloc.stop()
    assert held[-1] - held[4] < 3e6


def test_a_second_process_compiles_nothing_and_imports_no_torch(tmp_path):
    graph = resnet(4, shape=(1, 8, 8))
    nir.write(tmp_path / "net.nir", nir.NIRGraph(graph.nodes, graph.edges))
    hw_sim.profile(graph, [random_images(graph, 2)], dt=DT, steps=4, targets=["loihi"])
    script = """
import sys, numpy, hw_sim
assert "numba" not in sys.modules
hw_sim.profile(hw_sim.read_graph("net.nir"), [numpy.ones((3, 1, 8, 8))], dt=1e-4, steps=2, targets=["loihi"])
assert "torch" not in sys.modules
"""
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    log = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert "data loaded" in log and "data saved" not in log
