"""The one neuron, in plain torch. It is the reference for the fused kernels."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Neuron:
    """u = decay * u + x; it fires at u >= threshold, and then u = 0. `relu` is the non-spiking twin."""

    kind: Literal["lif", "relu"] = "lif"
    decay: float = 0.5
    threshold: float = 1.0

    def __call__(self, currents: Tensor) -> Tensor:
        """Currents [steps, ...] to spikes of the same shape, starting from rest."""
        if self.kind == "relu":
            return currents.relu()
        if currents.is_cuda:
            return spikingjelly_lif(currents, self)
        membrane, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            spike, membrane = lif_step(current, membrane, self)
            spikes.append(spike)
        return torch.stack(spikes)


class TriangleSpike(torch.autograd.Function):
    """The step function at zero, with the surrogate gradient max(0, 1 - |x|)."""

    @staticmethod
    def forward(ctx: Any, excess: Tensor) -> Tensor:
        ctx.save_for_backward(excess)
        return (excess >= 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * (1 - ctx.saved_tensors[0].abs()).clamp(min=0)


def lif_step(current: Tensor, membrane: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """One step: the spikes and the membrane after reset. Gradients flow through the reset."""
    membrane = neuron.decay * membrane + current
    spikes = TriangleSpike.apply(membrane - neuron.threshold)
    return spikes, membrane * (1 - spikes)


def spikingjelly_lif(currents: Tensor, neuron: Neuron) -> Tensor:
    """The same neuron through SpikingJelly, which fuses all steps into one kernel on a GPU."""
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
    return node(currents)
