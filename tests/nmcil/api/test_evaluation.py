import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.networks import backbones, random_network, save_run

import nmcil
from nmcil.data import Binning, InputFormat, read_inputs


def all_forms(run):
    """The run, and files that lie away from it."""
    variants = {"a.nir": {}, "b.onnx": {}, "c.onnx": {"streaming": True}}
    for name, options in variants.items():
        nmcil.export(run, out=name, **options)
    return [run, *variants]


def assert_same_predictions(run, folder):
    _, raw = read_inputs(folder, run.input)
    logits = run.network()(torch.from_numpy(run.input.preprocess(raw))).mean(0).detach()
    classes = [run.class_names()[index] for index in logits.argmax(1)]
    assert len(set(classes)) > 1
    for source in all_forms(run):
        predictions = nmcil.predict(source, [folder])["predictions"]
        assert [each["class"] for each in predictions] == classes
        assert [each["probability"] for each in predictions] == pytest.approx(
            logits.softmax(1).amax(1), abs=1e-4
        )


def test_images_get_the_same_class_from_the_run_and_from_its_files(digits_run, tmp_path):
    (tmp_path / "photos").mkdir()
    for index, sample in enumerate(digits_run.test_samples().x[::40]):
        picture = Image.fromarray((sample[0] / 16 * 255).astype(np.uint8)).resize((30, 24))
        picture.convert("RGB").save(f"photos/{index}.png")
    assert_same_predictions(digits_run, "photos")


def test_recordings_get_the_same_class_from_the_run_and_from_its_files(tmp_path):
    form = InputFormat(
        kind="events", shape=(2, 6, 6), frames=3, sensor_size=(6, 6), binning=Binning(by="time")
    )
    run = save_run(tmp_path / "run", random_network(backbones("mlp", form, width=16), form, classes=8), form)
    (tmp_path / "recordings").mkdir()
    random = np.random.default_rng(0)
    for index in range(8):
        x, y, p = random.integers([6, 6, 2], size=(150, 3)).T
        np.savez(f"recordings/{index}.npz", x=x, y=y, p=p, t=np.arange(150) * 100)
    assert_same_predictions(run, "recordings")


def test_a_file_alone_gets_the_runs_accuracy(digits_run):
    assert nmcil.evaluate(digits_run)["accuracy"] == pytest.approx(digits_run.metrics["last_accuracy"])
    for file in all_forms(digits_run)[1:]:
        assert nmcil.evaluate(file, "digits")["accuracy"] == pytest.approx(
            digits_run.metrics["last_accuracy"], abs=0.3
        )


def test_classes_that_a_task_has_not_met_are_left_out(digits_run):
    result = nmcil.evaluate(digits_run, "digits", task=1)
    assert result["samples"] == len(digits_run.test_samples(1))
    assert result["samples"] + result["skipped"] == len(digits_run.test_samples())
    assert result["accuracy"] == pytest.approx(digits_run.metrics["accuracy_matrix"][0][0])


def test_labels_meet_outputs_by_name(digits_run, tmp_path):
    samples = digits_run.test_samples()
    predicted = (
        digits_run.network()(torch.from_numpy(digits_run.input.preprocess(samples.x))).mean(0).argmax(1)
    )
    sevens, twos = (samples.x[predicted.numpy() == digit] for digit in (7, 2))
    x = np.concatenate([sevens[:3], twos[:5]])
    np.savez("few.npz", x_test=x, y_test=["7"] * 4 + ["2"] * 4)
    result = nmcil.evaluate(digits_run, "few.npz")
    assert result["classes"] == [
        {"name": "2", "samples": 4, "independent_samples": 4, "accuracy": 100},
        {"name": "7", "samples": 4, "independent_samples": 4, "accuracy": 75},
    ]
    assert result["confusions"] == [{"actual": "7", "predicted": "2", "samples": 1}]
    shutil.copytree(digits_run.path, "runs/digits")
    assert nmcil.evaluate(None, "few.npz")["accuracy"] == 87.5
