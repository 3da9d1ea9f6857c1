"""snnTorch's default neurons, whose subtracting reset its NIR exporter leaves out, beside its own modules."""

from pathlib import Path

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from support.firmware import needs_compiler
from torch import nn

import nmcil
from export.backends import CFolder, NirFile, OnnxFile
from export.model.trace import Batch

X = np.random.default_rng(0).random((12, 25, 16)) < 0.3
SUBTRACTING = {"dt": 1e-4, "reset": "subtract"}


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
        for values in layer.parameters():  # so that 8 bits lose nothing
            values.copy_((values * 64).round() / 64 + 0.0)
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
def test_so_do_onnx_verify_and_profile(neuron):
    hidden, expected = written(neuron)
    (file,) = nmcil.export("theirs.nir", out="ours.onnx", **SUBTRACTING)["files"]
    assert (file["agreement"], file["warnings"]) == (100, [])
    np.testing.assert_array_equal(OnnxFile(Path("ours.onnx")).trace(Batch(X)).outputs, expected)
    verdicts = nmcil.verify("theirs.nir", input=X, **SUBTRACTING)["consumers"]
    assert [each["status"] for each in verdicts.values()] == ["passed", "not run", "not run"]
    assert verdicts["snnTorch"]["spikes"] == hidden.sum() + expected.sum()
    spikes = nmcil.profile("theirs.nir", input=X, **SUBTRACTING)["per_sample"]["spikes"]
    assert spikes == pytest.approx((hidden.sum() + expected.sum()) / len(X))
    with pytest.raises(nmcil.InputError, match=r"resets by subtraction.*as onnx or c instead"):
        nmcil.export("theirs.nir", **SUBTRACTING)


@needs_compiler
@pytest.mark.parametrize("neuron", [leaky, synaptic])
def test_so_does_c(neuron):
    _, expected = written(neuron)
    nmcil.export("theirs.nir", "c", out="network", **SUBTRACTING)
    folder = CFolder(Path("network"))
    host = folder.consumers(has_run=False)[0].load()
    np.testing.assert_allclose(host(Batch(X, raw=X)).logits, expected.mean(1), atol=1e-6)


def test_so_does_a_backbone():
    expected, _ = written(leaky)
    data = X[:, 0].astype(np.float32), np.arange(len(X)) % 2
    settings = {"dt": 1e-4, "reset": "subtract", "tasks": 1, "epochs": 1, "learning_rate": 1e-12}
    nmcil.train(data=data, backbone="theirs.nir", method="finetune", out="run", quiet=True, **settings)
    np.testing.assert_array_equal(nmcil.Run("run").network().features(X).detach().transpose(0, 1), expected)


def test_the_user_is_told_of_the_lost_reset(caplog):
    written(leaky)
    (file,) = nmcil.export("theirs.nir", dt=1e-4, out="ours.nir")["files"]
    assert file["warnings"] == nmcil.profile("theirs.nir", dt=1e-4, input=X)["warnings"] != []
    assert "may be from snnTorch" in caplog.text
    assert "--reset subtract" in caplog.text
    caplog.clear()
    nmcil.profile("ours.nir", input=X)
    nmcil.profile("theirs.nir", dt=1e-4, reset="zero", input=X)
    assert not caplog.text


@pytest.mark.parametrize(
    ("source", "reset", "message"),
    [("theirs.nir", "soft", "Unknown reset"), ("run", "subtract", "Leave `reset` out")],
)
def test_a_reset_that_cannot_apply_is_refused(run, source, reset, message):
    written(leaky)
    with pytest.raises(nmcil.InputError, match=message):
        nmcil.profile(source, reset=reset, input=X)
