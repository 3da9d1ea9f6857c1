"""Networks with loops, biases and constants of each neuron's own, on Xylo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.networks import model_of
from support.random_graphs import by_the_equations, event_counts
from support.theirs import theirs

import nmcil
from export.backends import XyloFolder
from export.model import INPUT, Delay, Dense, Graph, Neuron, Sum
from export.model.trace import Batch

SIZE, STEPS = 12, 40


def recurrent(back="second", steps=1, **changes):
    """Two layers of the chip's neurons. The first feeds itself, and the second feeds `back`, `steps` steps late."""
    random, graph, x = np.random.default_rng(0), Graph((SIZE,)), INPUT

    def dense(gain, outputs=SIZE):
        weight, bias = random.integers(-127, 128, (outputs, SIZE)), random.integers(-20, 40, outputs)
        return Dense(np.float32(weight * gain / 256), np.float32(bias / 256))

    loops = {"first": ("first", 1), "second": (back, steps)}
    for layer in loops:
        inputs = [graph.add(f"to_{layer}", dense(1), x)]
        for source, (target, late) in loops.items():
            if target == layer:
                earlier = graph.add(f"{source}_ago", Delay((SIZE,), late), source)
                inputs.append(graph.add(f"from_{source}", dense(1 / 4), earlier))
        decay, synaptic_decay, threshold = (
            np.float32(random.choice(each, SIZE))
            for each in ([1 / 2, 3 / 4, 7 / 8], [1 / 2, 3 / 4], [2, 3, 4])
        )
        neuron = replace(Neuron("lif", decay, threshold, "subtract", 31, synaptic_decay), **changes)
        x = graph.add(layer, neuron, graph.add(f"{layer}_sum", Sum(), *inputs))
    return graph.finish(graph.add("head", dense(1, 3), x))


@pytest.mark.parametrize("loop", [("second", 1), ("first", 2)])
def test_the_chip_fires_as_the_graph_does_a_step_later_for_each_layer(loop):
    graph = recurrent(*loop)
    x, folder = event_counts(graph, STEPS, samples=30), XyloFolder.holding(model_of(graph, STEPS))
    outputs, spikes = by_the_equations(graph, x)
    on_chip = folder.reference()[1](Batch(x)).spikes["hidden"]
    for lag, expected in enumerate(spikes.values()):
        got = on_chip[:, lag : lag + STEPS, lag * SIZE : (lag + 1) * SIZE]
        assert expected.mean() > 0.1
        assert np.abs(got.sum(1) - expected.sum(1)).sum() < 0.08 * expected.sum()
    assert (
        np.abs(folder.trace(Batch(x)).logits - outputs.mean(1)).mean() < 0.15 * np.abs(outputs.mean(1)).mean()
    )
    assert XyloFolder.obstacles(model_of(graph, STEPS)) == []
    assert "not trained" not in XyloFolder.approximations(model_of(graph, STEPS))[0]


@pytest.mark.parametrize(
    "changes", [{}, {"reset": "zero", "max_spikes": 1, "synaptic_decay": 0, "decay": 0.9}]
)
def test_xylosim_agrees_bit_for_bit(tmp_path, changes):
    pytest.importorskip("xylosim")
    XyloFolder.write(model_of(recurrent(**changes), STEPS), tmp_path / "xylo")
    verdict = nmcil.verify(tmp_path / "xylo")["consumers"]["xylosim"]
    assert verdict["identical"] and verdict["spikes"] > 100


@pytest.mark.parametrize(("loop", "fault"), [(("first", 1), "1 step late"), (("second", 3), "2 steps early")])
def test_a_loop_of_another_length_than_the_chips_is_named(loop, fault):
    (obstacle,) = XyloFolder.obstacles(model_of(recurrent(*loop), STEPS))
    assert str(obstacle).startswith(f"'{loop[0]}' would get 'second' {fault}")


def test_the_braille_network_is_written_with_its_loss(real_data):
    pytest.importorskip("xylosim")
    braille = theirs("braille", real_data)
    (file,) = nmcil.export(braille.write(), "xylo", **braille.options)["files"]
    assert file["agreement"] < 90 and "does not reset" in file["approximations"][2]
    assert all(
        words in file["approximations"][0] for words in ("not trained for Xylo", "decay only", "subtracting")
    )
    assert nmcil.verify(file["path"])["consumers"]["xylosim"]["identical"]
    labels = braille.by_the_equations()[0].sum(1).argmax(1)
    result = nmcil.profile("theirs.nir", data=(braille.x, labels), targets=["xylo"], **braille.options)
    assert result["accuracy"] == 100 and result["targets"]["xylo"]["in_integers"]["accuracy"] < 90
    from_rest = XyloFolder(Path(file["path"])).trace(Batch(braille.x)).logits.argmax(1)
    assert (from_rest == labels).mean() > 0.4
