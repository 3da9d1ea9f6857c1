"""Delays, loops and per-neuron constants in the graph itself."""

import numpy as np
import pytest

from export.model import INPUT, Delay, Dense, Graph, Neuron, Norm, Sum
from export.model.storing import deserialise_graph, serialise_graph
from export.passes import lower
from hw_sim.errors import InputError


def dense(*rows):
    return Dense(np.array(rows, np.float32))


def norm(weight, bias):
    weight, bias = np.array(weight, np.float32), np.array(bias, np.float32)
    return Norm(weight, bias, 0 * bias, np.ones_like(bias), np.array(0), eps=0)


def recurrent():
    graph = Graph((1,))
    graph.add("back", Delay((2,)), "lif")
    graph.add(
        "sum", Sum(), graph.add("a", dense([1], [2]), INPUT), graph.add("b", dense([0, 1], [1, 0]), "back")
    )
    graph.add(
        "lif", Neuron(decay=np.array([0.5, 0.9], np.float32)), graph.add("norm", norm([2, 3], [5, 7]), "sum")
    )
    return graph.finish("lif")


def test_a_loop_is_stored_and_included_whole():
    graph = deserialise_graph(*serialise_graph(recurrent()))
    assert graph.loops == ["back"] and graph.nodes["lif"] == recurrent().nodes["lif"] != Neuron()
    outer = Graph((1,))
    assert outer.finish(outer.include(graph, "e1_", INPUT)).sources["e1_back"] == ("e1_lif",)


def test_batch_norm_after_a_sum_scales_each_term_and_adds_its_bias_once():
    graph = lower(recurrent())
    a, b = graph.synapses["a"], graph.synapses["b"]
    assert (a.weight.tolist(), b.weight.tolist()) == ([[2], [6]], [[0, 2], [3, 0]])
    assert (a.bias.tolist(), b.bias, graph.sources["back"]) == ([5, 7], None, ("lif",))


def test_only_a_delay_may_look_ahead_and_its_loop_must_close():
    graph = Graph((2,))
    with pytest.raises(InputError, match="no node 'later' before it"):
        graph.add("lif", Neuron(), "later")
    graph.add("back", Delay((3,)), "later")
    with pytest.raises(InputError, match="loop is left open"):
        graph.finish("back")
    with pytest.raises(InputError, match=r"a delay of \[3\] cannot take \[2\]"):
        graph.add("later", Neuron(), INPUT)


def test_constants_have_the_shape_of_their_layer():
    with pytest.raises(InputError, match=r"its threshold has the shape \[3\], not \[2\]"):
        Graph((2,)).add("lif", Neuron(threshold=np.ones(3, np.float32)), INPUT)
