"""Changing the rate of a signal that comes in pieces.

The result is that of `scipy.signal.resample_poly` with `padtype="mean"`, on which stored networks were
trained. SciPy's own loop takes several times as long.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_REACH = 10  # of the filter to each side, in samples at the lower rate


def resampled(pieces: Iterator[np.ndarray], own_rate: int, rate: int) -> Iterator[np.ndarray]:
    """Each piece is filtered with a margin of its neighbours, so that no seam is heard."""
    if own_rate == rate:
        yield from pieces
        return
    common = math.gcd(rate, own_rate)
    up, down = rate // common, own_rate // common
    margin = math.ceil(_REACH / min(up, down))  # in periods of `down` samples, each of which gives `up`
    held, done = next(pieces), 0  # `done` periods at the start of `held` have been given out
    for piece in pieces:
        whole = len(held) // down - margin
        if whole > margin:
            yield _resample(held, up, down)[done * up : whole * up]
            held, done = held[(whole - margin) * down :], margin
        held = np.concatenate([held, piece])
    yield _resample(held, up, down)[done * up :]


def _resample(x: np.ndarray, up: int, down: int) -> np.ndarray:
    """Outputs that are `up` apart meet the same taps of the filter, so each such set is one product."""
    phases, mean = _phases(up, down), x.mean()
    taps = phases.shape[1]
    padded = np.zeros(len(x) + taps + 1)
    np.subtract(x, mean, out=padded[taps // 2 :][: len(x)])
    windows = sliding_window_view(padded, taps)
    out = np.empty(-(-len(x) * up // down))
    repeats = -(-taps // down)  # BLAS needs rows that do not overlap
    for i in range(min(up * repeats, len(out))):
        start, phase = divmod(i * down, up)
        alike = out[i :: up * repeats]
        alike[:] = windows[start :: down * repeats][: len(alike)] @ phases[phase]
    return out + mean


@lru_cache(maxsize=4)
def _phases(up: int, down: int) -> np.ndarray:
    """[up, taps] of a sinc under a Kaiser window. Row p is centred p / up of a sample after its middle tap."""
    period = max(up, down)
    half, side = _REACH * period, -(-_REACH * period // up)
    low_pass = np.sinc(np.arange(-half, half + 1) / period) * np.kaiser(2 * half + 1, 5.0)
    padded = np.pad(low_pass * up / low_pass.sum(), (side * up - half, (side + 1) * up - half - 1))
    return np.ascontiguousarray(padded.reshape(-1, up)[::-1].T)
