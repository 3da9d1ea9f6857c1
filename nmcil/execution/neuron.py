"""The neuron in plain torch. It is the reference for the fused kernels."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from export.model import Neuron


def fire(neuron: Neuron, currents: Tensor) -> Tensor:
    """Currents [steps, ...] to the neurons' outputs of the same shape, starting from rest."""
    if neuron.kind == "relu":
        return currents.relu()
    if len(currents) == 1 and neuron.spiking:  # with no next step, there is no state to keep
        return SpikeCount.apply(_floored(neuron, currents), neuron.threshold, neuron.max_spikes)
    if currents.is_cuda and neuron.simple and 0 < neuron.decay < 1 and has_fused_kernel(currents.device):
        return spikingjelly_lif(neuron, currents)
    filtered = membrane = torch.zeros_like(currents[0])
    outputs = []
    for current in currents:
        output, filtered, membrane = neuron_step(neuron, current, filtered, membrane)
        outputs.append(output)
    return torch.stack(outputs)


def neuron_step(
    neuron: Neuron, current: Tensor, filtered: Tensor, membrane: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of the rule in `Neuron`: the output, the filtered current, and the membrane after reset.

    Gradients flow through the reset, unless it wipes out several spikes' worth at once.
    """
    filtered = neuron.synaptic_decay * filtered + current if neuron.synaptic_decay else current
    membrane = _floored(neuron, neuron.decay * membrane + filtered)
    if not neuron.spiking:
        return membrane, filtered, membrane
    spikes = SpikeCount.apply(membrane, neuron.threshold, neuron.max_spikes)
    if neuron.drop:
        return spikes, filtered, membrane - spikes * neuron.drop
    return spikes, filtered, membrane * (1 - spikes if neuron.max_spikes == 1 else spikes == 0)


def _floored(neuron: Neuron, membrane: Tensor) -> Tensor:
    return membrane if neuron.floor is None else torch.where(membrane < neuron.floor, neuron.floor, membrane)


class SpikeCount(torch.autograd.Function):
    """clip(floor(u / threshold), 0, most), with a surrogate gradient.

    For one spike that is the triangle max(0, 1 - |u - threshold|). For several, its peak is stretched from the
    first spike's membrane to the last one's, at the staircase's mean slope of 1 / threshold.
    """

    @staticmethod
    def forward(ctx: Any, membrane: Tensor, threshold: float, most: int) -> Tensor:
        ctx.save_for_backward(membrane)
        ctx.threshold, ctx.most = threshold, most
        if most == 1:
            return (membrane >= threshold).to(membrane.dtype)
        # Dividing by a tensor: a GPU would multiply by the rounded reciprocal of a number.
        return (membrane / membrane.new_full((), threshold)).floor_().clamp_(0, most)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (membrane,), threshold = ctx.saved_tensors, ctx.threshold
        if ctx.most == 1:
            return grad * (1 - (membrane - threshold).abs()).clamp(min=0), None, None
        outside = membrane - membrane.clamp(threshold, ctx.most * threshold)
        return grad * (1 - outside.abs()).clamp(min=0) / threshold, None, None


@functools.cache
def has_fused_kernel(device: torch.device) -> bool:
    """Whether SpikingJelly's kernel runs here. It does not on ROCm, or where Triton finds no C compiler."""
    try:
        with torch.enable_grad():
            currents = torch.ones(2, 1, device=device, requires_grad=True)
            spikingjelly_lif(Neuron(), currents).sum().backward()
    except Exception as error:  # Triton's and its compilers' errors share no narrower class
        warnings.warn(f"The fused GPU neuron is not available, so plain torch runs it: {error}", stacklevel=2)
        return False
    return True


def spikingjelly_lif(neuron: Neuron, currents: Tensor) -> Tensor:
    """A simple leaky neuron through SpikingJelly, which fuses all steps into one kernel on a GPU."""
    from spikingjelly.activation_based import surrogate
    from spikingjelly.activation_based.neuron import LIFNode

    # A new node starts from rest, so no membrane outlives the call.
    node = LIFNode(
        tau=1 / (1 - neuron.decay),
        decay_input=False,
        v_threshold=neuron.threshold,
        surrogate_function=surrogate.PiecewiseQuadratic(1.0),
        step_mode="m",
    )
    return node(currents.contiguous())  # a static input has a stride of 0, for which it would compile again
