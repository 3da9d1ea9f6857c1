"""Every command on someone's ordinary network, which does not say how its input is prepared."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support.firmware import needs_compiler
from support.ordinary import Function, as_onnx, ordinary
from torch import nn

import nmcil
from nmcil import InputError
from nmcil.config.registry import backbones

NAMES = ["zero", "one", "two", "three"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A CNN for pictures from -1 to 1, its file, and its test pictures in folders, with its accuracy on those."""
    folder, (x, y) = tmp_path_factory.mktemp("own"), load_digits(n_class=4, return_X_y=True)
    x, y = np.uint8(x * 15).reshape(-1, 1, 8, 8), np.array([sorted(NAMES).index(NAMES[each]) for each in y])
    inputs, labels = torch.from_numpy(x) / 127.5 - 1, torch.from_numpy(y)
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=4), nn.Flatten(), nn.Linear(128, 16)
    module = nn.Sequential(*layers, nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
    fitted(module, inputs[160:], lambda logits: nn.functional.cross_entropy(logits, labels[160:]))
    for index, (picture, label) in enumerate(zip(x[:160], y, strict=False)):
        (path := folder / "pictures" / sorted(NAMES)[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture[0]).save(path / f"{index}.png")
    accuracy = float((module.eval()(inputs).argmax(1) == labels)[:160].double().mean() * 100)
    return module, as_onnx(module, (1, 8, 8), folder / "theirs.onnx"), folder / "pictures", accuracy


def test_the_labels_tell_the_normalisation_and_the_classes(trained):
    module, file, pictures, accuracy = trained
    for source in module, file:
        result = nmcil.evaluate(source, pictures)
        assert result["accuracy"] == pytest.approx(accuracy) and result["class_names"] == sorted(NAMES)
    with pytest.raises(InputError, match="does not say how its input is normalised"):
        nmcil.predict(file, pictures / "two")


@needs_compiler
def test_it_becomes_spikes_in_c_and_says_what_that_cost(trained):
    _, file, pictures, accuracy = trained
    with pytest.raises(InputError, match="Give some with `data`"):
        nmcil.export(file, "c", out="network")
    result = nmcil.export(file, "c", data=pictures, out="network")
    cost = result["files"][0]["conversion"]
    assert (cost["input"]["mean"], cost["input"]["std"]) == ([0.5], [0.5])
    assert cost["accuracy_before"] == pytest.approx(accuracy) and cost["accuracy_after"] >= accuracy - 1
    assert [0 < layer["error"] < 5 for layer in cost["layers"]] == [True] * 3
    assert cost["layers"][1]["name"] in result._repr_html_()
    assert nmcil.evaluate("network", pictures)["accuracy"] == pytest.approx(cost["accuracy_after"])
    assert nmcil.predict("network", pictures / "zero/0.png")["predictions"][0]["class"] == "zero"
    coarse = nmcil.export(file, "onnx", data=pictures, max_spikes=2, out="coarse.onnx")["files"][0][
        "conversion"
    ]
    assert coarse["layers"][0]["error"] > 10 and nmcil.verify("coarse.onnx", data=pictures)["passed"]
    assert nmcil.profile(file, data=pictures, samples=40)["accuracy"] >= accuracy - 10


def test_floats_go_in_as_they_are_and_a_series_has_its_own_layout():
    module, shape = ordinary("series")
    x = np.random.default_rng(0).standard_normal((64, *shape), np.float32)
    x[..., 0] *= 4096  # a sensor in other units
    module[1].weight.data[:, 0] /= 4096
    y = module.eval()(torch.from_numpy(x)).detach().numpy()
    nmcil.export(module, data=x, out="spikes.onnx")
    for source, bound in (module, 1e-5), ("spikes.onnx", 0.05 * y.max(1).std() + 0.002):
        found = [each["familiarity"] for each in nmcil.predict(source, x)["predictions"]]
        np.testing.assert_allclose(found, y.max(1), atol=bound)


def fitted(module, inputs, loss):
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        loss(module(inputs)).backward()
        optimiser.step()
    return module


def test_one_logit_is_two_classes_and_a_faultless_network_keeps_its_normalisation():
    x, y = load_digits(n_class=2, return_X_y=True)
    x, labels = np.uint8(15 * x).reshape(-1, 1, 8, 8), torch.tensor(y[:, None]).float()
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid())
    fitted(module, torch.tensor(x) / 255, lambda z: nn.functional.binary_cross_entropy(z, labels))
    cost = nmcil.export(module, data=(x, y))["files"][0]["conversion"]
    assert (cost["accuracy_after"], cost["input"]["std"]) == (100, [1])
    assert nmcil.verify(module, data=(x, y))["passed"]


def test_logits_behind_a_relu_keep_their_units_and_several_outputs_are_refused():
    module, x = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU()), torch.rand(200, 2)
    module[0].weight.data = torch.tensor([[1, 0], [0, 0.3]])
    assert nmcil.export(module, data=x)["files"][0]["conversion"]["agreement"] >= 98
    with pytest.raises(InputError, match="several outputs"):
        nmcil.verify(Function(lambda x, layers: (x, layers(x)), layers=module))


def test_a_size_that_is_open_is_asked_for_and_guessed_classes_keep_their_numbers(tmp_path):
    for index in range(4):
        (folder := tmp_path / "photos" / NAMES[index]).mkdir(parents=True)
        Image.effect_noise((300 + index, 280), 50).convert("RGB").save(folder / "0.jpg")
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4)
    )
    with pytest.raises(InputError, match="pictures of any size"):
        nmcil.export(module, data="photos")
    (file,) = nmcil.export(module, data="photos", image_size=20)["files"]
    assert file["conversion"]["input"]["shape"] == [3, 20, 20] and "only guesses" in file["warnings"][0]


@pytest.mark.parametrize(("source", "settings"), [(0, {}), (1, {"method": "finetune", "epochs": 8})])
def test_it_is_a_frozen_backbone(trained, source, settings, monkeypatch):
    run = nmcil.train(data=trained[2], backbone=trained[source], quiet=True, **settings)
    assert run["last_accuracy"] >= 85 and run.input.mean == (0.5,)
    assert run.settings.method == settings.get("method", "ridge")
    monkeypatch.setattr(backbones, "given", {})  # as in a later process
    assert nmcil.forget(run, "two").class_names() == ["one", "three", "zero"]
