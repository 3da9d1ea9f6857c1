"""From what a source holds to raw samples in one input format."""

from pathlib import Path

import numpy as np

from nmcil.data.analog import analog_format, conform_analog
from nmcil.data.cache import cached_recordings
from nmcil.data.files import check_readable, is_picture
from nmcil.data.format import InputFormat
from nmcil.data.frames import conform_frames, frames_format
from nmcil.data.layout import channels_first, check_values
from nmcil.data.options import DataOptions
from nmcil.data.pictures import convert_pictures
from nmcil.data.samples import Source
from nmcil.errors import InputError


def convert(
    source: Source, parts: list[np.ndarray], options: DataOptions, like: InputFormat | None
) -> tuple[list[np.ndarray], InputFormat]:
    """Each part of a source in the format `like`, or else in a format that suits them."""
    if any(x.dtype != object for x in parts):
        return convert_arrays(source.name, parts, source.scale, options, like)
    items = [item for x in parts for item in x]
    files = [item for item in items if isinstance(item, Path)]
    for file in files:
        check_readable(file)
    recordings = [file for file in files if not is_picture(file)]
    if not recordings:
        x, input_format = convert_pictures(source.name, items, options, like)
    elif len(recordings) == len(items):
        options = options.model_copy(update={"sensor_size": options.sensor_size or source.sensor_size})
        x, input_format = cached_recordings(source.name, recordings, options, like)
    else:
        raise InputError(
            f"{source.name} mixes images, such as {next(filter(is_picture, files))}, with recordings or "
            f"arrays, such as {recordings[0]}. Keep one kind."
        )
    return np.split(x, np.cumsum([len(part) for part in parts[:-1]], dtype=int)), input_format


def convert_arrays(
    where: str, parts: list[np.ndarray], scale: float | None, options: DataOptions, like: InputFormat | None
) -> tuple[list[np.ndarray], InputFormat]:
    """Each part in the format `like`, or else in the format that suits the first part."""
    for x in parts:
        check_values(where, x)
    parts = [channels_first(where, x, options.channel_axis, like) for x in parts]
    if like is None:
        like = (
            frames_format(parts[0], options) if parts[0].ndim == 5 else analog_format(parts, scale, options)
        )
    if like.kind == "analog":
        return [conform_analog(where, x, scale, like) for x in parts], like
    if any(x.ndim != len(like.shape) + 2 for x in parts):
        raise InputError(
            f"The samples of {where} are not event frames [N, T, {', '.join(map(str, like.shape))}], which "
            "the network takes. Give such frames, or recordings."
        )
    return [conform_frames(where, x, like) for x in parts], like
