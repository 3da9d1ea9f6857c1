"""How time and peak memory grow with samples, tasks and weights. Each case runs in a process of its own."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import nmcil
from benchmarks.measure import in_new_process, print_table

TRAINING = {"data": "cifar100", "classes": 40, "epochs": 2, "memory": 80, "validation_per_class": 0}
TRAINING |= {"backbone": "convnet", "stem_stride": 2, "time_steps": 2}


def train(out, samples_per_class, tasks):
    run = nmcil.train(out=out, samples_per_class=samples_per_class, tasks=tasks, quiet=True, **TRAINING)
    return sum(task["seconds"] for task in run.metrics["tasks"])


def profile(run, samples):
    nmcil.profile(run, samples=8, targets=["loihi"])  # leaves the imports out of the time
    start = time.perf_counter()
    nmcil.profile(run, samples=samples, targets=["loihi"])
    return time.perf_counter() - start


def train_full_width(out):
    """Ten full-width extractors, each after one step on two images: the size matters here, not the accuracy."""
    x, y = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), dtype=np.uint8), np.arange(20)
    data = {"x_train": x, "y_train": y, "x_test": x, "y_test": y}
    settings = {
        "backbone": "resnet19",
        "width": 64,
        "tasks": 10,
        "epochs": 1,
        "stage2": False,
        "herding": False,
    }
    return nmcil.train(data=data, out=out, quiet=True, **settings).metrics["tasks"][-1]["weights"]


def export(run, format):
    nmcil.export(run, format)


def profile_file(file):
    nmcil.profile(file, samples=8, targets=["loihi"])


def growth(folder):
    rows = []
    for samples, tasks in [(50, 5), (500, 5), (50, 20)]:
        seconds, _, peak = in_new_process(train, folder / f"{samples}-{tasks}", samples, tasks)
        rows.append([f"train, {40 * samples:,} images, {tasks} tasks", f"{seconds:.1f}", f"{peak:.2f}"])
    for samples in (400, 4000):
        seconds, _, peak = in_new_process(profile, folder / "500-5", samples)
        rows.append([f"profile, {samples:,} samples", f"{seconds:.1f}", f"{peak:.2f}"])
    return rows


def full_width(folder):
    weights = in_new_process(train_full_width, folder / "full")[0]
    cases = {f"export to {format}": (export, folder / "full", format) for format in ("nir", "onnx")}
    cases["profile of the NIR file, 8 samples"] = (profile_file, folder / "full/exports/task-10.nir")
    measured = {name: in_new_process(*case) for name, case in cases.items()}
    return [
        [f"{weights / 1e6:.0f} M weights: {name}", f"{s:.0f}", f"{gb:.2f}"]
        for name, (_, s, gb) in measured.items()
    ]


if __name__ == "__main__":
    parts = {"growth": growth, "full-width": full_width}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for part in parser.parse_args().part or parts for row in parts[part](Path(scratch))]
    print_table(["Case", "Seconds", "Peak GB"], rows)
