"""Unlabelled inputs to predict from."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import log_warnings
from nmcil.data.arrays import as_array
from nmcil.data.checks import check_samples, unlike_training
from nmcil.data.convert import common_family, convert_arrays, convert_files, family_of
from nmcil.data.decoding import no_sound
from nmcil.data.event_tables import is_recording
from nmcil.data.files import check_readable, list_folder
from nmcil.data.layout import check_shape
from nmcil.data.load import reading
from nmcil.data.logs import read_logs
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.pcm import pcm_pieces
from nmcil.data.samples import Samples, object_array
from nmcil.data.series import check_channels, convert_series, whole
from nmcil.data.sound import stream_frames
from nmcil.data.stretches import Stretch, stretches
from nmcil.data.takes import group_takes
from nmcil.data.windows import window_names, windows

Input = Path | Image.Image | np.ndarray


def read_inputs(inputs: Any, like: InputFormat) -> tuple[list[str], np.ndarray]:
    """The names and the raw samples, in the format `like`, of one input or a list of them.

    An input is a file, a folder, a Pillow image, an array or a tensor. A sample is named by its path, or by
    its place in the list, as in "input 2". Those of an array that holds several get an index: "x.npy[3]".
    """
    with reading():
        named = list(_named(inputs, like))
        if not named:
            raise InputError("There is no input. Give files, folders, images or arrays.")
        names, batches = [], []
        for kind, group in groupby(named, key=lambda pair: _kind(pair[1], like)):
            labels, items = zip(*group, strict=True)
            if kind == "array":
                for name, item in zip(labels, items, strict=True):
                    x, is_batch = _read_array(name, item, like)
                    names += [f"{name}[{i}]" for i in range(len(x))] if is_batch else [name]
                    batches.append(x)
            elif common_family(labels[0], items, DataOptions(), like) == "tables":
                found = _series(items, like)
                x, _, notes = convert_series(found, like)
                log_warnings(notes)
                names += window_names(found)
                batches.append(x)
            else:
                x, _, notes = convert_files(labels[0], items, DataOptions(), like)
                log_warnings(notes)
                names += labels
                batches.append(x)
        samples = Samples(np.concatenate(batches), np.zeros(len(names), np.int64), object_array(names))
        log_warnings(check_samples({"input": samples}, [], like, is_trained=True))
        return names, samples.x


def read_background(inputs: Any, like: InputFormat) -> np.ndarray:
    """Raw samples, as `read_inputs` gives them. For a network that streams, a long recording gives one a window."""
    sounds = read_sounds(inputs, like)
    return cut_sounds(sounds, like) if sounds else read_inputs(inputs, like)[1]


def recording_paths(inputs: Any) -> list[Path]:
    """Of one file or folder, or of a list of them. Empty if any input is an array, or a file of one."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(each).expanduser() for each in given if isinstance(each, str | os.PathLike)]
    return paths if sum(path.suffix.lower() not in (".npy", ".npz") for path in paths) == len(given) else []


def read_sounds(inputs: Any, like: InputFormat) -> list[tuple[Path, np.ndarray]]:
    """Each file with all its frames. Empty unless they are recordings for a network that follows sound."""
    if not (like.front_end and like.step_seconds):
        return []
    sounds = []
    with reading():
        for file in [file for path in recording_paths(inputs) for file in files_in(path, like)]:
            if not (pieces := list(stream_frames(like, pcm_pieces(file, like.front_end.rate)))):
                raise no_sound(file)
            sounds.append((file, np.concatenate(pieces)))
    return sounds


def cut_sounds(sounds: list[tuple[Path, np.ndarray]], like: InputFormat) -> np.ndarray:
    """Raw samples: the windows of each long recording, and each short one as a clip."""
    steps, clips, parts = like.sample_shape[0], [], []
    for file, frames in sounds:
        if (count := len(frames) // steps) < 2:
            clips.append(file)
        else:
            parts.append(frames[: count * steps].reshape(count, *like.sample_shape))
    return np.concatenate([*parts, read_inputs(clips, like)[1]] if clips else parts)


class Piece(NamedTuple):
    """An unbroken part of a log, from `start` seconds after the log's first row. A device starts each at rest."""

    name: str
    start: float
    readings: np.ndarray  # int32 [rows, channels], as firmware takes them
    frames: np.ndarray  # raw, [steps, *shape]
    spans: list[tuple[str, float, float]]  # the log's own labels, each with its start and its end in seconds


def read_pieces(paths: Iterable[str | os.PathLike[str]], like: InputFormat) -> Iterator[Piece]:
    """Logs, or folders of them, for a network that streams. The files of one take are joined."""
    assert like.sensors is not None
    with reading():
        files = [file for path in paths for file in files_in(Path(path).expanduser(), like)]
        if not files:
            raise InputError("There are no logs to read. Give at least one.")
        common_family(str(files[0]), files, DataOptions(), like)
        for take in group_takes(files):
            (log,), notes = read_logs([take], DataOptions(), like)
            log_warnings(notes)
            for one in stretches(log, like.sensors.rate):
                check_channels(one, like)
                readings = like.sensors.readings(one.values)
                spans = [
                    (label, one.seconds(start), one.seconds(stop))
                    for label, start, stop in one.spans
                    if label
                ]
                frames = like.sensors.frames(readings)
                log_warnings(unlike_training(frames[None], like))
                yield Piece(one.name, one.start, readings, frames, spans)


def _series(paths: Sequence[Path], like: InputFormat) -> list[Stretch]:
    """Each take whole or, for a network that streams, its windows."""
    logs, notes = read_logs(group_takes(paths), DataOptions(), like)
    log_warnings(notes)
    if not like.sensors:
        return [whole(log, like.period) for log in logs]
    length = like.sample_shape[0] * like.sensors.rows
    parts = (one for log in logs for one in stretches(log, like.sensors.rate))
    return [window for one in parts for window in windows(one, length)]


def _named(inputs: Any, like: InputFormat) -> Iterator[tuple[str, Input]]:
    is_one = isinstance(inputs, str | os.PathLike | Image.Image) or _holds_numbers(inputs)
    for place, given in enumerate(inputs if isinstance(inputs, Iterable) and not is_one else [inputs]):
        name = "input" if is_one else f"input {place}"
        if isinstance(given, str | os.PathLike):
            yield from ((str(file), file) for file in files_in(Path(given).expanduser(), like))
        elif isinstance(given, Image.Image):
            yield name, given
        elif hasattr(given, "shape") or isinstance(given, list):
            yield name, as_array(name, given)
        else:
            raise InputError(
                f"Cannot read an input from a {type(given).__name__}. Give a path, a Pillow image, an array "
                "or a tensor, or a list of those."
            )


def _holds_numbers(given: Any) -> bool:
    """An array may also list paths."""
    return hasattr(given, "shape") and getattr(getattr(given, "dtype", None), "kind", "f") not in "OUS"


def files_in(path: Path, like: InputFormat) -> list[Path]:
    if not path.is_dir():
        return [path]
    listing = list_folder(path, like)
    if not listing.root.entries:
        raise InputError(
            f"{path} has no images or other samples in it.{listing.unread_hint()} Check the path."
        )
    log_warnings(listing.notes([path.parent]))
    return listing.root.samples


def _kind(item: Input, like: InputFormat) -> str:
    if isinstance(item, np.ndarray):
        return "array"
    if isinstance(item, Path) and item.suffix.lower() in (".npy", ".npz"):
        check_readable(item)
        takes_recordings = like.kind == "events" and len(like.shape) == 3
        return "recordings" if takes_recordings and is_recording(item) else "array"
    return family_of(item, DataOptions(), like)


def _read_array(name: str, item: Path | np.ndarray, like: InputFormat) -> tuple[np.ndarray, bool]:
    """An array's samples, and whether it has an axis for them."""
    x = _load_array(item, like) if isinstance(item, Path) else item
    is_batch = _is_batch(x.shape, like)
    x = x if is_batch else x[None]
    check_shape(name, x.shape)
    (x,), _, notes = convert_arrays(name, [x], None, DataOptions(), like)
    log_warnings(notes)
    return x, is_batch


def _load_array(path: Path, like: InputFormat) -> np.ndarray:
    arrays = ArrayFile(path)
    if path.suffix.lower() == ".npz" and len(arrays) > 1 and is_recording(path):
        raise InputError(f"{path} is an event recording, which the network does not take. Check the path.")
    keys = list(arrays) if len(arrays) == 1 else [key for key in arrays if key.lower() in ("x", "x_test")]
    if len(keys) != 1:
        raise InputError(f"It is not clear which array of {path} to read. Save one array, or call it x.")
    shape, _ = arrays.header(keys[0])
    check_shape(str(path), shape if _is_batch(shape, like) else (1, *shape))
    return arrays[keys[0]]


def _is_batch(shape: tuple[int, ...], like: InputFormat) -> bool:
    if shape == like.sample_shape:
        return False
    if like.signal == "series":  # one is [T, C], or [T]
        return len(shape) > 2 or (len(shape) == 2 and like.channel_count == 1 and 1 not in shape)
    if (
        like.kind == "analog"
        and not like.resize
        and math.prod(shape[1:]) == math.prod(like.shape) < math.prod(shape)
    ):
        return True  # of an imported network, whose samples may come in its own layout
    if like.kind == "analog" and len(shape) == len(like.shape) == 3:  # [N, H, W], or one image with channels
        channels = {1, 3, like.shape[0]}
        is_grey_batch = like.shape[0] == 1 and shape[0] > 1 and shape[1:] == like.shape[1:]
        return is_grey_batch or not channels & {shape[0], shape[-1]}
    return len(shape) > len(like.shape) + (like.kind == "events")
