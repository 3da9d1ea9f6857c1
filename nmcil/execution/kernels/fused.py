"""Batch norm, the shortcut's sum and the neuron over all time steps, in one pass each way.

Membranes are never stored: the backward pass recomputes them, which is cheaper than a trip to memory. Arrays are
float32 or bfloat16; the arithmetic is float32 either way.
"""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from export.model import Neuron
from nmcil.execution.kernels import general, simple
from nmcil.execution.kernels.affine import Statistics, flat, per_channel, tile_length, tiled
from nmcil.execution.kernels.halves import as_array
from nmcil.execution.kernels.parts import part_count


@functools.lru_cache(64)
def _kernels(neuron: Neuron) -> tuple[Any, ndarray]:
    """The module with this neuron's kernels, and the constants that they take."""
    floor = -np.inf if neuron.floor is None else neuron.floor
    rest = neuron.drop, neuron.max_spikes, neuron.synaptic_decay, floor
    return simple if neuron.simple else general, np.array([neuron.decay, neuron.threshold, *rest], np.float32)


class FusedNeuron(torch.autograd.Function):
    """Spikes [steps, ..., channels] for the current `(x - mean) / std * gain + bias + shortcut`.

    x and the shortcut are [steps, ...], or [1, ...] for a static input. Without `statistics` and `gain`, the
    current is `x + bias + shortcut`.
    """

    @staticmethod
    @np.errstate(all="ignore")  # a diverging run gets one clear message, from its loss
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor,
        shortcut: Tensor | None,
        statistics: Statistics | None,
        neuron: Neuron,
        steps: int,
    ) -> Tensor:
        shortcut = x.new_empty(0, 0) if shortcut is None else shortcut.to(x.dtype)
        ctx.save_for_backward(x, shortcut)
        if statistics is None or gain is None:
            ctx.scale, shift = np.ones(len(bias), np.float32), as_array(bias)
        else:
            ctx.scale, shift = statistics.factors(gain, bias)
        ctx.statistics, ctx.affine = statistics, tiled(ctx.scale, shift)
        ctx.kernels, ctx.neuron = _kernels(neuron)
        spikes = x.new_empty(steps, *x.shape[1:])
        ctx.kernels.fire(
            part_count(spikes.numel()), flat(x), flat(shortcut), ctx.affine, ctx.neuron, flat(spikes)
        )
        return spikes

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, spike_grad: Tensor) -> tuple[Tensor | None, ...]:
        x, shortcut = ctx.saved_tensors
        channels, parts = x.shape[-1], part_count(2 * spike_grad.numel())
        current_grad = x_grad = x.new_empty(x.shape)
        sums = np.zeros((parts, 2, tile_length(channels)), np.float32)
        arrays = flat(x), flat(shortcut), ctx.affine, ctx.neuron, flat(spike_grad), flat(current_grad), sums
        ctx.kernels.fire_backward(parts, *arrays)
        sums, gain_grad = per_channel(sums, channels), None
        if ctx.statistics is not None:
            x_grad = x.new_empty(x.shape) if len(shortcut) else current_grad
            gain_grad = ctx.statistics.backward(current_grad, x, ctx.scale, sums, x_grad)
        shortcut_grad = current_grad if len(shortcut) else None
        bias_grad = torch.from_numpy(sums[0].astype(np.float32))
        return x_grad, gain_grad, bias_grad, shortcut_grad, None, None, None
