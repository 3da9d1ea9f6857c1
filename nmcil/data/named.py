"""The data sets that are known by name."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nmcil.data.arrays import read_arrays
from nmcil.data.labels import hold_out
from nmcil.data.samples import Samples, Source
from nmcil.errors import InputError


def data_home() -> Path:
    return Path(os.environ.get("NMCIL_DATA") or "~/.cache/nmcil").expanduser()


def _digits(test_only: bool) -> Source:
    """The 1,797 digits of 8x8 pixels that come with scikit-learn. The split is the same for every seed."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    names = [str(digit) for digit in range(10)]
    samples = Samples(digits.images.astype(np.uint8), digits.target.astype(np.int64))
    train, test = hold_out(samples, names, fraction=0.2, seed=0)
    return Source("digits", names, None if test_only else train, test, scale=16)


def _torchvision(class_name: str, test_only: bool) -> Source:
    from torchvision import datasets

    arrays = {}
    for part in ["test"] if test_only else ["train", "test"]:
        with _fetching(class_name, "its files there in torchvision's layout"):
            dataset = getattr(datasets, class_name)(data_home(), train=part == "train", download=True)
        arrays |= {f"x_{part}": dataset.data, f"y_{part}": dataset.targets}
    if class_name != "MNIST":  # whose classes torchvision calls "0 - zero" and so on
        arrays["class_names"] = dataset.classes
    return replace(read_arrays(class_name, arrays, test_only), scale=255)


@contextmanager
def _fetching(name: str, wanted: str) -> Iterator[None]:
    """One message for all that can go wrong in another library's download, unpacking or parsing."""
    try:
        with redirect_stdout(sys.stderr):  # standard output is kept for results
            yield
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{name} is missing or damaged in {data_home()}, and could not be downloaded ({cause}). "
            f"Put {wanted}, or set NMCIL_DATA to the folder that has them."
        ) from error


NAMED_SETS: dict[str, Callable[[bool], Source]] = {
    "digits": _digits,
    "mnist": partial(_torchvision, "MNIST"),
    "fashion-mnist": partial(_torchvision, "FashionMNIST"),
    "cifar10": partial(_torchvision, "CIFAR10"),
    "cifar100": partial(_torchvision, "CIFAR100"),
}
