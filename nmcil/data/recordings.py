"""The file formats of event cameras. A new format is one function and one entry in `READERS`."""

import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nmcil.data.limits import MAX_EVENTS, MAX_SIDE, check_limit
from nmcil.data.npz import ArrayFile
from nmcil.data.samples import is_whole
from nmcil.errors import InputError


@dataclass(frozen=True, eq=False)
class Recording:
    """Events: column `x`, row `y`, time `t` in int64 microseconds, and polarity `on`."""

    x: np.ndarray
    y: np.ndarray
    t: np.ndarray
    on: np.ndarray
    sensor_size: tuple[int, int] = (1, 1)  # height and width, at the least


def read_recording(path: Path) -> Recording:
    """A file's events in time order, with a sensor size that holds them all."""
    events = READERS[path.suffix.lower()](path)
    if not len(events.t):
        raise InputError(f"{path} holds no events. Replace or remove it.")
    extent = (int(events.y.max()) + 1, int(events.x.max()) + 1)
    check_limit(path, max(extent), MAX_SIDE, "pixels a side", "Check that x and y are pixel positions.")
    if (events.t[1:] < events.t[:-1]).any():
        order = np.argsort(events.t, kind="stable")
        events = replace(events, x=events.x[order], y=events.y[order], t=events.t[order], on=events.on[order])
    height, width = map(max, extent, events.sensor_size)
    return replace(events, sensor_size=(height, width))


def is_recording(path: Path) -> bool:
    """Whether a NumPy file holds events rather than frames or images."""
    arrays = ArrayFile(path)
    if len(arrays) != 1:
        return {"t", "p"} <= {key.lower() for key in arrays}
    shape, dtype = arrays.header(next(iter(arrays)))
    return dtype.names is not None or (len(shape) == 2 and shape[1] == 4)


def _read_atis(path: Path) -> Recording:
    """N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time, big-endian."""
    _check_count(path, path.stat().st_size // 5)
    raw = np.fromfile(path, dtype=np.uint8)
    if len(raw) % 5:
        raise _damaged(path, "its length is not a multiple of five bytes")
    x, y, high, middle, low = raw.reshape(-1, 5).T
    t = (high & 127).astype(np.int64) << 16 | middle.astype(np.int32) << 8 | low
    is_overflow = y == 240  # one past the sensor's last row: the clock has wrapped
    if is_overflow.any():
        t += np.cumsum(is_overflow) << 13
        x, y, t, high = x[~is_overflow], y[~is_overflow], t[~is_overflow], high[~is_overflow]
    if (t[1:] < t[:-1]).sum() > max(2, len(t) // 4):  # the format has no header to tell it by
        raise _damaged(path, "its times are in no order, so it is not in N-MNIST's format")
    return Recording(x, y, t, high >= 128, sensor_size=(34, 34))


def _read_aedat(path: Path) -> Recording:
    with path.open("rb") as file:
        start = file.read(2**22)
    lines = re.match(rb"(?:#[^\0\n]*\n)*", start)
    assert lines is not None
    # The data may itself begin with "#", so a closing line counts first.
    closed = re.match(rb".*?#(?:!END-HEADER|End Of ASCII Header)\r?\n", lines[0], re.DOTALL)
    header = (closed or lines)[0]
    reader = {b"#!AER-DAT2": _read_aedat2, b"#!AER-DAT3": _read_aedat3}.get(header[:10])
    if reader is None:
        raise InputError(f"{path} is not AEDAT 2 or 3. Save its events as an .npz with x, y, t and p.")
    _check_count(path, (path.stat().st_size - len(header)) // 8)
    return reader(path, header, np.fromfile(path, dtype=np.uint8, offset=len(header)))


def _read_aedat2(path: Path, header: bytes, body: np.ndarray) -> Recording:
    """Pairs of address and time, 32 bits each, big-endian. The chip decides what an address means."""
    if len(body) % 8:
        raise _damaged(path, "it ends within an event")
    address, t = body.view(">u4").reshape(-1, 2).T
    if re.search(rb"(?i)AEChip:.*davis", header):
        is_event = address & (1 << 31 | 1 << 10) == 0  # not a frame, a motion sample or an external signal
        address, t = address[is_event], t[is_event]
        return Recording(address >> 12 & 1023, address >> 22 & 511, t.astype(np.int64), address & 2048 > 0)
    if (address >> 16).any():
        raise InputError(
            f"{path} is not from a DVS128, and its header names no DAVIS chip. Save its events as an .npz "
            "with x, y, t and p."
        )
    # Turned as SpikingJelly turns CIFAR10-DVS, so that a file reads the same alone as in that set.
    x, y = 127 - (address >> 8 & 127), 127 - (address >> 1 & 127)
    return Recording(x, y, t.astype(np.int64), address & 1 == 0, sensor_size=(128, 128))


def _read_aedat3(path: Path, header: bytes, body: np.ndarray) -> Recording:
    """Packets with a header of 28 bytes, little-endian. Those of type 1 hold polarity events."""
    if re.search(rb"#Format: (?!RAW)", header):
        raise InputError(f"{path} is compressed AEDAT. Save its events as an .npz with x, y, t and p.")
    addresses, times, position = [np.empty(0, np.uint32)], [np.empty(0, np.int64)], 0
    while position + 28 <= len(body):
        kind, _, size, _, overflows, capacity, count, _ = struct.unpack_from("<2H6I", body.data, position)
        start, position = position + 28, position + 28 + capacity * size
        if position > len(body) or not size or count > capacity or (kind == 1 and size != 8):
            raise _damaged(path, "a packet is cut short or malformed")
        if kind == 1:
            address, t = body[start : start + 8 * count].view("<u4").reshape(-1, 2).T
            is_valid = address & 1 == 1
            addresses.append(address[is_valid])
            times.append(t[is_valid].astype(np.int64) | overflows << 31)
    if position != len(body):
        raise _damaged(path, "it ends within a packet's header")
    address = np.concatenate(addresses)
    sensor_size = (128, 128) if b"DVS128" in header else (1, 1)
    return Recording(address >> 17, address >> 2 & 32767, np.concatenate(times), address & 2 > 0, sensor_size)


def _read_numpy(path: Path) -> Recording:
    """Arrays x, y, t and p; one array with those fields; or one array [events, 4] with those columns."""
    arrays = ArrayFile(path)
    if not is_recording(path):
        raise InputError(
            f"{path} is not a recording: arrays or columns x, y, t and p. Put images or frames together in "
            "one .npz, with x_train, y_train, x_test and y_test."
        )
    for key in arrays:
        if len(arrays) == 1 or key.lower() in set("xytp"):
            _check_count(path, max(arrays.header(key)[0], default=0))
    if len(arrays) > 1:
        return _from_columns(path, arrays)
    (table,) = arrays.values()
    if table.dtype.names:
        return _from_columns(path, {name: table[name] for name in table.dtype.names})
    events = _from_columns(path, dict(zip("xytp", table.T, strict=True)))
    if (events.t[1:] < events.t[:-1]).any():
        raise InputError(
            f"The third column of {path} does not rise, so its columns may not be x, y, t, p. Sort it by "
            "time, or save an .npz with arrays of those names."
        )
    return events


def _from_columns(path: Path, columns: Mapping[str, np.ndarray]) -> Recording:
    spelled = {key.lower(): key for key in columns}
    if not set("xytp") <= spelled.keys():
        raise InputError(f"{path} has {', '.join(columns)}. Name the events' parts x, y, t and p.")
    x, y, t, p = parts = [columns[spelled[key]] for key in "xytp"]
    if any(part.dtype.kind not in "biuf" or part.shape != (t.size,) for part in parts):
        raise _damaged(path, "x, y, t and p are not lists of numbers of one length")
    microseconds = t if is_whole(t) else np.rint(t.astype(np.float64) * 1e6)  # fractions mean seconds
    if t.size and not -(2**61) < float(microseconds.min()) <= float(microseconds.max()) < 2**61:
        raise _damaged(path, "some times are not finite")
    if not all(is_whole(part) and (part >= 0).all() and (part < 2**31).all() for part in (x, y)):
        raise _damaged(path, "x and y are not pixel positions")
    if not ((p == 1) | (p == 0) | (p == -1)).all():
        raise _damaged(path, "p is not a polarity of 0 and 1, or -1 and 1")
    return Recording(x.astype(np.int32), y.astype(np.int32), microseconds.astype(np.int64), p > 0)


def _check_count(path: Path, count: int) -> None:
    check_limit(path, count, MAX_EVENTS, "events", "Cut it into shorter recordings.")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged or is not a recording: {cause}. Replace or remove it.")


READERS: dict[str, Callable[[Path], Recording]] = {
    ".bin": _read_atis,
    ".aedat": _read_aedat,
    ".npy": _read_numpy,
    ".npz": _read_numpy,
}
