"""Makes the statistics that nmcil ships with the pretrained ResNet-18, from pictures of about 440 everyday things.

They are Tux Paint's stamps (Bill Kendrick and others, GPL-2; Debian's tuxpaint-stamps-default), each laid on a plain
ground or on a piece of scikit-learn's two sample photos (CC BY 2.0). The file holds only each channel's scale, and
the features' means and spreads. No picture can be recovered from it.
"""

import argparse
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from export.model.format import picture_format
from export.model.prototypes import Space
from nmcil.backbones.builder import Builder
from nmcil.backbones.pretrained.conversion import Calibrated, Converter
from nmcil.backbones.pretrained.resnet import RESNET18, convert, imagenet_format
from nmcil.backbones.pretrained.statistics import FILE, MAX_SPIKES, SIDES
from nmcil.backbones.pretrained.weights import Weights
from nmcil.config.resolve import resolve_settings
from nmcil.execution.extractor import Extractor
from nmcil.methods.background import made_up
from nmcil.methods.space import with_background

SIDE, CALIBRATED, MADE_UP = 128, 128, 256
DEEP_LAYERS = 11  # after which a channel answers to few kinds of thing, and these pictures may lack them


class Recorder(Converter):
    """Keeps each layer's steps and biases. The weights are only rounded, so that those two give them again."""

    refits = False

    def __init__(self, images):
        super().__init__(images, MAX_SPIKES)
        self.found = {}

    def steps(self, wanted):
        steps = super().steps(wanted)
        is_deep = len(self.graph.neurons) >= DEEP_LAYERS
        return 1.1 * (steps * steps.clamp(min=steps.median())).sqrt() if is_deep else steps

    def neurons(self, drives, name=None):
        output, number = super().neurons(drives, name), len(self.graph.neurons)
        bias = torch.from_numpy(self.graph.nodes[f"{drives[0].role}{number}"].bias)
        self.found |= {f"step{number}": output.step, f"bias{number}": bias}
        return output


def things(stamps):
    random, scenes = np.random.default_rng(0), [Image.fromarray(each) for each in load_sample_images().images]
    files = [each for each in sorted(stamps.rglob("*.png")) if not {"symbols", "cartoon"} & set(each.parts)]
    for index, file in enumerate(random.permutation(files)):
        if index % 2:
            side, (left, top) = random.integers(60, 220), random.integers(0, [420, 200])
            scene = (
                scenes[int(index % 6 == 1)].crop((left, top, left + side, top + side)).resize((SIDE, SIDE))
            )
            scene = Image.merge("RGB", [scene.split()[each] for each in random.permutation(3)])
        else:
            scene = Image.new(
                "RGB", (SIDE, SIDE), "white" if index % 4 else tuple(random.integers(256, size=3))
            )
        thing = ImageOps.contain(Image.open(file).convert("RGBA"), (int(random.integers(100, 180)),) * 2)
        scene.paste(thing, ((SIDE - thing.width) // 2, (SIDE - thing.height) // 2), thing)
        yield scene


def prepared(pictures, side):
    raw = np.stack([each.resize((side, side), Image.Resampling.BILINEAR) for each in pictures]).transpose(
        0, 3, 1, 2
    )
    return torch.from_numpy(imagenet_format(picture_format(raw.shape[1:], 255)).preprocess(raw))


def calibration(pictures):
    torch.manual_seed(0)
    images = prepared(pictures[:CALIBRATED], SIDE).contiguous(memory_format=torch.channels_last)
    net, recorder = Builder(images.shape[1:], resolve_settings("photos", {}), images), Recorder(images)
    convert(Weights(RESNET18, None), (2, 2, 2, 2), 2, net, recorder)
    return recorder.found


@torch.no_grad()
def features(calibrated, stage, images):
    """[images, channels]: the mean spikes over the places of the stage's last layer."""
    net = Builder(images.shape[1:], resolve_settings("photos", {"stages": stage}), images)
    graph = convert(Weights(RESNET18, None), (2, 2, 2, 2), 2, net, Calibrated(images, MAX_SPIKES, calibrated))
    module = Extractor(graph, 1).eval()
    return torch.cat(
        [
            module(batch).view(len(batch), graph.shapes[graph.last][0], -1).mean(2)
            for batch in images.split(32)
        ]
    )


def of_stage(calibrated, stage, pictures):
    side, step = SIDES[stage], calibrated[f"step{4 * stage + 1}"]
    nothing = made_up(picture_format((3, side, side), 255), np.zeros((1, 3, side, side), np.uint8), MADE_UP)
    pictures = [*pictures, *map(Image.fromarray, nothing.transpose(0, 2, 3, 1))]
    found, blanks = features(calibrated, stage, prepared(pictures, side)).split(
        [len(pictures) - MADE_UP, MADE_UP]
    )
    variance = (found * step).var(0)
    mean, spread = found.mean(0), (variance + 0.3 * variance.mean()).sqrt() / step
    space = Space.of(np.diag(1 / spread.numpy()), 100 * mean.numpy())
    background = torch.from_numpy(
        with_background(space, space.points(100 * blanks.numpy(), 1), 24).background
    ).short()
    return {
        f"{name}-stage{stage}": each
        for name, each in {"mean": mean, "spread": spread, "background": background}.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stamps", type=Path, default=Path("/usr/share/tuxpaint/stamps"))
    pictures = list(things(parser.parse_args().stamps))
    tensors = calibration(pictures)
    for stage in SIDES:
        tensors |= of_stage(tensors, stage, pictures)
    safetensors.torch.save_file({name: each.contiguous() for name, each in tensors.items()}, FILE)
