"""The gradient of a convolution's input, which is dense.

With a stride, an input pixel is reached by only some taps of the kernel. Pixels that share their taps are a phase.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import ndarray

from nmcil.execution.kernels.blocks import copy_lanes, zero_rows
from nmcil.execution.kernels.halves import load
from nmcil.execution.kernels.rows import HELD_PRODUCTS as HELD
from nmcil.execution.kernels.rows import LANES, add_pair_products, add_products
from nmcil.execution.kernels.team import share, shared_kernel

BLOCK = 256  # output pixels at least, in whole images, that share the cost of fetching the weights


class Plan(NamedTuple):
    """For a block of the output's gradient with a border, [images, H', W', outputs]. Rows belong to phases."""

    shape: tuple[int, int, int, int]
    places: ndarray  # [taps * outputs], of the first input channel's weights, with the taps sorted by phase
    offsets: ndarray  # of the values that those weights multiply, from a pixel's origin in the block
    terms: ndarray  # [phases + 1], the bounds of each phase's offsets
    origins: ndarray  # [phases, pixels + HELD]
    pixels: ndarray  # [phases, pixels + HELD], the number of each in the block's input
    counts: ndarray  # [phases], pixels in one image


@functools.lru_cache(256)
def plan(height: int, width: int, channels: int, outputs: int, kernel: int, stride: int) -> Plan:
    pad, (rows, columns) = kernel // 2, (-(-side // stride) for side in (height, width))
    shape = -(-BLOCK // (rows * columns)), rows + 2 * pad, columns + 2 * pad, outputs
    image, y, x = np.indices((shape[0], height, width)).reshape(3, -1)
    down, right = pad - np.indices((kernel, kernel)).reshape(2, -1)
    phases, tap_phases = y % stride * stride + x % stride, -down % stride * stride + -right % stride
    taps = np.argsort(tap_phases, kind="stable")
    shifts = -(-down // stride) * shape[2] + -(-right // stride)
    offsets = (shifts[taps, None] * outputs + np.arange(outputs)).ravel()
    places = (taps[:, None] + np.arange(outputs) * channels * kernel**2).ravel()
    terms = np.searchsorted(tap_phases[taps], np.arange(stride**2 + 1)) * outputs
    counts = np.bincount(phases, minlength=stride**2)
    pixels = np.zeros((stride**2, counts.max() + HELD), np.intp)
    for phase, count in enumerate(counts):
        pixels[phase, :count] = np.flatnonzero(phases == phase)
    origins = ((image * shape[1] + y // stride + pad) * shape[2] + x // stride + pad) * outputs
    return Plan(shape, places, offsets, terms, origins[pixels], pixels, counts // shape[0])


@shared_kernel
def spread(
    grad: ndarray,
    weights: ndarray,
    plan: Plan,
    paired: bool,
    out: ndarray,
    groups: int,
    part: int,
    parts: int,
) -> None:
    """grad [images, H', W' * outputs], through the weights, to out [images, H * W, in].

    If `paired`, each number of `grad` and `weights` holds the bfloat16 of two outputs.
    """
    together, rows, columns, outputs = plan.shape
    (_, pixels, channels), flat, pad = out.shape, out.reshape(-1), (rows - grad.shape[1]) // 2
    block, sums = np.zeros((together, rows, columns * outputs), np.float32), zero_rows(plan.pixels.shape[1])
    start, stop = share(groups, part, parts)
    for first, count in _stretches(len(out), groups, start, stop, together):
        for image in range(count):
            for y in range(grad.shape[1]):
                source, line = grad[first + image, y], block[image, y + pad, pad * outputs :]
                for i in range(len(source)):
                    line[i] = load(source, i)
        for tile in range(len(weights)):
            for phase in range(len(plan.counts)):
                term, terms = plan.terms[phase], plan.terms[phase + 1] - plan.terms[phase]
                origins, offsets, table = plan.origins[phase], plan.offsets[term:], weights[tile, term:]
                targets = plan.pixels[phase, : count * plan.counts[phase]]
                for i in range(0, len(targets), HELD):
                    if paired:
                        add_pair_products(sums, i, block, origins, offsets, terms, table)
                    else:
                        add_products(sums, i, block, origins, offsets, terms, table)
                for i in range(len(targets)):
                    to = (first * pixels + targets[i]) * channels + tile * LANES
                    copy_lanes(flat, to, sums, i * LANES, channels - tile * LANES)
                sums[: (len(targets) + HELD) * LANES] = 0


@njit(cache=True, inline="always")
def _stretches(images: int, groups: int, start: int, stop: int, longest: int) -> list[tuple[int, int]]:
    """The first image and the length of each stretch of images in `lookup`'s groups from `start` to `stop`."""
    return [
        (first, min(longest, origin + stop - first, images - first))
        for origin in range(0, images, groups)
        for first in range(origin + start, min(origin + stop, images), longest)
    ]
