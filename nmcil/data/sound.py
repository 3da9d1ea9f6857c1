"""Sound files, at any rate, depth and number of channels, as samples of the front end."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from export.model.format import InputFormat
from export.model.front_end import HOP_SECONDS, FrontEnd
from hw_sim.errors import InputError
from nmcil.data.account import cutting
from nmcil.data.limits import check_limit, check_memory
from nmcil.data.options import DataOptions
from nmcil.data.pcm import read_pcm
from nmcil.data.samples import Converted
from nmcil.progress import track

_LONGEST_CLIP = 60  # seconds, the most that clip_seconds can be


def sound_format(front_end: FrontEnd) -> InputFormat:
    if front_end.events:
        shape, frames = (front_end.bands,), front_end.frames
        return InputFormat(kind="events", shape=shape, frames=frames, signal="sound", front_end=front_end)
    return InputFormat(kind="analog", shape=front_end.shape, scale=255, signal="sound", front_end=front_end)


def convert_sounds(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> Converted:
    is_new = like is None
    like = like or sound_format(_front_end(options))
    front_end = like.front_end
    assert front_end is not None
    check_memory(where, (len(paths), *like.sample_shape))
    x = np.empty((len(paths), *like.sample_shape), np.uint8)
    seconds = 2 * front_end.reach * HOP_SECONDS
    lost, totals = [], []
    for i, path in enumerate(track(paths, "Reading sounds")):
        levels = front_end.levels(read_pcm(path, front_end.rate))
        x[i] = front_end.sample(levels)
        is_loud = levels.max(1) + front_end.silence > levels.max()
        totals.append(int(is_loud.sum()))
        lost.append(totals[-1] - int(is_loud[front_end.span(levels)].sum()))
        if is_new and lost[-1] * HOP_SECONDS > _LONGEST_CLIP:
            raise InputError(
                f"{path} has {totals[-1] * HOP_SECONDS:,.0f} s of sound, but a file is one sample, of which "
                f"{seconds:.2g} s are heard. Cut it into clips of one sound each."
            )
    what = f"slices of sound that lie outside the {seconds:.2g} s around a clip's loudest moment"
    notes = cutting(what, lost, totals, paths, "Cut the clips, or train with more clip_seconds.")
    return Converted(x, like, notes)


def _front_end(options: DataOptions) -> FrontEnd:
    frames = options.frames or FrontEnd().frames
    check_limit("The setting frames", frames, 1024, "frames a clip", "Use fewer.")
    return FrontEnd(
        rate=options.sample_rate,
        bands=options.bands,
        frames=frames,
        reach=math.ceil(options.clip_seconds / 2 / HOP_SECONDS),
        events=options.encoding == "events",
    )
