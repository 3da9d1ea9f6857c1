"""A backbone whose memory is its delays."""

from export.model import Graph
from nmcil.backbones.builder import Builder

TAPS = 4
SPACINGS = 1, 2, 3, 4  # steps between a layer's taps, so that the last layer sees 31 frames


def delayed(net: Builder, width: int | None = None) -> Graph:
    """Dense layers that each see the one before at several moments of the past."""
    x = net.frames()
    for spacing in SPACINGS:
        x = net.neurons(net.taps(x, width or net.settings.width, range(0, TAPS * spacing, spacing)))
    return net.output(x)
