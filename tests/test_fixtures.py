"""Runs and exports of every released format must open, whole. Add to tests/fixtures, and never change it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.families import FAMILIES, write_classes
from support.firmware import needs_compiler
from support.tiny import stripes, train_tiny

import hw_sim
import nmcil
from nmcil.methods.ridge_sums import RidgeSums
from nmcil.store.migration import manifest_from_format_2

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/format-*/*/run.json"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_and_its_exports_still_work(fixture, tmp_path):
    run = nmcil.Run(shutil.copytree(fixture, tmp_path / "run"))
    stored = json.loads((fixture / "metrics.json").read_text())
    assert run.metrics["accuracy_matrix"] == stored["accuracy_matrix"]
    erased = max((task["task"] for task in stored["tasks"] if "traces" in task), default=1)
    for task in stored["tasks"][erased - 1 :]:  # those before have lost test samples
        assert nmcil.evaluate(run, task=task["task"])["accuracy"] == pytest.approx(task["accuracy"])

    np.savez(tmp_path / "data.npz", **stripes())
    files = sorted((run.path / "exports").iterdir())
    assert {file.suffix for file in files} == {".nir", ".onnx"}
    for file in files:
        assert nmcil.verify(file, run)["passed"]
        if "8bit" in file.name:
            continue
        alone = shutil.copy(file, tmp_path)
        assert nmcil.evaluate(alone, tmp_path / "data.npz")["accuracy"] == pytest.approx(
            stored["last_accuracy"]
        )
    assert len(nmcil.learn(run, stripes([4, 5]), quiet=True).class_names()) == 6


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_exporting_again_replaces_what_the_release_wrote_by_the_same_network(fixture, tmp_path):
    run, x = shutil.copytree(fixture, tmp_path / "run"), stripes()["x_test"]
    for file in list((run / "exports").iterdir()):
        before = [each["familiarity"] for each in nmcil.predict(file, x)["predictions"]]
        nmcil.export(run, file.suffix[1:], bits=8 if "8bit" in file.name else None)
        assert [each["familiarity"] for each in nmcil.predict(file, x)["predictions"]] == pytest.approx(
            before, abs=1e-4
        )


def test_a_task_that_format_1_left_half_done_goes_on_from_its_checkpoint(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "fixtures/unfinished-format-1", tmp_path / "run")
    settings = {"backbone": "resnet8", "width": 2, "method": "bdt-smt", "precision": "float32"}
    resumed = train_tiny(run, resume=True, **settings).network().state_dict()
    unbroken = nmcil.Run(Path(__file__).parent / "fixtures/format-1/residual").network().state_dict()
    torch.testing.assert_close(resumed, unbroken, atol=0.02, rtol=0.05)


def test_there_are_fixtures():
    assert len(FIXTURES) >= 2


@pytest.mark.parametrize(
    "name", [pytest.param("c", marks=needs_compiler), "speck", "xylo", "converted.nir", "converted.onnx"]
)
def test_a_stored_export_verifies_without_its_run(name):
    if peer := {"speck": "sinabs", "xylo": "xylosim"}.get(name):
        pytest.importorskip(peer)
    result = nmcil.verify(Path(__file__).parent / "fixtures/exports-2" / name, trust=name == "c")
    assert not result["problems"]
    assert result["passed"]


def test_the_sums_of_format_2_go_on_as_if_all_had_been_learnt_now(tmp_path):
    """That format had the exemplars in the sums, and here has other samples in them too."""
    stored = nmcil.Run(shutil.copytree(Path(__file__).parent / "fixtures/format-2/ridge", tmp_path / "run"))
    run = nmcil.learn(stored, stripes([4]), ridge_penalty=0.1, quiet=True)
    data, network, held_out = stripes(range(5)), run.network(), run.kept_samples().x[:20]
    trained = np.array(
        [sample.tobytes() not in {each.tobytes() for each in held_out} for sample in data["x_train"]]
    )
    features = network.features(run.input.preprocess(data["x_train"][trained])).mean(0).detach()
    sums = RidgeSums(features.shape[1], features.device)
    sums.add(features, torch.eye(5)[data["y_train"][trained]], torch.full((130,), 1 / 26).double())
    outputs = network.classifier(features).detach() / run.metrics["tasks"][-1]["logit_scale"]
    torch.testing.assert_close(outputs, sums.solve(0.1).outputs(features).float(), atol=2e-3, rtol=0)


def test_a_budget_of_format_2_keeps_its_xylo():
    manifest = manifest_from_format_2({"settings": {"target": "xylo"}, "tasks": []})
    assert "Audio 2" in hw_sim.load_target(manifest["settings"]["target"]).description


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_presets_predicts_as_it_did_and_learns_on(family, tmp_path):
    run = shutil.copytree(Path(__file__).parent / "fixtures/presets-2" / family, tmp_path / "run")
    files = write_classes(tmp_path / "first", family, range(2))
    for source, expected in json.loads((run / "predictions.json").read_text()).items():
        found = nmcil.predict(run / source, files)["predictions"]
        assert [each["class"] for each in found] == [name for name, _ in expected]
        assert [each["familiarity"] for each in found] == pytest.approx(
            [value for _, value in expected], abs=0.02
        )
    learnt = nmcil.learn(run, write_classes(tmp_path / "later", family, [2]), quiet=True)
    assert learnt.class_names() == ["c0", "c1", "c2"] and learnt["last_accuracy"] > 50
