"""snnTorch's default neurons, whose subtracting reset its NIR exporter leaves out, beside its own modules."""

from pathlib import Path

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

import export
import nmcil
from export.backends import NirFile, OnnxFile
from export.converted import Converted
from export.trace import Batch

X = np.random.default_rng(0).random((12, 25, 16)) < 0.3


def each(value, size):
    return torch.full((size,), value)


def leaky(size):
    return snn.Leaky(each(0.9, size), each(1.0, size), init_hidden=True)


def synaptic(size):
    return snn.Synaptic(each(0.6, size), each(0.8, size), each(1.5, size), init_hidden=True)


def varied(size):
    return snn.Leaky(torch.linspace(0.5, 0.95, size), torch.linspace(0.5, 2, size), init_hidden=True)


def recurrent(size):
    return snn.RLeaky(each(0.9, size), linear_features=size, threshold=each(1.0, size), init_hidden=True)


def written(neuron):
    """Writes theirs.nir, and gives the spikes [samples, steps, neurons] of the two layers in snnTorch."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 20), neuron(20), nn.Linear(20, 5), leaky(5)).requires_grad_(False)
    for layer in model[::2]:
        nn.init.normal_(layer.weight, 0.05, 0.4)
    hidden = [model[:2](frame) for frame in torch.tensor(X).float().unbind(1)]
    spikes = torch.stack(hidden, 1).numpy(), torch.stack([model[2:](frame) for frame in hidden], 1).numpy()
    nir.write("theirs.nir", export_to_nir(model, torch.zeros(16)))
    return spikes


@pytest.mark.parametrize("neuron", [leaky, synaptic, varied, recurrent])
def test_the_simulator_gives_snntorchs_spikes_only_with_the_subtracting_reset(neuron):
    _, expected = written(neuron)
    outputs = {
        reset: NirFile(Path("theirs.nir"), 1e-4, reset).trace(Batch(X)).outputs
        for reset in (None, "subtract")
    }
    np.testing.assert_array_equal(outputs["subtract"], expected)
    assert (outputs[None] != expected).mean() > 0.02


@pytest.mark.parametrize("neuron", [leaky, synaptic])
def test_so_do_the_converted_graph_and_its_onnx(neuron):
    _, expected = written(neuron)
    converted = Converted(NirFile(Path("theirs.nir"), 1e-4, "subtract"))
    OnnxFile.write(
        converted.graph, converted.header.model_copy(update={"streaming": True}), Path("ours.onnx")
    )
    np.testing.assert_array_equal(converted.trace(Batch(X)).outputs, expected)
    np.testing.assert_array_equal(OnnxFile(Path("ours.onnx")).trace(Batch(X)).outputs, expected)


def test_so_does_a_backbone():
    expected, _ = written(leaky)
    data = X[:, 0].astype(np.float32), np.arange(len(X)) % 2
    settings = {"dt": 1e-4, "reset": "subtract", "tasks": 1, "epochs": 1, "learning_rate": 1e-12}
    export.train(data=data, backbone="theirs.nir", method="finetune", out="run", quiet=True, **settings)
    np.testing.assert_array_equal(nmcil.Run("run").network().features(X).detach().transpose(0, 1), expected)


def test_the_user_is_told_of_the_lost_reset(caplog):
    written(leaky)
    export.export_run("theirs.nir", dt=1e-4, out="ours.nir")
    assert "may be from snnTorch" in caplog.text
    assert "--reset subtract" in caplog.text
    caplog.clear()
    export.profile("ours.nir", input=X)
    assert not caplog.text
