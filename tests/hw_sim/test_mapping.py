import nir
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.chips import (
    broken_limits,
    fill_in_order,
    list_projections,
    load_into_sanafe,
    our_mapping,
    traffic,
    traffic_energy,
)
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

LOIHI = hw_sim.load_target("loihi")


def loihi_with(**limits):
    return LOIHI.model_copy(update={"cores": LOIHI.cores.model_copy(update=limits)})


def estimate(graph, target, inputs=None, dt=DT, **options):
    inputs = random_events(graph, 2, 4) if inputs is None else inputs
    return next(iter(hw_sim.profile(graph, [inputs], dt=dt, targets=[target], **options).targets.values()))


def spike_counts(graph, events):
    spikes = hw_sim.simulate(graph, events, dt=DT, record=True).spikes | {"input": events}
    return {name: fired.sum(axis=(0, 1)).ravel() for name, fired in spikes.items()}


def convolutional(residual=False, **settings):
    net = Builder((2, 12, 12), grid=32, **settings)
    last = net.lif(net.conv("input", 8))
    last = net.block(net.block(last, 8, 1), 12, 2) if residual else net.lif(net.conv(last, 12, stride=2))
    return net.finish(net.lif(net.affine(net.flatten(last), 10)))


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    neurons=st.sampled_from([7, 40, 300]),
    synapse_bits=st.sampled_from([2000, 8000, 10**6]),
    input_axons=st.sampled_from([30, 120, 4096]),
    output_axons=st.sampled_from([40, 150, 4096]),
    shared_kernels=st.booleans(),
)
def test_mappings_place_every_neuron_once_keep_the_limits_and_route_every_spike(seed, **limits):
    graph, target = random_graph(seed), loihi_with(per_chip=32 * 256, **limits)
    events = random_events(graph, 2, 4, most=2, seed=seed)
    (cores, places), projections = our_mapping(graph, target), list_projections(graph)
    result = estimate(graph, target, events)

    for name, node in graph.nodes.items():
        if isinstance(node, (nir.LIF, nir.Input)):
            assert len(cores[name]) == np.prod(node.input_type["input"])
    assert (
        len(set(places)) == len(places) == result["cores"] == len(set(np.concatenate(list(cores.values()))))
    )
    assert broken_limits(projections, cores, target) <= {limit["limit"] for limit in result["broken_limits"]}

    spikes = spike_counts(graph, events)
    counted = {event: 2 * amount for event, amount in result["events"].items()}
    for event, amount in traffic(projections, cores, places, spikes, target).items():
        assert counted[event] == pytest.approx(amount)
    operations = sum(spikes[p.source][p.synapses.coords[0]] @ p.synapses.data for p in projections)
    assert sum(amount for event, amount in counted.items() if "synapse" in event) == pytest.approx(operations)


@pytest.mark.parametrize(
    "limit", [{"neurons": 100}, {"synapse_bits": 9000}, {"input_axons": 40}, {"output_axons": 40}]
)
def test_each_limit_alone_forces_more_cores_and_is_kept(limit):
    graph, target = convolutional(), loihi_with(**limit)
    projections, result = list_projections(graph), estimate(graph, target)
    assert broken_limits(projections, our_mapping(graph, LOIHI)[0], target) == set(limit)
    assert not broken_limits(projections, our_mapping(graph, target)[0], target)
    assert result["fits"] and all(core["fill"] <= 1 for core in result["core_map"])


@pytest.mark.parametrize("residual", [False, True])
def test_the_mapper_spends_less_than_filling_cores_in_order(residual):
    graph, target = convolutional(residual), loihi_with(neurons=128)
    projections, spikes = list_projections(graph), spike_counts(graph, random_events(graph, 2, 6))
    cores, places = our_mapping(graph, target)
    in_order = fill_in_order(projections, {name: len(own) for name, own in cores.items()}, target)
    ours, unplaced, plain = (
        traffic_energy(traffic(projections, *mapping, spikes, target), target.mesh)
        for mapping in ((cores, places), (cores, np.arange(len(places))), in_order)
    )
    assert ours < unplaced < 0.7 * plain


@pytest.mark.parametrize(
    "graph",
    [
        mlp([100, 200, 100, 10], grid=32, biases=False),
        convolutional(biases=False),
        convolutional(residual=True),
    ],
    ids=["dense", "convolutional", "residual"],
)
def test_the_full_model_agrees_with_sanafe(graph):
    target, events = loihi_with(neurons=64), random_events(graph, 1, 12)
    layers = sum(isinstance(node, nir.LIF) for node in graph.nodes.values())
    chip = load_into_sanafe(graph, list_projections(graph), *our_mapping(graph, target), events[0] > 0)
    theirs = chip.sim(12 + layers, timing_model="simple", processing_threads=1)
    ours = estimate(graph, target, events, step_rules="sanafe")
    counts = ours["events"]
    assert sum(amount for event, amount in counts.items() if "synapse" in event) == theirs["spikes"] > 10**5
    assert counts["packet"] == theirs["packets_sent"]
    assert counts["firing_neuron"] + events.sum() == theirs["neurons_fired"]
    assert counts["active_neuron"] + events.sum() == theirs["neurons_updated"]
    assert ours["energy_j"] == pytest.approx(theirs["energy"]["total"], rel=1e-9, abs=0)
    assert ours["latency_s"] == pytest.approx(theirs["sim_time"], rel=1e-9, abs=0)


def test_the_loihi_model_on_a_case_worked_out_by_hand():
    """One spike reaches two neurons, of which one fires into a third. All share a core."""
    graph = chain(
        [1], nir.Linear(np.array([[1.0], [0.5]])), lif([2]), nir.Linear(full((1, 2), 0.5)), lif([1])
    )
    result = estimate(graph, "loihi", np.array([[[1], [0]]]))
    picojoules = {"synapses": 3 * 35.5, "idle_neurons": 3 * 4 * 51.2, "active_neurons": 5 * 21.6}
    picojoules |= {"firing": 69.3, "packets": 2 * 111, "hops": 0}
    assert {key: 1e12 * joules for key, joules in result["breakdown"].items()} == pytest.approx(picojoules)
    updates = [3 * 6 + 5.1, 3 * 6 + 2 * 3.7 + 30 + 5.1, 3 * 6 + 2 * 3.7, 3 * 6 + 3.7]
    steps = [max(updates[0], 16 + 2 * 3.8), *updates[1:]]
    assert 1e9 * result["latency_s"] == pytest.approx(sum(steps) + 4 * 600)
    assert 1e9 * result["static"]["energy_j"] == pytest.approx(0.029 * (sum(steps) + 4 * 600))


def test_an_analog_first_layer_is_left_to_the_host():
    graph = resnet(4, shape=(3, 8, 8))
    result = hw_sim.profile(graph, [random_images(graph, 2)], dt=DT, steps=4, targets=["loihi", "loihi2"])
    loihi, loihi2 = result.targets.values()
    assert loihi["host"]["macs"] == result.per_sample["macs"] > 0 == loihi2["host"]["macs"]
    assert 1e12 * loihi["host"]["energy_j"] == pytest.approx(4.6 * result.per_sample["macs"])
    assert next((item["feature"], item["layers"]) for item in loihi["unsupported"]) == (
        "analog_input",
        ["001_conv2d"],
    )
    assert "001_conv2d" not in loihi["layer_energy_j"]
    operations = sum(amount for event, amount in loihi["events"].items() if "synapse" in event)
    assert operations == pytest.approx(result.per_sample["synaptic_ops"])


def test_shared_kernels_keep_a_convolution_near_the_fewest_cores():
    graph = resnet(16)
    result = estimate(graph, "loihi", random_images(graph, 1), steps=1)
    assert result["cores"] == 73  # 73,728 neurons and ten accumulators
    spots = {(core["chip"], core["column"], core["row"]) for core in result["core_map"]}
    assert len(spots) == 73 and spots <= {(0, column, row) for column in range(16) for row in range(8)}


def test_narrow_layers_share_cores():
    graph = resnet(3, shape=(1, 28, 28), extractors=5)  # whole blocks of 784 and 588 neurons would take 75
    assert estimate(graph, "loihi", random_images(graph, 1), steps=1)["cores"] <= 56


def test_a_network_that_does_not_fit_is_priced_and_told_why():
    graph = mlp([5000, 300, 2], grid=None)
    result = estimate(graph, loihi_with(per_chip=32, neurons=100))
    broken = [
        [limit[key] for key in ("layer", "limit", "needed", "available")] for limit in result["broken_limits"]
    ]
    assert broken == [["002_lif", "input_axons", 5000, 4096], ["input", "cores", result["cores"], 32]]
    assert not result["fits"] and result["chips"] == 2 and result["energy_j"] > 0


def test_layers_in_a_loop_keep_their_output_axons():
    net = Builder([10], grid=None)
    cell = net.lif(net.affine("input", 60))
    net.edges.append((net.affine(cell, 60), cell))
    net.edges.append((net.affine(later := net.lif(net.affine(cell, 200)), 60), cell))
    cores = our_mapping(net.finish(cell), loihi_with(neurons=40, output_axons=150))[0]
    # All weights are set, so each neuron sends to every core of the layers that take its spikes.
    assert np.bincount(cores[cell]).max() * len({*cores[cell], *cores[later]}) <= 150
    assert np.bincount(cores[later]).max() * len(set(cores[cell])) <= 150


def test_a_path_that_reshapes_its_map_is_still_routed():
    net = Builder((2, 4, 3))
    merged = net.add(nir.Flatten([2, 4, 3], 1, 2), (2, 12), net.lif("input"))
    along = net.add(nir.Conv1d(12, net.weights(3, 2, 3), 1, 1, 1, 1, full(3, 0)), (3, 12), merged)
    graph = net.finish(net.lif(along))
    result = hw_sim.profile(graph, [random_events(graph, 2, 4)], dt=DT, targets=[loihi_with(neurons=10)])
    events = result.targets["loihi"]["events"]
    assert events["sparse_synapse"] == pytest.approx(result.per_sample["synaptic_ops"]) and events["packet"]


@pytest.mark.parametrize(
    ("shape", "layers", "limit", "needed", "available"),
    [
        ((64, 4, 4), [(65, 3, 1)], "kernel_entries", 64 * 16 * 128, 65536),
        ((1, 33, 33), [(17, 3, 1)], "neuron_entries", 17 * 64 * 64, 65536),
        ((1, 9, 9), [(2, 3, 3)], "strides", 3, 8),
        ((1, 9, 9), [(2, (1, 3), 1)], "square_windows", 3, 1),
        ((1, 130, 4), [(2, 3, 4)], "input_side", 130, 128),
        ((2, 4, 4), [(2, 3, 1)] * 10, "cores", 10, 9),
        ((64, 4, 4), [(64, 3, 1)] * 3, "cores", 10, 9),  # only two cores hold so large a kernel
    ],
)
def test_speck_names_the_limit_that_is_broken(shape, layers, limit, needed, available):
    net, last = Builder(shape), "input"
    for channels, kernel, stride in layers:
        last = net.lif(net.conv(last, channels, kernel, stride))
    result = estimate(net.finish(last), "speck")
    assert [(b["limit"], b["needed"], b["available"]) for b in result["broken_limits"]] == [
        (limit, needed, available)
    ]
    assert "leak" in [item["feature"] for item in result["unsupported"]]
