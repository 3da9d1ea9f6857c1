"""A backbone for sensors that stream. Its memory is short, so that a new activity shows soon."""

from export.model import Graph
from nmcil.backbones.builder import Builder

SPACINGS = 1, 2, 3  # steps between a layer's three taps, so that the last layer sees 13 frames


def motion(net: Builder) -> Graph:
    x = net.input
    for spacing in SPACINGS:
        x = net.neurons(net.taps(x, net.settings.width, (0, spacing, 2 * spacing)))
    return net.output(x)
