"""Small random networks that fire, and runs that hold them without any training."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from export.backends import OnnxFile
from export.model import INPUT, Model, Neuron
from export.model.metadata import Metadata
from export.passes.folding import fold_norms
from nmcil.backbones.builder import Builder
from nmcil.config import registry
from nmcil.config.resolve import resolve_settings
from nmcil.config.settings import Settings
from nmcil.data import InputFormat, Samples
from nmcil.execution.extractor import Extractor
from nmcil.execution.network import Network, linear
from nmcil.store.run import Run
from nmcil.store.writer import writing

LIF = Neuron()
BACKBONES = ["mlp", "convnet", "resnet8", "resnet18", "resnet19"]


def image_format(shape=(1, 8, 8), **fields):
    return InputFormat(kind="analog", shape=shape, scale=255, mean=(0.5,), std=(0.3,), **fields)


def event_format(shape=(2, 6, 6), frames=3):
    return InputFormat(kind="events", shape=shape, frames=frames)


def raw_samples(form, count=12):
    random = np.random.default_rng(0)
    if form.kind == "events":
        return random.poisson(0.5, (count, form.frames, *form.shape)).astype(np.uint8)
    return random.integers(256, size=(count, *form.shape), dtype=np.uint8)


def graph_of(backbone, shape, neuron=LIF, width=3, **settings):
    """`backbone` is a name or a function."""
    rule = {"neuron" if key == "kind" else key: value for key, value in asdict(neuron).items()}
    builder = Builder(shape, Settings(width=width, time_steps=1, **rule, **settings))
    return (backbone if callable(backbone) else registry.backbones.find(backbone))(builder)


def backbones(backbone, form, extractors=1, **settings):
    return [partial(graph_of, backbone, form.shape, **settings)] * extractors


@torch.no_grad()
def random_network(builders, form, neuron=LIF, steps=4, classes=3):
    torch.manual_seed(0)
    extractors = [Extractor(build(neuron), steps) for build in builders]
    for layer in (layer for extractor in extractors for layer in extractor.layers.values()):
        bias = layer.norm.bias if layer.norm else layer.bias
        bias.uniform_(0, neuron.threshold)[0] = 1.5 * neuron.threshold  # so that even one channel fires
    features = sum(extractor.feature_count for extractor in extractors)
    network = Network(extractors, linear(torch.randn(classes, features), torch.randn(classes) / 10))
    network(torch.from_numpy(form.preprocess(raw_samples(form))))  # sets batch norm's statistics
    return network.eval()


@torch.no_grad()
def on_grid(network, step=1 / 256):
    """A copy with batch norm folded in, and every weight and bias a multiple of `step`."""
    extractors = [Extractor(fold_norms(each.graph()), each.time_steps) for each in network.extractors]
    copy = Network(extractors, linear(network.classifier.weight, network.classifier.bias))
    for parameter in copy.parameters():
        parameter.data = (parameter / step).round() * step
    return copy.eval()


@torch.no_grad()
def save_run(path, network, form, names=None, samples=12):
    """A run of one task. Its test samples are labelled with the network's own predictions."""
    raw, neuron = raw_samples(form, samples), next(iter(network.extractors[0].neurons.values()))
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


def model_of(graph, steps, form=None, **fields):
    """A graph of three outputs with a header. Without a `form`, it takes event frames."""
    form = form or event_format(graph.shapes[INPUT], steps)
    about = {"task": 1, "class_names": list("abc"), "neurons": 1, "network_id": ""}
    return Model(graph, Metadata(time_steps=steps, input=form, **about, **fields))


def as_onnx(model, folder):
    OnnxFile.write(model, folder / "model.onnx")
    return OnnxFile(folder / "model.onnx")
