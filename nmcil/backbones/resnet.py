"""Residual backbones, trained from scratch. A shortcut is added to the input of a block's last neurons."""

from export.model import Graph
from nmcil.backbones.builder import Builder


def resnet8(net: Builder) -> Graph:
    return _resnet(net, {1: 1, 2: 1, 4: 1})


def resnet18(net: Builder) -> Graph:
    return _resnet(net, {1: 2, 2: 2, 4: 2, 8: 2})


def resnet19(net: Builder) -> Graph:
    return _resnet(net, {2: 3, 4: 3, 8: 2})


def block(net: Builder, x: str, channels: int, stride: int) -> str:
    main = net.conv(net.neurons(net.conv(x, channels, stride=stride)), channels)
    if stride > 1 or channels != net.shape(x)[0]:
        x = net.conv(x, channels, kernel=1, stride=stride, name="shortcut")
    return net.neurons(net.sum(main, x))


def _resnet(net: Builder, stages: dict[int, int]) -> Graph:
    """`stages` gives the number of blocks for each multiple of the width. Each after the first halves the map."""
    width = net.settings.width
    x = net.neurons(net.conv(net.input, width, stride=net.settings.stem_stride))
    for stage, (widening, blocks) in enumerate(stages.items()):
        for index in range(blocks):
            x = block(net, x, widening * width, stride=2 if stage and not index else 1)
    return net.output(net.pool(x, "avg"))
