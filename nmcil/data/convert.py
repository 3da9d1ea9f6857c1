"""From what a source holds to raw samples in one input format."""

from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from export.model.format import CIFAR10_DVS, InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import Note
from nmcil.data.analog import analog_format, conform_analog
from nmcil.data.binning import convert_recordings
from nmcil.data.cache import cached_recordings
from nmcil.data.event_tables import may_be_events
from nmcil.data.files import check_readable, family, family_for
from nmcil.data.frames import conform_frames, frames_format
from nmcil.data.layout import channels_first, check_values, may_be_series
from nmcil.data.options import DataOptions
from nmcil.data.pictures import Picture, convert_pictures
from nmcil.data.samples import Converted, Source, compact
from nmcil.data.series import array_series, convert_series, series_format
from nmcil.data.sound import convert_sounds
from nmcil.data.stretches import Stretch
from nmcil.data.tables import LOG_SUFFIXES, TABLE_SUFFIXES

Parts = tuple[list[np.ndarray], InputFormat, list[Note]]

_CONVERTERS: dict[str, Callable[[str, Any, DataOptions, InputFormat | None], Converted]] = {
    "images": convert_pictures,
    "recordings": convert_recordings,
    "sounds": convert_sounds,
}
_NOUNS = {"images": "images", "recordings": "event recordings", "sounds": "sounds", "tables": "series"}


def convert(source: Source, parts: list[np.ndarray], options: DataOptions, like: InputFormat | None) -> Parts:
    """Each part of a source in the format `like`, or else in a format that suits them."""
    if source.input:
        return parts, source.input, []
    if any(x.dtype != object for x in parts):
        return convert_arrays(source.name, parts, source.scale, options, like)
    if isinstance(parts[0][0], Stretch):
        return _convert_series([list(x) for x in parts], options, like)
    options = options.model_copy(update={"sensor_size": options.sensor_size or source.sensor_size})
    if source.name == CIFAR10_DVS:
        options = options.model_copy(update={"event_chip": CIFAR10_DVS})
    x, form, notes = convert_files(
        source.name, [item for x in parts for item in x], options, like, cached=True
    )
    return _divided(x, parts), form, notes


def _convert_series(parts: list[list[Stretch]], options: DataOptions, like: InputFormat | None) -> Parts:
    series = [one for part in parts for one in part]
    form = like or series_format(parts[0], options, max(len(one.values) for one in series))
    x, _, notes = convert_series(series, form)
    return _divided(x, parts), form, notes


def _divided(x: np.ndarray, parts: Sequence[Sized]) -> list[np.ndarray]:
    return np.split(x, np.cumsum([len(part) for part in parts[:-1]], dtype=int))


def convert_files(
    where: str, items: Sequence[Picture], options: DataOptions, like: InputFormat | None, cached: bool = False
) -> Converted:
    """Files of one family other than tables, or Pillow images."""
    name = common_family(where, items, options, like)
    converter = cached_recordings if cached and name == "recordings" else _CONVERTERS[name]
    return converter(where, items, options, like)  # type: ignore[arg-type]


def common_family(
    where: str, items: Sequence[Picture], options: DataOptions, like: InputFormat | None
) -> str:
    examples = {family_of(item, options, like): item for item in reversed(items)}
    if len(examples) > 1:
        mixed = ", with ".join(f"{_NOUNS[name]}, such as {item}" for name, item in examples.items())
        raise InputError(f"{where} mixes {mixed}. Keep one kind.")
    ((name, first),) = examples.items()
    if like and (name != family_for(like) or (name == "images" and like.color_mode is None)):
        remark = ", which are not pictures" if name == "images" else ""
        if like.sensors:
            raise InputError(
                f"{first} is not a log, and the network follows a sensor. Give a table, such as a CSV file."
            )
        raise InputError(
            f"{where} gives {_NOUNS[name]}, but the network was trained on {like.noun} of shape "
            f"{list(like.shape)}{remark}. Give samples like those of the training data."
        )
    if name == "tables" and isinstance(first, Path) and not (like or options.series) and may_be_events(first):
        raise InputError(
            f"{first} could be a sensor series or a table of events. Set series to true, or set "
            "event_columns to the order of x, y, t and p, such as 'txyp'."
        )
    return name


def takes_series(options: DataOptions, like: InputFormat | None) -> bool:
    return like.signal == "series" if like else bool(options.series) or options.encoding == "stream"


def family_of(item: Picture, options: DataOptions, like: InputFormat | None) -> str:
    """A table or an array is a series or a recording, as the network or the settings have it."""
    if not isinstance(item, Path):
        return "images"
    check_readable(item)
    suffix = item.suffix.lower()
    if suffix in {*TABLE_SUFFIXES, *LOG_SUFFIXES, ".npy"} and takes_series(options, like):
        return "tables"
    if suffix in TABLE_SUFFIXES and (family_for(like) == "recordings" if like else options.event_columns):
        return "recordings"
    if like and like.signal == "sound":
        return family(item) or "sounds"  # FFmpeg tells the format from the content
    return family(item) or "images"  # Pillow tells the format from the content


def convert_arrays(
    where: str, parts: list[np.ndarray], scale: float | None, options: DataOptions, like: InputFormat | None
) -> Parts:
    """Each part in the format `like`, or else in the format that suits the first part."""
    for x in parts:
        check_values(where, x)
    if like and like.sensors and all(x.shape[1:] == like.sample_shape and x.dtype == np.uint8 for x in parts):
        return parts, like, []
    if takes_series(options, like):
        return _convert_series([array_series(where, x, options, like) for x in parts], options, like)
    if like and like.signal == "sound":
        if any(x.shape[1:] != like.sample_shape or x.dtype != np.uint8 for x in parts):
            raise InputError(f"{where} is an array, but the network takes sound. Give sound files.")
        return [compact(x) for x in parts], like, []
    shape = parts[0].shape
    is_doubtful = not (like or scale or options.image_size or options.series is False) and may_be_series(
        parts[0]
    )
    parts = [channels_first(where, x, options.channel_axis, like) for x in parts]
    if like is None:
        like = frames_format(parts[0], options) if len(shape) == 5 else analog_format(parts, scale, options)
    if like.kind == "events":
        if any(x.ndim != len(like.shape) + 2 for x in parts):
            raise InputError(
                f"The samples of {where} are not event frames [N, T, {', '.join(map(str, like.shape))}], "
                "which the network takes. Give such frames, or recordings."
            )
        return [conform_frames(where, x, like) for x in parts], like, []
    notes = []
    if is_doubtful:
        like = like.model_copy(update={"resize": None})
        text = (
            f"The samples of {where!r} have shape {list(shape)}, and are read as grey pictures. If they are "
            "series [N, T, C], set series to true; if they are pictures, set it to false."
        )
        notes.append(Note(text, True))
    converted = [conform_analog(where, x, scale, like) for x in parts]
    if like.color_mode is None and not options.image_size and parts[-1].shape[1:] != like.shape:
        text = (
            f"Samples of {where!r} were resized from {list(parts[-1].shape[1:])} to "
            f"{list(like.shape)}, as photos are. If they are not pictures, give them in that shape."
        )
        notes.append(Note(text, True))
    return converted, like, notes
