"""Networks that use time, as other frameworks wrote them: snnTorch's, trained on MNIST row by row, and Braille."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nir
import numpy as np
import torch
from support.nir_equations import by_nirs_equations
from torch import nn

DT, HIDDEN = 1e-4, 48
NAMES = ["rleaky", "rsynaptic", "learnt_betas", "braille"]


@dataclass(frozen=True)
class Theirs:
    graph: nir.NIRGraph
    reset: str
    x: np.ndarray  # spikes to test on, uint8 [samples, steps, inputs]
    y: np.ndarray | None = None
    outputs: np.ndarray | None = None  # snnTorch's own, [samples, steps, classes]

    @property
    def options(self):
        """What every command has to be told about the file."""
        return {"dt": DT, "reset": self.reset}

    def write(self, path="theirs.nir"):
        nir.write(path, self.graph)
        return Path(path)

    def by_the_equations(self):
        return by_nirs_equations(self.graph, self.x, DT, self.reset == "subtract")


def mnist_rows(data, split, count):
    """Each digit as 14 steps of 56 spikes, two rows a step, and its label."""
    images, labels = (data / f"MNIST/raw/{split}-{each}-ubyte" for each in ("images-idx3", "labels-idx1"))
    pixels = np.fromfile(images, np.uint8, count * 784, offset=16).reshape(count, 14, 56)
    return (pixels > 96).astype(np.uint8), np.fromfile(labels, np.uint8, count, offset=8).astype(np.int64)


@cache
def theirs(name, data):
    """One of NAMES. `data` is the folder of real data. Training takes about two seconds, once a process."""
    if name == "braille":  # its recordings are not public, so it gets sparse random spikes
        x = np.random.default_rng(0).random((200, 64, 12)) < np.random.default_rng(1).random((200, 1, 12)) / 6
        return Theirs(nir.read(data / "nir-paper/braille_noDelay_bias_zero.nir"), "zero", x.astype(np.uint8))
    from snntorch.export_nir import export_to_nir

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(56, HIDDEN), _neurons(name, HIDDEN), nn.Linear(HIDDEN, 10), _neurons("", 10)
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    x, y = map(torch.from_numpy, mnist_rows(data, "train", 12_800))
    with torch.enable_grad():
        for inputs, labels in zip(x.split(128), y.split(128), strict=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(_run(model, inputs).sum(1), labels).backward()
            optimiser.step()
            for (
                key,
                values,
            ) in model.named_parameters():  # snnTorch's exporter does not clamp, as its neurons do
                if key.endswith(("alpha", "beta")):
                    values.data.clamp_(0.05, 0.99)
    x, y = mnist_rows(data, "t10k", 500)
    outputs = _run(model.requires_grad_(False), torch.from_numpy(x)).numpy()
    return Theirs(export_to_nir(model, torch.zeros(56)), "subtract", x, y, outputs)


def _neurons(name, size):
    import snntorch as snn

    shared = {"threshold": torch.ones(size), "init_hidden": True}
    spread = torch.linspace(0.5, 0.95, size)
    if name == "rleaky":
        return snn.RLeaky(0.9, linear_features=size, **shared)
    if name == "rsynaptic":
        learnt = {"learn_alpha": True, "learn_beta": True}
        return snn.RSynaptic(spread.flip(0) - 0.3, spread, linear_features=size, **learnt, **shared)
    if name == "learnt_betas":
        return snn.Leaky(spread, learn_beta=True, learn_threshold=True, **shared)
    return snn.Leaky(torch.full((size,), 0.9), **shared)


def _run(model, x):
    for neurons in model[1::2]:
        neurons.reset_mem()
    return torch.stack([model(frame) for frame in x.float().unbind(1)], 1)
