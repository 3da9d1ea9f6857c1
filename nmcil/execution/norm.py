"""Batch norm over steps, batch and map together."""

import numpy as np
import torch
from torch import Tensor, nn

from export.model import Norm
from nmcil.execution.kernels.affine import Statistics, moments


class BatchNorm(nn.BatchNorm1d):
    """Its running statistics are a plain average of the first ten batches. Otherwise a task of a few batches
    would leave them near their arbitrary start, and the network silent in eval mode.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    settled = False
    keeps_function = False

    def __init__(self, node: Norm) -> None:
        super().__init__(len(node.weight), node.eps)
        self.load_state_dict({name: torch.tensor(getattr(node, name)) for name in self.state_dict()})

    def node(self) -> Norm:
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}
        return Norm(**arrays, eps=self.eps)

    def scale(self) -> Tensor:
        """What eval mode multiplies each channel by."""
        return self.weight / (self.running_var + self.eps).sqrt()

    def restart(self, keep_function: bool) -> None:
        """Makes the next batch's statistics the running ones.

        With `keep_function`, the gain and the bias then move to make up for it, so that the output stays what
        eval mode would have given.
        """
        self.num_batches_tracked.zero_()
        self.settled, self.keeps_function = False, keep_function

    def forward(self, x: Tensor) -> Tensor:
        self._next_momentum(x)
        return super().forward(x)

    @np.errstate(all="ignore")  # a diverging run gets one clear message, from its loss
    def track(self, x: Tensor) -> Statistics:
        """The mean and deviation of x [..., channels], with the running statistics updated as in `forward`."""
        momentum = self._next_momentum(x)
        mean, variance = moments(x)
        count = x.numel() // len(mean)
        for running, new in (
            (self.running_mean, mean),
            (self.running_var, variance * count / max(count - 1, 1)),
        ):
            kept = running.numpy()  # on so few values, numpy is several times as quick
            kept[:] = (1 - momentum) * kept + momentum * new
        self.num_batches_tracked.numpy()[...] += 1
        return Statistics(mean, np.sqrt(variance + self.eps))

    @torch.no_grad()
    def _compensate(self, x: Tensor) -> None:
        variance, mean = torch.var_mean(x.flatten(0, -2).float(), dim=0, correction=0)
        scale = self.scale()
        self.bias.add_(scale * (mean - self.running_mean))
        self.weight.copy_(scale * (variance + self.eps).sqrt())
        self.keeps_function = False

    def _next_momentum(self, x: Tensor) -> float:
        if self.keeps_function:
            self._compensate(x)
        # Reading the count stalls a GPU, so that stops once it no longer matters.
        batches = 10 if self.settled else min(10, int(self.num_batches_tracked) + 1)
        self.settled, self.momentum = batches == 10, 1 / batches
        return self.momentum
