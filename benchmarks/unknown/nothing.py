"""How much junk each preset calls known, in Python or its chip's folder, and in C. Needs all sets under NMCIL_DATA.

The junk is from junk.py, with recorded room noise beside it. None of it is what training makes up.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import nmcil
from benchmarks.measure import print_table
from benchmarks.unknown import junk
from export.backends.c.running import Host
from nmcil.data import read_inputs
from nmcil.data.pcm import read_pcm
from nmcil.data.sound import sound_sample

ROOT, COUNT = Path(os.environ["NMCIL_DATA"]), 30


def some_files(source, classes, count, folder):
    for name in classes:
        (folder / name).mkdir(parents=True)
        for file in sorted((source / name).iterdir())[:count]:
            shutil.copy(file, folder / name)
    return folder


def cases(folder):
    things = ["airplanes", "buddha", "emu", "ketch", "revolver"]
    few, many = (some_files(ROOT / "objects/validation", things, n, folder / f"photos-{n}") for n in (5, 30))
    words = some_files(ROOT / "words-en", ["zero", "one", "five", "eight"], 5, folder / "words")
    return {
        "photos": {"preset": "photos", "data": few},
        "no-preset-5-photos": {"data": few},
        "no-preset-30-photos": {"data": many},
        "no-preset-digits": {
            "data": "mnist",
            "tasks": 1,
            "samples_per_class": 300,
            "backbone": "convnet",
            "time_steps": 1,
        },
        "words": {"preset": "words", "data": words},
        "motion": {"preset": "motion", "data": ROOT / "motion"},
        "sounds": {"preset": "sounds", "tasks": 1},
        "xylo": {"preset": "xylo", "tasks": 1},
    }


def junk_for(form):
    if sensors := form.sensors:
        log = np.genfromtxt(min(ROOT.glob("motion/*.csv")), delimiter=",", names=True)
        rows, length = np.column_stack([log[name] for name in form.channels]), form.frames * sensors.rows
        kinds = junk.series(
            2 * COUNT, rows[: len(rows) // length * length].reshape(-1, length, rows.shape[1])
        )
        return {kind: sensors.frames(sensors.readings(np.array(each))) for kind, each in kinds.items()}
    if not form.front_end:
        return {
            kind: read_inputs(each, form)[1] for kind, each in junk.pictures(COUNT, form.shape[-1]).items()
        }
    rate, sounds = form.front_end.rate, junk.sounds(COUNT, form.front_end.rate)
    rooms = [
        read_pcm(file, rate)
        for name in ("pink", "white", "running")
        for file in ROOT.glob(f"noises/room/{name}*")
    ]
    sounds["recorded noise"] = [
        pcm[at * rate : (at + 1) * rate] for pcm in rooms for at in range(COUNT // len(rooms))
    ]
    return {kind: np.stack([sound_sample(form, pcm) for pcm in each]) for kind, each in sounds.items()}


def measure(name, settings, folder):
    run = nmcil.train(out=folder / "runs" / name, quiet=True, **settings)
    source = nmcil.export(run)["files"][0]["path"] if run.settings.chip else run
    kinds = junk_for(run.input)
    raw, labels = np.concatenate(list(kinds.values())), np.repeat(list(kinds), list(map(len, kinds.values())))
    known = np.array([each["known"] for each in nmcil.predict(source, raw)["predictions"]])
    in_c = ""
    if name != "photos":  # which is not for firmware
        in_c = Host(Path(nmcil.export(run, "c")["files"][0]["path"])).run(raw).known.sum()
    own = nmcil.evaluate(source)
    return [
        name,
        f"{own['accuracy']:.1f}",
        f"{own['right_and_known']:.1f}",
        len(raw),
        known.sum(),
        in_c,
        *labels[known],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    with tempfile.TemporaryDirectory() as scratch:
        known_cases = cases(Path(scratch))
        rows = (
            measure(name, known_cases[name], Path(scratch))
            for name in parser.parse_args().cases or known_cases
        )
        for row in rows:
            print_table(
                ["Case", "Accuracy, %", "Right and known, %", "Junk", "Known", "In C", "Which"],
                [[*row[:6], " ".join(row[6:])]],
            )
