"""What a small or lopsided `learn` does to the classes that a run knows. Needs NMCIL_DATA.

More photos: three classes of CIFAR-100 with 8 photos each, and then 60 more of the first. The mean accuracy by class
is on their 300 test photos. A new word: `sounds` on nine of FSDD's digits, and then the tenth from five clips.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import nmcil
from benchmarks.measure import print_table, spread
from nmcil.data import load_data


def save(folder, samples):
    for index, (photo, label) in enumerate(zip(samples.x, samples.y, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo.transpose(1, 2, 0)).save(folder / str(label) / f"{index}.png")
    return folder


def more_photos(preset, seed, cifar, folder):
    labels = np.random.default_rng(seed).choice(100, 3, replace=False)
    members = [np.flatnonzero(cifar.train.y == label) for label in labels]
    first = save(folder / "first", cifar.train[np.concatenate([each[:8] for each in members])])
    test = save(folder / "test", cifar.test[np.isin(cifar.test.y, labels)])
    run = nmcil.train(preset, data=first, out=folder / "run", seed=seed, quiet=True)["run"]
    before = nmcil.evaluate(run, test)["accuracy"]
    nmcil.learn(run, save(folder / "more", cifar.train[members[0][8:68]]), update=True, quiet=True)
    return before, nmcil.evaluate(run, test)["accuracy"]


def new_word(seed, folder):
    fsdd, word = load_data("fsdd"), 9 - seed % 10
    order = [*(digit for digit in range(10) if digit != word), word]
    nmcil.train("sounds", out=folder / "run", class_order=order, classes=9, seed=seed, quiet=True)
    (clips := folder / str(word)).mkdir()
    for name in np.random.default_rng(seed).choice(fsdd.train.names[fsdd.train.y == word], 5, replace=False):
        shutil.copy(name, clips)

    def scores():
        classes = nmcil.evaluate(folder / "run", "fsdd")["classes"]
        return np.mean([each["accuracy"] for each in classes[:9]]), classes[-1]["accuracy"]

    results = {"Before": (scores()[0], 0)}
    for name, settings in {
        "The default, `prototypes`": {},
        "`icarl`": {"method": "icarl"},
        "`ridge`": {"method": "ridge"},
    }.items():
        nmcil.learn(folder / "run", clips, quiet=True, **settings)
        results[name] = scores()
        nmcil.undo(folder / "run")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photo-seeds", type=int, default=10)
    parser.add_argument("--word-seeds", type=int, default=3)
    options, cifar, rows = parser.parse_args(), load_data("cifar100"), []
    with tempfile.TemporaryDirectory() as scratch:
        for preset in ["photos-small", "photos"] if options.photo_seeds else []:
            seeds = range(options.photo_seeds)
            before, after = np.array(
                [more_photos(preset, n, cifar, Path(scratch, f"{preset}{n}")) for n in seeds]
            ).T
            rows.append(
                [f"`{preset}`", spread(before, 1), spread(after, 1), f"{(after - before).min():+.1f}"]
            )
        print_table(["Preset", "8 photos each, %", "With 60 more of one, %", "Worst change"], rows)
        words = [new_word(seed, Path(scratch, f"word{seed}")) for seed in range(options.word_seeds)]
        rows = [
            [name, *(spread([each[name][i] for each in words], 1) for i in (0, 1))]
            for name in (words or [{}])[0]
        ]
        print_table(["Method", "Old words, %", "New word, %"], rows)
