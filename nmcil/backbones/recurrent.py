"""A backbone whose memory is its loops and its neurons' own time constants."""

import torch

from export.model import Dense, Graph
from nmcil.backbones.builder import Builder

LAYERS = 3
LOOP_GAIN = 0.1  # a loop starts weak, so that its layer first follows the input


def recurrent(net: Builder) -> Graph:
    """Dense layers that also take their own spikes of the last step. Each neuron learns both of its decays."""
    x, width = net.frames(), net.settings.width
    for _ in range(LAYERS):
        forward = net.dense(x, width)
        earlier = net.open_loop(forward)
        weight = torch.nn.init.orthogonal_(torch.empty(width, width), LOOP_GAIN)
        current = net.sum(forward, net.add("dense", Dense(weight.numpy()), earlier))
        decay, synaptic_decay = torch.empty(width).uniform_(0.3, 0.9), torch.empty(width).uniform_(0.1, 0.5)
        x = net.neurons(current, decay=decay, synaptic_decay=synaptic_decay)
        net.close_loop(earlier, x)
    return net.output(x)
