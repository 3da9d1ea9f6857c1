"""The steps that `train` and `learn` share."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nmcil.backbones.chips import check_chip
from nmcil.config.registry import methods
from nmcil.config.resolve import IN_MEMORY
from nmcil.config.settings import Settings
from nmcil.data import Data, InputFormat, load_data, locate
from nmcil.data.load import HELD_OUT
from nmcil.data.samples import join
from nmcil.loop.processes import Processes
from nmcil.loop.tasks import fingerprint
from nmcil.methods.prototypes import FEW_SAMPLES
from nmcil.store.manifest import DataSource
from nmcil.store.writer import Writer, writing


def load(source: Any, settings: Settings, like: InputFormat | None, processes: Processes) -> Data:
    """The leader reads first, since reading may download, unpack and fill a cache."""
    needs_test = not (settings.pretrained or settings.method == "prototypes")
    read = partial(load_data, source, settings, seed=settings.seed, like=like, needs_test=needs_test)
    loaded: list[Data] = []
    processes.once(lambda: loaded.append(read()))
    return loaded[0] if processes.leads else read()


def are_few(data: Data, settings: Settings) -> bool:
    """Whether no class has enough samples to train on."""
    return min(_sizes(data).max(), settings.samples_per_class or FEW_SAMPLES) < FEW_SAMPLES


def without_hold_out(data: Data) -> Data:
    """A class of a few samples gives them all to its prototype, unless they came as test samples."""
    if not data.split.endswith(HELD_OUT):
        return data
    joins = (_sizes(data) < FEW_SAMPLES)[data.test.y]
    split = data.split if not joins.all() else f"each in turn {HELD_OUT}"
    return replace(data, train=join([data.train, data.test[joins]]), test=data.test[~joins], split=split)


def _sizes(data: Data) -> np.ndarray:
    return np.bincount(np.r_[data.train.y, data.test.y] if data.split.endswith(HELD_OUT) else data.train.y)


def check_classes(settings: Settings, data: Data, classes: int) -> None:
    method = methods.find(settings.method)
    method.check(method.settings_class.of(settings), classes)
    check_chip(settings, data.input, classes)


def source_of(data: Any, loaded: Data) -> DataSource:
    """Where a task's data is, for `fit` to look for it later, and how to know it again."""
    return {
        "data": locate(data) if isinstance(data, str | Path) else IN_MEMORY,
        "fingerprint": fingerprint(loaded),
    }


@contextlib.contextmanager
def leader_writing(path: Path, processes: Processes) -> Iterator[Writer | None]:
    with writing(path) if processes.leads else contextlib.nullcontext() as writer:
        yield writer
