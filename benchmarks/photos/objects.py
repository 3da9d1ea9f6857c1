"""The presets `photos` and `photos-small` on eight everyday objects of CIFAR-100, saved as PNG files.

Six classes are trained and two learnt later, with 50 or 5 photos each. Accuracy is that of the 8-bit ONNX
export on all 800 test photos. The unknown photos are 10 test photos of each of the other 92 classes.
With --validation, training photos that no run sees stand in for the test photos, to choose settings on.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.measure import in_new_process, print_table
from nmcil.data import load_data

FIRST, LATER = ["apple", "bottle", "chair", "cup", "keyboard", "telephone"], ["clock", "lamp"]


def photos_of(samples, names, name):
    return [Image.fromarray(x.transpose(1, 2, 0)) for x in samples.x[samples.y == names.index(name)]]


def save(folder, classes, splits):
    for split, pick in splits.items():
        for name in classes:
            (folder / split / name).mkdir(parents=True)
            for index, photo in enumerate(pick(name)):
                photo.save(folder / split / name / f"{index}.png")
    return str(folder)


def command(*words):
    """Runs in a new process, so that its time includes the imports."""
    import contextlib
    import io

    import cli

    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        cli.app([*map(str, words), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue()), time.process_time()


def nothing():
    random = np.random.default_rng(1)
    noise = [
        random.integers(256, size=(side, side, 3), dtype=np.uint8)
        for side in (32, 128, 480)
        for _ in range(10)
    ]
    blank = [
        np.full((64, 64, 3), colour, np.uint8)
        for colour in [0, 128, 255, *random.integers(256, size=(17, 3))]
    ]
    return [Image.fromarray(each) for each in noise + blank]


def measure(preset, shots, train, held_out, names, assignments, folder):
    import nmcil

    splits = {"train": lambda name: train(name)[:shots], "test": held_out}
    run, changes = folder / "run", [word for each in assignments for word in ("--set", each)]
    (_, train_cpu), train_s, train_gb = in_new_process(
        command, "train", preset, "--data", save(folder / "first", FIRST, splits), "--out", run, *changes
    )
    if shots == 5:  # as a user would: one class's folder, and nothing else
        photos = save(folder / "one", ["bowl"], {".": splits["train"]})
        (added, learn_cpu), learn_s, _ = in_new_process(command, "learn", run, "--data", f"{photos}/bowl")
        growth = 100 * (added["after"]["energy_j"] / added["before"]["energy_j"] - 1)
        print(
            f"{preset}, one more class: {learn_s:.1f} s ({learn_cpu:.1f} of CPU), {growth:.2f}% more energy"
        )
        nmcil.undo(run)
    nmcil.learn(run, save(folder / "later", LATER, splits), quiet=True)

    file = nmcil.export(run, "onnx", bits=8)["files"][0]["path"]
    groups = {
        "known": [photo for name in FIRST + LATER for photo in held_out(name)],
        "unknown": [photo for name in names if name not in FIRST + LATER for photo in held_out(name)[:10]],
        "nothing": nothing(),
    }
    answers = {key: nmcil.predict(file, photos)["predictions"] for key, photos in groups.items()}
    truth = [name for name in FIRST + LATER for _ in held_out(name)]
    accuracy = np.mean([each["class"] == name for each, name in zip(answers["known"], truth, strict=True)])
    scores = [each["familiarity"] for each in answers["known"] + answers["unknown"]]
    auroc = roc_auc_score(np.arange(len(scores)) < len(truth), scores)
    shares = [f"{100 * np.mean([each['known'] for each in group]):.0f}" for group in answers.values()]
    return [
        preset,
        shots,
        f"{100 * accuracy:.1f}",
        f"{auroc:.2f}",
        *shares,
        f"{train_s:.0f} ({train_cpu:.0f})",
        f"{train_gb:.1f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", action="append", choices=["photos", "photos-small"])
    parser.add_argument("--shots", action="append", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to keep the photos and runs in")
    options, data = parser.parse_args(), load_data("cifar100")

    def train(name):
        return photos_of(data.train, data.class_names, name)

    def held_out(name):
        return train(name)[50:150] if options.validation else photos_of(data.test, data.class_names, name)

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for preset in options.preset or ["photos", "photos-small"]:
            for shots in options.shots or [50, 5]:
                folder = Path(options.keep or scratch, f"{preset}-{shots}")
                rows.append(measure(preset, shots, train, held_out, data.class_names, options.set, folder))
    known = [f"Known: {group}, %" for group in ("own classes", "others", "noise and blanks")]
    print_table(
        ["Preset", "Photos a class", "Accuracy, %", "AUROC", *known, "`train`, s (of CPU)", "Peak GB"], rows
    )
