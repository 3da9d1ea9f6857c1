"""A backbone for a small training budget, after airbench (Jordan, 2024)."""

import torch
from torch.nn import functional

from export.model import Conv, Graph
from hw_sim.errors import InputError
from nmcil.backbones.builder import Builder

SMALLEST_VARIANCE = 5e-4  # whitening would blow up the noise along fainter directions


def quicknet(net: Builder) -> Graph:
    width = net.settings.width
    return pooled_stages(net, net.neurons(whitening(net)), [[width], [2 * width] * 2, [4 * width] * 2])


def pooled_stages(net: Builder, x: str, stages: list[list[int]]) -> Graph:
    """3x3 convolutions of these widths, with max pooling between the stages."""
    for stage, widths in enumerate(stages):
        x = net.pool(x, "max", 2) if stage and min(net.shape(x)[1:]) > 1 else x
        for width in widths:
            x = net.neurons(net.conv(x, width))
    return net.output(net.pool(x, "avg"))


def whitening(net: Builder) -> str:
    """A 2x2 convolution that starts as the patches' principal components, with unit variance and in both signs."""
    if len(net.shape(net.input)) != 3:
        raise InputError(
            f"{net.settings.backbone} needs images, and these are vectors. Use the backbone mlp."
        )
    channels, stride = net.shape(net.input)[0], net.settings.stem_stride
    patches = functional.unfold(net.samples.flatten(0, -4).cpu(), 2).transpose(1, 2).flatten(0, 1)
    covariance = patches.T @ patches / len(patches) if len(patches) else torch.eye(4 * channels)
    variances, axes = torch.linalg.eigh(covariance)
    weight = (axes / (variances + SMALLEST_VARIANCE).sqrt()).T.reshape(-1, channels, 2, 2)
    weight = torch.cat([weight, -weight])
    return net.add(
        "conv", Conv(weight.numpy(), torch.zeros(len(weight)).numpy(), (stride, stride)), net.input
    )
