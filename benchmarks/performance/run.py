"""A whole ALADE-SNN run beside the same method written plainly on SpikingJelly, seed by seed in turn."""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict

import numpy as np
import torch

import nmcil
from benchmarks.measure import print_table, ratio, spread
from benchmarks.performance.plain_alade import train_plainly
from nmcil.data import Data, load_data
from nmcil.methods.alade_settings import AladeSettings

# resnet8 of width 16 with T = 4, on few and small enough maps for the plain version to end in minutes.
SMALL = {"validation_per_class": 0, "memory": 80, "epochs": 6, "stem_stride": 2}
CASES = {
    "5 tasks": {"tasks": 5},
    "10 tasks": {"tasks": 10},
    "5 tasks, augmented": {"tasks": 5, "augment": True},
    "10 tasks, augmented": {"tasks": 10, "augment": True},
}


def small_cifar100():
    """20 classes, with 50 training and 10 test images of each: the proportion of the whole set."""
    whole = load_data("cifar100")
    parts = (
        samples[np.concatenate([np.flatnonzero(samples.y == label)[:count] for label in range(20)])]
        for samples, count in ((whole.train, 50), (whole.test, 10))
    )
    return Data(*parts, whole.class_names[:20], whole.input)


def ours(data, settings):
    with tempfile.TemporaryDirectory() as out:
        run = nmcil.train(data=data, out=out, quiet=True, device="cpu", **settings)
        return [task["accuracy"] for task in run.metrics["tasks"]]


def ours_without_nothing(data, settings):
    """The same work as the plain version, which never learns to answer "none of my classes"."""
    return ours(data, settings | {"background_samples": 0})


def plain(data, settings):
    return train_plainly(data, AladeSettings(**settings))


CONTENDERS = {"plain": plain, "nmcil, background_samples=0": ours_without_nothing, "nmcil": ours}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"], help="ours alone")
    parser.add_argument("--epochs", type=int, default=SMALL["epochs"])
    options = parser.parse_args()
    SMALL |= {"precision": options.precision, "epochs": options.epochs}
    data = small_cifar100()
    for train in CONTENDERS.values():
        train(data, SMALL | {"classes": 2, "epochs": 1})  # compiles the kernels
    rows = []
    for case in options.case or CASES:
        seconds, accuracy = defaultdict(list), defaultdict(list)
        for seed in range(options.seeds):
            for name, train in CONTENDERS.items():
                start = time.perf_counter()
                accuracy[name].append(statistics.fmean(train(data, SMALL | CASES[case] | {"seed": seed})))
                seconds[name].append(time.perf_counter() - start)
        for name, times in seconds.items():
            rows.append(
                [case, name, spread(times, 1), ratio(seconds["plain"], times), spread(accuracy[name], 1)]
            )
    print(f"{torch.get_num_threads()} threads, {options.seeds} seeds\n")
    print_table(["Run", "Program", "Seconds", "Speed-up", "Accuracy, %"], rows)
