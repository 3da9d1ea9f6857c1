"""Classes of too few samples to train on, which become prototypes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nmcil.config.resolve import canonical
from nmcil.config.settings import Settings
from nmcil.data import Data
from nmcil.data.load import HELD_OUT
from nmcil.data.samples import join

FEW_SAMPLES = 20  # of a class: too few to train on, or to spare any for a test
_RIDGE = {"method", "random_features", "ridge_penalty"}


def is_method_open(settings: Settings, preset: str | Path | None, asked: Mapping[str, Any]) -> bool:
    """Under one of our presets, a few samples on a pretrained backbone get the method prototypes."""
    is_frozen = settings.pretrained and settings.method == "ridge" and not settings.target
    return is_frozen and not Path(preset or "").is_file() and not canonical(asked).keys() & _RIDGE


def needs_test(settings: Settings) -> bool:
    return not (settings.pretrained or settings.method == "prototypes")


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
