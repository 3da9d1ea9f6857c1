"""The one door works wherever a user's script stands."""

import pickle
import subprocess
import sys

import pytest
from support.firmware import needs_compiler

import nmcil

SCRIPT = """
import nmcil

print("mine")
print([nmcil.export("run", format, overwrite=True)["format"] for format in ("onnx", "c")])
"""
BESIDE = """
import nmcil

print(nmcil.verify("run/exports/task-1-c", samples=2)["problems"], nmcil.profile("run", samples=2)["samples"])
import export
"""


@needs_compiler
def test_a_script_named_export_and_those_beside_it_work(run, tmp_path):
    """The user's script runs when it is started or imported, and at no other time."""
    (tmp_path / "export.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text(BESIDE)
    alone, beside = (
        subprocess.check_output([sys.executable, f"{name}.py"], text=True) for name in ("export", "beside")
    )
    assert alone == "mine\n['onnx', 'c']\n"
    assert beside == f"[] 2\n{alone}"


def test_a_trained_run_is_a_run_and_the_json_of_its_command(digits_run):
    assert (
        isinstance(digits_run, nmcil.Run)
        and digits_run["last_accuracy"] == digits_run.metrics["last_accuracy"]
    )
    again = pickle.loads(pickle.dumps(digits_run))
    assert (again.tasks, again["run"]) == (2, str(digits_run.path))


def test_the_simulators_refusals_are_the_same_error(run):
    with pytest.raises(nmcil.InputError, match="no-such-chip"):
        nmcil.profile(run, targets=["no-such-chip"])
