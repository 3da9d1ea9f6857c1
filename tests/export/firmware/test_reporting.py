"""What `export` says of a folder of C is true of that folder."""

from pathlib import Path

import nir
import numpy as np
import pytest
import torch
from support.firmware import needs_compiler
from support.networks import backbones, event_format, image_format, random_network, save_run

import nmcil
from export.backends.c.running import Host
from export.model import Neuron
from nmcil.measuring.samples import choose_samples, logits_of
from nmcil.measuring.trained import Trained
from nmcil.show.exports import show_export


@pytest.fixture
def saturating_run(tmp_path):
    """ReLUs whose values pass what 32 bits can carry through four layers, so that the C cuts them off."""

    def deep(net):
        x = net.input
        for _ in range(4):
            x = net.neurons(net.dense(x, 16))
        return net.output(x)

    form, relu = event_format(), Neuron("relu")
    network = random_network(backbones(deep, form, batch_norm=False), form, relu, steps=3)
    with torch.no_grad():
        for layer in network.extractors[0].layers.values():
            layer.weight *= 20
    return save_run(tmp_path / "run", network, form, samples=60)


@needs_compiler
def test_the_accuracy_of_an_approximate_export_is_that_of_its_c(saturating_run):
    (file,) = nmcil.export(saturating_run, "c", out="c")["files"]
    trained = Trained(saturating_run, bits=8)
    tested = choose_samples(trained, saturating_run)
    assert file["approximations"]
    assert file["accuracy_after"] == tested.accuracy(Host(Path("c"), ["-O0"]).run(tested.raw).logits)
    assert file["accuracy_after"] < tested.accuracy(logits_of(trained, tested))


def test_without_a_compiler_it_is_not_given(saturating_run, monkeypatch, caplog, capsys):
    monkeypatch.setenv("PATH", "")
    show_export(result := nmcil.export(saturating_run, "c", out="c"))
    assert result["files"][0]["accuracy_after"] is None and "apt-get install gcc" in caplog.text
    assert "Test accuracy: not measured" in capsys.readouterr().out


@needs_compiler
def test_a_conversion_is_compared_as_it_was_written():
    """The mean of nine is exact in torch, but not in whole numbers."""
    weight = np.ones((1, 1, 1, 1), np.float32)
    conv = nir.Conv2d((3, 3), weight, 1, 0, 1, 1, np.zeros(1, np.float32))
    nir.write(
        "mean.nir",
        nir.NIRGraph.from_list(conv, nir.AvgPool2d(np.array([3, 3]), np.array([3, 3]), np.zeros(2, int))),
    )
    (file,) = nmcil.export("mean.nir", "c", dt=1, out="c")["files"]
    assert "divides by 9" in file["approximations"][0] and 1e-5 < file["largest_error"] < 1e-3
    assert not file["learns"] and "converted network comes with no samples" in file["cannot_learn"]


def test_an_export_says_whether_it_can_learn(digits_run, tmp_path, capsys):
    form = image_format()
    few = save_run(tmp_path / "run", random_network(backbones("mlp", form), form), form, samples=2)
    for run, learns in [(digits_run, True), (few, False)]:
        show_export(result := nmcil.export(run, "c", out=f"c-{learns}"))
        assert result["files"][0]["learns"] == learns
        assert ("It cannot learn on the device" in capsys.readouterr().out) != learns
        assert f"#define NMCIL_LEARNS {learns:d}" in Path(f"c-{learns}/nmcil.h").read_text()
    assert "no validation samples or exemplars of 'class" in result["files"][0]["cannot_learn"]
