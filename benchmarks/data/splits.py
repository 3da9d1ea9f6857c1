"""Whether the printed accuracy is honest where samples are related, and unchanged where they only look alike.

Bursts are shots of the photos in objects/, and windows are cut from the logs in motion/ and from FSDD's clips
joined into recordings. Each scene or recording has a random label, so the truth is 50%. The baseline is a split by
single samples. Needs NMCIL_DATA.
"""

import argparse
import csv
import shutil
import tempfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image

import nmcil
from benchmarks.measure import print_table
from export.wording import accuracy_of
from nmcil.data import Data, load_data, read_pcm
from nmcil.data.named import data_home
from nmcil.data.samples import Samples, join
from nmcil.data.splitting import hold_out


def bursts(folder, random):
    """Five shots of each photo, with a shake of up to 3% and 1.5 degrees, another exposure, and noise."""
    for scene, path in enumerate(random.permutation(sorted(data_home().glob("objects/test/*/*")))[:120]):
        photo = Image.open(path).convert("RGB")
        for shot in range(5):
            shake = tuple(random.uniform(-0.03, 0.03, 2) * min(photo.size))
            moved = photo.rotate(random.uniform(-1.5, 1.5), Image.Resampling.BILINEAR, translate=shake)
            pixels = np.asarray(moved)[8:-8, 8:-8] * random.uniform(0.9, 1.1)
            pixels = (pixels + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(file_for(folder, scene, shot, "jpg"))


def motion_windows(folder, random):
    """Windows of 128 rows, 16 apart, from stretches of 256."""
    logs = [
        [row[-7:-1] for row in csv.reader(path.open())] for path in sorted(data_home().glob("motion/*.csv"))
    ]
    stretches = [log[start : start + 256] for log in logs for start in range(1000, len(log) - 256, 3000)]
    for number, index in enumerate(random.permutation(len(stretches))[:100]):
        for start in range(0, 129, 16):
            with file_for(folder, number, start, "csv").open("w", newline="") as file:
                csv.writer(file).writerows([logs[0][0], *stretches[index][start : start + 128]])


def sound_windows(folder, random):
    """Windows of a second, 50 ms apart."""
    clips = random.permutation(sorted(data_home().glob("fsdd/*.wav")))
    for number in range(100):
        pcm = np.concatenate([read_pcm(clip, 8000) for clip in clips[8 * number :][:8]])
        for start in range(0, 2400, 400):
            with wave.open(str(file_for(folder, number, start, "wav")), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(pcm[start : start + 8000].astype("<i2").tobytes())


def mnist(folder, _):
    train = load_data("mnist").train
    for index in range(5000):
        (folder / str(train.y[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(train.x[index, 0]).save(folder / str(train.y[index]) / f"{index}.png")


def fsdd(folder, _):
    for path in data_home().glob("fsdd/*.wav"):
        (folder / path.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.name[0])


def file_for(folder, source, part, suffix):
    (folder / "ab"[source % 2]).mkdir(parents=True, exist_ok=True)
    return folder / "ab"[source % 2] / f"{source}_{part}.{suffix}"


def by_single_samples(data, seed):
    both = join([data.train, data.test])
    both = Samples(both.x, both.y, both.names)[np.argsort([Path(name).stem.zfill(20) for name in both.names])]
    return Data(*hold_out(both, data.class_names, 0.2, seed), data.class_names, data.input)


def printed(run):
    last = run.metrics["tasks"][-1]
    return accuracy_of(last["accuracy"], sum(last["class_samples"]), last.get("independent_samples"))


CASES = {
    "Bursts of photos": (bursts, "photos-small", {}),
    "Windows of motion": (motion_windows, "sounds", {}),
    "Windows of speech": (sound_windows, "sounds", {}),
    "MNIST, 5,000 files": (mnist, None, {"backbone": "mlp", "width": 128, "tasks": 1}),
    "FSDD, 2,500 files": (fsdd, "sounds", {"tasks": 1}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="for the cases with random labels")
    seeds, rows = parser.parse_args().seeds, []
    for name, seed in [(name, n) for name, case in CASES.items() for n in range(1 if case[2] else seeds)]:
        write, preset, settings = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            write(folder := Path(scratch, "data"), np.random.default_rng(seed))
            settings = settings | {"seed": seed, "quiet": True}
            run = nmcil.train(preset, data=folder, out=f"{scratch}/run", **settings)
            data = load_data(folder, run.settings, seed=seed)
            plain = nmcil.train(
                preset, data=by_single_samples(data, seed), out=f"{scratch}/plain", **settings
            )
            related = sum(len(note.items) for note in data.notes if "bursts" in note.text)
            rows.append(
                [
                    name,
                    seed,
                    f"{related:,} of {len(data.train) + len(data.test):,}",
                    printed(plain),
                    printed(run),
                ]
            )
    print_table(["Data", "Seed", "Found related", "Split by single samples", "nmcil"], rows)
