"""A backbone whose memory is its loops and its neurons' own time constants."""

import torch

from export.model import Graph
from nmcil.backbones.builder import Builder

LAYERS = 3


def recurrent(net: Builder) -> Graph:
    """Dense layers that also take their own spikes of the last step. Each neuron learns both of its decays."""
    x, width = net.input, net.settings.width
    for _ in range(LAYERS):
        forward = net.dense(x, width)
        earlier = net.open_loop(forward)
        current = net.sum(forward, net.dense(earlier, width, norm=False, bias=False))
        decay, synaptic_decay = torch.empty(width).uniform_(0.5, 0.9), torch.empty(width).uniform_(0.1, 0.5)
        x = net.neurons(current, decay=decay, synaptic_decay=synaptic_decay)
        net.close_loop(earlier, x)
    return net.output(x)
