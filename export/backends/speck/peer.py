"""Running a folder in Sinabs: its mapper, the settings that it would upload, and its forward pass."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

from export.backends.speck.cores import Cores
from export.model.trace import Batch, Runner, Trace

_DRIVER = ["samna", "samnagui", *(f"samna.speck2{v}{part}" for v in "ef" for part in ("", ".configuration"))]


@contextmanager
def without_driver() -> Iterator[None]:
    """Sinabs imports the chip's driver, samna, which may run pip when it is imported. Placeholders stand in.

    All that was imported against them is then forgotten, so that a later import gets the real driver.
    """
    before = set(sys.modules)
    if "samna" not in before:
        sys.modules.update({name: MagicMock() for name in _DRIVER})
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            if name.startswith(("samna", "sinabs.backend", "export.backends.speck.load")):
                del sys.modules[name]


def in_sinabs(path: Path, cores: Cores) -> Runner:
    """Built by our own copy of the loader, since a folder's code is never run."""
    with without_driver(), torch.random.fork_rng([]):
        network, places = import_module("export.backends.speck.load").load(path)
        builder = import_module("sinabs.backend.dynapcnn.chips.speck2f").Speck2FConfigBuilder
        builder.map_layers_to_cores(network.dynapcnn_layers)  # raises if it finds no place
    layers = [network.dynapcnn_layers[index] for index in places]
    spikes: dict[str, list[np.ndarray]] = {}
    for core, layer in zip(cores.layers, layers, strict=True):
        upload = builder.get_dynapcnn_layer_config_dict(layer, places, [])
        weights = np.swapaxes(upload["weights"], 2, 3)  # the driver has columns before rows
        rule = upload["threshold_high"], upload["threshold_low"], upload["return_to_zero"]
        expected = core.threshold, core.floor, core.reset == "zero"
        if rule != expected or not np.array_equal(weights, cores.weights[core.name]):
            raise ValueError(f"it would upload other weights or thresholds for '{core.name}'")
        if list(places.values()).count(core.core) > 1 or not builder.get_constraints()[core.core].fits(layer):
            raise ValueError(f"core {core.core} has no room for '{core.name}'")
        kept = spikes[core.neurons] = []
        layer.spk_layer.register_forward_hook(lambda _, __, sent, kept=kept: kept.append(sent.numpy()))

    @torch.no_grad()
    def run(batch: Batch) -> Trace:
        outputs = []
        for kept in spikes.values():
            kept.clear()
        for frames in batch.values:
            for layer in layers:
                layer.spk_layer.reset_states()
            outputs.append(network(torch.tensor(frames, dtype=torch.float32)).flatten(1).numpy())
        return Trace(np.stack(outputs), {name: np.stack(kept) for name, kept in spikes.items()})

    return run
