"""Decoding the sound in a file of any container and codec, piece by piece, with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.containers import is_unfinished_wav, stated_bytes, with_aiff_sizes

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

_LOSSLESS = ".wav .wave .bwf .rf64 .flac .aif .aiff .aifc .caf .au"
_LOSSY = ".mp2 .mp3 .ogg .oga .opus .m4a .m4b .aac .amr .3ga .wma .mka .weba"
SOUND_SUFFIXES = frozenset(f"{_LOSSLESS} {_LOSSY}".split())
VIDEO_SUFFIXES = frozenset({".webm", ".mp4", ".m4v", ".mov", ".mkv", ".3gp", ".3gpp", ".3g2"})
# FFmpeg also knows playlists and scripts, which would lead it to other files and to the network.
_CONFINED = {
    "format_whitelist": "wav,w64,aiff,caf,au,nistsphere,flac,ogg,mp3,aac,amr,mov,matroska,asf",
    "protocol_whitelist": "none",
}
_COUNTS_SAMPLES = {"flac", "au", "nistsphere"}  # in the header, where the others have a size in bytes
_MAY_HOLD_JUNK = {"mp3", "wav"}  # tags between the frames, or padding after the last
_RATES = range(1000, 768_001)
_PIECE_VALUES = 2**22  # over all channels: 47 s of a CD
_PIECE_SECONDS = 60


class Piece(NamedTuple):
    values: np.ndarray  # float32 [channels, samples], with a full scale of 1
    rate: int


class Sound:
    """The sound track of an open file."""

    def __init__(self, path: Path, container: "InputContainer", stream: "AudioStream") -> None:
        self._path, self._container, self._stream = path, container, stream
        self._format = container.format.name

    def is_mono_16_bit(self, rate: int) -> bool:
        """Whether the values are one channel of 16-bit PCM at this rate, stored without loss."""
        codec = self._stream.codec_context
        if (codec.layout.nb_channels, codec.rate) != (1, rate):
            return False
        if codec.name == "flac":  # the decoder widens 8 bits to 16, so ask the header
            return int.from_bytes((codec.extradata or b"")[12:14]) >> 4 & 31 == 15
        return codec.name.startswith(("pcm_s16", "alac")) and codec.format.bits == 16

    @property
    def stated_seconds(self) -> float:
        """0 where FFmpeg has no length, or may have guessed it from the first frames."""
        stream = self._stream
        if self._format in ("mp3", "aac") or not (stream.duration and stream.time_base):
            return 0
        seconds = float(stream.duration * stream.time_base)
        if self._format in ("wav", "aiff"):  # whose count may be a placeholder
            return min(seconds, 8 * self._path.stat().st_size / stream.bit_rate) if stream.bit_rate else 0
        return seconds

    def pieces(self) -> Iterator[Piece]:
        """Files that were joined end to end may change their rate and channels from one piece to the next."""
        import av

        seconds = 0.0
        for (_, layout, rate), frames in groupby(self._frames(), lambda f: (f.format.name, f.layout, f.rate)):
            if rate not in _RATES:
                raise no_sound(self._path)
            to_floats = av.AudioResampler(format="fltp")
            for block in _joined(frames, min(_PIECE_VALUES // layout.nb_channels, _PIECE_SECONDS * rate)):
                (floats,) = to_floats.resample(block)
                values = floats.to_ndarray()
                if not np.isfinite(values).all():
                    raise no_sound(self._path)
                seconds += floats.samples / rate
                yield Piece(values, rate)
        if self._format in _COUNTS_SAMPLES and seconds < self.stated_seconds - 1e-6:
            raise _cut_short(self._path)

    def _frames(self) -> Iterator["AudioFrame"]:
        import av

        failures = 0
        for count, packet in enumerate(self._container.demux(self._stream)):
            try:
                yield from self._stream.decode(packet)
            except av.InvalidDataError:
                failures += 1
                if self._format not in _MAY_HOLD_JUNK or failures > 2 + count // 100:
                    raise


@contextmanager
def open_sound(path: Path) -> Iterator[Sound]:
    """Nothing but this file is read. One that is cut short or damaged is refused by name."""
    import av

    with path.open("rb") as file:
        if stated_bytes(file) > path.stat().st_size:
            raise _cut_short(path)
        # Left to itself, FFmpeg searches the start of every WAV file for another codec in disguise.
        options = _CONFINED | {"max_probe_packets": "1", "ignore_length": str(int(is_unfinished_wav(file)))}
        source = with_aiff_sizes(file)
        try:
            with av.open(source, "r", container_options=options, metadata_errors="ignore") as container:
                stream = container.streams.best("audio")
                if not isinstance(stream, av.AudioStream):
                    raise no_sound(path)
                if stream.codec_context is None:
                    raise InputError(
                        f"{path} is in a codec that nmcil does not read. Convert it to WAV or FLAC."
                    )
                if stream.codec_context.name == "flac":
                    stream.codec_context.options = {"err_detect": "crccheck+explode"}
                yield Sound(path, container, stream)
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path} is damaged or is not a sound file. Replace or remove it.") from error


def check_sound(path: Path) -> None:
    with open_sound(path):
        pass


def has_sound(path: Path) -> bool:
    """For videos, and for files without a suffix, as browsers save their recordings."""
    try:
        check_sound(path)
    except InputError:
        return False
    return True


def no_sound(path: Path) -> InputError:
    return InputError(f"{path} holds no sound that can be played. Replace or remove it.")


def _joined(frames: Iterator["AudioFrame"], samples: int) -> Iterator["AudioFrame"]:
    """Frames of at least `samples` each, but for the last. A codec's own are too short for NumPy to pay."""
    import av

    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # or the queue would insist on a clock without gaps
        queue.write(frame)
        if queue.samples >= samples and (block := queue.read()):
            yield block
    if block := queue.read():
        yield block


def _cut_short(path: Path) -> InputError:
    return InputError(f"{path} is shorter than its header says. Copy it again, or remove it.")
