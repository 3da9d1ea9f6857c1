"""Backbones without shortcuts."""

from export.model import Graph
from nmcil.backbones.builder import Builder


def mlp(net: Builder) -> Graph:
    x = net.input
    for _ in range(2):
        x = net.neurons(net.dense(x, net.settings.width))
    return net.output(x)


def convnet(net: Builder) -> Graph:
    x = net.input
    for widening, stride in [(1, net.settings.stem_stride), (2, 2), (4, 2), (4, 1)]:
        x = net.neurons(net.conv(x, widening * net.settings.width, stride=stride))
    return net.output(net.pool(x, "avg"))


def adapter(net: Builder) -> Graph:
    """The small extractor that a method trains behind a pretrained trunk."""
    if len(net.shape(net.input)) == 1:  # a stream, whose trunk has looked at its past already
        return net.output(net.neurons(net.taps(net.input, 8 * net.settings.width, (0, 6))))
    x = net.neurons(net.conv(net.input, 8 * net.settings.width, kernel=1))
    x = net.neurons(net.conv(x, 8 * net.settings.width))
    return net.output(net.pool(x, "avg"))
