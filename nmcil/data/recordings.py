"""The file formats of event cameras. A new format is one function and one entry in `READERS`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from export.model.format import MAX_SIDE, Binning
from hw_sim.errors import InputError
from nmcil.data.aedat import read_aedat
from nmcil.data.event_tables import read_csv, read_hdf5, read_numpy
from nmcil.data.events import Recording, check_count, damaged
from nmcil.data.limits import check_limit
from nmcil.data.prophesee import read_prophesee

_UPRIGHT = Binning(by="time", upright=True, jaer_axes=True)


def read_recording(path: Path, binning: Binning = _UPRIGHT) -> Recording:
    """A file's events in time order. A sensor size that the file does not state holds them all."""
    events = READERS[path.suffix.lower()](path, binning)
    if not len(events.t):
        raise InputError(f"{path} holds no events. Replace or remove it.")
    if not events.is_stated:
        height, width = map(max, (int(events.y.max()) + 1, int(events.x.max()) + 1), events.sensor_size)
        events = replace(events, sensor_size=(height, width))
    fix = "Check that x and y are pixel positions, and the setting event_columns."
    check_limit(path, max(events.sensor_size), MAX_SIDE, "pixels a side", fix)
    if (events.t[1:] < events.t[:-1]).any():
        order = np.argsort(events.t, kind="stable")
        events = replace(events, x=events.x[order], y=events.y[order], t=events.t[order], on=events.on[order])
    return events


def _read_atis(path: Path, binning: Binning) -> Recording:
    """N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time, big-endian."""
    check_count(path, path.stat().st_size // 5)
    raw = np.fromfile(path, dtype=np.uint8)
    if len(raw) % 5:
        raise damaged(path, "its length is not a multiple of five bytes")
    x, y, high, middle, low = raw.reshape(-1, 5).T
    t = (high & 127).astype(np.int64) << 16 | middle.astype(np.int32) << 8 | low
    is_overflow = y == 240  # one past the sensor's last row: the clock has wrapped
    if is_overflow.any():
        t += np.cumsum(is_overflow) << 13
        x, y, t, high = x[~is_overflow], y[~is_overflow], t[~is_overflow], high[~is_overflow]
    if (t[1:] < t[:-1]).sum() > max(2, len(t) // 4):  # the format has no header to tell it by
        raise damaged(path, "its times are in no order, so it is not in N-MNIST's format")
    return Recording(x, y, t, high >= 128, sensor_size=(34, 34))


READERS: dict[str, Callable[[Path, Binning], Recording]] = {
    ".bin": _read_atis,
    **dict.fromkeys([".aedat", ".aedat2", ".aedat3", ".aedat4"], read_aedat),
    **dict.fromkeys([".raw", ".dat"], read_prophesee),
    **dict.fromkeys([".npy", ".npz"], read_numpy),
    **dict.fromkeys([".h5", ".hdf5"], read_hdf5),
    **dict.fromkeys([".csv", ".tsv"], read_csv),
}
