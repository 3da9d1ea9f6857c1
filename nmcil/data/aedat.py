"""iniVation's AEDAT files, versions 2 to 4."""

import re
import struct
from pathlib import Path

import numpy as np

from export.model.format import CIFAR10_DVS, Binning
from hw_sim.errors import InputError
from nmcil.data.events import Recording, check_count, damaged, decoder, unwrapped

_SENSORS = {
    "dvs128": (128, 128),
    "davis128": (128, 128),
    "davis208": (192, 208),
    "davis240": (180, 240),
    "davis346": (260, 346),
    "davis640": (480, 640),
}


def read_aedat(path: Path, binning: Binning) -> Recording:
    with path.open("rb") as file:
        start = file.read(2**22)
    if start.startswith(b"#!AER-DAT4"):
        return _read_version_4(path)
    lines = re.match(rb"(?:#[^\0-\10\n\16-\37]*\n)*", start)
    assert lines is not None
    # The data may itself begin with "#", so a closing line counts first.
    closed = re.match(rb".*?#(?:!END-HEADER|End Of ASCII Header)\r?\n", lines[0], re.DOTALL)
    header = (closed or lines)[0]
    reader = {b"#!AER-DAT2": _read_version_2, b"#!AER-DAT3": _read_version_3}.get(header[:10])
    if reader is None:
        raise InputError(f"{path} is not AEDAT 2, 3 or 4. Save its events as an .npz with x, y, t and p.")
    check_count(path, (path.stat().st_size - len(header)) // 8)
    body = np.fromfile(path, dtype=np.uint8, offset=len(header))
    return reader(path, header, body, binning.chip or _named_chip(header), binning)


def _named_chip(header: bytes) -> str | None:
    """Such as "davis346", or "davis" if the model is not given."""
    found = re.search(rb"(?i)(?:AEChip|#Source \d+):.*(dvs128|davis)(?:[a-z]*(\d{3}))?", header)
    return b"".join(found.groups(b"")).decode().lower() if found else None


def _sensor(path: Path, chip: str | None) -> tuple[int, int]:
    if chip not in _SENSORS:
        raise InputError(
            f"The header of {path} does not say which camera made it. Set event_chip to one of "
            f"{', '.join(_SENSORS)}."
        )
    return _SENSORS[chip]


def _read_version_2(
    path: Path, header: bytes, body: np.ndarray, chip: str | None, binning: Binning
) -> Recording:
    """Pairs of address and time, 32 bits each, big-endian. The chip decides what an address means."""
    if len(body) % 8:
        raise damaged(path, "it ends within an event")
    address, t = body.view(">u4").reshape(-1, 2).T.astype(np.int64)
    upright = binning.upright
    t = unwrapped(t) if upright else t
    if chip and chip.startswith("davis"):
        is_event = address & (1 << 31 | 1 << 10) == 0  # not a frame, a motion sample or an external signal
        address, t = address[is_event], t[is_event]
        x, y, on = address >> 12 & 1023, address >> 22 & 511, address & 2048 > 0
        if not upright:
            return Recording(x, y, t, on)
        height, width = _sensor(path, chip)  # jAER mirrors the columns, and counts rows from the bottom
        return Recording(width - 1 - x, height - 1 - y, t, on, (height, width), is_stated=True)
    is_special = address >> 31 > 0
    if (address[~is_special] >> 16).any():
        _sensor(path, chip)
        raise InputError(f"{path} has addresses that a DVS128 lacks. Set event_chip to its DAVIS model.")
    is_event = ~is_special & ((address >> 15 == 0) | (not upright))  # bit 15 marks a sync pulse
    address, t = address[is_event], t[is_event]
    x, y = 127 - (address >> 1 & 127), 127 - (address >> 8 & 127)  # jAER turns these as it does a DAVIS's
    if chip == CIFAR10_DVS or not binning.jaer_axes:
        x, y = y, x
    return Recording(x, y, t, address & 1 == 0, _SENSORS["dvs128"], is_stated=True)


def _read_version_3(
    path: Path, header: bytes, body: np.ndarray, chip: str | None, binning: Binning
) -> Recording:
    """Packets with a header of 28 bytes, little-endian. Those of type 1 hold polarity events."""
    if re.search(rb"#Format: (?!RAW)", header):
        raise InputError(f"{path} is compressed AEDAT. Save its events as an .npz with x, y, t and p.")
    addresses, times, position = [np.empty(0, np.uint32)], [np.empty(0, np.int64)], 0
    while position + 28 <= len(body):
        kind, _, size, _, overflows, capacity, count, _ = struct.unpack_from("<2H6I", body.data, position)
        start, position = position + 28, position + 28 + capacity * size
        if position > len(body) or not size or count > capacity or (kind == 1 and size != 8):
            raise damaged(path, "a packet is cut short or malformed")
        if kind == 1:
            address, t = body[start : start + 8 * count].view("<u4").reshape(-1, 2).T
            is_valid = address & 1 == 1
            addresses.append(address[is_valid])
            times.append(t[is_valid].astype(np.int64) | overflows << 31)
    if position != len(body):
        raise damaged(path, "it ends within a packet's header")
    address = np.concatenate(addresses).astype(np.int64)
    x, y = address >> 17, address >> 2 & 32767
    if binning.upright and header.startswith(b"#!AER-DAT3.0"):  # which counts rows from the bottom
        y = _sensor(path, chip)[0] - 1 - y
    size = _SENSORS.get(chip or "")
    return Recording(x, y, np.concatenate(times), address & 2 > 0, size or (1, 1), is_stated=bool(size))


def _read_version_4(path: Path) -> Recording:
    with decoder("aedat", path) as aedat:
        packets = aedat.Decoder(str(path))
        cameras = [stream for stream in packets.id_to_stream().values() if stream["type"] == "events"]
        if len(cameras) != 1:
            raise InputError(f"{path} has {len(cameras)} streams of events. Save one camera's in each file.")
        chunks, count = [], 0
        for packet in packets:
            if "events" in packet:
                chunks.append(packet["events"])
                check_count(path, count := count + len(chunks[-1]))
    if not chunks:
        raise InputError(f"{path} holds no events. Replace or remove it.")
    x, y, t, on = (np.concatenate([chunk[key] for chunk in chunks]) for key in ("x", "y", "t", "on"))
    size = (cameras[0]["height"], cameras[0]["width"])
    return Recording(x, y, t.astype(np.int64), on, size, is_stated=True)
