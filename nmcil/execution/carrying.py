"""Training for a chip that never resets: a sample starts from the membranes that another one has left."""

import torch
from torch import Tensor

from export.model import Neuron, Synapses
from nmcil.execution.layer import Layer
from nmcil.execution.neuron import neuron_step

AT_REST = 8  # one sample in so many still starts from rest, as the first after power-up does


class CarryingLayer(Layer):
    """Synapses before a `neuron` that does not leak, so that a first step's current can stand for its membrane."""

    def __init__(self, synapses: Synapses, neuron: Neuron) -> None:
        super().__init__(synapses)
        self.neuron = neuron

    def _weighted_sum(self, x: Tensor, weight: Tensor, binary: bool) -> Tensor:
        currents = super()._weighted_sum(x, weight, binary)
        if self.training:
            left = self._last_membranes(currents).roll(1, 0)
            left[::AT_REST] = 0
            currents = torch.cat([currents[:1] + left.to(currents.dtype), currents[1:]])
        return currents

    @torch.no_grad()
    def _last_membranes(self, currents: Tensor) -> Tensor:
        filtered = membrane = torch.zeros_like(currents[0], dtype=torch.float32)
        for current in currents:
            _, filtered, membrane = neuron_step(self.neuron, current, filtered, membrane)
        return membrane
