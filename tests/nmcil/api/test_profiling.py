import numpy as np
import pytest
import torch
from support.networks import backbones, event_format, image_format, random_network, raw_samples, save_run

import nmcil
from export.model import Neuron
from nmcil import InputError


def test_a_run_and_its_file_cost_the_same(digits_run):
    nmcil.export(digits_run, out="model.nir")
    from_run, from_file = nmcil.profile(digits_run), nmcil.profile("model.nir", data="digits")
    assert from_run["accuracy"] == pytest.approx(digits_run.metrics["last_accuracy"], abs=0.3)
    assert list(from_run["targets"]) == ["cmos45", "loihi", "rolls"]
    assert from_run["targets"]["cmos45"]["non_spiking"]["macs"] > 0
    assert from_file["per_sample"] == pytest.approx(from_run["per_sample"])
    for name, estimate in from_run["targets"].items():
        assert from_file["targets"][name]["energy_j"] == pytest.approx(estimate["energy_j"])
        assert from_file["targets"][name]["cores"] == estimate["cores"]


def test_each_task_adds_an_extractor(digits_run):
    first, second = nmcil.profile(digits_run, task="all", samples=20, targets=["rolls"])["tasks"]
    assert (first["task"], second["task"], second["samples"]) == (1, 2, 20)
    assert second["per_sample"]["neuron_updates"] == 2 * first["per_sample"]["neuron_updates"]


def test_a_run_fires_in_the_simulator_as_it_does_in_torch(run):
    x = torch.from_numpy(run.input.preprocess(run.test_samples().x))
    activity = [pair for extractor in run.network().extractors for pair in extractor.activity(x)]
    spikes = sum(values.sum().item() for name, values in activity if name != "output")
    assert nmcil.profile(run)["per_sample"]["spikes"] == pytest.approx(spikes / len(x))


def test_events_cost_no_macs(tmp_path):
    form = event_format(frames=5)
    result = nmcil.profile(save_run(tmp_path / "run", random_network(backbones("convnet", form), form), form))
    assert (result["steps"], result["per_sample"]["macs"], result["accuracy"]) == (5, 0, 100)


def test_the_type_of_an_input_array_decides_between_events_and_macs(run):
    events = np.ones((3, 2, 1, 8, 8), np.uint8)
    np.save("events.npy", events)
    assert nmcil.profile(run, input="events.npy")["per_sample"]["macs"] == 0
    analog = nmcil.profile(run, input=events.astype(float), samples=2)
    # Two extractors of 3 channels, two steps, and 22 x 22 kernel taps that fall on an 8 x 8 image.
    assert (analog["per_sample"]["macs"], analog["samples"], analog["accuracy"]) == (
        2 * 3 * 2 * 22**2,
        2,
        None,
    )


def test_a_relu_network_is_priced_by_its_macs(tmp_path):
    form = image_format()
    network = random_network(
        backbones(lambda net: net.output(net.pool(net.neurons(net.conv(net.input, 2)), "avg")), form),
        form,
        Neuron("relu"),
        steps=1,
    )
    (_, output), _ = network.extractors[0].activity(torch.from_numpy(form.preprocess(raw_samples(form))))
    macs = 2 * 22**2 + 3 * output.count_nonzero().item() / 12
    result = nmcil.profile(save_run(tmp_path / "run", network, form))
    counts = {"spikes": 0, "synaptic_ops": 0, "macs": macs, "neuron_updates": 128}
    assert result["per_sample"] == pytest.approx(counts)
    assert result["targets"]["cmos45"]["breakdown"]["macs"] == pytest.approx(macs * 4.6e-12)
    assert result["targets"]["rolls"]["energy_j"] == pytest.approx(macs * 12.5e-12)
    assert (result["targets"]["loihi"]["energy_j"], result["accuracy"]) == (None, 100)


def test_the_nir_papers_cnn_fits_speck_and_not_xylo(real_data):
    result = nmcil.profile(
        real_data / "nir-paper/cnn_sinabs.nir",
        data=real_data / "NMNIST",
        dt=1,
        bin_width="1ms",
        targets=["speck", "xylo"],
    )
    assert result["samples"] == 100
    assert result["accuracy"] >= 98
    assert [estimate["fits"] for estimate in result["targets"].values()] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give some with `data`"),
        ({"data": "digits", "input": "x.npy"}, "Keep one"),
        ({"data": "digits", "samples": 0}, "at least 1"),
        ({"data": "digits", "dt": 1}, "Leave dt out"),
        ({"data": "digits", "task": "all"}, "Leave the task out"),
        ({"data": "digits", "bin_width": "1ms"}, "Leave `bin_width` out"),
        ({"data": "digits"}, "matched by name"),
        ({"input": np.zeros((2, 1, 8, 8))}, r"\[samples, steps, 1, 8, 8\]"),
        ({"input": np.full((2, 1, 1, 8, 8), np.nan)}, "NaN"),
        ({"input": "model.nir"}, "not a whole .npy file"),
    ],
)
def test_bad_options_are_refused(run, options, message):
    nmcil.export(run, out="model.nir")
    with pytest.raises(InputError, match=message):
        nmcil.profile("model.nir", **options)
