"""Builds the network in this folder for Speck. It needs torch, numpy and Sinabs, and not nmcil."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sinabs import activation, layers
from sinabs.backend.dynapcnn import DVSLayer, DynapcnnNetwork

CAMERA = (128, 128)


def load(
    folder: str | Path = Path(__file__).parent, dvs_input: bool = False, readout: bool = False
) -> tuple[Any, dict[int, int]]:
    """The DynapcnnNetwork, and its `layer2core_map`.

    With `dvs_input`, its input is the chip's own camera, pooled and cropped to the network's size.
    Class k is channel k of the last core. With `readout` it is channel 4k, which the readout layer of
    Speck 2e and 2f reports as k + 1.
    """
    description = json.loads(Path(folder, "speck.json").read_bytes())
    weights, shape = dict(np.load(Path(folder, "speck.npz"))), tuple(description["input_shape"])
    modules: list[torch.nn.Module] = []
    if dvs_input:
        if description["camera"] is None:
            raise ValueError(
                "Speck's camera cannot give the view that this network was trained on. Train it with an "
                "image_size of 32, 64 or 128 and without binary_events, or send it the events from a computer."
            )
        modules.append(DVSLayer(CAMERA, **description["camera"]))
        shape = (shape[0], *CAMERA)
    if readout:
        if (spacing := description["readout_spacing"]) is None:
            raise ValueError(
                "Speck's readout takes up to 15 classes, from a core with room for four channels for each. "
                "Leave readout out, and count the last core's spikes on a computer."
            )
        last = description["layers"][-1]["name"]
        spaced = np.zeros((spacing * (len(weights[last]) - 1) + 1, *weights[last].shape[1:]))
        spaced[::spacing] = weights[last]
        weights[last] = spaced
    for layer in description["layers"]:
        modules += _core(layer, torch.tensor(weights[layer["name"]], dtype=torch.float32))
    # These are the chip's integers already, and Sinabs' quantiser would scale and round them again.
    network = DynapcnnNetwork(torch.nn.Sequential(*modules), shape, 1, dvs_input, discretize=False)
    cores = [layer["core"] for layer in description["layers"]]
    return network, dict(zip(sorted(network.dynapcnn_layers), cores, strict=True))


def _core(layer: dict[str, Any], weight: torch.Tensor) -> list[torch.nn.Module]:
    outputs, inputs, side, _ = weight.shape
    conv = torch.nn.Conv2d(inputs, outputs, side, tuple(layer["stride"]), tuple(layer["padding"]), bias=False)
    conv.weight.data = weight
    reset = activation.MembraneSubtract() if layer["reset"] == "subtract" else activation.MembraneReset()
    threshold, floor = (torch.tensor(float(layer[key])) for key in ("threshold", "floor"))
    modules = [conv, layers.IAFSqueeze(1, spike_threshold=threshold, min_v_mem=floor, reset_fn=reset)]
    if layer["pool"] > 1:
        modules.append(layers.SumPool2d(layer["pool"], layer["pool"]))
    return modules
