"""What a graph's nodes send for some samples, from its run in torch."""

from collections.abc import Iterable

import numpy as np
import torch

from export.backends.c.learning import classifier_shares
from export.backends.c.program import Intake, Program
from export.trace import Batch, Trace
from nmcil.data import InputFormat
from nmcil.execution.extractor import Extractor
from nmcil.graph import INPUT, OUTPUT, Graph, Neuron

VALUES_A_BATCH = 2**24


@torch.no_grad()
def mean_features(graph: Graph, form: InputFormat, steps: int, raw: np.ndarray) -> np.ndarray:
    """[samples, features]: what the classifier's shares hear, one share after another."""
    modules = [Extractor(graph.finish(source), steps).eval() for source, _ in classifier_shares(graph)]
    size = max(VALUES_A_BATCH // max(graph.neuron_count * steps, raw[0].size), 1)
    batches = (
        torch.from_numpy(form.preprocess(raw[start : start + size])) for start in range(0, len(raw), size)
    )
    return np.vstack([np.hstack([module(batch).mean(0).numpy() for module in modules]) for batch in batches])


@torch.no_grad()
def outputs_in_torch(graph: Graph, batch: Batch) -> Trace:
    shape = (*batch.values.shape[: 1 if batch.steps else 2], *graph.shapes[INPUT])
    samples = torch.from_numpy(batch.values.astype(np.float32).reshape(shape))
    return Trace(Extractor(graph, batch.steps or 1).eval()(samples).transpose(0, 1).numpy())


def stored_values(
    program: Program, graph: Graph, form: InputFormat | None, raw: np.ndarray
) -> dict[str, np.ndarray]:
    """The maps that synapses read or neurons fill, as the C program holds them: [steps, samples, *sides]."""
    samples = form.preprocess(raw) if form else raw.astype(np.float32)
    heard = {term.input.name for layer in program.layers for term in layer.terms if term.weights is not None}
    values = _run(graph, torch.from_numpy(samples), program.steps, heard - {INPUT})
    stored = {
        INPUT: _first_map(program.input, samples.swapaxes(0, 1) if program.streaming else samples[None])
    }
    for each in (layer.output for layer in program.layers if layer.name in values):
        steps = values[each.name] if program.streaming else values[each.name][: each.steps]
        stored[each.name] = np.ldexp(steps, -each.exponent).reshape(
            *steps.shape[:2], each.rows, each.columns, -1
        )
    return stored


@torch.no_grad()
def _run(graph: Graph, samples: torch.Tensor, steps: int, wanted: Iterable[str]) -> dict[str, np.ndarray]:
    """Of all neurons and of the wanted nodes, channels last."""
    values = {
        name: x.numpy() for name, x in Extractor(graph, steps).eval().activity(samples) if name != OUTPUT
    }
    for name in wanted:
        if not isinstance(graph.nodes[name], Neuron):
            flat = Extractor(graph.finish(name), steps).eval()(samples)
            values[name] = flat.unflatten(2, graph.shapes[name]).movedim(2, -1).numpy()
    return values


def _first_map(intake: Intake, frames: np.ndarray) -> np.ndarray:
    first, border = intake.map, intake.border
    maps = np.ldexp(frames, -first.exponent)
    maps = maps.reshape(*frames.shape[:2], first.channels, first.rows - 2 * border, -1)
    maps = np.pad(np.moveaxis(maps, 2, -1), [(0, 0), (0, 0), (border, border), (border, border), (0, 0)])
    return maps if intake.zero is None else maps - intake.zero
