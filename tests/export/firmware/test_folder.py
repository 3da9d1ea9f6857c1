"""The folder as its users meet it: Make, CMake, C++, the host program and the library's calls."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from support.firmware import events, logits_of, needs_board, needs_compiler, synapses, written

from export.backends.c.folder import CFolder
from export.backends.c.running import Board, Host
from export.backends.c.source import HOST_PROGRAM
from export.backends.replacing import put_in_place, remove_unchanged
from export.model import INPUT, Dense, Graph, Model, Neuron
from export.model.metadata import Metadata
from export.model.trace import Batch
from nmcil.data import FrontEnd
from nmcil.data.sound import sound_format, sound_sample

pytestmark = [needs_compiler, pytest.mark.skipif(not shutil.which("make"), reason="no make")]

NAMES = ['a "b" \\', "*/ ??/ %s\n#error", "чай ☕1"]
FORM, STEPS = events((2, 3, 3), 3), 3
RAW = np.uint8(np.random.default_rng(1).poisson(1, (30, STEPS, 2, 3, 3)))


def network(shape):
    rng, graph = np.random.default_rng(0), Graph(shape)
    hidden = graph.add("*/ a\\\n??/", synapses(rng, Dense, (24, graph.size(INPUT))), INPUT)
    return graph.finish(graph.add("0", synapses(rng, Dense, (3, 24)), graph.add("ü", Neuron(), hidden)))


GRAPH = network(FORM.shape)
LOGITS = logits_of(GRAPH, FORM, STEPS, RAW)
THRESHOLD = float(np.sort(LOGITS.max(1))[15])


def header(form=FORM):
    return Metadata(
        task=1, time_steps=form.frames or 1, class_names=NAMES, input=form, neurons=24, bits=8, network_id=""
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    written(folder, GRAPH, FORM, STEPS, names=NAMES, known_threshold=THRESHOLD)
    subprocess.run(["make", "-s", "-C", folder, "CFLAGS=-O0"], check=True)
    return folder


def predict(folder, given, *options):
    return subprocess.run([folder / "predict", *options], input=given, capture_output=True)


def test_the_host_program_prints_the_class_and_the_logits(folder):
    lines = np.loadtxt(predict(folder, RAW.tobytes()).stdout.splitlines())
    np.testing.assert_array_equal(lines[:, 0], LOGITS.argmax(1))
    np.testing.assert_array_equal(np.float32(lines[:, 1:]), LOGITS)
    assert predict(folder, b"").returncode == 0


def test_an_input_is_known_from_the_threshold_up(folder):
    known = np.loadtxt(predict(folder, RAW.tobytes(), "--known").stdout.splitlines())[:, 1]
    np.testing.assert_array_equal(known, LOGITS.max(1) >= np.float32(THRESHOLD))
    assert 0 < known.mean() < 1


def test_a_result_can_be_read_before_the_last_step(folder):
    lines = np.loadtxt(predict(folder, RAW[:, :2].tobytes(), "--steps", "2").stdout.splitlines())
    np.testing.assert_array_equal(np.float32(lines[:, 1:]), logits_of(GRAPH, FORM, 2, RAW[:, :2]))


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (55, [], "ends in the middle of a sample"),
        (18, ["--steps", "2"], "ends in the middle of a sample"),
        (0, ["--sensitivity", "101"], "more than this network takes"),
        (0, ["--listen"], "needs a network that streams"),
        (0, ["--steps", "2x"], "takes a whole number"),
        (0, ["--steps"], "is not understood"),
        (0, ["--learn"], "is not understood"),
        (0, ["--learn", "file"], "exported without samples"),
    ],
)
def test_the_host_program_names_bad_input(folder, size, options, message):
    done = predict(folder, bytes(size), *options)
    assert done.returncode == 2 and message in done.stderr.decode()


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_cpp_steps_through_a_recording_and_gets_the_name_as_text(folder, run_c):
    sample = RAW[0]
    program = f"""
        #include <cstdio>
        static const nmcil_input sample[] = {{{", ".join(map(str, sample.ravel()))}}};
        int main() {{
            nmcil_state state;
            nmcil_result whole, stepped;
            memset(&state, 0xAB, sizeof state);
            nmcil_predict(&state, nullptr, sample, &whole);
            nmcil_reset(&state);
            assert(nmcil_read(&state, nullptr, &stepped) == NMCIL_NO_STEPS);
            for (int step = 0; step < NMCIL_STEPS; ++step) {{
                assert(nmcil_step(&state, sample + step * NMCIL_FRAME_SIZE) == NMCIL_OK);
                assert(nmcil_read(&state, nullptr, &stepped) == NMCIL_OK);
            }}
            assert(!memcmp(whole.totals, stepped.totals, sizeof whole.totals));
            for (int i = 0; i < NMCIL_CLASSES; ++i) std::printf("%s|", nmcil_class_name(nullptr, i));
            std::printf("%s", whole.name);
        }}"""
    printed = run_c(folder, program, ("c++", "-Wall", "-Wextra", "-Werror"), ".cpp")
    assert printed.decode().split("|") == [*NAMES, NAMES[LOGITS[0].argmax()]]


@pytest.mark.skipif(not shutil.which("cmake"), reason="no cmake")
def test_a_cmake_project_takes_the_folder_in(folder, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory("{folder}" network)\n'
        f'add_executable(predict "{folder / HOST_PROGRAM}")\ntarget_link_libraries(predict PRIVATE nmcil)\n'
    )
    for arguments in (["."], ["--build", "."]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert predict(tmp_path, RAW.tobytes()).stdout == predict(folder, RAW.tobytes()).stdout


def test_no_file_has_floating_point_or_a_heap(folder):
    code = "".join(re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S) for path in folder.glob("*.[ch]"))
    assert "nmcil_predict" in code and not re.search(r"\b(float|double|malloc|calloc)\b", code)


def test_the_back_end_runs_what_it_wrote_and_notices_a_change(tmp_path, monkeypatch):
    CFolder.write(Model(GRAPH, header()), path := tmp_path / "c")
    opened = CFolder(path)
    assert CFolder.wrote(path) and not CFolder.wrote(tmp_path) and opened.metadata.class_names == NAMES
    (path / "main.c").write_text("a file of the user's own")
    assert opened.header.sealed(opened.digests()) == opened.header
    host, _ = opened.consumers(has_run=True)
    np.testing.assert_array_equal(host.load()(Batch(RAW)).logits, LOGITS)
    np.testing.assert_array_equal(opened.trace(Batch(RAW)).logits, LOGITS)

    (path / "weights.h").write_text((path / "weights.h").read_text().replace("0x8", "0x7", 1))
    assert opened.header.sealed(opened.digests()) != opened.header
    monkeypatch.setenv("PATH", "")
    assert "apt-get install gcc-arm-none-eabi qemu-system-arm" in opened.consumers(has_run=True)[1].missing


def test_a_folder_is_replaced_and_removed_with_its_subfolder(tmp_path):
    for name in ("eyes", "ears"):
        CFolder.write(Model(GRAPH, header()), draft := tmp_path / name, name=name)
        put_in_place(CFolder, draft, tmp_path / "c", overwrite=True)
    assert "ears" in (tmp_path / "c/zephyr/module.yml").read_text() and not (tmp_path / "c/eyes.h").exists()
    remove_unchanged(tmp_path / "c")
    assert not (tmp_path / "c").exists()


@needs_board
def test_a_network_for_sound_takes_pcm(tmp_path):
    form = sound_format(FrontEnd(rate=8000, bands=16, events=True), 32)
    CFolder.write(Model(graph := network(form.shape), header(form)), tmp_path)
    time = np.arange(3000)
    clips = np.int16([9000 * np.sin(pitch * time) * np.hanning(len(time)) for pitch in (0.2, 0.9)])
    expected = logits_of(graph, form, form.frames, np.stack([sound_sample(form, clip) for clip in clips]))
    assert not np.array_equal(*expected)
    np.testing.assert_array_equal(Host(tmp_path, ["-O0"], pcm=True).run(clips).logits, expected)
    np.testing.assert_array_equal(Board(tmp_path, ["-O1"], pcm=True).run(clips).logits, expected)
