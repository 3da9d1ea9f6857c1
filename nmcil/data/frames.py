"""Event frames that came ready-made, as counts [N, T, C, H, W]."""

from typing import Any

import numpy as np

from export.model.format import Binning, InputFormat
from hw_sim.errors import InputError
from nmcil.data.options import DataOptions
from nmcil.data.samples import blocks, compact, is_whole


def binning_from(options: DataOptions) -> Binning:
    if options.bin_width and options.binning == "count":
        raise InputError("bin_width gives frames of equal time, but binning is 'count'. Set only one.")
    return Binning(
        by="width" if options.bin_width else options.binning or "time",
        bin_width=options.bin_width,
        binary=options.binary_events,
        start="first" if options.bin_width else "clock",
        upright=True,
        jaer_axes=True,
        **stated_reading(options),
    )


def stated_reading(options: DataOptions) -> dict[str, Any]:
    """The fields of a Binning that describe files, as far as the user has set them."""
    stated = {"time_unit": options.time_unit, "columns": options.event_columns, "chip": options.event_chip}
    return {name: value for name, value in stated.items() if value}


def event_format(
    frames: int, channels: int, sensor_size: tuple[int, int], side: int, binning: Binning | None
) -> InputFormat:
    """The format of frames that are shrunk to at most `side` cells a side."""
    return InputFormat(
        kind="events",
        shape=(channels, *(min(length, side) for length in sensor_size)),
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
        frames=frames,
        sensor_size=sensor_size,
        binning=binning,
    )


def frames_format(x: np.ndarray, options: DataOptions) -> InputFormat:
    """The binning is recorded only if the user states it: the frames themselves do not show it."""
    _, frames, channels, height, width = x.shape
    is_stated = options.binning or options.bin_width or options.binary_events
    binning = binning_from(options) if is_stated else None
    sensor_size = options.sensor_size or (height, width)
    side = options.image_size or max(height, width)
    return event_format(options.frames or frames, channels, sensor_size, side, binning)


def conform_frames(where: str, x: np.ndarray, like: InputFormat) -> np.ndarray:
    """Frames in the format `like`. Larger ones are shrunk as a recording would be."""
    if not is_whole(x) or x.min() < 0:
        raise InputError(
            f"The samples of {where} have shape {list(x.shape)}, so they are event frames, but they hold "
            "negative or fractional values. Save event counts, with one channel a polarity."
        )
    if like.frames not in (None, x.shape[1]):
        raise InputError(
            f"The samples of {where} have {x.shape[1]} frames, but the input has {like.frames}. Frames "
            "cannot be binned again: give the raw recordings, or as many frames as the input has."
        )
    x = compact(x)
    is_sensor = x.shape[3:] == like.sensor_size and x.shape[2] == like.shape[0]
    if is_sensor and like.binning and like.binning.binary:
        x = np.minimum(x, 1)
    if x.shape[2:] == like.shape:
        return x
    if not is_sensor:
        raise InputError(
            f"The frames of {where} have shape {list(x.shape[2:])}, but the input has {list(like.shape)}. "
            "Give frames of that shape."
        )
    return np.concatenate([compact(_shrink(block, like.shape[1:])) for block in blocks(x)])


def _shrink(x: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Add up the pixels of each cell, so that no event is lost."""
    for axis, cells in zip((3, 4), size, strict=True):
        first_pixels = -(-np.arange(cells) * x.shape[axis] // cells)
        x = np.add.reduceat(x, first_pixels, axis=axis, dtype=np.int64)
    return x
