"""Another framework's network, on its way to one of our formats or into a run."""

from dataclasses import dataclass, replace
from pathlib import Path

import nir
import numpy as np

from export.backends import NirFile
from export.importers.nir import import_graph
from export.model import INPUT, OUTPUT, Dense, Graph
from export.model.metadata import Conversion
from export.model.rounding import round_to_bits
from export.model.trace import Batch, Trace
from export.passes import lower
from export.passes.rounding import BITS, round_weights
from hw_sim.errors import InputError
from nmcil.backbones.builder import Builder
from nmcil.config.identity import mark_of
from nmcil.config.registry import backbones
from nmcil.config.settings import Settings
from nmcil.data import InputFormat
from nmcil.execution.extractor import Extractor
from nmcil.measuring.trained import trace_in_torch

TIE_MARGIN = 2.0**-18  # of a threshold: more than float32 rounds by, and than `round_weights` takes off


class Converted:
    """The file's network as a lowered `graph`, with integer weights if `bits` is given."""

    def __init__(self, file: NirFile, bits: int | None = None) -> None:
        self.graph = lower(import_graph(file.network, file.dt))
        if bits is not None:
            self.graph = round_weights(self.graph, bits)
        if _is_on_a_grid(self.graph):
            self.graph = _clear_of_ties(self.graph)
        self.header = Conversion(
            source=file.path.name,
            input_shape=self.graph.shapes[INPUT],
            outputs=self.graph.size(OUTPUT),
            neurons=self.graph.neuron_count,
            bits=bits,
        )

    def trace(self, batch: Batch) -> Trace:
        values = batch.values.reshape(*batch.values.shape[:2], *self.graph.shapes[INPUT])
        return trace_in_torch(Extractor(self.graph, 1), replace(batch, values=values))


def _is_on_a_grid(graph: Graph) -> bool:
    weights = (node.weight for node in graph.synapses.values())
    return all(np.array_equal(weight, round_to_bits(weight, BITS[-1])) for weight in weights)


def _clear_of_ties(graph: Graph) -> Graph:
    """With weights on a grid, membranes often meet the threshold exactly. NIR does not fire then, and
    SpikingJelly does. A slightly higher threshold is met in neither.
    """
    raised = {
        name: replace(neuron, threshold=neuron.threshold * (1 + TIE_MARGIN))
        for name, neuron in graph.neurons.items()
        if neuron.spiking and neuron.reset == "zero"
    }
    return graph.replaced(raised)


def register_backbone(source: str | Path | nir.NIRGraph) -> str:
    """Lets training find a NIR file or graph by the name that this gives."""
    name = f"(a graph in memory){mark_of(source)}.nir" if isinstance(source, nir.NIRGraph) else str(source)
    backbones.given[name] = NirBackbone(source if isinstance(source, nir.NIRGraph) else Path(source))
    return name


@dataclass(frozen=True)
class NirBackbone:
    source: Path | nir.NIRGraph

    def __call__(self, net: Builder) -> Graph:
        return _backbone(self._open(net.settings), net)

    def input_format(self, settings: Settings) -> InputFormat | None:
        """How the input was prepared when its weights were trained, if the file says."""
        metadata = self._open(settings).metadata
        return metadata.input if metadata else None

    def _open(self, settings: Settings) -> NirFile:
        return NirFile(self.source, settings.dt, "subtract" if settings.reset == "subtract" else None)


def _backbone(file: NirFile, net: Builder) -> Graph:
    """Its weights and neurons, up to its last synapses. Those were its classifier, and a run has its own."""
    theirs, shape = import_graph(file.network, file.dt), net.shape(INPUT)
    graph = Graph(shape)
    only_dense = all(isinstance(theirs.nodes[name], Dense) for name in theirs.listeners[INPUT])
    if shape != theirs.shapes[INPUT] and not (only_dense and graph.size(INPUT) == theirs.size(INPUT)):
        wanted = theirs.shapes[INPUT]
        can_resize = len(shape) == len(wanted) == 3 and wanted[1] == wanted[2]
        raise InputError(
            f"{file.path} takes samples of shape {list(wanted)}, and the data has {list(shape)}. "
            + ("Set image_size and color_mode to match." if can_resize else "Give samples of that shape.")
        )
    if len(theirs.synapses) > 1:
        theirs = theirs.finish(theirs.sources[list(theirs.synapses)[-1]][0])
    return graph.finish(graph.include(theirs, "nir_", INPUT))
