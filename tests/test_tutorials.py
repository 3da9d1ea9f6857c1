import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.snippets import ROOT, blocks

import cli
import nmcil

needs_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make"
)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(page, languages=("python", "sh")):
    """The names that the page's Python defines, and what the last of its other programs printed."""
    names, printed = {}, None
    for language, code in (block for block in blocks(page) if block[0] in languages):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            if line.startswith("nmcil "):
                with pytest.raises(SystemExit, match=r"^0$"):
                    cli.main(shlex.split(line)[1:])
            else:
                printed = subprocess.check_output(line, shell=True, text=True)
    return names, printed


@needs_compiler
def test_photos_become_firmware_that_knows_the_new_class(real_data, weights):
    assert follow("docs/tutorials/photos.md")[1].split()[0] == "6"
    assert nmcil.Run("runs/desk").metrics["last_accuracy"] > 65


@needs_compiler
def test_words_become_firmware_that_hears_the_new_word(real_data):
    lines = follow("docs/tutorials/words.md")[1].splitlines()
    assert [line.split()[0] for line in lines] == ["1", "2", "0", "3"]  # one, six, nine, zero


@needs_compiler
def test_motion_becomes_firmware_that_follows_a_new_wearer(real_data, capsys):
    printed = follow("docs/tutorials/motion.md")[1]
    # Its windows are related, which widens the interval of `train` and of `export` alike.
    trained, exported = map(int, re.findall(r"Test accuracy: .*? \((\d+) to", capsys.readouterr().out))
    assert abs(trained - exported) <= 2 and exported < 80
    run = nmcil.Run("runs/moves")
    found = [run.class_names()[int(line.split()[0])] for line in printed.splitlines()]
    assert found == [each["class"] for each in nmcil.listen(run, "today.csv")["detections"]]
    assert {"standing", "laying", "walking"} <= set(found) and run.metrics["last_accuracy"] > 80


def test_gestures_are_learnt_for_speck():
    pytest.importorskip("sinabs")
    follow("docs/tutorials/speck.md")
    assert nmcil.evaluate("network")["accuracy"] >= 85


@needs_compiler
def test_an_ordinary_network_is_converted_and_learns_on(capsys):
    assert follow("docs/tutorials/own-network.md")[0]["learnt"]["last_accuracy"] > 90
    assert "(x / 255 - [0.5]) / [0.5]" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = Path(page.parent, path) if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
