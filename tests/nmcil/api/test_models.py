"""What works on a run works on its exports, and on another framework's network."""

import shutil

import nir
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support.firmware import needs_compiler

import nmcil
from nmcil import InputError

STEPS, INPUTS, OUTPUTS = 12, 2 * 4 * 4, 3


@pytest.fixture
def theirs():
    """Writes a network of snnTorch's as theirs.nir. Gives spike trains, and the classes that snnTorch picks."""
    import snntorch as snn
    from snntorch.export_nir import export_to_nir

    def leaky(size, **more):
        return snn.Leaky(torch.full((size,), 0.75), torch.ones(size), init_hidden=True, **more)

    torch.manual_seed(0)
    layers = torch.nn.Linear(INPUTS, 20), leaky(20), torch.nn.Linear(20, OUTPUTS), leaky(OUTPUTS, output=True)
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    for layer in layers[::2]:
        layer.weight *= 5
    nir.write("theirs.nir", export_to_nir(model, torch.zeros(INPUTS)))
    random = np.random.default_rng(0)
    x = (random.random((60, STEPS, INPUTS)) < random.random((60, 1, INPUTS)) ** 3).astype(np.float32)
    for layer in layers[1::2]:
        layer.reset_mem()
    picked = sum(model(frame)[0] for frame in torch.from_numpy(x).unbind(1)).argmax(1).numpy()
    assert len(set(picked)) == OUTPUTS
    return x, picked


READING = {"dt": 1e-4, "reset": "subtract"}


def classes(source, inputs, **options):
    return [each["class"] for each in nmcil.predict(source, inputs, **options)["predictions"]]


def test_their_file_and_its_conversion_give_snntorchs_classes(theirs):
    x, picked = theirs
    y = np.where(np.arange(len(x)) < 15, (picked + 1) % OUTPUTS, picked)
    np.savez("spikes.npz", x=x, y=y)
    nmcil.export("theirs.nir", out="ours.onnx", **READING)
    for file, options in {"theirs.nir": READING, "ours.onnx": {}}.items():
        result = nmcil.evaluate(file, "spikes.npz", **options)
        assert (result["accuracy"], result["task"], result["class_names"]) == (75, None, ["0", "1", "2"])
        assert classes(file, "spikes.npz", **options) == list(map(str, picked))
        assert classes(file, [x[0], torch.from_numpy(x[1:3])], **options) == list(map(str, picked[:3]))


def test_a_rounded_conversion_has_its_own_accuracy(theirs):
    x, y = theirs
    nmcil.export("theirs.nir", out="ours.onnx", bits=2, **READING)
    session, total = onnxruntime.InferenceSession("ours.onnx"), 0
    state = {each.name: np.zeros((len(x), *each.shape[1:]), np.float32) for each in session.get_inputs()[1:]}
    for step in range(STEPS):
        logits, *after = session.run(None, {"input": x[:, step], **state})
        state, total = dict(zip(state, after, strict=True)), total + logits
    accuracy = 100 * (total.argmax(1) == y).mean()
    assert nmcil.evaluate("ours.onnx", (x, y))["accuracy"] == pytest.approx(accuracy) != 100


def test_their_network_takes_recordings(theirs, tmp_path, caplog):
    frames = theirs[0][:12].copy()
    frames[:, [0, -1], -1] = 1  # so that each recording spans all steps and the whole sensor
    nmcil.export("theirs.nir", out="ours.nir", dt=1e-4)
    expected = classes("ours.nir", frames)
    for index, (sample, label) in enumerate(zip(frames, expected, strict=True)):
        t, p, y, x = np.nonzero(sample.reshape(STEPS, 2, 4, 4))
        (folder := tmp_path / "events" / label).mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{index}.npz", x=x, y=y, p=p, t=1000 * t)
    assert len(set(expected)) > 1
    assert classes("ours.nir", "events", bin_width="1ms") == sorted(expected)
    assert nmcil.evaluate("ours.nir", "events", bin_width="1ms")["accuracy"] == 100
    assert "--bin-width" not in caplog.text
    nmcil.evaluate("ours.nir", "events")
    assert "cut into 10 frames" in caplog.text


def test_samples_that_their_network_cannot_take_are_refused(theirs):
    x, y = theirs
    with pytest.raises(InputError, match=r"\[samples, steps, 32\]"):
        nmcil.predict("theirs.nir", x[..., :5], **READING)
    with pytest.raises(InputError, match="from 0 to 2"):
        nmcil.evaluate("theirs.nir", (x, np.arange(len(y)) % 5), **READING)


@pytest.mark.parametrize(
    ("first", "options", "second"),
    [
        ("a.nir", {}, "onnx"),
        ("a.nir", {"plain": True, "bits": 8}, "onnx"),
        ("a.onnx", {}, "nir"),
        ("a.onnx", {"streaming": True, "bits": 4}, "nir"),
        pytest.param("a.onnx", {"bits": 8}, "c", marks=needs_compiler),
    ],
)
def test_an_export_converts_with_its_classes_and_its_input(digits_run, first, options, second):
    nmcil.export(digits_run, out=first, **options)
    (file,) = nmcil.export(first, second)["files"]
    assert (file["task"], file["agreement"]) == (digits_run.tasks, 100)
    before, after = (nmcil.evaluate(path, "digits") for path in (first, file["path"]))
    assert before["confusion_matrix"] == after["confusion_matrix"]
    assert after["class_names"] == digits_run.class_names()
    assert nmcil.verify(file["path"], digits_run, samples=8)["passed"]


def test_an_onnx_file_costs_what_its_run_does(digits_run):
    run = shutil.copytree(digits_run.path, "run")
    (file,) = nmcil.export(run, "onnx")["files"]
    of_run, of_file = (nmcil.profile(source, samples=20) for source in (run, file["path"]))
    assert (of_file["per_sample"], of_file["accuracy"]) == (of_run["per_sample"], of_run["accuracy"])


def test_a_changed_export_gets_no_new_checksum(digits_run):
    nmcil.export(digits_run, out="a.onnx")
    model = onnx.load("a.onnx")
    weight = next(each for each in model.graph.initializer if each.name.endswith(".weight"))
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(model, "a.onnx")
    with pytest.raises(InputError, match="was changed"):
        nmcil.export("a.onnx", "nir")
