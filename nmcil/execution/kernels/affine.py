"""Batch norm's sums and its passes over a layer's activity, [steps, ..., channels].

Per-channel factors are repeated to a tile's length, so that every inner loop vectorises.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from nmcil.execution.kernels.halves import as_array, load, store
from nmcil.execution.kernels.parts import part_count
from nmcil.execution.kernels.team import shared_kernel
from nmcil.execution.kernels.tiles import TILE, tiles


class Statistics(NamedTuple):
    """A batch's own, for each channel. Gradients flow through them."""

    mean: ndarray
    std: ndarray

    def factors(self, gain: Tensor, bias: Tensor) -> tuple[ndarray, ndarray]:
        """The scale and shift that make `(x - mean) / std * gain + bias`."""
        scale = as_array(gain) / self.std
        return scale, as_array(bias) - self.mean * scale

    def backward(self, grad: Tensor, x: Tensor, scale: ndarray, sums: ndarray, out: Tensor) -> Tensor:
        """Fills `out` with x's gradient, and returns the gain's. `sums` are those of grad and of grad * x."""
        (total, weighted), count = sums, x.numel() // len(scale)
        centred = (weighted - self.mean * total) / self.std
        slope = -scale * centred / (self.std * count)
        combine(grad, x, tiled(scale, slope, -scale * total / count - slope * self.mean), out)
        return torch.from_numpy(centred.astype(np.float32))


class Normalise(torch.autograd.Function):
    """Batch norm in training, where no neuron follows at once."""

    @staticmethod
    @np.errstate(all="ignore")  # a diverging run gets one clear message, from its loss
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, statistics: Statistics) -> Tensor:
        ctx.save_for_backward(x)
        ctx.statistics, (ctx.scale, shift) = statistics, statistics.factors(gain, bias)
        return combine(x, x, tiled(ctx.scale, np.zeros_like(shift), shift), x.new_empty(x.shape))

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,), x_grad = ctx.saved_tensors, grad.new_empty(grad.shape)
        sums = _channel_sums(grad, x)
        gain_grad = ctx.statistics.backward(grad, x, ctx.scale, sums, x_grad)
        return x_grad, gain_grad, torch.from_numpy(sums[0].astype(np.float32)), None


class Fork(torch.autograd.Function):
    """The same values for two receivers. Our threads add up their gradients, which torch would do on one."""

    _ADDITION = np.repeat(np.array([[1], [1], [0]], np.float32), TILE, axis=1)

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        return combine(first, second, Fork._ADDITION, first.new_empty(first.shape))


def moments(x: Tensor) -> tuple[ndarray, ndarray]:
    """The mean and the biased variance of each channel."""
    mean, square = _channel_sums(x, x) / (x.numel() // x.shape[-1])
    return mean.astype(np.float32), np.maximum(square - mean**2, 0).astype(np.float32)


def combine(x: Tensor, y: Tensor, factors: ndarray, out: Tensor) -> Tensor:
    """out = a * x + b * y + c, for the three rows of `factors`. `out` may be x."""
    _combine(part_count(x.numel()), flat(x), flat(y), factors, flat(out))
    return out


def flat(tensor: Tensor) -> ndarray:
    """[steps, values]"""
    return as_array(tensor).reshape(len(tensor), tensor.shape[1:].numel())


def tile_length(channels: int) -> int:
    return max(1, TILE // channels) * channels


def tiled(*rows: ndarray) -> ndarray:
    repeated = np.empty((len(rows), tile_length(len(rows[0]))), np.float32)
    repeated.reshape(len(rows), -1, len(rows[0]))[:] = np.array(rows)[:, None]
    return repeated


def per_channel(sums: ndarray, channels: int) -> ndarray:
    """[parts, rows, tile] to [rows, channels]."""
    return np.add.reduce(np.add.reduce(sums, 0, np.float64).reshape(sums.shape[1], -1, channels), 1)


def _channel_sums(x: Tensor, y: Tensor) -> ndarray:
    """Those of x and of x * y."""
    sums = np.zeros((part_count(x.numel()), 2, tile_length(x.shape[-1])))
    _sum_products(len(sums), flat(x), flat(y), sums)
    return per_channel(sums, x.shape[-1])


@shared_kernel
def _sum_products(x: ndarray, y: ndarray, sums: ndarray, part: int, parts: int) -> None:
    tile = sums.shape[2]
    first, second = sums[part, 0], sums[part, 1]
    for step in range(len(x)):
        for start in tiles(x.shape[1], tile, part, parts):
            values, factors = x[step, start : start + tile], y[step, start : start + tile]
            for i in range(len(values)):
                value = np.float64(load(values, i))
                first[i] += value
                second[i] += value * load(factors, i)


@shared_kernel
def _combine(x: ndarray, y: ndarray, factors: ndarray, out: ndarray, part: int, parts: int) -> None:
    a, b, c = factors[0], factors[1], factors[2]
    tile = len(a)
    mixed = np.empty(tile, np.float32)  # `out` may be x, which would stop vectorisation
    for step in range(len(x)):
        for start in tiles(x.shape[1], tile, part, parts):
            first, second = x[step, start : start + tile], y[step, start : start + tile]
            for i in range(len(first)):
                mixed[i] = a[i] * load(first, i) + b[i] * load(second, i) + c[i]
            result = out[step, start : start + tile]
            for i in range(len(first)):
                store(result, i, mixed[i])
