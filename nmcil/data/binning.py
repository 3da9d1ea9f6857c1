"""Counting the events of recordings into frames."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmcil.data.format import Binning, InputFormat
from nmcil.data.frames import binning_from, event_format
from nmcil.data.limits import MAX_STEPS, check_limit, check_memory
from nmcil.data.options import DataOptions
from nmcil.data.progress import progress
from nmcil.data.recordings import Recording, read_recording
from nmcil.errors import InputError

_FRAMES = 10
_LARGEST_SIDE = 128  # larger sensors are shrunk to this unless image_size says otherwise
_LATE_START = 1_000_000  # microseconds


def convert_recordings(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> tuple[np.ndarray, InputFormat]:
    """Event counts [N, T, 2, H, W] in the format `like`, or else in one that suits the recordings."""
    like = like or _recordings_format(paths, options)
    if like.kind != "events" or len(like.shape) != 3 or like.shape[0] != 2 or like.frames is None:
        raise InputError(
            f"{where} gives event recordings, but the network takes {like.kind} input of shape "
            f"{list(like.shape)}. Give samples like those of the training data."
        )
    if like.binning is None and not (options.binning or options.bin_width):
        raise InputError(
            f"{where} gives raw recordings, but the network was trained on ready-made frames, and how those "
            "were binned is not known. Give frames, or train with binning set to 'time' or 'count'."
        )
    binning = like.binning or binning_from(options)
    sensor_size = like.sensor_size or (like.shape[1], like.shape[2])
    shape = (like.frames, *like.shape)
    check_memory(where, (len(paths), *shape))
    x = np.zeros((len(paths), *shape), dtype=np.uint8)
    fills_sensor = False
    for i, path in enumerate(progress(paths, len(paths), "Binning events")):
        events = read_recording(path)
        if events.y.max() >= sensor_size[0] or events.x.max() >= sensor_size[1]:
            raise InputError(
                f"{path} has events out to row {events.y.max()} and column {events.x.max()}, beyond the "
                f"sensor of {sensor_size[0]}x{sensor_size[1]}. Use the same camera, or train with its "
                "sensor_size."
            )
        fills_sensor |= any(2 * own > full for own, full in zip(events.sensor_size, sensor_size, strict=True))
        cells, counts = _count(events, binning, sensor_size, shape)
        if counts.max(initial=0) > np.iinfo(x.dtype).max:
            wider = np.dtype(np.int16 if counts.max() < 2**15 else np.int32)
            check_memory(where, x.shape, wider.itemsize)
            x = x.astype(wider)
        x[i].reshape(-1)[cells] = counts
    if not fills_sensor:
        logging.getLogger("nmcil").warning(
            "The events of %r all lie in one corner of the %dx%d sensor. Is the camera the same?",
            where,
            *sensor_size,
        )
    return x, like


def _recordings_format(paths: Sequence[Path], options: DataOptions) -> InputFormat:
    binning = binning_from(options)
    frames = options.frames or (1 if binning.bin_width else _FRAMES)
    height, width = options.sensor_size or (1, 1)
    fits_longest = binning.bin_width and not options.frames
    if fits_longest or not options.sensor_size:
        for path in progress(paths, len(paths), "Measuring recordings"):
            events = read_recording(path)
            if not options.sensor_size:
                height, width = map(max, (height, width), events.sensor_size)
            if fits_longest:
                frames = max(frames, int(_frame_of(events.t[[0, -1]], binning, frames)[-1]) + 1)
                check_limit(path, frames, MAX_STEPS, "time steps", "Use a longer bin_width, or set frames.")
    return event_format(frames, 2, (height, width), options.image_size or _LARGEST_SIDE, binning)


def _frame_of(t: np.ndarray, binning: Binning, frames: int) -> np.ndarray:
    """Each event's frame, from sorted times in microseconds. Integers keep the edges of frames exact."""
    if binning.by == "count":
        return np.arange(len(t)) * frames // len(t)
    if binning.bin_width is None:
        first, span = int(t[0]), int(t[-1] - t[0])
        edges = [first - (-frame * max(span, 1) // frames) for frame in range(1, frames)]
        return np.searchsorted(np.array(edges, dtype=np.int64), t, side="right")
    # A clock that reads over a second at the first event was not reset for this recording.
    start = 0 if 0 <= t[0] <= _LATE_START else t[0]
    return (t - start) // round(binning.bin_width * 1e6)


def _count(
    events: Recording, binning: Binning, sensor_size: tuple[int, int], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions in frames of `shape` that have events, and how many each has."""
    frames, _, height, width = shape
    sensor_height, sensor_width = sensor_size
    frame = _frame_of(events.t, binning, frames)
    kept = np.searchsorted(frame, frames)  # fixed-width bins may end before the recording does
    plane, y, x = frame[:kept] * 2 + events.on[:kept], events.y[:kept], events.x[:kept]
    if binning.binary:
        planes = (2 * frames, *sensor_size)
        plane, y, x = np.unravel_index(np.unique(np.ravel_multi_index((plane, y, x), planes)), planes)
    row, column = y.astype(np.int32) * height // sensor_height, x.astype(np.int32) * width // sensor_width
    return np.unique((plane * height + row) * width + column, return_counts=True)
