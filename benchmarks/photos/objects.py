"""The presets `photos` and `photos-small` on eight everyday objects of CIFAR-100, saved as PNG files.

Six classes are trained and two learnt later, with 50 photos each. Accuracy is on all 800 test photos.
The unknown photos are five test photos of each of the other 92 classes.
With --validation, training photos that no run sees stand in for the test photos, to choose settings on.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import nmcil
from benchmarks.measure import print_table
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


def measure(preset, shots, train, held_out, names, folder):
    splits = {"train": lambda name: train(name)[:shots], "test": lambda name: held_out(name)[:1]}
    run = nmcil.train(preset, data=save(folder / "first", FIRST, splits), out=folder / "run", quiet=True)
    run = nmcil.learn(run, save(folder / "later", LATER, splits), quiet=True)
    own = [(photo, name) for name in FIRST + LATER for photo in held_out(name)]
    others = [photo for name in names if name not in FIRST + LATER for photo in held_out(name)[:5]]
    answers = nmcil.predict(run, [photo for photo, _ in own] + others)["predictions"]
    right = np.array([each["class"] == name for each, (_, name) in zip(answers, own, strict=False)])
    known = np.array([each["known"] for each in answers])
    shares = right, right & known[: len(own)], known[len(own) :]
    return [preset, shots, *(f"{100 * each.mean():.1f}" for each in shares)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", action="append", choices=["photos", "photos-small"])
    parser.add_argument("--shots", action="append", type=int)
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
            for shots in options.shots or [50]:
                folder = Path(options.keep or scratch, f"{preset}-{shots}")
                rows.append(measure(preset, shots, train, held_out, data.class_names, folder))
    print_table(
        ["Preset", "Photos a class", "Accuracy, %", "Right and known, %", "Other classes known, %"], rows
    )
