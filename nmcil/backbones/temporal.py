"""A backbone for what runs along time: frames that come one a step, or a series [channels, 1, steps]."""

from export.model import Graph
from nmcil.backbones.builder import Builder
from nmcil.backbones.delayed import delayed

FEW_STEPS = 8


def temporal(net: Builder) -> Graph:
    """Convolutions that halve the time axis until little of it is left, and then the mean over that."""
    x, width = net.input, net.settings.width
    if len(net.shape(x)) == 1:  # the same convolutions, for a stream
        return delayed(net, 2 * width)
    if len(net.shape(x)) == 3 and net.shape(x)[1] > 1:  # neighbouring bands share their kernels
        x = net.neurons(net.conv(x, max(width // 2, 1), stride=2))
        x = net.neurons(net.conv(x, width, stride=(2, 1)))
    else:
        x = net.neurons(net.conv(x, width, (1, 5)))
    x = net.neurons(net.conv(x, 2 * width, (net.shape(x)[1], 3), (1, 2), padding=(0, 1)))
    while True:
        x = net.neurons(net.conv(x, 2 * width, (1, 5), (1, 2)))
        if net.shape(x)[2] <= FEW_STEPS:
            return net.output(net.pool(x, "avg"))
