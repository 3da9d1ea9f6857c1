"""How long a sound file says that it is. FFmpeg decodes one that was cut short without a word."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal

_PLACEHOLDER = 0x7F00_0000  # recorders that stream write a size from here up, or 0
_LEAST_UNSTATED = 4096  # fewer bytes behind the stated end of a WAV file are padding

ByteOrder = Literal["little", "big"]


def stated_bytes(file: BinaryIO) -> int:
    """The least size that the file's headers promise; 0 if they promise none."""
    start = _read(file, 0, 8)
    if start[4:] == b"ftyp":
        return _mp4_end(file)
    return _ENDS.get(start[:4], _mp3_end)(file)


def is_unfinished_wav(file: BinaryIO) -> bool:
    """Whether the sound goes on past the stated end, because the recorder never came back to the header."""
    if _read(file, 0, 4) not in (b"RIFF", b"RF64") or not (data := _wav_data(file)):
        return False
    rest = _read(file, data.stop, _LEAST_UNSTATED)
    # A chunk's name and size, or a tag
    is_metadata = re.match(rb"(?s)\0?(?:[\w ]{4}...\0|ID3|TAG|APETAG)", rest)
    return not is_metadata and (len(rest) == _LEAST_UNSTATED or data.start == data.stop)


def with_aiff_sizes(file: BinaryIO) -> BinaryIO:
    """The file from its start or, if it is AIFF with its sizes left at 0, a copy that FFmpeg accepts."""
    if _read(file, 0, 8) == b"FORM\0\0\0\0" and (start := _aiff_data(file).start):
        file = io.BytesIO(_read(file, 0, -1))
        for position in 4, start - 4:
            file.seek(position)
            file.write(_PLACEHOLDER.to_bytes(4))
    file.seek(0)
    return file


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    if position >= file.seek(0, 2):
        return b""
    file.seek(position)
    return file.read(count)


def _chunks(file: BinaryIO, order: ByteOrder) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and size of each chunk of a WAV or AIFF file."""
    position = 12
    while len(header := _read(file, position, 8)) == 8 and any(header):
        size = int.from_bytes(header[4:], order)
        yield header[:4], position + 8, size
        position += 8 + size + size % 2


def _wav_data(file: BinaryIO) -> slice | None:
    """Where the header puts the sound, if it does."""
    long_size = None
    for name, start, size in _chunks(file, "little"):
        if name == b"ds64":  # RF64 keeps its sizes here
            long_size = int.from_bytes(_read(file, start + 8, 8), "little")
        elif name == b"data" and long_size is not None:
            return slice(start, start + long_size)
        elif name == b"data":
            return slice(start, start + size) if size < _PLACEHOLDER else None
    return None


def _wav_end(file: BinaryIO) -> int:
    data = _wav_data(file)
    return data.stop if data else 0


def _aiff_data(file: BinaryIO) -> slice:
    found = (slice(start, start + size) for name, start, size in _chunks(file, "big") if name == b"SSND")
    return next(found, slice(0, 0))


def _aiff_end(file: BinaryIO) -> int:
    end = _aiff_data(file).stop
    return end if end < _PLACEHOLDER else 0


def _caf_end(file: BinaryIO) -> int:
    end = 8
    while len(header := _read(file, end, 12)) == 12 and any(header):
        if (size := int.from_bytes(header[4:], signed=True)) < 0:
            return 0
        end += 12 + size
    return end


def _mp4_end(file: BinaryIO) -> int:
    end = 0
    while re.match(rb"(?s)....[a-z]{4}", header := _read(file, end, 16)):
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if not size:  # the box runs to the end of the file
            return 0
        end += size
    return end


def _ogg_end(file: BinaryIO) -> int:
    """Ogg states only the size of each page."""
    end = 0
    while (header := _read(file, end, 27 + 255)).startswith(b"OggS"):
        segments = int.from_bytes(header[26:27])
        end += 27 + segments + sum(header[27 : 27 + segments])
    return end


def _matroska_end(file: BinaryIO) -> int:
    """The segment's size takes a byte more for each leading 0 bit. A browser writes all ones: not known."""
    before, mark, rest = _read(file, 0, 256).partition(b"\x18\x53\x80\x67")
    if not rest:
        return 0
    length = 9 - rest[0].bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(rest[:length]) & unknown
    return len(before + mark) + length + size if size < unknown else 0


def _mp3_end(file: BinaryIO) -> int:
    """An encoder that can go back writes the counts of frames and bytes into the first frame."""
    start, tag = 0, _read(file, 0, 10)
    if tag.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
    counts = re.match(rb"(?s)\xff.{12,37}(?:Xing|Info)\0\0\0[\3\7\13\17]....(....)", _read(file, start, 64))
    if not counts:
        return 0
    size = int.from_bytes(counts[1])
    return size if size == file.seek(0, 2) else start + size  # some encoders count the tag too


_ENDS = {
    b"RIFF": _wav_end,
    b"RF64": _wav_end,
    b"FORM": _aiff_end,
    b"caff": _caf_end,
    b"OggS": _ogg_end,
    b"\x1a\x45\xdf\xa3": _matroska_end,
}
