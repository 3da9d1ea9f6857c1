"""A backbone for sensors that stream.

It has one layer. Deeper ones are hardly more accurate, and drop what would tell a new activity from the trained ones.
"""

from export.model import Graph
from nmcil.backbones.builder import Builder

DELAYS = 0, 1, 2, 3, 5, 7


def motion(net: Builder) -> Graph:
    return net.output(net.neurons(net.taps(net.input, net.settings.width, DELAYS)))
