import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.firmware import needs_board

import nmcil

pytestmark = [needs_board, pytest.mark.skipif(not shutil.which("make"), reason="no make")]
needs_voice = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="no espeak-ng")
EXAMPLES = Path(__file__).parents[3] / "examples"


def run(example, build):
    command = ["make", "-s", "-C", EXAMPLES / example, "run", f"BUILD={build}", f"PYTHON={sys.executable}"]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    ).stdout


@needs_voice
def test_the_lamp_obeys_a_new_word_and_keeps_it(tmp_path):
    def levels(printed):
        return re.findall(r"The lamp is at (\d+)%", printed)

    # The new word is also said once before it is taught.
    assert levels(run("lamp", tmp_path)) == ["100", "0", "10"]
    assert levels(run("lamp", tmp_path)) == ["100", "10", "0", "10"]


@needs_voice
def test_the_wearable_learns_an_exercise_when_it_is_told_to(tmp_path):
    said = re.findall(r"^(?:Heard|Doing): (.*)", run("wearable", tmp_path), re.MULTILINE)
    assert said[:3] == ["resting", "good morning", "walking"]
    assert said[-4:] == ["remember this", "my exercise", "running", "my exercise"]
    assert len((EXAMPLES / "wearable/main.c").read_text().splitlines()) < 30


def test_the_digits_are_learnt_and_their_export_verifies(tmp_path):
    printed = run("bare-metal", tmp_path)
    before, after, restored = (int(right) / 397 for right in re.findall(r"(\d+) of 397 right", printed))
    # Eight digits are four fifths of the samples, so only the new ones can take it past that.
    assert 0.7 < before < 0.81 and after > 0.83 and restored == after

    verified = nmcil.verify(tmp_path / "network", tmp_path / "run")
    assert verified["passed"] and verified["exact"]
    assert [each["status"] for each in verified["consumers"].values()] == ["passed", "passed"]
