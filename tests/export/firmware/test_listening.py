"""Streams through the C, against the front ends, the window and the detector of Python."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from scipy.io import wavfile
from support.device import folder_of, model_of, random_prototypes, with_rows
from support.firmware import SANITIZED, c_array, needs_board, needs_compiler, reference, synapses
from support.snippets import blocks

from export.backends.c.running import STRICT, Board, Host, Lesson
from export.backends.c.table import read_table
from export.model import INPUT, Dense, Graph, Neuron
from export.model.detector import Detector, teaches
from export.model.format import InputFormat
from export.model.front_end import FrontEnd
from export.model.prototypes import Table
from export.model.sensors import Sensors, movement
from export.model.window import Listening, Slider
from nmcil.data.sound import sound_format

pytestmark = [needs_compiler, pytest.mark.skipif(not shutil.which("make"), reason="no make")]

SENSORS = Sensors(rate=50, rows=5, scales=(1000, 1), offsets=(300, -7), gains=(40_000, 2**20))
BYTES = {"scale": 255, "mean": (128 / 255,), "std": (32 / 255,), "step": 1 / 32}


def whistles(rng):
    """Four pitches with gaps of any length, first in silence and then over a hum that comes and goes."""
    parts = []
    for _ in range(40):
        length = rng.integers(300, 4000)
        pitch = rng.choice([0.3, 0.7, 1.3, 2.2])
        parts += [9000 * np.sin(pitch * np.arange(length)) * np.hanning(length), np.zeros(rng.integers(5000))]
    pcm = np.concatenate(parts)
    time = np.arange(len(pcm))
    return np.int16(pcm + (time > len(pcm) / 2) * 3000 * np.sin(time / 9) * np.sin(time / 200))


def movements(rng):
    """Postures and shakes of any length, and readings at the ends of their range."""
    kinds = rng.normal(0, [[[1500, 50]], [[900, 40]]], (2, 4, 2))
    spans = [(rng.integers(4), rng.integers(10, 400)) for _ in range(30)]
    rows = np.vstack([rng.normal(kinds[0, kind], abs(kinds[1, kind]), (length, 2)) for kind, length in spans])
    rows[700:704] = [[2**31 - 1, -(2**31)], [-(2**31), 2**31 - 1]] * 2
    return np.int32(rows)


class Case:
    """A random network on a stream, and what Python makes of that."""

    def __init__(self, kind, trained=0, loudness="frames"):
        rng, lasting = np.random.default_rng(1), kind != "words"
        if lasting:
            form = InputFormat(
                kind="analog", signal="series", shape=SENSORS.shape, frames=16, sensors=SENSORS, **BYTES
            )
            self.stream, self.frames = movements(rng), SENSORS.frames
        else:
            form = sound_format(FrontEnd(), 40)
            self.stream, self.frames = whistles(rng), form.front_end.frames
        graph = Graph(form.shape)
        hidden = Dense(synapses(rng, Dense, (24, form.shape[0]), gain=2).weight)
        spikes = graph.add(
            "spikes", Neuron(decay=0.5, max_spikes=15, threshold=0.25), graph.add("hidden", hidden, INPUT)
        )
        graph = graph.finish(graph.add("classifier", synapses(rng, Dense, (3, 24)), spikes))
        frames = self.frames(self.stream)
        values = reference(graph, form, len(frames), frames[None])
        logits, features = values["classifier"][:, 0], values["spikes"][:, 0]
        self.values = np.hstack([logits, features])
        self.loudness = (
            movement(frames) if lasting else {"frames": frames, "features": features}[loudness].sum(1)
        )
        self.least = int(np.median(self.loudness)) if kind == "gestures" else 0
        self.listening = Listening(
            lasting=lasting,
            stride=3,
            window=5 if lasting else 13,
            hold=3,
            pause=3,
            rise=128,
            loudness=loudness,
        )
        self.windows = Slider(self.listening).push(self.values, self.loudness)
        some = [each for each in self.windows if teaches(self.listening, each, 0)][:: 19 if lasting else 1]
        totals = np.stack([each.totals[3:] * form.frames // each.steps for each in some])
        fewest = 0 if lasting else int(np.quantile([each.totals[3:].sum() for each in some], 0.2))
        prototypes = random_prototypes(totals, form.frames, 3, trained, dimensions=10, fewest=fewest)
        space = prototypes.space.model_copy(update={"least_movement": self.least})
        prototypes = prototypes.model_copy(update={"space": space})
        threshold = float(np.median([each.totals[:3].max() / each.steps for each in some]))
        fields = {"prototypes": prototypes, "listening": self.listening, "known_threshold": threshold}
        self.model = model_of(graph, form, form.frames, **fields)

    def detections(self, metadata):
        detector = Detector(metadata)
        return detector.push(self.values, self.loudness) + detector.finish()

    def lesson(self, at, amount):
        """The table that it should give, and the step at which it ends."""
        since = len(self.frames(self.stream[:at]))
        taught = [each for each in self.windows if teaches(self.listening, each, since, self.least)]
        taught = [
            each for each in taught if each.totals[3:].sum() >= self.model.metadata.prototypes.space.fewest
        ]
        lasts = [each for each in taught if each.now - since <= 10 * amount]
        taught, space = (
            lasts if self.listening.lasting else taught[:amount],
            self.model.metadata.prototypes.space,
        )
        points = np.vstack([space.points(each.totals[None, 3:], each.steps) for each in taught])
        end = since + 10 * amount if self.least else taught[-1].now
        return Table.empty(space.dimensions).added(points, np.zeros(len(points), int)), end


@pytest.mark.parametrize(
    ("kind", "trained", "loudness", "build"),
    [
        ("words", 2, "frames", Host),
        ("gestures", 0, "frames", Host),
        pytest.param("words", 0, "features", Board, marks=needs_board),
        pytest.param("motion", 3, "frames", Board, marks=needs_board),
    ],
)
def test_detections_and_teaching_are_those_of_python(tmp_path, kind, trained, loudness, build):
    case = Case(kind, trained, loudness)
    header = case.model.metadata
    built = build(folder_of(case.model, tmp_path, name="nmcil"), SANITIZED if build is Host else ["-O1"])
    usual, wary = (case.detections(header.model_copy(update={"sensitivity": each})) for each in (0.5, 0.1))
    assert built.listen(case.stream).detections == usual
    assert built.listen(case.stream, sensitivity=0.1).detections == wary != usual
    assert len(usual) > 4

    at = len(case.stream) // 5 + 1
    heard, (table, end) = built.listen(case.stream, [Lesson(at, "new", 3)]), case.lesson(at, 3)
    assert read_table(heard.table, case.model) == (["new"], table)
    case.values = np.insert(case.values, 3, 0, axis=1)  # no rule reads the output of a class that is learnt
    later = [each for each in case.detections(with_rows(header, table)) if each.start > end + 30]
    assert [each for each in heard.detections if each.start > end + 30] == later
    assert 3 in [each.label for each in later]
    assert not [
        each for each in heard.detections if len(case.frames(case.stream[:at])) < each.start < end - 9
    ]


def test_the_host_program_prints_seconds_and_names_a_cut_row(tmp_path):
    case = Case("motion")
    subprocess.run(["make", "-s", "-C", folder_of(case.model, tmp_path), "CFLAGS=-O0"], check=True)
    whole, cut = (
        subprocess.run([tmp_path / "predict", "--listen"], input=given, capture_output=True)
        for given in (case.stream.tobytes(), case.stream.tobytes()[:-4])
    )
    expected = [
        f"{each.label} {each.start / 10:.3f} {each.end / 10:.3f}"
        for each in case.detections(case.model.metadata)
    ]
    assert whole.stdout.decode().splitlines() == expected
    assert cut.returncode == 2 and b"middle of a value or a row" in cut.stderr


def test_the_host_program_refuses_a_wav_file(tmp_path):
    case = Case("words")
    subprocess.run(["make", "-s", "-C", folder_of(case.model, tmp_path), "CFLAGS=-O0"], check=True)
    wavfile.write(file := io.BytesIO(), 48000, case.stream)
    for options in ["--listen"], []:
        done = subprocess.run([tmp_path / "predict", *options], input=file.getvalue(), capture_output=True)
        assert done.returncode == 2 and b"is a WAV file" in done.stderr and not done.stdout


def test_the_manuals_programs_compile(tmp_path):
    declarations = """
        #include "nmcil.h"
        enum { START, SIZE, PAGE_BYTES };
        int read_flash(uint32_t, void *, uint32_t), program_flash(uint32_t, const void *, uint32_t);
        int erase_flash(uint32_t), show(const char *);
    """
    programs = [
        code for language, code in blocks("docs/firmware.md") if language == "c" and "camera" not in code
    ]
    (tmp_path / "main.c").write_text(declarations + "".join(programs))
    folder = folder_of(Case("motion").model, tmp_path / "c")
    assert (
        programs and subprocess.run(["cc", *STRICT, "-c", "-I", folder, tmp_path / "main.c"]).returncode == 0
    )


def test_what_is_taught_is_kept_in_flash_until_it_is_untaught(tmp_path, run_c):
    case = Case("motion")
    program = f"""
        static const nmcil_value rows[] = {c_array(case.stream[:600])};
        static unsigned char chip[2048];
        static int read_chip(uint32_t at, void *to, uint32_t size) {{ return !memcpy(to, chip + at, size); }}
        static int program(uint32_t at, const void *from, uint32_t size) {{ return !memcpy(chip + at, from, size); }}
        static int erase(uint32_t at) {{ return !memset(chip + at, 0xFF, 1024); }}
        static const nmcil_flash flash = {{0, 2048, 1024, read_chip, program, erase}};
        static nmcil_listener listener;
        static int open, ended, taught;
        static void on_start(const nmcil_detection *found) {{ assert(!open++ && found->listener == &listener); }}
        static void on_end(const nmcil_detection *found) {{ assert(open-- && found->name), ++ended; }}
        static void on_taught(const nmcil_detection *found) {{
            assert(found->index == 3 && !strcmp(found->name, "new") && found->end == 18), ++taught;
        }}
        int main(void) {{
            assert(nmcil_listen(&listener, &flash, on_end) == NMCIL_NOT_SAVED);
            listener.on_start = on_start, listener.on_taught = on_taught;
            assert(nmcil_teach(&listener, "new", 0) == NMCIL_BAD_COUNT && nmcil_teach(&listener, "new", 2) == NMCIL_OK);
            for (size_t i = 0; i < sizeof rows / sizeof *rows; ++i) nmcil_push(&listener, rows + i, 1);
            nmcil_finish(&listener);
            assert(taught == 1 && ended && !open && !listener.lessons && listener.status == NMCIL_OK);

            assert(nmcil_listen(&listener, &flash, 0) == NMCIL_OK && listener.learnt.classes[0].samples == 2);
            assert(nmcil_unteach(&listener, "class 0") == NMCIL_BAD_NAME);
            assert(nmcil_unteach(&listener, "new") == NMCIL_OK);
            assert(nmcil_listen(&listener, &flash, 0) == NMCIL_OK && !listener.learnt.count);
        }}"""
    run_c(folder_of(case.model, tmp_path / "c"), program)
