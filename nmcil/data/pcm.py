"""From a sound file at any rate, depth and number of channels to mono 16-bit PCM at one rate."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.decoding import no_sound, open_sound
from nmcil.data.limits import MAX_SOUND_VALUES
from nmcil.data.resampling import resampled

_MEASURED = 2**17  # about this many samples of a long piece tell its energy


def read_pcm(path: str | Path, rate: int) -> np.ndarray:
    """Mono int16 at `rate`. A file that is just that comes back unchanged, as a device would hear it."""
    path, mixer = Path(path), _Mixer()
    parts, is_plain = _read(path, rate, mixer)
    if mixer.cancels():
        parts.clear()
        parts, _ = _read(path, rate, _Mixer(mixer.loudest()))
    if not parts:
        raise no_sound(path)
    if not is_plain:
        # At full scale, a quiet file of 24 bits keeps its detail and a loud one cannot clip.
        peak = max(abs(part).max(initial=0) for part in parts) or 1
        for i, part in enumerate(parts):
            parts[i] = np.rint(part / peak * 32767).astype(np.int16)
    return np.concatenate(parts)


def pcm_pieces(path: str | Path, rate: int) -> Iterator[np.ndarray]:
    """Mono int16 at `rate` and at the file's own level, in pieces, so that a file may be of any length."""

    def mono(values: np.ndarray) -> np.ndarray:
        mean = (mixer := _Mixer()).mono(values)
        return _Mixer(mixer.loudest()).mono(values) if mixer.cancels() else mean

    with open_sound(Path(path)) as sound:
        for own_rate, pieces in groupby(sound.pieces(), lambda piece: piece.rate):
            for part in resampled((mono(piece.values) for piece in pieces), own_rate, rate):
                yield np.rint(part * 32768).clip(-32768, 32767).astype(np.int16)


class _Mixer:
    """Takes the mean of the channels, or one of them, and tells afterwards whether they cancelled."""

    def __init__(self, channel: int | None = None) -> None:
        self._channel = channel
        self._mixed_energy = 0.0
        self._energies: Counter[int] = Counter()

    def mono(self, values: np.ndarray) -> np.ndarray:
        if self._channel is not None:
            return values[min(self._channel, len(values) - 1)].astype(np.float64)
        mean = values.mean(0, dtype=np.float64)
        step = len(mean) // _MEASURED | 1
        self._mixed_energy += len(mean) * mean[::step].var()
        self._energies.update(dict(enumerate(len(mean) * values[:, ::step].var(1))))
        return mean

    def cancels(self) -> bool:
        return self._mixed_energy < max(self._energies.values(), default=0) / 100

    def loudest(self) -> int:
        return self._energies.most_common(1)[0][0]


def _read(path: Path, rate: int, mixer: _Mixer) -> tuple[list[np.ndarray], bool]:
    """The mono sound in parts, and whether they are the file's own int16 values."""
    parts, length = [], 0
    with open_sound(path) as sound:
        _check_length(path, sound.stated_seconds * rate, rate)
        is_plain = sound.is_mono_16_bit(rate)
        for own_rate, pieces in groupby(sound.pieces(), lambda piece: piece.rate):
            for part in resampled((mixer.mono(piece.values) for piece in pieces), own_rate, rate):
                _check_length(path, length := length + len(part), rate)
                parts.append(np.multiply(part, 32768, out=part).astype(np.int16) if is_plain else part)
    return parts, is_plain


def _check_length(path: Path, samples: float, rate: int) -> None:
    if samples > MAX_SOUND_VALUES:
        raise InputError(
            f"{path} is longer than the limit of {MAX_SOUND_VALUES // rate // 60} minutes. Cut it into clips."
        )
