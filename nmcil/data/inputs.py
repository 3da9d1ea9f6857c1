"""Unlabelled inputs to predict from."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from nmcil.data.binning import convert_recordings
from nmcil.data.convert import convert_arrays
from nmcil.data.files import check_readable, is_picture, samples_under
from nmcil.data.format import InputFormat
from nmcil.data.layout import check_shape
from nmcil.data.load import reading
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.pictures import convert_pictures
from nmcil.data.recordings import is_recording
from nmcil.errors import InputError

PathLike = str | os.PathLike[str]


def read_inputs(paths: PathLike | Iterable[PathLike], like: InputFormat) -> tuple[list[str], np.ndarray]:
    """The names and the raw samples, in the format `like`, of images, recordings, arrays or folders of them.

    A sample is named by its path. Those of an array that holds several get an index, as in "x.npy[3]".
    """
    with reading():
        files = list(_files([paths] if isinstance(paths, str | os.PathLike) else paths))
        if not files:
            raise InputError("There is no input. Give images, recordings, arrays, or folders of them.")
        names, batches = [], []
        for kind, group in groupby(files, key=lambda path: _kind(path, like)):
            if kind == "array":
                for path in group:
                    x, is_batch = _read_array(path, like)
                    names += [f"{path}[{i}]" for i in range(len(x))] if is_batch else [str(path)]
                    batches.append(x)
            else:
                run = list(group)
                convert = convert_pictures if kind == "picture" else convert_recordings
                names += map(str, run)
                batches.append(convert(str(run[0]), run, DataOptions(), like)[0])
        return names, np.concatenate(batches)


def _files(paths: Iterable[PathLike]) -> Iterator[Path]:
    for given in paths:
        path = Path(given).expanduser()
        files = list(samples_under(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} has no images, recordings or arrays in it. Check the path.")
        for file in files:
            check_readable(file)
            yield file


def _kind(path: Path, like: InputFormat) -> str:
    if is_picture(path):
        return "picture"
    if path.suffix.lower() in (".npy", ".npz"):
        takes_recordings = like.kind == "events" and len(like.shape) == 3
        return "recording" if takes_recordings and is_recording(path) else "array"
    return "recording"


def _read_array(path: Path, like: InputFormat) -> tuple[np.ndarray, bool]:
    """A file's samples, and whether it has an axis for them."""
    arrays = ArrayFile(path)
    if path.suffix.lower() == ".npz" and len(arrays) > 1 and is_recording(path):
        raise InputError(f"{path} is an event recording, which the network does not take. Check the path.")
    keys = list(arrays) if len(arrays) == 1 else [key for key in arrays if key.lower() in ("x", "x_test")]
    if len(keys) != 1:
        raise InputError(f"It is not clear which array of {path} to read. Save one array, or call it x.")
    shape, _ = arrays.header(keys[0])
    is_batch = _is_batch(shape, like)
    check_shape(str(path), shape if is_batch else (1, *shape))
    x = arrays[keys[0]]
    return convert_arrays(str(path), [x if is_batch else x[None]], None, DataOptions(), like)[0][0], is_batch


def _is_batch(shape: tuple[int, ...], like: InputFormat) -> bool:
    if like.kind == "analog" and len(shape) == len(like.shape) == 3:  # [N, H, W], or one image with channels
        channels = {1, 3, like.shape[0]}
        is_grey_batch = like.shape[0] == 1 and shape[0] > 1 and shape[1:] == like.shape[1:]
        return is_grey_batch or not channels & {shape[0], shape[-1]}
    return len(shape) > len(like.shape) + (like.kind == "events")
