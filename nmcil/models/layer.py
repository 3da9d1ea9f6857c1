"""Synapses and their batch norm. Activity is [steps, batch, ..., channels]; a static input has one step."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmcil.kernels.conv import SpikeConv
from nmcil.kernels.lif import FusedLif
from nmcil.models.neuron import Neuron
from nmcil.models.norm import Norm
from nmcil.models.rounding import round_to_bits


class Layer(nn.Module):
    """A square convolution padded by kernel // 2, or a dense layer if `kernel` is 0."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, batch_norm: bool) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(
            torch.empty((outputs, inputs, kernel, kernel) if kernel else (outputs, inputs))
        )
        self.norm = Norm(outputs) if batch_norm else None
        self.bias = None if batch_norm else nn.Parameter(torch.zeros(outputs))
        self.bits: int | None = None  # the precision that folded weights are rounded to
        if batch_norm:
            nn.init.kaiming_uniform_(self.weight, a=5**0.5)
        else:
            nn.init.xavier_uniform_(self.weight)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias with the running batch norm folded in."""
        weight: Tensor = self.weight
        if self.norm is None:
            assert self.bias is not None
            bias: Tensor = self.bias
        else:
            scale = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
            weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
            bias = self.norm.bias - self.norm.running_mean * scale
        return (weight if self.bits is None else round_to_bits(weight, self.bits)), bias

    @torch.no_grad()
    def fix_rounding(self) -> None:
        """Makes the rounded weights the layer's own. Batch norm stays, rescaled so that its factor is exactly 1."""
        if self.bits is None:
            return
        weight, bias = self.folded()
        self.weight.copy_(weight)
        self.bits = None
        if norm := self.norm:
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            norm.running_mean *= scale
            norm.running_var *= scale.square()
            norm.weight.copy_((norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(bias + norm.running_mean)

    def currents(self, x: Tensor, sparse: bool) -> Tensor:
        """What the synapses deliver, normalised. `sparse` promises binary spikes on the CPU."""
        if self.norm is not None and self.training:
            weighted = self._weigh(x, self.weight, sparse)
            return self.norm(weighted.flatten(0, -2)).view_as(weighted)
        weight, bias = self.folded()
        return self._weigh(x, weight, sparse) + bias

    def fire(self, x: Tensor, neuron: Neuron, steps: int, shortcut: Tensor | None = None) -> Tensor:
        """The output of the neurons behind these synapses, in plain torch."""
        currents = self.currents(x, sparse=False).float()
        if shortcut is not None:
            currents = currents + shortcut
        return neuron(currents.expand(steps, *currents.shape[1:]))

    def fire_fused(
        self, x: Tensor, neuron: Neuron, steps: int, shortcut: Tensor | None, sparse: bool
    ) -> Tensor:
        """The same spikes from the CPU kernels."""
        constants = neuron.decay, neuron.threshold
        if self.norm is None or not self.training:
            weight, bias = self.folded()
            return FusedLif.apply(
                self._weigh(x, weight, sparse), None, bias, shortcut, None, constants, steps
            )
        weighted = self._weigh(x, self.weight, sparse)
        statistics = self.norm.track(weighted)
        return FusedLif.apply(
            weighted, self.norm.weight, self.norm.bias, shortcut, statistics, constants, steps
        )

    def _weigh(self, x: Tensor, weight: Tensor, sparse: bool) -> Tensor:
        if weight.ndim == 2:
            return functional.linear(x, weight).float()
        images = x.flatten(0, 1)
        if sparse and not torch.is_autocast_enabled("cpu"):  # in bfloat16, dense is as fast
            maps = SpikeConv.apply(images, weight, self.stride)
        else:
            weight = weight.to(memory_format=torch.channels_last)
            maps = functional.conv2d(
                images.permute(0, 3, 1, 2), weight, None, self.stride, weight.shape[-1] // 2
            )
            maps = maps.permute(0, 2, 3, 1).contiguous()
        return maps.unflatten(0, x.shape[:2])
