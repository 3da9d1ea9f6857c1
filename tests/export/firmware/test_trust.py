"""`verify` builds only code that nmcil would write itself. The code that is added here only makes a file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.device import exported
from support.firmware import events, needs_compiler, synapses

import nmcil
from export.backends.c.contents import NETWORK_FILE
from export.backends.c.folder import CFolder
from export.backends.c.running import Board
from export.backends.c.stored import Stored
from export.model import INPUT, Conv, Dense, Graph, Neuron
from nmcil import InputError

pytestmark = needs_compiler

FORM = events((2, 4, 4), 2)


@pytest.fixture(autouse=True)
def host_alone(monkeypatch):
    monkeypatch.setattr(Board, "tools", {"no-such-compiler": "none"})


@pytest.fixture
def folder(tmp_path):
    rng, graph = np.random.default_rng(0), Graph(FORM.shape)
    spikes = graph.add(
        "spikes", Neuron(), graph.add("conv", synapses(rng, Conv, (4, 2, 3, 3), gain=4), INPUT)
    )
    graph = graph.finish(graph.add("classifier", synapses(rng, Dense, (3, 16)), spikes))
    examples = np.uint8(rng.poisson(1, (9, *FORM.sample_shape))), np.arange(9) % 3
    return exported(tmp_path / "network", graph, FORM, learns=True, examples=examples)


def add_code(file):
    with file.open("a") as opened:
        opened.write(
            "\n#include <stdio.h>\n__attribute__((constructor)) static void mark(void)\n"
            f'{{ fclose(fopen("{Path("ran").resolve()}", "w")); }}\n'
        )


def reseal(folder):
    opened = CFolder(folder)
    opened.contents.files = opened.digests()
    (folder / "nmcil.json").write_text(opened.contents.header_text(opened.header))
    assert all(CFolder(folder).unchanged().values())


def test_an_untouched_folder_verifies_without_its_run_in_any_line_endings(folder):
    (folder / "main.c").write_text("#error a file of the user's own")
    for file in folder.glob("*.h"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    result = nmcil.verify(folder)
    assert result["passed"] and result["consumers"]["host"]["identical"]


@pytest.mark.parametrize("resealed", [False, True])
@pytest.mark.parametrize("file", ["network.c", "predict.c", "symbols.h"])
def test_added_code_is_named_and_not_run(folder, file, resealed):
    add_code(folder / file)
    if resealed:
        reseal(folder)
    result = nmcil.verify(folder)
    assert not result["passed"] and file in result["problems"][0]
    assert "--trust" in result["consumers"]["host"]["causes"][0]
    for command in (
        nmcil.evaluate,
        nmcil.profile,
        lambda path: nmcil.predict(path, np.zeros((1, 2, 2, 4, 4))),
    ):
        with pytest.raises(InputError):
            command(folder)
    assert not Path("ran").exists()


def test_with_trust_it_is_run(folder):
    add_code(folder / "predict.c")
    reseal(folder)
    result = nmcil.verify(folder, trust=True)
    assert result["consumers"]["host"]["status"] == "passed" and Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "resealed"), [("Makefile", False), ("Makefile", True), ("GNUmakefile", True), ("stdint.h", True)]
)
def test_a_file_that_only_other_builds_read_is_blamed_alone(folder, file, resealed):
    add_code(folder / file)
    if resealed:
        reseal(folder)
    result = nmcil.verify(folder)
    (problem,) = result["problems"]
    assert [each.name for each in folder.iterdir() if f" {each.name}" in problem] == [file]
    assert result["consumers"]["host"]["identical"] and not result["passed"] and not Path("ran").exists()


@pytest.mark.parametrize(
    "edit",
    [
        lambda about, arrays: about["nodes"][1].update(stride=["1}; int added = {1", 1]),
        lambda about, arrays: about["nodes"][1].update(stride=[-1, 1], dilation=[2, 1]),
        lambda about, arrays: about["nodes"][2].update(max_spikes="1"),
        lambda about, arrays: about["nodes"][0].update(shape=[2, 3, 6]),
        lambda about, arrays: about["migration"].update(id="1; int added = 1"),
        lambda about, arrays: about["migration"]["space"].update(centre=[0], projection=[[1]]),
        lambda about, arrays: arrays.update({"layers.conv.bias": np.zeros(1, np.float32)}),
    ],
)
def test_a_stored_network_that_would_give_unsafe_code_is_not_read(folder, edit):
    arrays, header = safetensors.numpy.load_file(folder / NETWORK_FILE), CFolder(folder).header
    about = json.loads(arrays["description"].tobytes())

    def content():
        return safetensors.numpy.save(
            arrays | {"description": np.frombuffer(json.dumps(about).encode(), np.uint8)}
        )

    assert Stored.from_bytes(content(), header).migration
    edit(about, arrays)
    with pytest.raises((ValueError, TypeError)):
        Stored.from_bytes(content(), header)
    (folder / NETWORK_FILE).write_bytes(content())
    reseal(folder)
    assert nmcil.verify(folder)["consumers"]["host"]["status"] == "not run"


def test_a_header_cannot_list_files_outside_its_folder(folder):
    header = folder / "nmcil.json"
    header.write_text(header.read_text().replace('"Makefile"', '"../Makefile"'))
    with pytest.raises(InputError, match="damaged"):
        nmcil.verify(folder)


def test_a_folder_of_an_earlier_release_verifies_with_trust(tmp_path):
    fixtures = Path(__file__).parents[2] / "fixtures"
    folder, run = shutil.copytree(fixtures / "exports-2/c", tmp_path / "c"), fixtures / "format-2/edited"
    doubted = nmcil.verify(folder, run)
    assert not doubted["passed"] and "earlier nmcil" in doubted["consumers"]["host"]["causes"][0]
    assert nmcil.verify(folder, run, trust=True)["passed"]
