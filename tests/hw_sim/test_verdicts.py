"""Whether a chip can run a network, apart from whether it has room; and doubts about a run."""

from dataclasses import replace

import h5py
import nir
import numpy as np
import pytest
import snntorch
import torch
from support.graphs import DT, Builder, chain, full, lif, mlp, random_events

import hw_sim
from hw_sim.graph.extensions import MaxPool2d, Neuron

MAP = (2, 4, 4)
SPECK = Neuron(MAP, decay=1, reset="subtract", max_spikes=9, floor=-1)
XYLO = Neuron((4,), decay=0.75, reset="subtract", max_spikes=31, synaptic_decay=0.5)
POOL = nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0]))
DENSE = nir.Linear(full((4, 4), 1))


def conv(bias=0):
    return nir.Conv2d(None, full((2, 2, 3, 3), 1), 1, 1, 1, 1, full(2, bias))


def estimate(graph, target, analog=False):
    inputs = random_events(graph, 1, 2) * (0.5 if analog else 1)
    return next(iter(hw_sim.profile(graph, [inputs], dt=DT, targets=[target]).targets.values()))


def obstacles(result):
    return [each["feature"] for each in result["unsupported"] if each["blocks"]]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([conv(), SPECK, POOL], []),
        ([conv(), replace(SPECK, reset="zero", max_spikes=1, floor=None)], []),
        ([conv(bias=1), SPECK], ["bias"]),
        ([conv(), replace(SPECK, decay=0.9)], ["leak"]),
        ([conv(), lif(MAP)], ["leak"]),
        ([conv(), nir.Threshold(full(MAP, 1))], ["leak"]),
        ([conv(), replace(SPECK, synaptic_decay=0.5)], ["synaptic_filter", "leak"]),
        ([conv(), SPECK, MaxPool2d((2, 2), (2, 2))], ["max_pooling"]),
        ([conv(), POOL, replace(SPECK, shape=(2, 2, 2))], ["pooled_currents"]),
        ([conv(), SPECK, conv()], ["analog_output"]),
        ([conv(), SPECK, conv(), conv(), SPECK], ["analog_layers"]),
        ([conv(), SPECK, nir.Delay(full(MAP, DT))], ["delays"]),
        ([conv(), nir.IF(full(MAP, 1), np.arange(1.0, 33).reshape(MAP))], ["varied_neurons"]),
    ],
)
def test_speck_has_room_for_what_it_cannot_run(nodes, expected):
    result = estimate(chain(MAP, *nodes), "speck")
    assert (obstacles(result), result["runs"], result["fits"]) == (expected, not expected, True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"decay": 0.9}, []),
        ({"reset": "zero"}, ["zero_reset"]),
        ({"synaptic_decay": 0}, ["unfiltered_input"]),
        ({"floor": 0}, ["floor"]),
    ],
)
def test_xylo_runs_only_its_own_neuron(change, expected):
    result = estimate(
        chain((4,), DENSE, replace(XYLO, **change), DENSE, replace(XYLO, kind="integrator")), "xylo"
    )
    assert (obstacles(result), result["runs"]) == (expected, not expected)
    assert ("decay_precision" in [each["feature"] for each in result["unsupported"]]) == ("decay" in change)


def test_analog_input_is_an_obstacle_only_where_no_host_is_priced():
    assert obstacles(estimate(chain(MAP, conv(bias=1), SPECK), "speck", analog=True)) == ["analog_input"]
    assert obstacles(estimate(chain((4,), DENSE, XYLO), "xylo", analog=True)) == ["analog_input"]
    graph = mlp([4, 8, 3], grid=None)  # whose weights need rounding, too
    assert [estimate(graph, name, analog=True)["runs"] for name in ("loihi", "loihi2", "cmos45")] == [
        True
    ] * 3


def test_what_a_target_does_not_state_is_unknown():
    result = estimate(chain(MAP, conv(), lif(MAP), MaxPool2d((2, 2), (2, 2))), "loihi")
    assert (result["runs"], result["unverified"], obstacles(result)) == (None, ["max_pooling"], [])
    assert estimate(mlp([4, 3]), "rolls")["runs"] is None
    assert estimate(chain(MAP, conv(), replace(SPECK, decay=0.5)), "loihi")["runs"] is False


def test_a_relu_network_runs_on_a_processor_and_not_on_a_spiking_chip():
    graph = chain((4,), DENSE, Neuron((4,), "relu"), DENSE)
    assert [estimate(graph, name)["runs"] for name in ("cmos45", "loihi", "speck")] == [True, False, False]


@pytest.mark.parametrize("target", ["odin", "truenorth"])
def test_a_constant_leak_cannot_decay(target):
    assert obstacles(estimate(chain((4,), DENSE, lif([4])), target)) == ["leak"]
    assert obstacles(estimate(chain((4,), DENSE, Neuron((4,), decay=1)), target)) == []


@pytest.mark.parametrize(
    ("weights", "features"),
    [
        ([[7, -7], [1, -2]], []),
        ([[7, -7], [-1, -2]], ["mixed_signs"]),
        ([[7, -8], [1, -1]], ["weight_precision"]),
    ],
)
def test_odins_weights_are_three_bits_and_a_sign_for_each_source(weights, features):
    result = estimate(chain((2,), nir.Linear(np.float32(weights)), Neuron((2,), decay=1)), "odin")
    assert [each["feature"] for each in result["unsupported"]] == features


@pytest.mark.parametrize(
    ("target", "sizes", "broken"),
    [
        ("xylo-audio2", [16, 200, 8], {}),
        ("xylo-audio2", [16, 20, 500, 8], {"fan_out": 500}),
        ("xylo-audio2", [16, 600, 64, 8], {"synapses": 600 * 64}),
        (
            "xylo-audio2",
            [17, 1001, 10],
            {
                "chip_inputs": 17,
                "chip_outputs": 10,
                "neurons": 1001,
                "input_targets": 1001,
                "output_sources": 1001,
            },
        ),
        ("xylo", [16, 128, 120, 128, 10], {}),
        ("xylo-audio3", [16, 200, 8], {"input_targets": 200, "output_sources": 200}),
    ],
)
def test_xylo_limits_fan_out_and_not_fan_in(target, sizes, broken):
    result = estimate(mlp(sizes, grid=None), target)
    assert {limit["limit"]: limit["needed"] for limit in result["broken_limits"]} == broken
    assert result["fits"] == (not broken)


@pytest.mark.parametrize("side", [7, 9])
def test_a_stride_is_no_obstacle_where_the_window_never_moves(side):
    net = Builder((2, side, side))
    assert estimate(net.finish(net.conv(net.lif(net.conv("input", 4)), 10, side, side, 0)), "speck")["fits"]
    assert estimate(
        chain(MAP, conv(), SPECK, nir.SumPool2d(4, 1, 0), nir.Flatten(None, 0), nir.Linear(full((3, 2), 1))),
        "speck",
    )["fits"]


@torch.no_grad()
@pytest.mark.parametrize("nested", [False, True])
def test_a_recurrent_bias_acts_from_the_first_step_as_in_snntorch(nested):
    net = Builder([12], grid=64)
    cell = snntorch.RLeaky(0.5, linear_features=12, threshold=0.7, reset_mechanism="zero", reset_delay=False)
    weight, bias = net.weights(12, 12, gain=1), net.weights(12, gain=0.5)
    cell.recurrent.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    graph = chain([12], nir.LIF(full(12, 2 * DT), full(12, 2), full(12, 0), full(12, 0.7)))
    back = nir.Affine(weight, bias)
    graph.nodes["back"] = chain([12], nir.Scale(full(12, 1)), back) if nested else back
    graph.edges += [("n0", "back"), ("back", "n0")]
    events = random_events(graph, 8, 12)
    state, expected = (torch.zeros(8, 12), torch.zeros(8, 12)), []
    for step in torch.tensor(events).float().unbind(1):
        state = cell(step, *state)
        expected.append(state[0].numpy())
    np.testing.assert_array_equal(hw_sim.simulate(graph, events, dt=DT).outputs, np.stack(expected, axis=1))


def leaky(tau, r=1.0):
    return nir.LIF(full(3, tau), full(3, r), full(3, 0), full(3, 1))


@pytest.mark.parametrize(
    ("neuron", "hint"),
    [
        (leaky(1e-3 / 100), "a dt of 1e-06 from Norse 1.1.$"),
        (leaky(1e-4 / 0.1, r=10), "a dt of 0.0001, as snnTorch"),
        (leaky(2e-4), "a dt of 0.0001 from SpikingJelly"),
        (leaky(20), "a dt of 1 from Sinabs.$"),
        (nir.IF(full(3, 1), full(3, 1)), "a dt of 1.$"),
        (nir.IF(full(3, 1e4), full(3, 1)), "a dt of 0.0001.$"),
    ],
)
def test_the_hint_for_dt_is_worked_out_from_the_graph(neuron, hint):
    with pytest.raises(hw_sim.InputError, match=hint):
        hw_sim.simulate(chain([3], neuron), np.ones((1, 2, 3)), dt=None)


def test_a_silent_network_gets_a_warning_that_points_at_dt():
    neuron, events = nir.IF(full(4, 1), full(4, 1)), np.ones((2, 5, 4), bool)

    def warnings(dt, *nodes):
        return hw_sim.profile(chain([4], *nodes), [events], dt=dt).to_json()["warnings"]

    (warning,) = warnings(1e-3, DENSE, neuron)
    assert warning.startswith("No neuron fired") and "dt of 0.001" in warning and warning.endswith("dt of 1.")
    assert warnings(1, DENSE, neuron) == warnings(1, DENSE) == []
    (warning,) = warnings(None, DENSE, Neuron((4,)), Neuron((4,), threshold=9))
    assert warning.startswith("Layer 'n2' never fired") and "dt" not in warning


def test_a_grouped_convolution_in_a_nested_graph_is_read(tmp_path):
    net = Builder((4, 5, 5))
    inner = net.finish(net.lif(net.conv("input", 6, groups=2)))
    outer = chain((4, 5, 5), inner)
    outer.nodes["output"] = nir.Output(np.array([6, 5, 5]))
    nir.write(tmp_path / "net.hdf5", outer)
    events = random_events(inner, 2, 3)
    runs = [
        hw_sim.simulate(graph, events, dt=DT).outputs
        for graph in (hw_sim.read_graph(tmp_path / "net.hdf5"), inner)
    ]
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1, 1)])
@pytest.mark.parametrize("names", [("tau",), ("tau", "r", "v_leak", "v_threshold", "v_reset")])
def test_parameters_that_stand_for_many_neurons_are_read(tmp_path, shape, names):
    graph = nir.NIRGraph.from_list(lif(MAP))
    nir.write(tmp_path / "net.nir", graph)
    with h5py.File(tmp_path / "net.nir", "r+") as file:
        for name in names:
            value = file["node/nodes/lif"].pop(name)[0, 0, 0]
            file["node/nodes/lif"][name] = full(shape, value)
    events = random_events(graph, 2, 3)
    runs = [
        hw_sim.simulate(each, events, dt=DT).outputs
        for each in (hw_sim.read_graph(tmp_path / "net.nir"), graph)
    ]
    np.testing.assert_array_equal(*runs)
