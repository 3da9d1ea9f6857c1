"""The baseline: dynamic time warping of each taught recording along the stream, on 12 cepstra."""

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct, rfft
from scipy.ndimage import minimum_filter1d

from export.model.mel import mel_tables

RATE, HOP, SLICE, BANDS = 16000, 320, 512, 32


def _filters():
    tables, filters = mel_tables(RATE, BANDS, 60), np.zeros((SLICE // 2, BANDS + 3), np.float32)
    bins = np.arange(SLICE // 2)
    filters[bins, tables.band], filters[bins, tables.band - 1] = tables.rise, 256 - tables.rise
    return filters[:, 1 : BANDS + 1]


def cepstra(pcm):
    """[frames, 12] of unit length, which no gain changes, and each frame's level in decibels."""
    slices, window = sliding_window_view(pcm, SLICE)[::HOP], np.hanning(SLICE).astype(np.float32)
    blocks = np.array_split(slices, len(slices) // 4096 + 1)
    power = np.concatenate([abs(rfft(block * window)[:, :-1]) ** 2 @ _filters() for block in blocks]) + 1e6
    values = dct(np.log(power), norm="ortho")[:, 1:13] * np.sin(np.pi * np.arange(1, 13) / 22)
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-6), 10 * np.log10(power.sum(1))


def template(pcm):
    """A recording's cepstra, without the quiet at its ends."""
    values, level = cepstra(pcm)
    loud = np.flatnonzero(
        level > max(level.max() - 30, np.percentile(level, 10) + 6).clip(max=level.max() - 6)
    )
    return values[loud[0] : loud[-1] + 1]


@numba.njit(fastmath=True)
def _warp(distances):
    """The mean distance of the best match that ends at each frame, at half to twice the template's speed."""
    rows, frames = distances.shape
    before, last = np.zeros(frames, np.float32), distances[0].copy()
    for row in range(1, rows):
        now = np.full(frames, 1e6, np.float32)
        for frame in range(2, frames):
            skipped = before[frame - 1] + distances[row - 1, frame]
            now[frame] = distances[row, frame] + min(last[frame - 1], last[frame - 2], skipped)
        before, last = last, now
    return last / rows


def candidates(templates, stream):
    """Rows of the class, the time in seconds and the distance: the best match within each second.

    `templates` has a list for each class, whose distances are averaged. `stream` holds cepstra.
    """
    costs = np.array(
        [
            np.mean([minimum_filter1d(_warp(1 - np.float32(each @ stream.T)), 9) for each in own], axis=0)
            for own in templates
        ]
    )
    best = costs.min(0) + 1e-9 * np.arange(len(stream)) / len(stream)  # which breaks ties
    frames = np.flatnonzero(best == minimum_filter1d(best, 2 * RATE // HOP - 19))
    return np.column_stack([costs.argmin(0)[frames], frames * HOP / RATE, best[frames]])
