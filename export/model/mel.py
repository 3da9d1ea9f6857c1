"""A log-mel spectrum in integers. The C export repeats each step bit for bit.

A level is 4 log2 of a power, so one level is 0.75 dB, and a sine at full scale has about 220.
"""

import math
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SampleRate = Literal[8000, 16000]
SLICE_SECONDS = 0.032
_HIGHEST_SHARE = 0.95  # of the Nyquist frequency, above which resamplers differ
_BLOCK = 256  # slices transformed at once, which fit the processor's cache


class Tables(NamedTuple):
    """The constants of a front end. Bin k gives `rise[k]` / 256 of its power to band `band[k]`, and the
    rest to the band below. Bands count from 1; those numbered 0 and above the last are thrown away.
    """

    window: np.ndarray  # [2 * bins], times 2**15
    cosine: np.ndarray  # [bins], of pi * k / bins, times 2**14
    sine: np.ndarray
    order: np.ndarray  # [bins], each index with its bits reversed
    band: np.ndarray  # [bins]
    rise: np.ndarray  # [bins]

    def edges(self, bands: int) -> np.ndarray:
        """[bands + 2]: the first bin that rises into each band, into the one above the last, and beyond."""
        return np.searchsorted(self.band, np.arange(1, bands + 3))


def mel_levels(slices: np.ndarray, tables: Tables, bands: int) -> np.ndarray:
    """[slices, bands], from slices of int16 PCM [slices, 2 * bins]."""
    levels = np.empty((len(slices), bands), np.int64)
    for start in range(0, len(slices), _BLOCK):
        power = _power(slices[start : start + _BLOCK].astype(np.int64) * tables.window >> 9, tables)
        levels[start : start + _BLOCK] = _level(_band_power(power >> 8, tables, bands)).T
    return levels


def _power(slices: np.ndarray, tables: Tables) -> np.ndarray:
    """Four times the squared spectrum [bins, slices], by a complex FFT of the even and odd samples."""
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
    """[bands, slices], from the power of each bin [bins, slices]."""
    rising, falling = power * tables.rise[:, None], power * (256 - tables.rise[:, None])
    corners = sliding_window_view(tables.edges(bands), 3).tolist()
    return np.array([rising[low:top].sum(0) + falling[top:high].sum(0) for low, top, high in corners])


def _turn(re: np.ndarray, im: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(re + i im) (cos - i sin)."""
    return (re * cos + im * sin) >> 14, (im * cos - re * sin) >> 14


def _level(power: np.ndarray) -> np.ndarray:
    """4 log2(power / 4), straight between powers of two, and 0 below 4."""
    halvings = np.searchsorted(8 << np.arange(60), power, side="right")
    return np.maximum(4 * halvings + (power >> halvings) - 4, 0)


@cache
def mel_tables(rate: int, bands: int, lowest_hertz: int) -> Tables:
    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return np.log1p(np.asarray(hertz) / 700)

    bins = round(rate * SLICE_SECONDS / 2)
    angles, bits = math.pi * np.arange(2 * bins) / bins, bins.bit_length() - 1
    edges = np.linspace(mel(lowest_hertz), mel(_HIGHEST_SHARE * rate / 2), bands + 2)
    place = np.interp(mel(np.arange(bins) * rate / 2 / bins), edges, np.arange(bands + 2))
    below, rise = np.divmod(np.rint(256 * place).astype(np.int64), 256)
    return Tables(
        window=np.rint(2**14 * (1 - np.cos(angles))).astype(np.int64),
        cosine=np.rint(2**14 * np.cos(angles[:bins])).astype(np.int64),
        sine=np.rint(2**14 * np.sin(angles[:bins])).astype(np.int64),
        order=np.array([int(f"{index:0{bits}b}"[::-1], 2) for index in range(bins)]),
        band=below + 1,
        rise=rise,
    )
