"""The three graphs of the NIR paper, written by other frameworks."""

import numpy as np
import pytest

import hw_sim


def test_the_lif_neuron_fires_when_norse_recorded_it(real_data):
    recording = np.loadtxt(real_data / "nir-paper/lif_norse.csv", delimiter=",")
    graph = hw_sim.read_graph(real_data / "nir-paper/lif_norse.nir")
    outputs = hw_sim.simulate(graph, recording[None, :, :1], dt=1e-4).outputs
    assert (
        np.flatnonzero(outputs).tolist() == np.flatnonzero(recording[:, 2]).tolist() == [460, 510, 710, 760]
    )


def in_milliseconds(path):
    x, y, high, middle, low = np.fromfile(path, np.uint8).reshape(-1, 5).astype(int).T
    frames = np.zeros((1, 340, 2, 34, 34), np.uint8)
    np.add.at(frames[0], (((high & 127) << 16 | middle << 8 | low) // 1000, high >> 7, y, x), 1)
    return frames


def test_the_sinabs_network_reads_nmnist_and_fits_speck_but_not_xylo(real_data):
    files = sorted(real_data.glob("NMNIST/Test/*/*.bin"))
    graph = hw_sim.read_graph(real_data / "nir-paper/cnn_sinabs.nir")
    result = hw_sim.profile(graph, map(in_milliseconds, files), dt=1, targets=["speck", "xylo-audio2"])
    assert result.mean_outputs.argmax(axis=1).tolist() == [int(path.parent.name) for path in files]
    spikes = [layer["spikes"] * len(files) for layer in result.layers if layer["type"] == "IF"]
    assert spikes == pytest.approx([461_869, 786_597, 403_351, 203_134, 10_899], rel=1e-3)
    speck, xylo = result.targets["speck"], result.targets["xylo-audio2"]
    assert (speck["fits"], speck["cores"], xylo["fits"]) == (True, 5, False)
    assert (speck["runs"], xylo["runs"]) == (True, False)
    assert {"chip_inputs", "chip_outputs", "neurons", "fan_out"} < {b["limit"] for b in xylo["broken_limits"]}


def test_the_recurrent_braille_network_follows_its_equations(real_data):
    graph = hw_sim.read_graph(real_data / "nir-paper/braille_noDelay_bias_zero.nir")
    events = np.random.default_rng(0).random((4, 100, 12)) < 0.1
    result = hw_sim.simulate(graph, events, dt=1e-4, record=True)
    cell, forward, back = (graph.nodes[name] for name in ("lif1.lif", "fc1", "lif1.w_rec"))
    current, voltage, feedback = 0, 0, back.bias
    for step in range(100):
        given = events[:, step] @ forward.weight.T + forward.bias + feedback
        current = current + 1e-4 / cell.tau_syn * (cell.w_in * given - current)
        voltage = voltage + 1e-4 / cell.tau_mem * (cell.r * current - voltage)
        spikes = voltage > cell.v_threshold
        voltage, feedback = voltage * ~spikes, spikes @ back.weight.T + back.bias
        np.testing.assert_array_equal(result.spikes["lif1.lif"][:, step], spikes)
    assert (
        result.outputs.any()
        and hw_sim.profile(graph, [events], dt=1e-4, targets=["xylo-audio2"]).targets["xylo-audio2"]["fits"]
    )
