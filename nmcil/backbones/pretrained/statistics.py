"""What ResNet-18 brings for the method prototypes, so that nothing in it depends on the user's photos.

`python -m benchmarks.photos.statistics` makes the file, and says from what.
"""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

from export.model.prototypes import ONE, Space
from nmcil.config.settings import Settings

FILE = Path(__file__).with_name("resnet18.safetensors")
MAX_SPIKES = 15
SIDES = {2: 48, 4: 128}  # by stage: the size of picture that its features were measured on
# The typical similarity, the floor and the share of the thresholds, by stage. They were chosen on other objects.
CONSTANTS = {2: (0.3, 0.5, 0.2), 4: (0.35, 0.35, 0.15)}


@cache
def statistics() -> dict[str, Tensor]:
    """For each layer N, `stepN` and `biasN`. For a stage, its features' `mean`, `spread` and `background`."""
    return safetensors.torch.load_file(FILE)


def has_statistics(settings: Settings) -> bool:
    is_published = settings.weights is None and settings.max_spikes == MAX_SPIKES
    return settings.method == "prototypes" and is_published and settings.stages in SIDES


def resnet18_space(settings: Settings) -> Space | None:
    """Each feature, centred and scaled as it is among pictures of everyday things."""
    if not has_statistics(settings) or settings.image_size is None:
        return None
    stage, pixels = settings.stages, 2 ** (settings.stages + 1)
    mean, spread, background = (
        statistics()[f"{part}-stage{stage}"].numpy() for part in ("mean", "spread", "background")
    )
    places = (-(-settings.image_size // pixels)) ** 2  # that a feature is summed over
    constants = (round(ONE * each) for each in CONSTANTS[stage])
    fields = dict(zip(("typical", "floor", "share"), constants, strict=True))
    return Space.of(np.diag(1 / spread), places * mean, background=background.astype(int), **fields)
