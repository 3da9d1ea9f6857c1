"""A convolution of binary spikes whose output and weight gradient cost work only where a spike is.

An image's spikes are listed in memory order, so those under one row of the kernel are a stretch of the list,
and a spike's position, less the stretch's origin, is the row of weights that it selects. Only the input's
gradient, which is dense, is left to torch.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from nmcil.kernels.rows import LANES, gather_rows, list_eight, scatter_rows
from nmcil.kernels.threads import thread_count

SET_BITS = np.array([sorted(range(8), key=lambda bit: not mask >> bit & 1) for mask in range(256)], np.uint32)


@njit(cache=True)
def _list_spikes(image: ndarray, channels: int, events: ndarray, bounds: ndarray) -> None:
    """The positions of pixel p's spikes in the flat image go to events[bounds[p] : bounds[p + 1]]."""
    count, bounds[0] = 0, 0
    for pixel in range(len(bounds) - 1):
        at, end = pixel * channels, (pixel + 1) * channels
        while at + 8 <= end:
            count = list_eight(image, at, SET_BITS, events, count)
            at += 8
        for position in range(at, end):
            # Writing always and advancing sometimes avoids a branch that no predictor can learn.
            events[np.uint64(count)] = position
            count += image[np.uint64(position)] != 0
        bounds[pixel + 1] = count


@njit(cache=True, parallel=True)
def _walk(spikes: ndarray, tables: ndarray, maps: ndarray, stride: int, forward: bool, parts: int) -> None:
    """Forward, fills `maps` from the weights in tables[0]; backward, adds `maps` into each part's table.

    spikes [images, H, W, in] as int32 bits, maps [images, H', W', out], tables [parts, tiles, k, k * in, lanes].
    """
    images, height, width, channels = spikes.shape
    _, rows, columns, outputs = maps.shape
    _, tiles, kernel, span, lanes = tables.shape
    pad = kernel // 2
    for part in prange(parts):
        events = np.empty(height * width * channels + 8, np.uint32)
        bounds = np.empty(height * width + 1, np.int64)
        table = tables[0] if forward else tables[part]
        for image in range(images * part // parts, images * (part + 1) // parts):
            _list_spikes(spikes[image].reshape(-1), channels, events, bounds)
            out = maps[image].reshape(-1)
            if forward:
                for i in range(len(out)):
                    out[i] = 0
            for tile in range(tiles):
                for tap in range(kernel):
                    for row in range(rows):
                        y = row * stride + tap - pad
                        if not 0 <= y < height:
                            continue
                        for column in range(columns):
                            x = column * stride - pad
                            start = bounds[np.uint64(y * width + max(x, 0))]
                            stop = bounds[np.uint64(y * width + min(x + kernel, width))]
                            at = (row * columns + column) * outputs + tile * lanes
                            origin = (tile * kernel + tap) * span - (y * width + x) * channels
                            if forward:
                                gather_rows(out, at, table, origin, events, start, stop, lanes)
                            else:
                                scatter_rows(out, at, table, origin, events, start, stop, lanes)


def _tiling(outputs: int) -> tuple[int, int]:
    """The output channels rounded up to whole rows, and the lanes of a row."""
    padded = -(-outputs // LANES[-1]) * LANES[-1]
    return padded, next(lanes for lanes in LANES if padded % lanes == 0)


def _bits(spikes: Tensor) -> ndarray:
    return spikes.detach().contiguous().numpy().view(np.int32)


class SpikeConv(torch.autograd.Function):
    """spikes [images, H, W, in] and weight [out, in, k, k] to [images, H', W', out], padded by k // 2."""

    @staticmethod
    def forward(ctx: Any, spikes: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(spikes, weight)
        ctx.stride = stride
        ctx.dense_type = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        outputs, channels, kernel, _ = weight.shape
        padded, lanes = _tiling(outputs)
        table = functional.pad(weight.detach().permute(2, 3, 1, 0), (0, padded - outputs))
        table = table.reshape(1, kernel, kernel * channels, -1, lanes).permute(0, 3, 1, 2, 4).contiguous()
        images, height, width, _ = spikes.shape
        maps = spikes.new_empty(images, -(-height // stride), -(-width // stride), padded)
        _walk(_bits(spikes), table.numpy(), maps.numpy(), stride, True, thread_count())
        return maps[..., :outputs].contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        spikes, weight = ctx.saved_tensors
        outputs, channels, kernel, _ = weight.shape
        (padded, lanes), parts = _tiling(outputs), thread_count()
        maps = (functional.pad(grad, (0, padded - outputs)) if padded > outputs else grad).contiguous()
        tables = grad.new_zeros(parts, padded // lanes, kernel, kernel * channels, lanes)
        _walk(_bits(spikes), tables.numpy(), maps.numpy(), ctx.stride, False, parts)
        weight_grad = tables.sum(0).permute(0, 3, 1, 2).reshape(padded, kernel, kernel, channels)
        spike_grad = None
        if ctx.needs_input_grad[0]:
            spike_grad = _input_grad(grad.to(ctx.dense_type), weight.to(ctx.dense_type), spikes, ctx.stride)
        return spike_grad, weight_grad[:outputs].permute(0, 3, 1, 2), None


def _input_grad(grad: Tensor, weight: Tensor, spikes: Tensor, stride: int) -> Tensor:
    pad = weight.shape[-1] // 2
    spare = [(size - 1) % stride for size in spikes.shape[1:3]]
    result = functional.conv_transpose2d(grad.permute(0, 3, 1, 2), weight, None, stride, pad, spare)
    return result.permute(0, 2, 3, 1).float()
