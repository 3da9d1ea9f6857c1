"""ResNet-18 and ResNet-50 (He et al., CVPR 2016), with the weights of Wightman et al. (2021)."""

import torch

from export.model import Graph
from hw_sim.errors import InputError
from nmcil.backbones.builder import Builder
from nmcil.backbones.pretrained.conversion import Activation, Calibrated, Converter, OriginalConv
from nmcil.backbones.pretrained.statistics import MAX_SPIKES, has_statistics, resnet18_space, statistics
from nmcil.backbones.pretrained.weights import Weights
from nmcil.data import InputFormat
from nmcil.execution.kernels.parts import torch_threads

IMAGENET: dict[str, dict[str, object]] = {
    "RGB": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "L": {"mean": (0.449,), "std": (0.226,)},
}
RESNET18 = "timm/resnet18.a1_in1k"
INPUT_STEP = 1 / 32


def resnet18(net: Builder) -> Graph:
    converter = Calibrated(net.samples, MAX_SPIKES, statistics()) if has_statistics(net.settings) else None
    return convert(Weights(RESNET18, net.settings.weights), (2, 2, 2, 2), 2, net, converter)


def resnet50(net: Builder) -> Graph:
    return convert(Weights("timm/resnet50.a1_in1k", net.settings.weights), (3, 4, 6, 3), 3, net)


resnet18.space = resnet18_space  # type: ignore[attr-defined]


def imagenet_format(form: InputFormat) -> InputFormat:
    """Pictures as the weights expect them, on a grid so that the first layer is exact too."""
    if form.color_mode is None or form.signal:
        raise InputError(
            f"A pretrained backbone takes pictures, and these are {form.noun}. Choose another backbone."
        )
    return form.model_copy(update=IMAGENET[form.color_mode] | {"step": INPUT_STEP})


@torch.no_grad()
@torch_threads()
def convert(
    weights: Weights, blocks: tuple[int, ...], depth: int, net: Builder, given: Converter | None = None
) -> Graph:
    """Its first `stages` stages, whose last neurons are named stage1 and so on. A block has `depth` layers."""
    if f"layer1.0.conv{depth + 1}" in weights or any(
        f"layer{i}.{n}.conv1" in weights for i, n in enumerate(blocks, 1)
    ):
        raise weights.mismatch("it has more layers")
    converter = given or Converter(
        net.samples.contiguous(memory_format=torch.channels_last), net.settings.max_spikes
    )

    def drive(x: Activation, conv: str, norm: str, stride: int = 1, role: str = "conv") -> OriginalConv:
        weight, bias = (each.to(x.step.device) for each in weights.folded(conv, norm))
        if x is converter.input and len(x.step) == 1:
            weight = weight.sum(1, keepdim=True)  # grey is the same in all three colours
        if weight.shape[1] != len(x.step):
            raise weights.mismatch(f"{conv} has the shape {list(weight.shape)}")
        return OriginalConv(role, x, weight, bias, stride)

    x = converter.max_pool(converter.neurons([drive(converter.input, "conv1", "bn1", stride=2)]))
    for stage, count in enumerate(blocks[: net.settings.stages], 1):
        for index in range(count):
            block, stride, inner = f"layer{stage}.{index}", 2 if stage > 1 and not index else 1, x
            for layer in range(1, depth):  # the stride is in the first 3x3 kernel, which is the last of these
                own_stride = stride if layer == depth - 1 else 1
                inner = converter.neurons(
                    [drive(inner, f"{block}.conv{layer}", f"{block}.bn{layer}", own_stride)]
                )
            if f"{block}.downsample.0" in weights:
                shortcut = drive(x, f"{block}.downsample.0", f"{block}.downsample.1", stride, "shortcut")
            else:  # even the identity has weights, since a spike is worth another step on each side
                shortcut = OriginalConv(
                    "shortcut", x, torch.diag(torch.ones_like(x.step))[..., None, None], 0 * x.step
                )
            main = drive(inner, f"{block}.conv{depth}", f"{block}.bn{depth}")
            x = converter.neurons([main, shortcut], f"stage{stage}" if index == count - 1 else None)
    return converter.graph.finish(x.name)
