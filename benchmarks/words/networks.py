"""The backbone as plain convolutions, which train fastest, and the network of phones that it is trained against."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.words.corpus import Text
from benchmarks.words.scenes import BANDS
from export.model.front_end import DEPTH

# Each layer's neurons, taps, and the steps between its taps.
LAYERS = (96, 4, 1), (96, 3, 2), (96, 3, 3), (96, 3, 4), (128, 3, 5)
MAX_SPIKES = 15
DIMENSIONS = 64


class Spikes(torch.autograd.Function):
    """The nearest count, with the gradient of a clipped line."""

    @staticmethod
    def forward(context, drive: Tensor) -> Tensor:
        context.save_for_backward(drive)
        return drive.clamp(0, MAX_SPIKES).round_()

    @staticmethod
    def backward(context, gradient: Tensor) -> Tensor:
        return torch.ops.aten.hardtanh_backward(gradient, *context.saved_tensors, 0, MAX_SPIKES)


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        inputs = [BANDS, *(neurons for neurons, _, _ in LAYERS)]
        shapes = [(neurons, taps * size) for (neurons, taps, _), size in zip(LAYERS, inputs, strict=False)]
        # A row has the oldest tap first.
        self.weights = nn.ParameterList(torch.randn(shape) / shape[1] ** 0.5 for shape in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm2d(neurons, momentum=0.03) for neurons in inputs[1:])
        for norm in self.norms:
            nn.init.constant_(norm.weight, 2.5)
            nn.init.constant_(norm.bias, -1)
        self.projection = nn.Parameter(torch.randn(DIMENSIONS, inputs[-1]) / inputs[-1] ** 0.5)

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Each layer's spikes [steps, neurons], for one stream [steps, bands] that follows silence."""
        x = functional.pad(frames / DEPTH, (0, 0, sum((taps - 1) * gap for _, taps, gap in LAYERS), 0))
        layers = []
        for weight, norm, (neurons, taps, gap) in zip(self.weights, self.norms, LAYERS, strict=True):
            kernel = weight.to(x.dtype).view(neurons, 1, taps, -1).permute(0, 3, 1, 2)
            drive = functional.conv2d(x[None, None].permute(0, 3, 1, 2), kernel, dilation=(1, gap))
            x = Spikes.apply(norm(drive)).permute(0, 2, 3, 1).reshape(-1, neurons)
            layers.append(x)
        return layers

    @torch.no_grad()
    def folded(self) -> list[tuple[np.ndarray, np.ndarray, int]]:
        """Each layer's weights [taps, neurons, inputs] from the newest tap on, its bias, and the gap of its taps."""
        layers = []
        for weight, norm, (neurons, taps, gap) in zip(self.weights, self.norms, LAYERS, strict=True):
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            bias = norm.bias - gain * norm.running_mean + 0.5  # a neuron rounds down
            layers.append(((weight * gain[:, None]).view(neurons, taps, -1).transpose(0, 1).flip(0).numpy(), bias.numpy(), gap))
        return layers


class Spelling(nn.Module):
    """Where a text should lie. Like the backbone, it sums features of each sound and its neighbours."""

    def __init__(self, symbols: int, width: int = 256, context: int = 5) -> None:
        super().__init__()
        self.symbols, self.context = symbols, context
        self.table = nn.EmbeddingBag(context * symbols, width, mode="sum")
        nn.init.normal_(self.table.weight, 0, 0.15)
        self.projection = nn.Linear(width, DIMENSIONS)

    def forward(self, texts: Sequence[Text]) -> Tensor:
        edge = (0,) * (self.context // 2)
        row = torch.tensor([symbol for text in texts for symbol in (*edge, *text)] + [*edge])
        near = row.unfold(0, self.context, 1)
        near = near[near[:, len(edge)] > 0] + self.symbols * torch.arange(self.context)
        owners = torch.repeat_interleave(torch.tensor([len(text) for text in texts]))
        features = (self.table(near) - 0.2).relu()
        return self.projection(features.new_zeros(len(texts), features.shape[1]).index_add(0, owners, features))
