"""Our graphs with loops, delays and per-neuron constants: in the simulator, and on their way through NIR."""

import nir
import numpy as np
import pytest
from hypothesis import assume, given, settings
from support.graphs import chain, lif
from support.nir_equations import by_nirs_equations
from support.random_graphs import by_the_equations, event_counts, graphs_in_time, nir_neurons

import hw_sim
import nmcil
from export.backends import NirFile
from export.backends.nir.writer import simulate, simulated
from export.model import INPUT, Delay, Dense, Graph, Model, Neuron, Sum
from export.model.metadata import DT, Conversion
from export.model.trace import Batch


def written(graph, path, **variant):
    ends = {"input_shape": graph.shapes[INPUT], "outputs": graph.size(graph.last)}
    model = Model(graph, Conversion(source="test", neurons=graph.neuron_count, **ends, **variant))
    assert NirFile.obstacles(model) == []
    NirFile.write(model, path)
    return NirFile(path)


@settings(max_examples=30)
@given(graphs_in_time())
def test_the_simulator_follows_the_equations_whole_and_step_by_step(graph):
    x = event_counts(graph, 10)
    outputs, spikes = by_the_equations(graph, x)
    whole = simulate(graph, Batch(x), record=True)
    np.testing.assert_array_equal(whole.outputs, outputs)
    for name, expected in spikes.items():
        np.testing.assert_array_equal(whole.spikes[name].reshape(expected.shape), expected)
    simulator, state = hw_sim.Simulator(simulated(graph), dt=DT), None
    for step in range(10):
        simulator.step(x[:, step] + 1, state)  # which must leave the state as it was
        output, state = simulator.step(x[:, step], state)
        np.testing.assert_array_equal(output, outputs[:, step])


@settings(max_examples=15)
@given(graphs_in_time(maps=False))
def test_each_late_spike_is_counted_when_it_arrives_and_every_target_prices_it(graph):
    x = event_counts(graph, 10)
    sent = by_the_equations(graph, x)[1] | {INPUT: x}
    for name, delay in graph.of(Delay).items():
        if (source := graph.sources[name][0]) in sent:
            sent[name] = np.pad(sent[source], [(0, 0), (delay.steps, 0), (0, 0)])[:, :10]
    result = hw_sim.profile(simulated(graph), [x], dt=DT, targets=hw_sim.list_targets())
    counted = {layer["name"].partition("_")[2]: layer["synaptic_ops"] * len(x) for layer in result.layers}
    for name, synapses in graph.synapses.items():
        if not isinstance(graph.nodes[graph.targets[name][0]], Delay):
            assert counted[name] == (sent[graph.sources[name][0]] @ (synapses.weight != 0).sum(0)).sum()
    assert result.targets["loihi"]["energy_j"] > 0


def test_a_state_of_another_size_is_refused():
    simulator = hw_sim.Simulator(chain([3], lif([3])), dt=DT)
    _, state = simulator.step(np.ones((1, 3)))
    with pytest.raises(hw_sim.InputError, match="number of samples"):
        simulator.step(np.ones((2, 3)), state)


@settings(max_examples=25)
@given(graphs_in_time(nir_neurons))
def test_a_graph_comes_back_from_nir(tmp_path_factory, graph):
    x = event_counts(graph, 10)
    expected, file = (
        by_the_equations(graph, x)[0],
        written(graph, tmp_path_factory.mktemp("nir") / "graph.nir"),
    )
    np.testing.assert_array_equal(file.trace(Batch(x)).outputs, expected)
    np.testing.assert_array_equal(simulate(file.graph, Batch(x)).outputs, expected)


def recurrent(seed, back, **constants):
    """Two layers. The first feeds itself, and the second feeds the layer `back`."""
    random, graph, x = np.random.default_rng(seed), Graph((6,)), INPUT

    def dense(outputs=6):
        return Dense(
            *(random.normal(0.1, 0.5, shape).astype(np.float32) for shape in [(outputs, 6), outputs])
        )

    loops = {"first": "first", "second": back}
    for layer in loops:
        inputs = [graph.add(f"to_{layer}", dense(), x)]
        for source in (source for source, target in loops.items() if target == layer):
            inputs.append(
                graph.add(f"from_{source}", dense(), graph.add(f"{source}_ago", Delay((6,)), source))
            )
        arrays = {name: random.uniform(*ends, 6).astype(np.float32) for name, ends in constants.items()}
        x = graph.add(layer, Neuron(**arrays), graph.add(f"{layer}_sum", Sum(), *inputs))
    return graph.finish(graph.add("head", dense(3), x))


@pytest.mark.parametrize("back", ["first", "second"])
@pytest.mark.parametrize(
    "constants",
    [{}, {"decay": (0.2, 1)}, {"decay": (0.2, 1), "synaptic_decay": (0, 0.8), "threshold": (0.5, 2)}],
)
def test_loops_of_one_step_run_in_the_other_frameworks(tmp_path, back, constants):
    graph = recurrent(0, back, **constants)
    x, file = event_counts(graph, 20), written(graph, tmp_path / "graph.nir")
    np.testing.assert_allclose(file.trace(Batch(x)).outputs, by_the_equations(graph, x)[0], atol=1e-5)
    result = nmcil.verify(file.path, input=x)
    verdicts = [each.get("differing_spikes", each["causes"]) for each in result["consumers"].values()]
    assert verdicts == [0, 0, ["it refuses parameters that differ between neurons"] if constants else 0]
    assert result["passed"]


def test_plain_nir_has_the_cycle_of_two_nodes_that_the_nir_paper_has(tmp_path):
    edges = written(recurrent(0, "second"), tmp_path / "graph.nir", plain=True).nir_graph.edges
    assert sum((target, source) in edges for source, target in edges) == 4


@settings(max_examples=15)
@given(graphs_in_time(nir_neurons, longest=1, per_neuron=()))
def test_each_framework_runs_a_file_rightly_or_is_said_to_lack_something(tmp_path_factory, graph):
    x, file = event_counts(graph, 8), written(graph, tmp_path_factory.mktemp("nir") / "graph.nir")
    assume(any(spikes.any() for spikes in by_the_equations(graph, x)[1].values()))
    has_delay = any(isinstance(node, nir.Delay) for node in file.nir_graph.nodes.values())
    for verdict in nmcil.verify(file.path, input=x)["consumers"].values():
        if has_delay:
            assert verdict["status"] == "not run" and "no Delay" in verdict["causes"][0]
        else:
            assert verdict.get("identical") or "bias" in verdict["causes"][0]


@pytest.mark.parametrize("back", [[1] * 4, [3] * 4, [1, 2, 2, 4]])
def test_their_delays_may_differ_from_one_neuron_to_the_next(back):
    weights = np.random.default_rng(0).integers(-3, 8, (2, 4, 4)).astype(np.float32) / 8
    graph = chain([4], nir.Delay(DT * np.array([0, 2, 1, 2])), nir.Linear(weights[0]), lif([4]))
    graph.nodes |= {"axons": nir.Delay(DT * np.array(back)), "back": nir.Linear(weights[1] + 2**-10)}
    graph.edges += [("n2", "axons"), ("axons", "back"), ("back", "n2")]
    x = np.random.default_rng(0).poisson(0.6, (5, 30, 4))
    expected, file = by_nirs_equations(graph, x, DT)[0], NirFile(graph, DT)
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(file.trace(Batch(x)).outputs, expected)
    np.testing.assert_array_equal(simulate(file.graph, Batch(x)).outputs, expected)


def test_a_stream_is_counted_by_the_second_with_its_delays_full():
    graph = chain([2], nir.Delay(np.full(2, 3 * DT)), nir.Linear(np.ones((5, 2))), lif([5]))
    x = np.ones((3, 4, 2), np.uint8)
    cut, stream = (hw_sim.profile(graph, [x], dt=DT, targets=["rolls"], step_seconds=s) for s in (None, 0.02))
    assert (cut.per_sample["synaptic_ops"], cut.per_second) == (10, None)
    assert stream.per_second["synaptic_ops"] == pytest.approx(10 * 50)
    assert stream.targets["rolls"]["power_w"] == pytest.approx(10 * 50 * 0.077e-12, rel=1e-6, abs=0)
    np.testing.assert_array_equal(stream.mean_outputs, cut.mean_outputs)
