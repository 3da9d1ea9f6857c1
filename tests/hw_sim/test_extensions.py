"""The general neuron, max pooling and non-spiking baselines."""

import nir
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.graphs import DT, Builder, chain, full, lif, random_events, random_images

import hw_sim
from hw_sim.graph.extensions import MaxPool2d, Neuron

F = np.float32


def by_the_rule(neuron, currents):
    """currents [samples, steps, ...] -> what the neuron sends."""
    synaptic = voltage = np.zeros_like(currents[:, 0])
    sent = []
    for x in currents.swapaxes(0, 1):
        synaptic = F(neuron.synaptic_decay) * synaptic + x
        voltage = np.maximum(
            F(neuron.decay) * voltage + synaptic, F(-np.inf if neuron.floor is None else neuron.floor)
        )
        n = np.clip(np.floor(voltage / F(neuron.threshold)), 0, neuron.max_spikes)
        sent.append({"lif": n, "integrator": voltage, "relu": np.maximum(x, 0)}[neuron.kind])
        if neuron.kind == "lif":
            voltage = voltage - n * F(neuron.threshold) if neuron.reset == "subtract" else voltage * (n == 0)
    return np.stack(sent, axis=1)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.builds(
        Neuron,
        shape=st.sampled_from([(5,), (11, 3, 2)]),
        kind=st.sampled_from(["lif", "lif", "relu", "integrator"]),
        decay=st.sampled_from([0, 0.5, 0.9, 1]),
        threshold=st.sampled_from([0.1, 0.3, 1]),
        reset=st.sampled_from(["zero", "subtract"]),
        max_spikes=st.sampled_from([1, 3, 1000]),
        synaptic_decay=st.sampled_from([0, 0.7]),
        floor=st.sampled_from([None, -0.3, 0, 0.4]),
    )
)
def test_the_neuron_follows_its_rule_bit_for_bit(neuron):
    currents = np.random.default_rng(0).integers(-8, 12, (3, 20, *neuron.shape)).astype(F) * F(0.1)
    run = hw_sim.simulate(chain(neuron.shape, neuron), currents, dt=None, record=True)
    expected = by_the_rule(neuron, currents)
    np.testing.assert_array_equal(run.outputs, expected)
    assert run.layers[1].type == {"lif": "LIF", "relu": "ReLU", "integrator": "LI"}[neuron.kind]
    if neuron.kind == "lif":
        np.testing.assert_array_equal(run.spikes["n0"], expected)
        assert run.spikes["n0"].dtype.kind == ("b" if neuron.max_spikes == 1 else "i")
        assert run.layers[1].spikes == expected.sum()


def test_the_neuron_keeps_its_state_around_a_loop():
    neuron = Neuron((4,), decay=0.9, reset="subtract", max_spikes=3, synaptic_decay=0.5)
    graph = chain((4,), neuron)
    graph.nodes["back"] = nir.Linear(np.eye(4, dtype=F) * F(2**-60))  # too weak to matter
    graph.edges += [("n0", "back"), ("back", "n0")]
    currents = np.random.default_rng(0).random((2, 9, 4), F)
    np.testing.assert_array_equal(
        hw_sim.simulate(graph, currents, dt=None).outputs, by_the_rule(neuron, currents)
    )


def test_a_count_is_that_many_events_on_a_chip_and_one_on_a_processor():
    graph = chain((2,), Neuron((2,), max_spikes=7), nir.Linear(full((3, 2), 1)))
    result = hw_sim.profile(graph, [F([[5, 1]])], dt=None, steps=1, targets=["cmos45", "loihi", "rolls"])
    assert (result.per_sample["spikes"], result.per_sample["synaptic_ops"]) == (6, 18)
    cmos, loihi, rolls = result.targets.values()
    assert cmos["breakdown"]["synapses"] * 1e12 == pytest.approx(6 * 0.9 + 3 * 3.7)
    assert "once" in cmos["leaves_out"][-1]
    assert [loihi["events"][name] for name in ("firing_neuron", "packet", "dense_synapse")] == [6, 6, 18]
    assert rolls["energy_j"] * 1e12 == pytest.approx(18 * 0.077)


@pytest.mark.parametrize("source", ["spikes", "counts", "analog"])
@pytest.mark.parametrize(
    "window", [((2, 2), (2, 2), (0, 0)), ((3, 2), (2, 1), (1, 1)), ((1, 5), (3, 2), (0, 2))]
)
def test_max_pooling_equals_torchs_and_passes_on_events(source, window):
    shape = (11, 7, 9)
    first = {
        "spikes": Neuron(shape),
        "counts": Neuron(shape, max_spikes=4),
        "analog": Neuron(shape, "integrator"),
    }
    currents = np.random.default_rng(0).normal(-1, 2, (2, 3, *shape)).astype(F)
    sent = torch.from_numpy(by_the_rule(first[source], currents)).flatten(0, 1)
    expected = torch.max_pool2d(sent, *window).unflatten(0, (2, 3)).numpy()
    pooling = first[source], MaxPool2d(*window)
    np.testing.assert_array_equal(
        hw_sim.simulate(chain(shape, *pooling), currents, dt=None).outputs, expected
    )

    reading = nir.Flatten(np.array(expected.shape[2:]), 0), nir.Linear(full((1, expected[0, 0].size), 1))
    result = hw_sim.profile(
        chain(shape, *pooling, *reading), [currents], dt=None, targets=hw_sim.list_targets()
    )
    counts = (0, np.count_nonzero(expected)) if source == "analog" else (expected.sum(), 0)
    assert (2 * result.per_sample["synaptic_ops"], 2 * result.per_sample["macs"]) == counts


@pytest.mark.parametrize("kind", [nir.SumPool2d, nir.AvgPool2d, MaxPool2d])
def test_a_pool_sums_its_edges(kind):
    net = Builder((2, 8, 9))
    branches = [net.lif(net.conv("input", 3, (3, 1), padding=(2, 0), dilation=(2, 1))) for _ in range(2)]
    pool = net.pool(branches[0], kind)
    net.edges.append((branches[1], pool))
    graph = net.finish(pool)
    run = hw_sim.simulate(graph, random_events(graph, 2, 1), dt=DT, record=True)
    windows = sum(run.spikes[name].astype(F) for name in branches)[..., :8].reshape(2, 1, 3, 4, 2, 4, 2)
    reduce = {nir.SumPool2d: np.sum, nir.AvgPool2d: np.mean, MaxPool2d: np.max}[kind]
    assert windows.max() == 2
    np.testing.assert_array_equal(run.outputs, reduce(windows, axis=(4, 6)))


@pytest.mark.parametrize("dtype", [np.uint8, F])
def test_a_relu_network_is_priced_by_its_macs(dtype):
    first = nir.Linear(F([[1, 1], [-1, -1], [2, 0]]))
    graph = chain((2,), first, Neuron((3,), "relu"), nir.Linear(full((2, 3), 1)))
    result = hw_sim.profile(
        graph, [np.array([[3, 0]], dtype)], dt=None, steps=1, targets=["cmos45", "rolls", "loihi"]
    )
    assert result.per_sample == {"spikes": 0, "synaptic_ops": 0, "macs": 3 + 4, "neuron_updates": 3}
    cmos, rolls, loihi = result.targets.values()
    assert cmos["breakdown"]["macs"] * 1e12 == pytest.approx(7 * 4.6)
    assert cmos["non_spiking"]["macs"] == 5 + 6
    assert rolls["energy_j"] * 1e12 == pytest.approx(7 * 12.5)
    assert (loihi["energy_j"], loihi["cores"]) == (None, None)


def test_a_lif_too_slow_to_leak_is_an_integrate_and_fire_neuron():
    def network(neuron):
        net = Builder((2, 6, 6), zeros=0.8, biases=False)
        return net.finish(net.add(neuron, (4, 6, 6), net.conv("input", 4)))

    slow = lif((4, 6, 6))
    slow.tau, slow.v_threshold = slow.tau * F(2**39), slow.v_threshold * F(2**-39)
    graphs = network(slow), network(Neuron((4, 6, 6), decay=1))
    for inputs in (
        random_events(graphs[0], 3, 30, rate=0.05),
        random_images(graphs[0], 6).reshape(2, 3, 2, 6, 6),
    ):
        runs = [hw_sim.simulate(graph, inputs, dt=DT).outputs for graph in graphs]
        assert runs[0].any()
        np.testing.assert_array_equal(*runs)
        ours, plain = (
            hw_sim.profile(g, [inputs], dt=DT, targets=["loihi", "speck", "cmos45"]).targets for g in graphs
        )
        assert ours["loihi"]["events"] == plain["loihi"]["events"]
        assert ours["cmos45"]["breakdown"] == plain["cmos45"]["breakdown"]
        assert "leak" not in [each["feature"] for each in ours["speck"]["unsupported"]]


@pytest.mark.parametrize(
    "setting",
    [
        {"kind": "if"},
        {"reset": "soft"},
        {"decay": 1.5},
        {"threshold": 0},
        {"max_spikes": 0},
        {"floor": np.nan},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(hw_sim.InputError, match=f"'n0'.*{next(iter(setting))}"):
        hw_sim.simulate(chain((2,), Neuron((2,), **setting)), np.ones((1, 1, 2)), dt=None)
