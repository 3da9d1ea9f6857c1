"""From what a source holds to raw samples in one input format."""

import numpy as np

from nmcil.data.analog import analog_format, conform_analog
from nmcil.data.format import InputFormat
from nmcil.data.frames import conform_frames, frames_format
from nmcil.data.layout import channels_first, check_values
from nmcil.data.options import DataOptions
from nmcil.errors import InputError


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
