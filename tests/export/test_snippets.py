"""The docs' examples, run where none of our packages can be imported."""

import ast

import numpy as np
import pytest
from support.snippets import python_blocks, run_script

import nmcil

VARIANTS = {"task-5.nir": {}, "task-5.onnx": {}, "task-5-streaming.onnx": {"streaming": True}}


def test_a_stranger_gets_the_runs_accuracy_from_the_file_alone(digits_run, tmp_path):
    """The page's blocks run as one script, and each list that they print is a prediction for images.npy."""
    for name, options in VARIANTS.items():
        nmcil.export(digits_run, out=f"runs/digits/exports/{name}", **options)
    samples = digits_run.test_samples()
    np.save("images.npy", samples.x)
    printed = run_script("\n".join(python_blocks("docs/formats.md")), tmp_path, ours=False)
    answers = [ast.literal_eval(line) for line in printed.splitlines() if line.startswith("['")]
    names = np.array(digits_run.class_names())[samples.y]
    accuracies = [100 * np.mean(np.array(answer) == names) for answer in answers]
    assert accuracies == pytest.approx([digits_run.metrics["last_accuracy"]] * 5, abs=0.3)
    assert accuracies[0] > 50
