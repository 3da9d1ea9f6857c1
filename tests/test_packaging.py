"""The one door works wherever a user's script stands."""

import pickle
import subprocess
import sys

import pytest

import nmcil

SCRIPT = """
import nmcil

MINE = True
if __name__ == "__main__":
    print(nmcil.export("run", "onnx", overwrite=True)["format"])
"""


def test_a_script_named_export_and_those_beside_it_work(run, tmp_path):
    (tmp_path / "export.py").write_text(SCRIPT)
    (tmp_path / "first.py").write_text(
        "import export, nmcil\nprint(export.MINE, nmcil.export('run', 'c')['format'])"
    )
    (tmp_path / "last.py").write_text("import nmcil\nnmcil.Run('run')\nimport export\nprint(export.MINE)")
    printed = [
        subprocess.check_output([sys.executable, f"{name}.py"], text=True)
        for name in ("export", "first", "last")
    ]
    assert printed == ["onnx\n", "True c\n", "True\n"]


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
