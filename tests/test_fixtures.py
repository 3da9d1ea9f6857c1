"""Runs and exports of every released format must open, whole. Add to tests/fixtures, and never change it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.tiny import stripes

import export
import nmcil

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/*/*/run.json"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_and_its_exports_still_work(fixture, tmp_path):
    run = nmcil.Run(shutil.copytree(fixture, tmp_path / "run"))
    stored = json.loads((fixture / "metrics.json").read_text())
    assert run.metrics["accuracy_matrix"] == stored["accuracy_matrix"]
    for task in stored["tasks"]:
        assert export.evaluate(run, task=task["task"])["accuracy"] == pytest.approx(task["accuracy"])

    np.savez(tmp_path / "data.npz", **stripes())
    files = sorted((run.path / "exports").iterdir())
    assert {file.suffix for file in files} == {".nir", ".onnx"}
    for file in files:
        assert export.verify(file, run)["passed"]
        alone = shutil.copy(file, tmp_path)
        assert export.evaluate(alone, tmp_path / "data.npz")["accuracy"] == pytest.approx(
            stored["last_accuracy"]
        )
    assert len(nmcil.learn(run, stripes([4, 5]), quiet=True).class_names()) == 6


def test_there_are_fixtures():
    assert len(FIXTURES) >= 2
