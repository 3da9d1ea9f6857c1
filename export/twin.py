"""Profiling a ReLU network. NIR cannot hold one, so its MACs are counted here."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import hw_sim
from export.formats.metadata import DT
from export.formats.nir_graph import nir_graph
from export.lowering import INPUT, Lowered, Synapses
from export.stimuli import Stimuli
from nmcil.models.network import Network
from nmcil.models.neuron import Neuron

_NO_SPIKES = {"spikes": 0.0, "synaptic_ops": 0.0}


def profile_twin(
    network: Network, graph: Lowered, stimuli: Stimuli, targets: Iterable[str | Path | hw_sim.Target]
) -> hw_sim.Profile:
    """Each MAC gets the mean price that a target states for the twin of this graph's spiking form."""
    silence = np.zeros((1, 1, *graph.input.shape), np.float32)
    spiking = hw_sim.profile(nir_graph(replace(graph, neuron=Neuron())), [silence], dt=DT, targets=targets)
    logits, macs = _run(network, graph, stimuli)
    steps = stimuli.steps or stimuli.raw.shape[1]
    layers: list[dict[str, Any]] = [
        layer
        | _NO_SPIKES
        | {
            "type": layer["type"].replace("LIF", "ReLU"),
            "macs": macs[layer["name"].partition("_")[2]] / len(stimuli),
            "neuron_updates": float(layer["neurons"] * steps),
            "firing_rate": None,
        }
        for layer in spiking.layers
    ]
    totals = {count: sum(layer[count] for layer in layers) for count in spiking.per_sample}
    priced = {name: _priced(estimate, layers, totals["macs"]) for name, estimate in spiking.targets.items()}
    return hw_sim.Profile(logits, len(stimuli), steps, totals, layers, priced)


@torch.no_grad()
def _run(network: Network, graph: Lowered, stimuli: Stimuli) -> tuple[np.ndarray, Counter[str]]:
    """The mean logits, and the MACs of each layer summed over the samples."""
    logits = []
    active: dict[str, Any] = Counter()  # how often each value was not zero, [channels, ...]
    for batch in stimuli.batches("Profiling", graph.neurons):
        samples, features = torch.from_numpy(batch.astype(np.float32)), []
        active[INPUT] += (samples != 0).reshape(-1, *graph.input.shape).sum(0)
        for extractor, branch in zip(network.extractors, graph.branches, strict=True):
            for population, output in zip(branch.populations, extractor.activity(samples), strict=True):
                active[population.name] += (output != 0).sum((0, 1)).movedim(-1, 0)
            features.append(extractor.pool(output))
        logits.append(network.classifier(torch.cat(features, dim=-1)).mean(0).numpy())
    parts = [part for each in graph.populations for part in (each.synapses, each.shortcut)]
    macs = {part.name: _macs(part, active[part.source]) for part in parts if isinstance(part, Synapses)}
    for share in (branch.share for branch in graph.branches):
        macs[share.name] = _macs(share, active[share.source].reshape(share.weight.shape[1], -1).sum(1))
    return np.concatenate(logits), Counter(macs)


def _macs(synapses: Synapses, active: Tensor) -> int:
    fan_out = torch.from_numpy(np.count_nonzero(synapses.weight, axis=0)).double()
    if synapses.dense:
        return int(active.flatten().double() @ fan_out)
    padding = fan_out.shape[-1] // 2
    return int(functional.conv2d(active[None].double(), fan_out[None], None, synapses.stride, padding).sum())


def _priced(spiking: dict[str, Any], layers: list[dict[str, Any]], macs: float) -> dict[str, Any]:
    kept = {key: spiking[key] for key in ("description", "model", "cores_per_chip")}
    estimate: dict[str, Any] = dict.fromkeys(spiking) | kept
    estimate |= {"broken_limits": [], "unsupported": [], "core_map": [], "sources": []}
    if not (twin := spiking["twin"]):
        return estimate | {"leaves_out": ["All of it: this target has no price for a MAC"]}
    baselines = [baseline | {"break_even_firing_rate": None} for baseline in twin["baselines"]]
    price = baselines[0]["energy_j"] / max(twin["macs"], 1)
    arithmetic = baselines[0]["arithmetic_j"] / max(twin["macs"], 1)
    return estimate | {
        "energy_j": macs * price,
        "breakdown": {"macs": macs * arithmetic, "memory": macs * (price - arithmetic)},
        "layer_energy_j": {layer["name"]: layer["macs"] * price for layer in layers if layer["macs"]},
        "twin": twin | {"baselines": baselines},
        "sources": spiking["sources"],
        "leaves_out": [*spiking["leaves_out"], "The cost of finding and skipping the zeros"],
    }
