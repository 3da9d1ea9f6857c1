"""Runs that take a second or so."""

import numpy as np

import nmcil
from nmcil.store.files import read_manifest
from nmcil.training.starting import train_run

TINY = {
    "backbone": "convnet",
    "width": 4,
    "time_steps": 2,
    "epochs": 2,
    "batch_size": 16,
    "memory": 24,
    "stage2_epochs": 4,
    "validation_per_class": 4,
    "replay_batch_size": 8,
    "background_samples": 0,
}


def stripes(labels=range(4), count=30, size=6):
    """The keys of an .npz: noisy images, each class with a pattern of its own, the same alone or among others."""
    parts = {key: [] for key in ("x_train", "y_train", "x_test", "y_test")}
    for label in labels:
        random = np.random.default_rng(label)
        images = 150 * random.integers(0, 2, (1, 1, size, size)) + random.integers(
            0, 100, (count + 10, 1, size, size)
        )
        for split, x in (("train", images[:count]), ("test", images[count:])):
            parts[f"x_{split}"].append(x.astype(np.uint8))
            parts[f"y_{split}"].append(np.full(len(x), label))
    return {key: np.concatenate(arrays) for key, arrays in parts.items()}


def train_tiny(out, data=None, **settings):
    train = train_run if "after_task" in settings else nmcil.train
    return train(data=stripes() if data is None else data, out=out, quiet=True, **TINY | settings)


def learnt(folder):
    """All that a run has learnt. Its files are named by their content, so equal names are equal bits."""
    tasks = read_manifest(folder)["tasks"]
    for task in tasks:
        del task["results"]["seconds"], task["source"]
    return tasks


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
