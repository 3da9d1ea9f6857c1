"""A convolution of binary spikes, and its weights' gradient, without multiplications.

Four spikes make a code, and a table holds the sum of the four rows that they choose from, for each of the 16 codes.
One addition then does the work of four, with no branch that depends on the spikes. Forward, the spikes are those of
four channels and the rows are weights. Backward, they are those of four images and the rows are the output's gradient.

A word holds the spikes of four images in four channels, as one code for each image or one for each channel. Words
are [groups, H, W, channels / 4] with a border. A pixel's window is words[group].flat[origins[pixel] + offsets[:-1]].
Group g has the images g, g + groups, and so on. With four steps those are one sample's, so that a thread keeps to the
samples whose neurons it runs.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from nmcil.execution.kernels.blocks import copy_lanes, zero_rows
from nmcil.execution.kernels.rows import CODES, GROUP, LANES, add_entries, add_rows
from nmcil.execution.kernels.rows import HELD_ENTRIES as HELD
from nmcil.execution.kernels.team import share, shared_kernel

BLOCK = 252  # windows that share the cost of a table. It is even, and a multiple of TABLES.
TABLES = 18  # at a time, of 1 kB each, so that they stay in the first cache


@shared_kernel
def encode(spikes: ndarray, by_channel: ndarray, by_image: ndarray, part: int, parts: int) -> None:
    """From spikes [images, H, W * channels]."""
    height, border = spikes.shape[1], (by_image.shape[1] - spikes.shape[1]) // 2
    for group in range(*share(len(by_image), part, parts)):
        words, turned = by_channel[group].reshape(-1), by_image[group].reshape(-1)
        codes = words.view(np.uint8)
        for place, image in enumerate(range(group, len(spikes), len(by_image))):
            bit = np.uint8(LANES << place)
            for y in range(height):
                line = spikes[image, y]
                out = codes[(y + border) * by_image.strides[1] + border * by_image.strides[2] :]
                for i in range(len(line)):
                    out[i] |= bit if line[i] else np.uint8(0)
        for i in range(len(words)):
            word = np.uint32(0)
            for image in range(GROUP):  # the product brings one bit of each byte together in the top four
                bits = np.uint32(words[i] >> (GROUP + image) & 0x01010101)
                word = np.uint32(word | np.uint32(bits * 0x10204080) >> 28 << (8 * image + GROUP))
            turned[i] = word


@shared_kernel
def weigh(
    by_image: ndarray,
    origins: ndarray,
    offsets: ndarray,
    weights: ndarray,
    maps: ndarray,
    part: int,
    parts: int,
) -> None:
    """Fills maps [images, pixels, outputs] from weights [tiles, offsets * GROUP, LANES]."""
    (images, pixels, outputs), flat = maps.shape, maps.reshape(-1)
    sums, tables, starts = zero_rows(BLOCK * GROUP), zero_rows(TABLES * CODES), np.zeros(BLOCK, np.intp)
    start, stop = share(len(by_image), part, parts)
    for first in range(start * pixels, stop * pixels, BLOCK):
        count = min(BLOCK, stop * pixels - first)
        _locate(by_image, origins, first, count, starts)
        for tile in range(len(weights)):
            for k in range(0, len(offsets) - 1, TABLES):
                terms = min(TABLES, len(offsets) - 1 - k)
                _fill(tables, weights[tile, k * GROUP :], terms)
                for row in range(0, count * GROUP, HELD):
                    add_entries(sums, row, by_image, starts, offsets[k:], terms, tables)
            for place in range(GROUP):
                own = place * len(by_image) * pixels + first
                for i in range(min(count, images * pixels - own)):
                    to = (own + i) * outputs + tile * LANES
                    copy_lanes(flat, to, sums, (i * GROUP + place) * LANES, outputs - tile * LANES)
            sums[: (count + 1) * GROUP * LANES] = 0


@shared_kernel
def weigh_backward(
    by_channel: ndarray,
    origins: ndarray,
    offsets: ndarray,
    grad: ndarray,
    totals: ndarray,
    part: int,
    parts: int,
) -> None:
    """Adds the gradient for grad [images, pixels, outputs] to totals [parts, tiles, offsets * GROUP, LANES]."""
    (images, pixels, outputs), flat = grad.shape, grad.reshape(-1)
    rows, tables, starts = zero_rows(TABLES * GROUP), zero_rows(TABLES * CODES), np.zeros(BLOCK, np.intp)
    start, stop = share(len(by_channel), part, parts)
    for first in range(start * pixels, stop * pixels, BLOCK):
        count = min(BLOCK, stop * pixels - first)
        _locate(by_channel, origins, first, count, starts)
        for tile in range(totals.shape[1]):
            sums = totals[part, tile]
            for k in range(0, count, TABLES):
                terms = min(TABLES, count - k)
                for place in range(GROUP):
                    own = place * len(by_channel) * pixels + first + k
                    for i in range(min(terms, images * pixels - own)):
                        at = (own + i) * outputs + tile * LANES
                        copy_lanes(rows, (i * GROUP + place) * LANES, flat, at, outputs - tile * LANES)
                _fill(tables, rows.reshape(-1, LANES), terms)
                for row in range(0, (len(offsets) - 1) * GROUP, HELD):
                    add_entries(sums, row, by_channel, offsets, starts[k:], terms, tables)


@njit(cache=True)
def _locate(words: ndarray, origins: ndarray, first: int, count: int, out: ndarray) -> None:
    """Where `count` windows start in the flat `words`, from the `first` on."""
    (group, pixel), size = divmod(first, len(origins)), words[0].size
    for i in range(count):
        out[i] = group * size + origins[pixel]
        group, pixel = (group + 1, 0) if pixel + 1 == len(origins) else (group, pixel + 1)


@njit(cache=True)
def _fill(tables: ndarray, rows: ndarray, count: int) -> None:
    """A code's entry is that of the code without its highest bit, plus that bit's row."""
    for table in range(count):
        for bit in range(GROUP):
            for code in range(1 << bit):
                without = (table * CODES + code) * LANES
                add_rows(tables, without + (LANES << bit), without, rows, (table * GROUP + bit) * LANES)
