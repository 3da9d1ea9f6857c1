"""Each node type against its equation, with different parameters for every neuron."""

import itertools

import nir
import numpy as np
import pytest
import torch
from support.graphs import chain, full
from torch.nn import functional

import hw_sim

SHAPE, STEPS, DT = (3, 2, 5), 30, 0.01


def uniform(low, high, shape=SHAPE, seed=0):
    return np.random.default_rng([seed, abs(int(1000 * low)), abs(int(1000 * high))]).uniform(
        low, high, shape
    )


INPUTS = uniform(-1, 3, (2, STEPS, *SHAPE))
TAU, TAU_SYN, R, W_IN = uniform(0.02, 0.08), uniform(0.015, 0.05), uniform(0.5, 2), uniform(0.8, 1.5)
LEAK, THRESHOLD, RESET = uniform(-0.2, 0.2), uniform(0.3, 0.6), uniform(-0.3, 0.1)


def run(*nodes, inputs=INPUTS, dt=DT):
    return hw_sim.simulate(chain(inputs.shape[2:], *nodes), inputs, dt=dt).outputs


def euler(slope, start, fires, filtered=False):
    voltage, current, outputs = start, 0, []
    for given in INPUTS.swapaxes(0, 1):
        current = current + DT / TAU_SYN * (W_IN * given - current) if filtered else given
        voltage = voltage + DT * slope(voltage, current)
        outputs.append(voltage > THRESHOLD if fires else voltage)
        voltage = np.where(outputs[-1], RESET, voltage) if fires else voltage
    return np.stack(outputs, axis=1)


def leaking(voltage, current):
    return (LEAK - voltage + R * current) / TAU


def integrating(voltage, current):
    return 10 * R * current


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (nir.I(10 * R), euler(integrating, 0, fires=False)),
        (nir.IF(10 * R, THRESHOLD, RESET), euler(integrating, 0, fires=True)),
        (nir.LI(TAU, R, LEAK), euler(leaking, LEAK, fires=False)),
        (nir.LIF(TAU, R, LEAK, THRESHOLD, RESET), euler(leaking, LEAK, fires=True)),
        (nir.CubaLI(TAU_SYN, TAU, R, LEAK, W_IN), euler(leaking, LEAK, fires=False, filtered=True)),
        (
            nir.CubaLIF(TAU_SYN, TAU, R, LEAK, THRESHOLD, RESET, W_IN),
            euler(leaking, LEAK, True, filtered=True),
        ),
        (nir.Threshold(THRESHOLD), INPUTS > THRESHOLD),
        (nir.Scale(R), INPUTS * R),
        (nir.Flatten(np.array(SHAPE), 1, 2), INPUTS.reshape(2, STEPS, 3, 10)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_elementwise_nodes_follow_their_equations(node, expected):
    assert expected.std() > 0.1
    np.testing.assert_allclose(run(node), expected, atol=1e-5)


def test_a_neuron_fires_above_its_threshold_and_not_at_it():
    assert (
        run(nir.IF(full(1, 1), full(1, 2)), inputs=np.ones((1, 6, 1)), dt=1).ravel().tolist() == [0, 0, 1] * 2
    )


def test_delays_differ_by_element():
    steps = np.arange(30).reshape(SHAPE) % 4
    expected = np.choose(
        steps, [np.pad(INPUTS, [(0, 0), (n, 0), *[(0, 0)] * 3])[:, :STEPS] for n in range(4)]
    )
    np.testing.assert_allclose(run(nir.Delay(steps * DT)), expected, atol=1e-6)


def test_a_delayed_static_input_starts_late():
    graph = chain([1], nir.Delay(full(1, 2)))
    assert hw_sim.simulate(graph, np.ones((1, 1)), dt=1, steps=4).outputs.ravel().tolist() == [0, 0, 1, 1]


def test_matrices_see_a_flattened_map_in_nir_order():
    weight, bias, flat = uniform(-1, 1, (7, 30)), uniform(-1, 1, 7), INPUTS.reshape(2, STEPS, 30)
    flatten = nir.Flatten(np.array(SHAPE), 0, -1)
    np.testing.assert_allclose(run(flatten, nir.Linear(weight), dt=None), flat @ weight.T, atol=1e-5)
    np.testing.assert_allclose(run(flatten, nir.Affine(weight, bias)), flat @ weight.T + bias, atol=1e-5)


def test_a_matrix_with_leading_axes_acts_on_each_row_apart():
    weight, bias = uniform(-1, 1, (3, 2, 4, 5)), uniform(-1, 1, (3, 2, 4))
    expected = np.einsum("choi,bschi->bscho", weight, INPUTS) + bias
    np.testing.assert_allclose(run(nir.Affine(weight, bias)), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"), [(2, 1, 1, 1), (1, "same", 3, 3), (3, "valid", 2, 1)]
)
def test_a_1d_convolution_after_a_partial_flatten(stride, padding, dilation, groups):
    weight, bias = uniform(-1, 1, (6, 3 // groups, 4)), uniform(-1, 1, 6)
    outputs = run(
        nir.Flatten(np.array(SHAPE), 1, 2), nir.Conv1d(None, weight, stride, padding, dilation, groups, bias)
    )
    given = (torch.tensor(array) for array in (INPUTS.reshape(-1, 3, 10), weight, bias))
    expected = functional.conv1d(*given, stride, padding, dilation, groups).unflatten(0, (2, STEPS))
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "factor"), [(nir.SumPool2d, 6), (nir.AvgPool2d, 1)])
def test_pools_count_their_padding(kind, factor):
    outputs = run(kind(np.array([2, 3]), np.array([1, 2]), np.array([1, 1])))
    expected = factor * functional.avg_pool2d(torch.tensor(INPUTS).flatten(0, 1), (2, 3), (1, 2), 1)
    np.testing.assert_allclose(outputs, expected.unflatten(0, (2, STEPS)), atol=1e-5)


def loop(*feedback):
    nodes = {"input": nir.Input([1]), "cell": nir.Threshold(full(1, 0.5)), "output": nir.Output([1])}
    nodes |= {f"back{index}": node for index, node in enumerate(feedback)}
    path = ["cell", *list(nodes)[3:], "cell"]
    return nir.NIRGraph(nodes, [("input", "cell"), ("cell", "output"), *itertools.pairwise(path)])


@pytest.mark.parametrize(
    ("feedback", "period"),
    [
        ([], 1),
        ([nir.Linear(full((1, 1), 1))], 1),
        ([nir.Delay(full(1, 1))], 1),
        ([nir.Linear(full((1, 1), 1)), nir.Delay(full(1, 3))], 3),
        ([nir.Delay(full(1, 2)), nir.Delay(full(1, 3))], 5),
    ],
)
def test_a_loop_takes_its_delays_or_else_one_step(feedback, period):
    kick = (np.arange(12) == 0).reshape(1, 12, 1)
    result = hw_sim.simulate(loop(*feedback), kick, dt=1)
    assert np.flatnonzero(result.outputs).tolist() == list(range(0, 12, period))


def test_recurrent_weights_follow_their_equation():
    weight, events = np.round(uniform(-1, 1, (9, 9)) * 8) / 8, uniform(0, 1, (3, 40, 9)) < 0.3
    nodes = {
        "in": nir.Input([9]),
        "if": nir.IF(full(9, 1), full(9, 1)),
        "w": nir.Linear(weight),
        "out": nir.Output([9]),
    }
    graph = nir.NIRGraph(nodes, [("in", "if"), ("if", "w"), ("w", "if"), ("if", "out")])
    outputs, voltage, spikes = hw_sim.simulate(graph, events, dt=1).outputs, 0, np.zeros((3, 9))
    for step in range(40):
        voltage = voltage * (1 - spikes) + events[:, step] + spikes @ weight.T
        spikes = voltage > 1
        np.testing.assert_array_equal(outputs[:, step], spikes)


def test_nested_graphs_run_as_flat_ones_and_name_their_nodes(tmp_path):
    neuron, scale = nir.LIF(TAU, R, LEAK, THRESHOLD, RESET), nir.Scale(W_IN)
    nir.write(
        tmp_path / "nested.nir",
        nir.NIRGraph.from_list(nir.NIRGraph.from_list(scale, nir.NIRGraph.from_list(neuron))),
    )
    result = hw_sim.simulate(hw_sim.read_graph(tmp_path / "nested.nir"), INPUTS, dt=DT, record=True)
    np.testing.assert_array_equal(result.outputs, run(scale, neuron))
    assert list(result.spikes) == ["nirgraph.nirgraph.lif"]


def test_what_leaves_a_scale_or_an_integrator_is_analog_and_a_delay_keeps_events():
    ones, events = nir.Linear(full((2, 3), 1)), np.full((1, 4, 3), 2)
    nodes = nir.Scale(np.array([1, 0, 3.0])), nir.I(full(3, 1)), nir.Delay(full(3, 1))
    layers = [hw_sim.simulate(chain([3], node, ones), events, dt=1).layers[1:3] for node in nodes]
    counts = [[(layer.synaptic_ops, layer.macs) for layer in pair] for pair in layers]
    assert counts == [[(16, 0), (0, 16)], [(24, 0), (0, 24)], [(0, 0), (36, 0)]]
