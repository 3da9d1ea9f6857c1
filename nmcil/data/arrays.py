"""Labelled arrays as a source: an .npz file, or a mapping with the same keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.account import passing_over
from nmcil.data.labels import encode_labels
from nmcil.data.layout import check_shape
from nmcil.data.npz import ArrayFile
from nmcil.data.samples import Samples, Source

_TEST_SUFFIXES = ("_test", "_testing", "_val", "_valid", "_validation", "_eval", "_dev")  # the first is used
_TEST_KEYS = {letter + suffix for letter in "xy" for suffix in _TEST_SUFFIXES}


def read_arrays(name: str, arrays: Mapping[str, Any], test_only: bool) -> Source:
    parts = _find_parts(name, list(arrays))
    if "all" in parts:
        whole = parts.pop("all")
        parts = {"test" if test_only and not parts else "train": whole} | parts
    wanted = ["test"] if test_only and "test" in parts else list(parts)

    def read(key: str) -> np.ndarray:
        return as_array(f"{key} of {name}", arrays[key])

    samples = {}
    for part in wanted:
        x_key, y_key = parts[part]
        if isinstance(arrays, ArrayFile):
            _check_pair(name, x_key, arrays.header(x_key)[0], y_key, arrays.header(y_key)[0])
        samples[part] = read(x_key)
        if not isinstance(arrays, ArrayFile):
            _check_pair(name, x_key, samples[part].shape, y_key, read(y_key).shape)
    # The training labels count even for a test, so that both see the same classes.
    class_names, labels = encode_labels(
        name,
        {y_key: read(y_key) for _, y_key in parts.values()},
        read("class_names") if "class_names" in arrays else None,
    )
    found = {part: Samples(x, labels[parts[part][1]]) for part, x in samples.items()}
    used = {"class_names"}.union(*parts.values())
    unused = [str(key) for key in arrays if key not in used]
    spare = [key for key in unused if "test" in parts and key.lower() in _TEST_KEYS]
    notes = passing_over(spare, "another split is the test split", is_warning=False)
    notes += passing_over(
        [key for key in unused if key not in spare], "no key of a data set", is_warning=True
    )
    return Source(name, class_names, found.get("train"), found.get("test"), notes=tuple(notes))


def as_array(where: str, values: Any) -> np.ndarray:
    """An array from an array, a tensor on any device, a list or a pandas column."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values  # which numpy lacks
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        raise InputError(f"{where} is not one array ({error}). Give every sample the same shape.") from error
    if array.dtype == object:
        raise InputError(f"{where} holds Python objects. Give numbers, or strings for labels.")
    return array


def _check_pair(
    name: str, x_key: str, x_shape: tuple[int, ...], y_key: str, y_shape: tuple[int, ...]
) -> None:
    check_shape(f"{x_key} of {name}", x_shape)
    if x_shape[:1] != y_shape[:1]:
        raise InputError(
            f"In {name}, {x_key} has shape {list(x_shape)} but {y_key} has {list(y_shape)}. Give one label a "
            "sample, with the samples along the first axis."
        )


def _find_parts(name: str, keys: list[str]) -> dict[str, tuple[str, str]]:
    """The keys of the samples and the labels of each part. Letter case is free, as in X_train."""
    spelled = {str(key).lower(): key for key in keys}
    parts: dict[str, tuple[str, str]] = {}
    suffixes = {"_train": "train", "_training": "train"} | dict.fromkeys(_TEST_SUFFIXES, "test") | {"": "all"}
    for suffix, part in suffixes.items():
        x_key, y_key = f"x{suffix}", f"y{suffix}"
        if part in parts or (part == "all" and "train" in parts):
            continue
        if x_key in spelled and y_key in spelled:
            parts[part] = (spelled[x_key], spelled[y_key])
        elif (x_key in spelled or y_key in spelled) and not (part == "all" and parts):
            has, lacks = (x_key, y_key) if x_key in spelled else (y_key, x_key)
            raise InputError(f"{name} has {has} but no {lacks}. Save both.")
    if not parts or ("all" in parts and {"t", "p"} <= spelled.keys()):
        raise InputError(
            f"{name} is not a data set: it holds {', '.join(map(str, keys[:8])) or 'no arrays'}. "
            "Save x_train, y_train, x_test and y_test, or x and y."
        )
    return parts
