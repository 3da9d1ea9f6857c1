"""The five backbones, as channels layer by layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stage:
    """A `dense` layer, a 3x3 `conv`, or a residual `block` of two 3x3 convolutions.

    A block has `hidden` channels between its convolutions, and a 1x1 shortcut if `projection` is set.
    """

    kind: Literal["dense", "conv", "block"]
    channels: int
    stride: int = 1
    hidden: int = 0
    projection: bool = False


@dataclass(frozen=True)
class Layout:
    """All that fixes an extractor's shape. `input_shape` is one time step: (C, H, W) or (features,)."""

    input_shape: tuple[int, ...]
    stages: tuple[Stage, ...]
    batch_norm: bool = True


def _resnet(stem: Stage, groups: list[tuple[int, int]]) -> list[Stage]:
    """Groups of (channels, blocks). Every group after the first halves the map."""
    stages = [stem]
    for group, (channels, blocks) in enumerate(groups):
        for block in range(blocks):
            stride = 2 if group and not block else 1
            projection = stride > 1 or channels != stages[-1].channels
            stages.append(Stage("block", channels, stride, channels, projection))
    return stages


def _convnet(stem: Stage, groups: list[tuple[int, int]]) -> list[Stage]:
    return [stem, *(Stage("conv", channels, stride) for channels, stride in groups)]


# Each takes the width and the first convolution.
BACKBONES: dict[str, Callable[[int, Stage], list[Stage]]] = {
    "mlp": lambda w, _: [Stage("dense", w), Stage("dense", w)],
    "convnet": lambda w, stem: _convnet(stem, [(2 * w, 2), (4 * w, 2), (4 * w, 1)]),
    "resnet8": lambda w, stem: _resnet(stem, [(w, 1), (2 * w, 1), (4 * w, 1)]),
    "resnet18": lambda w, stem: _resnet(stem, [(w, 2), (2 * w, 2), (4 * w, 2), (8 * w, 2)]),
    "resnet19": lambda w, stem: _resnet(stem, [(2 * w, 3), (4 * w, 3), (8 * w, 2)]),
}


def backbone_layout(
    name: str, width: int, input_shape: tuple[int, ...], stem_stride: int = 1, batch_norm: bool = True
) -> Layout:
    stages = BACKBONES[name](width, Stage("conv", width, stem_stride))
    return Layout(tuple(input_shape), tuple(stages), batch_norm)
