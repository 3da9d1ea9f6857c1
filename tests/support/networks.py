"""Small random networks that fire, and runs that hold them without any training."""

from dataclasses import replace

import numpy as np
import torch

from nmcil.config.resolve import resolve_settings
from nmcil.data import InputFormat, Samples
from nmcil.models.layout import backbone_layout
from nmcil.models.network import Extractor, Network, linear
from nmcil.models.neuron import Neuron
from nmcil.store.run import Run
from nmcil.store.writer import writing

LIF = Neuron()


def image_format(shape=(1, 8, 8), **fields):
    return InputFormat(kind="analog", shape=shape, scale=255, mean=(0.5,), std=(0.3,), **fields)


def event_format(shape=(2, 6, 6), frames=3):
    return InputFormat(kind="events", shape=shape, frames=frames)


def raw_samples(form, count=12):
    random = np.random.default_rng(0)
    if form.kind == "events":
        return random.poisson(0.5, (count, form.frames, *form.shape)).astype(np.uint8)
    return random.integers(256, size=(count, *form.shape), dtype=np.uint8)


def backbones(name, form, extractors=1, width=3, **options):
    return [backbone_layout(name, width, form.shape, **options)] * extractors


@torch.no_grad()
def random_network(layouts, form, neuron=LIF, steps=4, classes=3):
    torch.manual_seed(0)
    extractors = [Extractor(layout, neuron, steps) for layout in layouts]
    for layer in (layer for extractor in extractors for layer in extractor.layers):
        bias = layer.norm.bias if layer.norm else layer.bias
        bias.uniform_(0, neuron.threshold)[0] = 1.5 * neuron.threshold  # so that even one channel fires
    features = sum(extractor.feature_count for extractor in extractors)
    network = Network(extractors, linear(torch.randn(classes, features), torch.randn(classes) / 10))
    network(torch.from_numpy(form.preprocess(raw_samples(form))))  # sets batch norm's statistics
    return network.eval()


@torch.no_grad()
def on_grid(network, step=1 / 256):
    """A copy with batch norm folded in, and every weight and bias a multiple of `step`."""
    extractors = []
    for original in network.extractors:
        extractor = Extractor(
            replace(original.layout, batch_norm=False), original.neuron, original.time_steps
        )
        for layer, source in zip(extractor.layers, original.layers, strict=True):
            layer.weight.data, layer.bias.data = source.folded()
        extractors.append(extractor)
    copy = Network(extractors, linear(network.classifier.weight, network.classifier.bias))
    for parameter in copy.parameters():
        parameter.data = (parameter / step).round() * step
    return copy.eval()


@torch.no_grad()
def save_run(path, network, form, names=None, samples=12):
    """A run of one task. Its test samples are labelled with the network's own predictions."""
    raw, neuron = raw_samples(form, samples), network.neuron
    labels = network(torch.from_numpy(form.preprocess(raw))).mean(0).argmax(1).numpy()
    settings = {"neuron": neuron.kind, "decay": neuron.decay, "threshold": neuron.threshold}
    names = names or [f"class {index}" for index in range(network.classifier.out_features)]
    results = {"task": 1, "new_classes": names, "accuracy": 100.0, "accuracy_by_task": [100.0]}
    with writing(path) as writer:
        manifest = {
            "settings": resolve_settings(None, settings).model_dump(mode="json"),
            "input": form.model_dump(mode="json"),
        }
        writer.commit(manifest | {"fingerprint": "", "planned_tasks": 1, "tasks": []})
        splits = {split: writer.save_samples(split, Samples(raw, labels)) for split in ("test", "validation")}
        writer.save_task(network, {}, {"results": results, "source": {}, **splits})
    return Run(path)
