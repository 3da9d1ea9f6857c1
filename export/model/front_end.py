"""From 16-bit PCM to one sample: a log-mel spectrogram in integers, trimmed, levelled and stretched.

The C export repeats each step bit for bit, so a change here changes stored networks' input.
"""

import math
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field

HOP_SECONDS = 0.016
SampleRate = Literal[8000, 16000]
_LOWEST_HERTZ = 100
_HIGHEST_SHARE = 0.95  # of the Nyquist frequency, above which resamplers differ
_BLOCK = 256  # slices transformed at once, which fit the processor's cache


class Tables(NamedTuple):
    """The constants of a front end. Bin k gives `rise[k]` / 256 of its power to band `band[k]`, and the
    rest to the band below. Bands count from 1; those numbered 0 and above the last are thrown away.
    """

    window: np.ndarray  # [2 * hop], times 2**15
    cosine: np.ndarray  # [hop], of pi * k / hop, times 2**14
    sine: np.ndarray
    order: np.ndarray  # [hop], each index with its bits reversed
    band: np.ndarray  # [hop]
    rise: np.ndarray  # [hop]


class FrontEnd(BaseModel):
    """A level is 4 log2 of a power, so one level is 0.75 dB. A slice is 32 ms, and one starts every 16 ms."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rate: SampleRate = 8000
    bands: int = Field(default=16, ge=4, le=40)
    frames: int = Field(default=32, ge=1, le=1024)
    reach: int = Field(default=63, ge=1, le=2048)  # slices kept on each side of the loudest
    silence: int = Field(default=32, ge=1, le=255)  # levels below the loudest at which the ends are trimmed
    depth: int = Field(default=64, ge=1, le=255)  # levels below the loudest that become 0
    events: bool = False  # counts [frames, bands] up to 15, in place of a picture [1, bands, frames]

    @property
    def hop(self) -> int:
        return round(self.rate * HOP_SECONDS)

    @property
    def clip_samples(self) -> int:
        """How many PCM samples of a clip are used."""
        return 2 * self.reach * self.hop

    @property
    def top(self) -> int:
        """The value of the loudest band."""
        return 15 if self.events else 255

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames, self.bands) if self.events else (1, self.bands, self.frames)

    @property
    def tables(self) -> Tables:
        return _tables(self.rate, self.hop, self.bands)

    def features(self, pcm: np.ndarray) -> np.ndarray:
        """The raw uint8 sample of a clip of mono int16 at `rate`."""
        return self.sample(self.levels(pcm))

    def levels(self, pcm: np.ndarray) -> np.ndarray:
        """[slices, bands]. Zeros around a clip change nothing, and its ends are held so as not to click."""
        tables, hop = self.tables, self.hop
        nonzero = pcm != 0
        pcm = (
            pcm[nonzero.argmax() : len(pcm) - nonzero[::-1].argmax()]
            if nonzero.any()
            else np.zeros(1, np.int16)
        )
        slices = sliding_window_view(np.pad(pcm, (hop, hop + -len(pcm) % hop), mode="edge"), 2 * hop)[::hop]
        levels = np.empty((len(slices), self.bands), np.int64)
        for start in range(0, len(slices), _BLOCK):
            power = _power(slices[start : start + _BLOCK].astype(np.int64) * tables.window >> 9, tables)
            levels[start : start + _BLOCK] = _level(_band_power(power >> 8, tables, self.bands)).T
        return levels

    def span(self, levels: np.ndarray) -> slice:
        """The slices from the first that is not silent to the last, within reach of the loudest."""
        loudness = levels.max(1)
        loudest = int(loudness.argmax())
        start = max(0, loudest - self.reach)
        loud = np.flatnonzero(loudness[start : loudest + self.reach + 1] + self.silence > loudness[loudest])
        return slice(start + int(loud[0]), start + int(loud[-1]) + 1)

    def sample(self, levels: np.ndarray) -> np.ndarray:
        """Each frame is the mean of its equal share of the span, measured down from the loudest level."""
        kept = levels[self.span(levels)]
        heights = np.maximum(kept - max(kept.max() - self.depth, 0), 0)
        means = heights.repeat(self.frames, axis=0).reshape(self.frames, len(kept), -1).sum(1)
        whole = len(kept) * self.depth
        values = ((means * self.top + whole // 2) // whole).astype(np.uint8)
        return values if self.events else values.T[None]


def _power(slices: np.ndarray, tables: Tables) -> np.ndarray:
    """Four times the squared spectrum [hop, slices], by a complex FFT of the even and odd samples."""
    count, size = len(slices), len(tables.order)
    # With the slices along the last axis, even the shortest butterflies run over whole rows.
    re, im = (np.ascontiguousarray(slices.T[odd::2][tables.order]) for odd in (0, 1))
    cosine, sine = tables.cosine[:, None], tables.sine[:, None]
    for half in 2 ** np.arange(size.bit_length() - 1):
        re, im = re.reshape(-1, 2, half, count), im.reshape(-1, 2, half, count)
        turned = _turn(re[:, 1], im[:, 1], cosine[:: size // half], sine[:: size // half])
        for part, change in zip((re, im), turned, strict=True):
            np.subtract(part[:, 0], change, out=part[:, 1])
            part[:, 0] += change
    re, im, mirror = re.reshape(size, count), im.reshape(size, count), -np.arange(size)
    odd_re, odd_im = _turn(im + im[mirror], re[mirror] - re, cosine, sine)
    return (re + re[mirror] + odd_re) ** 2 + (im - im[mirror] + odd_im) ** 2


def _band_power(power: np.ndarray, tables: Tables, bands: int) -> np.ndarray:
    """[bands, slices], from the power of each bin [hop, slices]."""
    rising, falling = power * tables.rise[:, None], power * (256 - tables.rise[:, None])
    edges = np.searchsorted(tables.band, np.arange(1, bands + 3))
    corners = sliding_window_view(edges, 3).tolist()
    return np.array([rising[low:top].sum(0) + falling[top:high].sum(0) for low, top, high in corners])


def _turn(re: np.ndarray, im: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(re + i im) (cos - i sin)."""
    return (re * cos + im * sin) >> 14, (im * cos - re * sin) >> 14


def _level(power: np.ndarray) -> np.ndarray:
    """4 log2(power / 4), straight between powers of two, and 0 below 4."""
    halvings = np.searchsorted(8 << np.arange(60), power, side="right")
    return np.maximum(4 * halvings + (power >> halvings) - 4, 0)


@cache
def _tables(rate: int, hop: int, bands: int) -> Tables:
    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return np.log1p(np.asarray(hertz) / 700)

    angles, bits = math.pi * np.arange(2 * hop) / hop, hop.bit_length() - 1
    edges = np.linspace(mel(_LOWEST_HERTZ), mel(_HIGHEST_SHARE * rate / 2), bands + 2)
    place = np.interp(mel(np.arange(hop) * rate / 2 / hop), edges, np.arange(bands + 2))
    below, rise = np.divmod(np.rint(256 * place).astype(np.int64), 256)
    return Tables(
        window=np.rint(2**14 * (1 - np.cos(angles))).astype(np.int64),
        cosine=np.rint(2**14 * np.cos(angles[:hop])).astype(np.int64),
        sine=np.rint(2**14 * np.sin(angles[:hop])).astype(np.int64),
        order=np.array([int(f"{index:0{bits}b}"[::-1], 2) for index in range(hop)]),
        band=below + 1,
        rise=rise,
    )
