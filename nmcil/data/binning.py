"""Counting the events of recordings into frames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from export.model.format import MAX_SIDE, MAX_STEPS, Binning, InputFormat
from export.text import counted
from hw_sim.errors import InputError
from nmcil.data.account import Note, cutting
from nmcil.data.event_tables import read_csv, read_hdf5, read_numpy
from nmcil.data.events import Recording
from nmcil.data.frames import binning_from, event_format, stated_reading
from nmcil.data.limits import check_limit, check_memory
from nmcil.data.options import DataOptions
from nmcil.data.recordings import READERS, read_recording
from nmcil.data.samples import Converted
from nmcil.progress import track

_FRAMES = 10
_LARGEST_SIDE = 128  # larger sensors are shrunk to this unless image_size says otherwise
_LATE_START = 1_000_000  # microseconds
_STRAY_SHARE = 0.01  # more events than this beyond the sensor come from another camera
_UNIT_FIX = "If its times are not microseconds, or seconds with a fraction, set time_unit."


def convert_recordings(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> Converted:
    """Event counts [N, T, 2, H, W] in the format `like`, or else in one that suits the recordings."""
    is_new = like is None
    like, notes = (like, []) if like else _recordings_format(paths, options)
    if len(like.shape) != 3 or like.shape[0] != 2 or like.frames is None:
        raise InputError(
            f"{where} gives event recordings, but the network takes frames of shape {list(like.shape)}. Give "
            "samples like those of the training data."
        )
    if like.binning is None and not (options.binning or options.bin_width):
        raise InputError(
            f"{where} gives raw recordings, but the network was trained on ready-made frames, and how those "
            "were binned is not known. Give frames, or train with binning set to 'time' or 'count'."
        )
    # Only a format of the first release leaves the binning to the settings.
    binning = like.binning or binning_from(options).model_copy(
        update={"start": "clock", "upright": False, "jaer_axes": False}
    )
    binning = binning.model_copy(update=stated_reading(options))
    sensor_size = like.sensor_size or (like.shape[1], like.shape[2])
    shape = (like.frames, *like.shape)
    check_memory(where, (len(paths), *shape))
    x = np.zeros((len(paths), *shape), dtype=np.uint8)
    totals, strays, late, sensors = [], [], [], []
    for i, path in enumerate(track(paths, "Binning events")):
        recorded = read_recording(path, binning)
        events = _within(path, recorded, sensor_size)
        frame = _frame_of(events.t, binning, like.frames)
        cells, counts = _count(events, frame, binning.binary, sensor_size, shape)
        if counts.max(initial=0) > np.iinfo(x.dtype).max:
            wider = np.dtype(np.int16 if counts.max() < 2**15 else np.int32)
            check_memory(where, x.shape, wider.itemsize)
            x = x.astype(wider)
        x[i].reshape(-1)[cells] = counts
        totals.append(len(recorded.t))
        strays.append(len(recorded.t) - len(events.t))
        late.append(len(frame) - int(np.searchsorted(frame, like.frames)))
        _check_cut(path, late[-1] / totals[-1], like, binning)
        if recorded.is_stated and "sensor" in like.measured:
            _check_camera(path, recorded.sensor_size, sensor_size)
        sensors.append((recorded.sensor_size, recorded.is_stated and binning.upright))
    beyond = f"events that lie beyond the sensor of {sensor_size[0]}x{sensor_size[1]}"
    notes += [replace(note, is_warning=True) for note in cutting(beyond, strays, totals, paths, "")]
    fix = f"{_UNIT_FIX} Otherwise cut the recordings, or train with more frames or a longer bin_width."
    notes += cutting("events that come after the last frame", late, totals, paths, fix)
    if binning.bin_width and (is_new or like.frames > 1):
        _check_not_squeezed(paths, x, binning)
    return Converted(x, like, notes + _other_camera(paths, sensors, sensor_size))


def _recordings_format(paths: Sequence[Path], options: DataOptions) -> tuple[InputFormat, list[Note]]:
    binning = binning_from(options)
    frames = options.frames or (1 if binning.bin_width else _FRAMES)
    height, width = options.sensor_size or (1, 1)
    fits_longest = binning.bin_width and not options.frames
    lines = np.zeros((2, MAX_SIDE), np.int64)  # events in each row and column, where no size is stated
    if fits_longest or not options.sensor_size:
        for path in track(paths, "Measuring recordings"):
            events = read_recording(path, binning)
            if not options.sensor_size:
                height, width = map(max, (height, width), events.sensor_size)
            if not options.sensor_size and not events.is_stated:
                lines += [np.bincount(part, minlength=MAX_SIDE) for part in (events.y, events.x)]
            if fits_longest:
                frames = max(frames, int(_frame_of(events.t[[0, -1]], binning, frames)[-1]) + 1)
                fix = f"{_UNIT_FIX} Otherwise use a longer bin_width, or set frames."
                check_limit(path, frames, MAX_STEPS, "time steps", fix)
    form = event_format(frames, 2, (height, width), options.image_size or _LARGEST_SIDE, binning)
    measured = {"length": fits_longest, "sensor": not options.sensor_size}
    form = form.model_copy(update={"measured": tuple(name for name in measured if measured[name])})
    return form, [*_stretched(lines[0], "row"), *_stretched(lines[1], "column")]


def _stretched(counts: np.ndarray, line: str) -> list[Note]:
    """Whether a few events, far from all others, decide the size of the sensor."""
    used = np.flatnonzero(counts)
    for last in used[:-1][np.diff(used) > np.maximum(4, used[:-1] // 20)]:
        if (beyond := int(counts[last + 1 :].sum())) < counts.sum() / 1000:
            text = (
                f"All but {counted(beyond, 'event')} end at {line} {last}, and those stretch the sensor to "
                f"{line} {used[-1]}. If they are strays, set sensor_size."
            )
            if used[-1] > 2 * last:  # all the others would shrink into a corner
                raise InputError(f"{text} If they are not, set it to a size that holds them.")
            return [Note(text, True)]
    return []


def _check_cut(path: Path, lost: float, like: InputFormat, binning: Binning) -> None:
    """Where the user has set `frames`, a cut is wanted, but not one that leaves next to nothing."""
    if (lost > 0.5 and "length" in like.measured) or (lost > 0.99 and _is_unit_guessed(path, binning)):
        raise InputError(
            f"{path} has {lost:.1%} of its events after the last of the input's {like.frames:,} frames. "
            f"{_UNIT_FIX} Otherwise cut the recording, or train with frames set to as many as should be read."
        )


def _check_camera(path: Path, stated: tuple[int, int], size: tuple[int, int]) -> None:
    if stated[0] < size[0] or stated[1] < size[1]:
        raise InputError(
            f"{path} is from a sensor of {stated[0]}x{stated[1]}, which would fill only a corner of the "
            f"input's {size[0]}x{size[1]}. Use one camera or, if that is meant, train with sensor_size set."
        )


def _other_camera(
    paths: Sequence[Path], sensors: list[tuple[tuple[int, int], bool]], size: tuple[int, int]
) -> list[Note]:
    """`sensors` has each recording's size, and whether its file states it."""
    odd = [str(path) for path, (own, stated) in zip(paths, sensors, strict=True) if stated and own != size]
    if odd:
        text = f"{odd[0]!r} is from a sensor of another size than the input's {size[0]}x{size[1]}."
    elif not any(2 * own[axis] > size[axis] for own, _ in sensors for axis in (0, 1)):
        text = f"The events of {str(paths[0])!r} all lie in one corner of the {size[0]}x{size[1]} sensor."
    else:
        return []
    return [Note(f"{text} Is the camera the same?", True, tuple(odd))]


def _check_not_squeezed(paths: Sequence[Path], x: np.ndarray, binning: Binning) -> None:
    """A clock in milliseconds that is read as microseconds puts whole recordings in their first frame."""
    squeezed = [
        path
        for path, sample in zip(paths, x, strict=True)
        if _is_unit_guessed(path, binning) and not sample[1:].any()
    ]
    if 2 * len(squeezed) > len(paths):
        raise InputError(
            f"No event of {counted(len(squeezed), 'recording')}, such as {squeezed[0]}, is in a frame after the "
            "first. Save the times as microseconds, or set time_unit to their unit."
        )


def _is_unit_guessed(path: Path, binning: Binning) -> bool:
    """A camera's own format has a unit; a table does not."""
    return not binning.time_unit and READERS[path.suffix.lower()] in (read_csv, read_hdf5, read_numpy)


def _within(path: Path, events: Recording, sensor_size: tuple[int, int]) -> Recording:
    """Without the few events that real cameras report beyond their own edges."""
    inside = (events.y >= 0) & (events.y < sensor_size[0]) & (events.x >= 0) & (events.x < sensor_size[1])
    if inside.all():
        return events
    if not inside.any() or (~inside).sum() > max(1, _STRAY_SHARE * len(inside)):
        raise InputError(
            f"{path} has {(~inside).sum():,} of its {len(inside):,} events beyond the sensor of "
            f"{sensor_size[0]}x{sensor_size[1]}. Use the same camera, or train with its sensor_size or "
            "event_chip."
        )
    return replace(events, x=events.x[inside], y=events.y[inside], t=events.t[inside], on=events.on[inside])


def _frame_of(t: np.ndarray, binning: Binning, frames: int) -> np.ndarray:
    """Each event's frame, from sorted times in microseconds. Integers keep the edges of frames exact."""
    if binning.by == "count":
        return np.arange(len(t)) * frames // len(t)
    if binning.bin_width is None:
        first, span = int(t[0]), int(t[-1] - t[0])
        edges = [first - (-frame * max(span, 1) // frames) for frame in range(1, frames)]
        return np.searchsorted(np.array(edges, dtype=np.int64), t, side="right")
    start = 0 if binning.start == "clock" and 0 <= t[0] <= _LATE_START else t[0]
    return (t - start) // round(binning.bin_width * 1e6)


def _count(
    events: Recording, frame: np.ndarray, binary: bool, sensor_size: tuple[int, int], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions in frames of `shape` that have events, and how many each has."""
    frames, _, height, width = shape
    sensor_height, sensor_width = sensor_size
    kept = np.searchsorted(frame, frames)  # fixed-width bins may end before the recording does
    plane, y, x = frame[:kept] * 2 + events.on[:kept], events.y[:kept], events.x[:kept]
    if binary:
        planes = (2 * frames, *sensor_size)
        plane, y, x = np.unravel_index(np.unique(np.ravel_multi_index((plane, y, x), planes)), planes)
    row, column = y.astype(np.int32) * height // sensor_height, x.astype(np.int32) * width // sensor_width
    return np.unique((plane * height + row) * width + column, return_counts=True)
