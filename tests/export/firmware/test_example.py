import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.firmware import needs_board

import nmcil

EXAMPLE = Path(__file__).parents[3] / "examples" / "bare-metal"


@needs_board
@pytest.mark.skipif(not shutil.which("make"), reason="no make")
def test_the_example_learns_two_digits_and_its_export_verifies(tmp_path):
    command = ["make", "-s", "-C", EXAMPLE, "run", f"BUILD={tmp_path}", f"PYTHON={sys.executable}"]
    printed = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    ).stdout
    before, after, restored = (int(right) / 397 for right in re.findall(r"(\d+) of 397 right", printed))
    # Eight digits are four fifths of the samples, so only the new ones can take it past that.
    assert 0.7 < before < 0.81 and after > 0.83 and restored == after

    verified = nmcil.verify(tmp_path / "network", tmp_path / "run")
    assert verified["passed"] and verified["exact"]
    assert [each["status"] for each in verified["consumers"].values()] == ["passed", "passed"]
