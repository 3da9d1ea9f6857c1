"""The figures of docs/sound.md and docs/xylo.md, on FSDD under NMCIL_DATA.

With --validation, takes 5 to 14 stand in for the test clips, and the official ones are not used at all.
"""

import argparse
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from scipy.signal import resample_poly

import nmcil
from benchmarks.measure import print_table, spread
from export.backends.c.running import Board
from export.model.trace import Batch
from nmcil.config.resolve import parse_assignments
from nmcil.data import read_inputs, read_pcm
from nmcil.measuring.trained import Trained

SHOTS, DRAWS = 5, 5


def clips():
    """Each file with its digit, its speaker and its take."""
    for file in sorted(Path(os.environ["NMCIL_DATA"], "fsdd").glob("*.wav")):
        digit, speaker, take = file.stem.split("_")
        if int(take) >= 5 or not options.validation:
            yield file, digit, speaker, int(take)


def is_test(take):
    return take < (15 if options.validation else 5)


def sorted_into(folder, tested=lambda speaker, take: is_test(take)):
    for file, digit, speaker, take in clips():
        place = folder / ("test" if tested(speaker, take) else "train") / digit
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place)
    return folder


def rerecorded(folder):
    """The test clips as 44.1 kHz stereo, 12 dB quieter, with up to a second of silence on each side."""
    random = np.random.default_rng(0)
    for file, digit, _, take in clips():
        if is_test(take):
            wave = np.pad(resample_poly(soundfile.read(file)[0], 441, 80) / 4, random.integers(44100, size=2))
            (folder / digit).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / digit / file.name, np.stack([wave, 0.8 * wave], 1), 44100)
    return folder


def train(preset, data, out, **settings):
    return nmcil.train(preset, data=data, out=out, quiet=True, **parse_assignments(options.set) | settings)


def official(folder):
    data, other = sorted_into(folder / "data"), rerecorded(folder / "other")
    runs = [train("sounds", data, folder / f"seed-{seed}", seed=seed) for seed in range(options.seeds)]
    figures = [[run.metrics["last_accuracy"], nmcil.evaluate(run, other)["accuracy"]] for run in runs]
    print_table(["Five tasks", "Rerecorded"], [[spread(each, 1) for each in zip(*figures, strict=True)]])


def speakers(folder):
    scores = {}
    for name in sorted({speaker for _, _, speaker, _ in clips()}):
        data = sorted_into(folder / name, lambda speaker, _, name=name: speaker == name)
        scores[name] = train("sounds", data, folder / f"run-{name}").metrics["last_accuracy"]
    scores["Mean"] = np.mean(list(scores.values()))
    print_table(list(scores), [[f"{each:.1f}" for each in scores.values()]])


def board(folder):
    """From PCM under QEMU: the run of all ten words, and then one of nine that learns the tenth there."""
    data = sorted_into(folder / "data")
    files = sorted(data.glob("test/*/*.wav"))
    labels, (pcm, shots) = (
        np.array([int(file.parent.name) for file in files]),
        ([read_pcm(file, 8000) for file in group] for group in (files, sorted(data.glob("train/9/*.wav")))),
    )

    def flashed(run):
        return Board(Path(nmcil.export(run, "c")["files"][0]["path"]), pcm=True)

    run = train("sounds", data, folder / "ten")
    emulated, trained = flashed(run).run(pcm), Trained(run, bits=8)
    samples = read_inputs(files, run.input)[1]
    expected = trained.trace(Batch(trained.metadata.input.preprocess(samples), 1)).logits
    sizes = (
        f"{emulated.flash_bytes:,}",
        f"{emulated.ram_bytes:,}",
        f"{emulated.instructions.sum(1).mean():,.0f}",
    )
    same = f"{(emulated.logits == expected).all(1).sum()} of {len(pcm)}"
    accuracy = f"{100 * np.mean(emulated.logits.argmax(1) == labels):.1f}"
    print_table(["Identical logits", "Accuracy", "Flash", "RAM", "Instructions"], [[same, accuracy, *sizes]])

    nine, figures = flashed(train("sounds", data, folder / "nine", classes=9)), []
    for draw in range(DRAWS):
        chosen = np.random.default_rng(draw).choice(len(shots), SHOTS, replace=False)
        right = nine.run(pcm, [[shots[index] for index in chosen]]).logits.argmax(1) == labels
        figures.append([100 * right[rows].mean() for rows in (slice(None), labels < 9, labels == 9)])
    headings = ["All ten words", "The nine trained", "The one learnt on the device"]
    print_table(headings, [[spread(each, 1) for each in zip(*figures, strict=True)]])


def xylo(folder):
    data, rows = sorted_into(folder / "data"), []
    for tasks in options.tasks or (1, 5):
        runs = [
            train("xylo", data, folder / f"{tasks}-{n}", tasks=tasks, seed=n) for n in range(options.seeds)
        ]
        files = [nmcil.export(run, "xylo")["files"][0] for run in runs]
        verdicts = [nmcil.verify(file["path"])["consumers"]["xylosim"] for file in files]
        accuracies = (
            spread([file[key] for file in files], 1) for key in ("accuracy_before", "accuracy_after")
        )
        identical = sum(each["samples"] * each["identical"] for each in verdicts)
        rows.append([tasks, *accuracies, f"{identical} of {sum(file['samples'] for file in files)}"])
    print_table(["Tasks", "As trained", "In the chip's integers", "Clips identical in xylosim"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (official, speakers, board, xylo)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", type=int, action="append", help="for xylo: by default 1 and 5")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for name in options.tables:
        with TemporaryDirectory() as scratch:
            tables[name](Path(scratch))
