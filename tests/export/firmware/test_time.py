"""Delays, loops and constants of each neuron in C, and streams that never end."""

import numpy as np
import pytest
from hypothesis import given, settings
from support.firmware import SANITIZED, events, needs_board, needs_compiler, pixels, tapped, written
from support.random_graphs import by_the_equations, event_counts, graphs_in_time
from support.stepping import stepped
from support.theirs import NAMES, theirs

import nmcil
from export.backends.c.compiler import compile_graph
from export.backends.c.memory import plan_memory
from export.backends.c.program import Unfit
from export.backends.c.running import Board, Host
from export.model import INPUT, Dense, Graph, Neuron


def check_random_graph(graph, folder, build):
    x = event_counts(graph, 6)
    program = written(folder, graph, events(x.shape[2:], 6), 6)
    logits, expected = build(folder).run(x).logits, np.float32(by_the_equations(graph, x)[0].mean(1))
    assert program.approximations or np.array_equal(logits, expected)
    np.testing.assert_allclose(logits, expected, atol=0.05 * np.abs(expected).max())


@needs_compiler
@settings(max_examples=4)
@given(graphs_in_time())
def test_random_loops_and_delays_on_the_host(tmp_path_factory, graph):
    check_random_graph(graph, tmp_path_factory.mktemp("c"), lambda folder: Host(folder, SANITIZED))


@needs_board
@settings(max_examples=2)
@given(graphs_in_time())
def test_random_loops_and_delays_on_the_cortex_m4(tmp_path_factory, graph):
    check_random_graph(graph, tmp_path_factory.mktemp("c"), lambda folder: Board(folder, ["-O1"]))


@needs_compiler
@needs_board
def test_a_still_picture_goes_round_a_loop(tmp_path):
    """Its seven signed values are weighed in pairs, by blocks of both widths."""
    graph, form = tapped(7, Neuron()), pixels((7,))
    raw = np.random.default_rng(0).integers(0, 256, (5, 7), np.uint8)
    written(tmp_path, graph, form, 8)
    outputs, _ = by_the_equations(graph, form.preprocess(raw)[:, None].repeat(8, 1))
    for build in (Host(tmp_path, SANITIZED), Board(tmp_path, ["-O1"])):
        np.testing.assert_array_equal(build.run(raw).logits, np.float32(outputs.mean(1)))


@needs_compiler
def test_analog_frames_stream_exactly_long_after_a_sample_would_end(tmp_path):
    form = pixels((3,), mean=(0.5,), std=(0.2,)).model_copy(update={"frames": 5})
    graph = tapped(3, Neuron(decay=np.float32([0.5, 0.25, 0, 0.5] * 5), reset="subtract", max_spikes=15))
    raw = np.random.default_rng(0).integers(0, 256, (2000, 3), np.uint8)
    program = compile_graph(graph, form, 5)
    assert not program.approximations and not program.saturating
    expected, spikes = by_the_equations(graph, form.preprocess(raw)[None])
    assert 0.1 < (spikes["second"] > 0).mean() < 0.9
    np.testing.assert_array_equal(stepped(tmp_path, graph, form, raw), expected[0])


@needs_compiler
@pytest.mark.parametrize("synaptic_decay", [0, 1])
def test_without_a_leak_a_membrane_saturates_and_comes_back(tmp_path, synaptic_decay):
    """Unchecked, it would pass -2^31 within 300 steps, and wrap round to fire."""
    graph, weight = Graph((500,)), np.float32([[-127] * 250 + [127] * 250])
    neuron = Neuron(decay=1, synaptic_decay=synaptic_decay)
    graph = graph.finish(graph.add("neuron", neuron, graph.add("dense", Dense(weight), INPUT)))
    frames = np.zeros((1000, 500), np.uint8)
    frames[:600, :250] = frames[600:, 250:] = 255
    assert compile_graph(graph, events((500,), 3), 3).saturating == ["neuron"]
    spikes = stepped(tmp_path, graph, events((500,), 3), frames)
    assert not spikes[:600].any() and spikes[-100:].all()


@needs_compiler
@needs_board
def test_a_settled_network_rests_and_gives_the_same(tmp_path):
    """The pauses are just too short to settle in, just long enough, and far longer."""
    graph, form = tapped(8, Neuron(decay=0, max_spikes=15), loop=False), events((8,), 60)
    settling = compile_graph(graph, form, 60).settling_steps
    rng = np.random.default_rng(0)
    pieces = [
        [*rng.poisson(2, (3, 8)), *np.zeros((pause, 8))] for pause in (*range(settling - 2, settling + 3), 60)
    ]
    frames = np.uint8(np.concatenate([np.zeros((20, 8)), *pieces]))
    np.testing.assert_array_equal(
        stepped(tmp_path, graph, form, frames), by_the_equations(graph, frames[None])[0][0]
    )
    busy, quiet = Board(tmp_path, ["-O1"]).run(np.stack([frames[20:80], frames[-60:]])).instructions.sum(1)
    assert quiet < busy / 3


def test_taps_share_one_ring():
    def lasting(taps):
        return plan_memory(compile_graph(tapped(8, Neuron(decay=0), taps, loop=False), None, None)).lasting

    assert lasting((0, 1, 2, 3, 9)) == lasting((9,)) < lasting((0,)) + 11 * (8 + 20)


def test_a_loop_without_spikes_is_refused_by_name():
    with pytest.raises(Unfit, match="'back' closes a loop with no spiking neuron"):
        compile_graph(tapped(3, Neuron("relu")), None, None)


@needs_compiler
@needs_board
@pytest.mark.parametrize("name", NAMES)
def test_other_frameworks_networks_keep_their_answers(name, real_data, tmp_path):
    network = theirs(name, real_data)
    nmcil.export(network.write(tmp_path / "theirs.nir"), "c", out=tmp_path / "c", **network.options)
    logits = Host(tmp_path / "c", ["-O1"]).run(network.x).logits
    expected = np.float32(network.by_the_equations()[0].mean(1))
    assert (logits.argmax(1) == expected.argmax(1)).mean() >= 0.98
    np.testing.assert_array_equal(Board(tmp_path / "c", ["-O1"]).run(network.x[:20]).logits, logits[:20])


@needs_compiler
def test_weights_of_two_bytes_are_exact(tmp_path):
    weight = np.float32([[32767, -32768, 129, -129], [1, 128, -128, 32640]]) / 2**10
    graph = Graph((4,))
    graph = graph.finish(graph.add("dense", Dense(weight), INPUT))
    frames = np.uint8([*np.eye(4), [255] * 4])
    np.testing.assert_array_equal(stepped(tmp_path, graph, None, frames), frames @ np.float64(weight.T))
